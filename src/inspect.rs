//! `homeward doctor` and `homeward backup`, which look at a database and need no cluster.

use anyhow::ensure;
use homeward_region_node::{Finding, Severity, examine_database, verify_backup};
use serde_json::json;

use crate::output::{print, table};

#[derive(clap::Args)]
pub(crate) struct DoctorArgs {
    /// The URL that the region's nodes will use
    #[arg(long, env = "HOMEWARD_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub(crate) enum BackupCommand {
    /// Check a restored copy of a region's database. It writes nothing and calls no peer
    Verify {
        /// The copy
        #[arg(long, env = "HOMEWARD_DATABASE_URL", hide_env_values = true, value_name = "URL")]
        database_url: String,
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
    },
}

pub(crate) async fn doctor(DoctorArgs { database_url, json }: DoctorArgs) -> anyhow::Result<()> {
    show(&examine_database(&database_url).await?, json, "this database is not fit for a region")
}

pub(crate) async fn backup(BackupCommand::Verify { database_url, json }: BackupCommand) -> anyhow::Result<()> {
    show(&verify_backup(&database_url).await?, json, "this copy did not pass")
}

fn show(findings: &[Finding], as_json: bool, failure: &'static str) -> anyhow::Result<()> {
    let passed = findings.iter().all(|finding| finding.severity != Severity::Failure);
    let row = |finding: &Finding| {
        let result = match finding.severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Failure => "FAILED",
        };
        [finding.check, result, &finding.message].map(str::to_owned)
    };
    match as_json {
        true => print(format_args!("{:#}", json!({"passed": passed, "findings": findings})))?,
        false => print(table(&["CHECK", "RESULT", "FINDING"], findings.iter().map(row)))?,
    }
    ensure!(passed, failure);
    Ok(())
}
