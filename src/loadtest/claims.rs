//! `homeward loadtest --claims` and `--proxy`.

use std::{fmt, time::Duration};

use anyhow::ensure;
use homeward_testbed::{
    ClusterFile,
    load::{ClaimLoad, ClaimOptions, ClaimSummary, Verdict},
};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{
    after, check,
    report::{claims_in_words, verdict_in_words},
};
use crate::output::{facts, print};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: ClaimSummary,
    #[serde(flatten)]
    verdict: Verdict,
}

pub(super) async fn run(
    cluster: &ClusterFile,
    options: ClaimOptions,
    duration: Duration,
    stop: &CancellationToken,
    json: bool,
) -> anyhow::Result<()> {
    let load = ClaimLoad::prepare(cluster, options).await?;
    let mut report = Report { summary: load.run(&after(duration, stop)).await, verdict: Verdict::default() };
    load.audit(&mut report.summary, &mut report.verdict).await?;
    if json { print(serde_json::to_string_pretty(&report)?) } else { print(&report) }?;
    check(&report.verdict)?;
    ensure!(report.summary.claims > 0, "no claim succeeded");
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ClaimSummary { claim_p50_ms, claim_p99_ms, upstream_p50_ms, .. } = self.summary;
        let figures = [
            ("Claims", claims_in_words(&self.summary)),
            ("Latency (ms)", format!("p50 {claim_p50_ms:.1}, p99 {claim_p99_ms:.1}")),
            ("Without the proxy (ms)", upstream_p50_ms.map(|ms| format!("p50 {ms:.1}")).unwrap_or_default()),
        ];
        write!(f, "{}\n\n{}", facts(figures), verdict_in_words(&self.verdict))
    }
}
