//! The result of a load test, as JSON or in words.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use homeward_testbed::{
    chaos::Fired,
    load::{ClaimSummary, EventLag, Summary, Tally, Verdict},
};
use serde::Serialize;

use crate::output::{facts, table};

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) seed: u64,
    #[serde(flatten)]
    pub(super) summary: Summary,
    #[serde(flatten)]
    pub(super) verdict: Verdict,
    #[serde(flatten)]
    pub(super) chaos: Option<ChaosReport>,
}

#[derive(Serialize)]
pub(super) struct ChaosReport {
    pub(super) faults: Vec<Fired>,
    pub(super) report: PathBuf,
    #[serde(flatten)]
    pub(super) claims: ClaimSummary,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary {
            seconds,
            orders_per_second,
            p50_ms,
            p90_ms,
            p99_ms,
            p999_ms,
            max_ms,
            shed_p50_ms,
            shed_p99_ms,
            tally,
        } = &self.summary;
        let Tally { orders, failed, given_up, calls, replays, expired, reads, changes, errors, provoked_errors } =
            tally;
        let latency = format!("p50 {p50_ms:.1}, p90 {p90_ms:.1}, p99 {p99_ms:.1}, p99.9 {p999_ms:.1}, max {max_ms:.1}");
        let shed = errors.contains_key("OVERLOADED").then(|| format!("p50 {shed_p50_ms}, p99 {shed_p99_ms}"));
        let figures = [
            (
                "Orders",
                format!(
                    "{orders} in {seconds:.1} s, {orders_per_second:.0} a second; {failed} declined or duplicates; {given_up} given up"
                ),
            ),
            ("Latency (ms)", latency),
            (
                "Calls",
                format!("{calls}, with {replays} replays, {expired} expired keys, {reads} reads and {changes} changes"),
            ),
            ("Errors", by_reason(errors)),
            ("Shed within (ms)", shed.unwrap_or_default()),
            ("Provoked errors", by_reason(provoked_errors)),
            ("Seed", self.seed.to_string()),
        ];
        let events = self.verdict.event_lag.as_ref().map(|lag| {
            let EventLag { events, event_p50_ms: p50, event_p99_ms: p99, event_max_ms: max } = lag;
            ("Events", format!("{events} arrived; ms after their commit: p50 {p50}, p99 {p99}, max {max}"))
        });
        let claims = self.chaos.as_ref().map(|chaos| ("Claims", claims_in_words(&chaos.claims)));
        writeln!(f, "{}\n", facts(figures.into_iter().chain(events).chain(claims)))?;

        if let Some(ChaosReport { faults, report, .. }) = &self.chaos {
            let row = |each: &Fired| {
                [format!("{:.1}", each.start_seconds), format!("{:.1}", each.end_seconds), each.fault.clone()]
            };
            writeln!(
                f,
                "{}\n\nThe plots are in {}.\n",
                table(&["FROM (S)", "TO (S)", "FAULT"], faults.iter().map(row)),
                report.display()
            )?;
        }
        f.write_str(&verdict_in_words(&self.verdict))
    }
}

pub(super) fn claims_in_words(
    ClaimSummary { claims, proxied, claims_per_second, unknown_claims, .. }: &ClaimSummary,
) -> String {
    format!(
        "{claims}, {claims_per_second} a second; {proxied} through the proxy; {unknown_claims} unknown and then settled"
    )
}

pub(super) fn verdict_in_words(verdict: &Verdict) -> String {
    let counts = verdict.counts.iter().map(|(check, count)| [count.to_string(), check.description().into()]);
    let skipped = match verdict.skipped_checks.as_slice() {
        [] => String::new(),
        checks => format!("Not checked, for want of URLs in the cluster file: {}.\n", checks.join("; ")),
    };
    let result = if verdict.passed() { "passed" } else { "FAILED" };
    format!("{}\n\n{skipped}The audit {result}.", table(&["FOUND", "VIOLATION"], counts))
}

fn by_reason(errors: &BTreeMap<&str, u64>) -> String {
    let counts: Vec<_> = errors.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    if counts.is_empty() { "none".to_owned() } else { counts.join(", ") }
}
