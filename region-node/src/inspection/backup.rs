//! Whether a restored copy is a whole database of a region.

use homeward_placement::Slot;

use super::{
    Finding,
    Severity::{self, Failure, Ok as Fine, Warning},
};
use crate::store::{
    Hosts, StoreError,
    backup::{Backup, Origin},
    schema::known_migrations,
};

/// Those of release 1, which every database has.
const FIRST_MIGRATIONS: usize = 5;

/// Fails only for a URL that cannot be read. A copy that cannot be reached or read is a finding.
pub async fn verify_backup(database_url: &str) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if let Err(error) = check(&Hosts::parse(database_url)?, &mut findings).await {
        findings.push(Finding::of_error("reading", error));
    }
    Ok(findings)
}

async fn check(hosts: &Hosts, findings: &mut Vec<Finding>) -> Result<(), StoreError> {
    let backup = Backup::open(hosts).await?;
    let schema = Finding::new("schema", schema(&backup.migrations().await?));
    let is_readable = schema.severity != Failure;
    findings.push(schema);
    if !is_readable {
        return Ok(());
    }
    let origin = backup.origin().await?;
    findings.extend(
        [("region", region(&origin)), ("time", time(&origin)), ("slots", slots(&origin))]
            .map(|(check, verdict)| Finding::new(check, verdict)),
    );

    let counts = backup.read_all_rows().await?;
    let count_of = |name| counts.iter().find(|(table, _)| table == name).map_or(0, |(_, rows)| *rows);
    let (all, orders, keys) =
        (counts.iter().map(|(_, rows)| rows).sum::<i64>(), count_of("orders"), count_of("idempotency_keys"));
    findings.push(Finding::new("rows", (Fine, format!("all {all} can be read, with {orders} orders and {keys} keys"))));

    let faults =
        backup.broken_links().await?.into_iter().chain([(backup.damaged_orders().await?, "orders are damaged")]);
    let faults: Vec<_> =
        faults.filter(|&(count, _)| count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let whole = "every order can be decoded, and no key, command or delivery names a missing row";
    findings.push(Finding::new(
        "orders",
        if faults.is_empty() { (Fine, whole.to_owned()) } else { (Failure, faults.join("; ")) },
    ));
    Ok(())
}

fn schema(applied: &[(i32, String)]) -> (Severity, String) {
    let known = known_migrations();
    let (versions, is_known) = (applied.len(), |migration: &&(i32, String)| known.contains(migration));
    match applied.iter().take_while(is_known).count() {
        0..FIRST_MIGRATIONS => (Failure, "it does not have Homeward's tables; check the database's name".to_owned()),
        matching if matching == versions => (Fine, format!("version {versions}")),
        _ => (Warning, format!("version {versions}, of a later release; verify it with that release too")),
    }
}

fn region(origin: &Origin) -> (Severity, String) {
    let Some(topology) = &origin.topology else { return (Failure, "it was never part of a cluster".to_owned()) };
    let (cluster, version) = (&topology.cluster_id, topology.version);
    match topology.regions.iter().find(|region| region.incarnation == origin.incarnation.to_string()) {
        Some(region) => (Fine, format!("{} of cluster {cluster}, at topology version {version}", region.name)),
        None => (Warning, format!("it was no region of cluster {cluster} at topology version {version}")),
    }
}

fn time(origin: &Origin) -> (Severity, String) {
    let Some(time) = origin.last_beat.map(humantime::format_rfc3339_seconds) else {
        return (Failure, "no node has ever run on it".to_owned());
    };
    match origin.went_back {
        false => (Fine, format!("it has the commits up to {time}")),
        true => (Warning, format!("it has the commits up to {time}, and a node has found that later ones are missing")),
    }
}

fn slots(Origin { slot_rows, slots_served, .. }: &Origin) -> (Severity, String) {
    match *slot_rows == Slot::COUNT as i64 {
        true => (Fine, format!("it served {slots_served} of {}", Slot::COUNT)),
        false => (Failure, format!("it has rows for {slot_rows} slots, not {}", Slot::COUNT)),
    }
}
