//! `homeward loadtest --chaos`.

use std::{fs::File, io::Write, path::PathBuf, time::Duration};

use anyhow::Context;
use homeward_testbed::{
    ClusterFile,
    chaos::{Chaos, html_report},
    load::{ClaimLoad, ClaimOptions, Load, LoadOptions},
};
use tokio_util::sync::CancellationToken;

use super::{
    after, judge,
    progress::Progress,
    report::{ChaosReport, Report},
};

/// How long healing may make no progress. It is longer than a command's longest backoff.
const PATIENCE: Duration = Duration::from_secs(75);

pub(super) async fn run(
    read_cluster: impl Fn() -> anyhow::Result<ClusterFile>,
    (options, claim_options): (LoadOptions, ClaimOptions),
    stop: &CancellationToken,
    path: PathBuf,
) -> anyhow::Result<Report> {
    // First, so that a bad path does not cost a whole run.
    let mut page = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    let cluster = &read_cluster()?;
    let (seed, duration) = (options.seed, options.duration.unwrap_or_default());
    let chaos = Chaos::prepare(cluster).await?;
    let claim_load = ClaimLoad::prepare(cluster, claim_options).await?;
    let chaos = chaos.also_breaking(claim_load.proxies());
    let (plan, progress) = (chaos.plan(seed, duration).await?, Progress::new(duration));
    let load = Load::start(cluster, options, stop).await?;
    // Healing takes time, so a lane may run late. A fault after the load would prove little.
    let ended = after(duration, stop);
    let (record, mut claims, faults) =
        tokio::join!(progress.follow(load), claim_load.run(&ended), chaos.inflict(&plan, &ended));
    let faults = faults.context("a fault could not be made, or not be healed")?;

    progress.say("healing");
    let unfinished = chaos.heal(PATIENCE).await;
    // Read again, because a promotion gives a region another database.
    let mut verdict = judge(&read_cluster()?, &record, &progress).await?.with_unfinished(unfinished);
    claim_load.audit(&mut claims, &mut verdict).await?;
    page.write_all(html_report(seed, &record, &faults, &verdict).as_bytes())?;
    // After a violation the servers stay as they are, to be looked into.
    if verdict.passed() {
        chaos.finish().await?;
    }
    Ok(Report { seed, summary: record.summary(), verdict, chaos: Some(ChaosReport { faults, report: path, claims }) })
}
