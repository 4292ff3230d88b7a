//! `homeward order import`.

use std::path::PathBuf;

use anyhow::Context;
use homeward_proto::v1::ImportOrderRequest;

use super::{batch, file};
use crate::{input::read_input, remote::Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ImportOrderRequests as JSON Lines, or - for standard input
    #[arg(long)]
    file: PathBuf,
    /// The tenant of every order, in place of the file's
    #[arg(long)]
    tenant: Option<String>,
    /// Check each line against the cluster, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

pub(super) async fn run(Args { file, tenant, dry_run, remote }: Args) -> anyhow::Result<()> {
    let text = read_input(&file)?;
    let entries = file::entries(&text).with_context(|| format!("cannot use {}", file.display()))?;
    let with_flags = |line: ImportOrderRequest| ImportOrderRequest {
        tenant_id: tenant.clone().unwrap_or(line.tenant_id),
        dry_run: dry_run || line.dry_run,
        ..line
    };
    let lines = entries.iter().map(|entry| (entry.line, entry.request().map(with_flags)));
    batch::send_all(lines, if dry_run { "to import" } else { "imported" }, &remote).await
}
