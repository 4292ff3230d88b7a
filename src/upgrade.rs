//! `homeward upgrade` and `homeward migrate`.

use std::time::Duration;

use anyhow::ensure;
use homeward_placement::Slot;
use homeward_proto::admin::{
    Backfill, FinishUpgradeRequest, GetUpgradeRequest, GetUpgradeResponse, RegionUpgrade, Server,
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::{
    input::{Consent, Irreversible, Why},
    output::{print, printable, printable_lines, table},
    remote::Remote,
    watch::{Watched, watch},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the cluster's level, each server's release, each region's schema, and the backfills
    Status {
        #[command(flatten)]
        remote: Remote,
    },
    /// Raise the level, which turns on the new features and ends rollback, then wait for the backfills
    Finish {
        /// Show the plan, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        remote: Remote,
    },
}

#[derive(clap::Args)]
pub(crate) struct MigrateArgs {
    /// One region's Postgres
    #[arg(long, env = "HOMEWARD_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,
    /// How long to keep trying while another session holds a lock
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn migrate(MigrateArgs { database_url, wait, json }: MigrateArgs) -> anyhow::Result<()> {
    let waiting = |why: &str| eprintln!("waiting: {}", printable_lines(why));
    let version = homeward_region_node::migrate(&database_url, wait, waiting).await?;
    match json {
        true => print(format_args!("{:#}", json!({"schema_version": version}))),
        false => print(format_args!("The database has schema {version}, and all its indexes.")),
    }
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status { remote } => remote.show(&status(&remote).await?, status_in_words),
        Command::Finish { dry_run, why, consent, remote } => finish(dry_run, why, &consent, &remote).await,
    }
}

async fn status(remote: &Remote) -> anyhow::Result<GetUpgradeResponse> {
    remote.answer(remote.admin().await?.get_upgrade(GetUpgradeRequest {}).await)
}

async fn finish(dry_run: bool, Why { reason }: Why, consent: &Consent, remote: &Remote) -> anyhow::Result<()> {
    let (plan, admin) = (status(remote).await?, remote.admin().await?);
    let is_raised = plan.level >= plan.newest_level;
    if dry_run {
        remote.show(&plan, |plan| Irreversible::only_planned(&plan_in_words(plan)))?;
        ensure!(is_raised || plan.blockers.is_empty(), "the upgrade cannot be finished yet");
        return Ok(());
    }
    if !is_raised {
        ensure!(plan.blockers.is_empty(), "nothing was changed, because:\n{}", plan.blockers.join("\n"));
        consent.ask(&plan_in_words(&plan), "Finish the upgrade?")?;
        remote.answer(admin.clone().finish_upgrade(FinishUpgradeRequest { level: plan.newest_level, reason }).await)?;
    }
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {percent}%, {elapsed} {msg}")?);
    let done = watch(remote, &bar, async || admin.clone().get_upgrade(GetUpgradeRequest {}).await).await?;
    remote.show(&done, status_in_words)
}

impl Watched for GetUpgradeResponse {
    fn is_done(&self) -> bool {
        self.done
    }

    fn blockers(&self) -> &[String] {
        &self.blockers
    }

    fn show_on(&self, bar: &ProgressBar) {
        bar.set_length((self.backfills.len() * Slot::COUNT) as u64);
        bar.set_position(self.backfills.iter().map(|backfill| u64::from(backfill.slots_done)).sum());
        bar.set_message(format!("{} rows filled", self.backfills.iter().map(|each| each.rows_filled).sum::<u64>()));
    }
}

fn plan_in_words(plan: &GetUpgradeResponse) -> String {
    let GetUpgradeResponse { level, newest_level, .. } = plan;
    if level >= newest_level {
        return status_in_words(plan);
    }
    format!(
        "{}\n\nThis raises the cluster from level {level} to level {newest_level}. There is no way back: \
         a server of an earlier release will serve nothing, and no region can be rolled back.",
        details_in_words(plan)
    )
}

fn status_in_words(status: &GetUpgradeResponse) -> String {
    let level = status.level;
    let headline = match (status.done, level < status.newest_level, status.blockers.is_empty()) {
        (true, ..) => "The upgrade is finished.",
        (false, true, true) => "Any server can still be rolled back. `homeward upgrade finish` can be run.",
        (false, true, false) => "Any server can still be rolled back. The upgrade cannot be finished yet.",
        (false, false, _) => "There is no way back. Some regions, servers or backfills have yet to follow.",
    };
    format!("The cluster is at level {level}. {headline}\n\n{}", details_in_words(status))
}

fn details_in_words(status: &GetUpgradeResponse) -> String {
    let text = |text: &str| if text.is_empty() { "unknown" } else { text }.to_owned();
    let number = |number: u32| if number == 0 { text("") } else { number.to_string() };
    let server =
        |it: &Server| [text(&it.role), text(&it.region), text(&it.address), text(&it.release), number(it.level)];
    let region = |it: &RegionUpgrade| [it.name.clone(), number(it.schema_version), number(it.level)];
    let backfill = |it: &Backfill| {
        let progress = match it.level <= status.level {
            true => format!("{} of {}", it.slots_done, Slot::COUNT),
            false => format!("starts at level {}", it.level),
        };
        [it.name.clone(), progress, it.rows_filled.to_string()]
    };
    let mut parts = vec![
        table(&["SERVER", "REGION", "ADDRESS", "RELEASE", "LEVEL"], status.servers.iter().map(server)),
        table(&["DATABASE", "SCHEMA", "LEVEL"], status.regions.iter().map(region)),
    ];
    if !status.backfills.is_empty() {
        parts.push(table(&["BACKFILL", "SLOTS DONE", "ROWS FILLED"], status.backfills.iter().map(backfill)));
    }
    let notes = [("Blocked", &status.blockers), ("WARNING", &status.warnings)];
    let notes = notes.iter().flat_map(|(kind, all)| all.iter().map(move |note| format!("{kind}: {}", printable(note))));
    parts.extend(notes.reduce(|all, next| format!("{all}\n{next}")));
    parts.join("\n\n")
}
