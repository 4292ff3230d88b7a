//! How far an upgrade has come, and raising the cluster's level.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use homeward_client::{Homes, RegionView};
use homeward_placement::Slot;
use homeward_proto::{
    Refusal,
    admin::{Backfill, FinishUpgradeResponse, GetUpgradeResponse, RegionStatus, RegionUpgrade, Server},
    levels::{NEWEST, RELEASE},
    peer::{ReadUpgrade, Topology, UpgradeReport},
};
use tokio::time::Instant;

use super::{
    survey::REPORT_WITHIN,
    topology::{commit, read_newest_topology},
};

pub(super) async fn status(homes: &Homes, deadline: Instant) -> Result<GetUpgradeResponse, Refusal> {
    homes.topology().ok_or_else(|| homes.no_cluster())?;
    let (views, deadline) = (homes.regions(), deadline.min(Instant::now() + REPORT_WITHIN));
    let reports = join_all(views.iter().map(|view| homes.call_region(&view.name, ReadUpgrade {}, deadline))).await;
    let region_in = |(view, report): (&RegionView, &Result<UpgradeReport, _>)| RegionUpgrade {
        name: view.name.to_string(),
        ..report.iter().find_map(|report| report.region.clone()).unwrap_or_default()
    };
    let regions: Vec<_> = views.iter().zip(&reports).map(region_in).collect();
    regions.iter().for_each(|region| homes.learn_level(region.level));

    let mut blockers: Vec<_> =
        views.iter().zip(&reports).flat_map(|(view, report)| blockers_in(view, report)).collect();
    let newest_schema = regions.iter().map(|region| region.schema_version).max().unwrap_or_default();
    for RegionUpgrade { name, schema_version, .. } in &regions {
        if (1..newest_schema).contains(schema_version) {
            blockers.push(older_schema(name, *schema_version, newest_schema));
        }
    }
    let reports: Vec<_> = reports.into_iter().flatten().collect();
    let (routers, backfills) = (routers_in(&reports), backfills_in(&reports));
    let warnings = routers.iter().filter(|router| router.newest_level < NEWEST).map(cut_off).collect();
    let servers: Vec<_> = views.into_iter().flat_map(nodes_in).chain(routers).collect();
    let done = regions.iter().all(|region| region.level >= NEWEST)
        && servers.iter().all(|server| server.newest_level < NEWEST || server.level >= NEWEST)
        && backfills.iter().all(|backfill| backfill.level > NEWEST || backfill.slots_done as usize == Slot::COUNT);
    Ok(GetUpgradeResponse {
        level: homes.level(),
        newest_level: NEWEST,
        done,
        servers,
        regions,
        backfills,
        blockers,
        warnings,
    })
}

/// One commit at slot 0's home raises the level. The other regions follow, whatever becomes of this server.
pub(super) async fn finish(homes: &Homes, agreed: u32, deadline: Instant) -> Result<FinishUpgradeResponse, Refusal> {
    if ![0, NEWEST].contains(&agreed) {
        return Err(Refusal::conflict(format!("the plan is for level {agreed}, and this server's is {NEWEST}")));
    }
    read_newest_topology(homes, deadline).await?;
    // Taken before the check, so that a region that is added meanwhile makes the commit fail.
    let checked = homes.topology().ok_or_else(|| homes.no_cluster())?;
    let GetUpgradeResponse { level, blockers, .. } = status(homes, deadline).await?;
    let changed = level < NEWEST;
    if changed {
        if !blockers.is_empty() {
            return Err(Refusal::conflict(format!("the upgrade cannot be finished: {}", blockers.join("; "))));
        }
        commit(homes, Topology { level: NEWEST, ..(*checked).clone() }, deadline).await?;
    }
    Ok(FinishUpgradeResponse { level: homes.level(), changed })
}

/// What `homeward status` says of an upgrade. It asks no region.
pub(super) fn warnings(level: u32, regions: &[RegionStatus]) -> Vec<String> {
    let mut warnings = Vec::new();
    let nodes = regions.iter().flat_map(|region| &region.nodes).filter(|node| node.healthy);
    let releases: BTreeSet<_> = nodes.map(|node| &*node.release).chain([RELEASE]).collect();
    if releases.len() > 1 {
        let releases = Vec::from_iter(releases).join(" and ");
        warnings.push(format!("the servers run releases {releases}; see `homeward upgrade status`"));
    } else if level < NEWEST && regions.iter().any(|region| region.healthy) {
        warnings.push(format!("the cluster is still at level {level}; see `homeward upgrade status`"));
    }
    let newest = regions.iter().map(|region| region.schema_version).max().unwrap_or_default();
    for RegionStatus { name, schema_version, .. } in
        regions.iter().filter(|it| it.healthy && it.schema_version < newest)
    {
        warnings.push(older_schema(name, *schema_version, newest));
    }
    warnings
}

fn older_schema(region: &str, its_schema: u32, newest: u32) -> String {
    let has = match its_schema {
        0 => format!("region {region} may lack schema {newest}, which its release cannot tell"),
        _ => format!("region {region} has schema {its_schema}, not {newest}"),
    };
    format!(
        "{has}. Slots move only between equal schemas; run `homeward migrate` of the newest release on its database"
    )
}

fn cut_off(router: &Server) -> String {
    let Server { address, release, .. } = router;
    format!("a router at {address} runs release {release}, and at level {NEWEST} its callers get HOME_UNAVAILABLE")
}

fn blockers_in(view: &RegionView, report: &Result<UpgradeReport, Refusal>) -> Vec<String> {
    let (region, mut blockers) = (&view.name, Vec::new());
    for node in &view.nodes {
        let name = format!("node {} of region {region}", node.address);
        match &node.health {
            Err(why) => blockers.push(format!("{name} cannot be used: {why}")),
            Ok(_) if node.versions.newest_level < NEWEST => {
                blockers.push(format!("{name} runs release {}", node.versions.release));
            }
            Ok(_) => {}
        }
    }
    match report {
        // Its nodes have been named.
        Err(_) if !blockers.is_empty() => {}
        Err(why) => blockers.push(why.message.clone()),
        Ok(report) => {
            if report.older_nodes.len() > blockers.len() {
                let places = report.older_nodes.join(", ");
                blockers.push(format!("an older release uses the database of region {region}, from {places}"));
            }
            let indexes = report.region.iter().flat_map(|region| &region.indexes_to_build);
            blockers.extend(indexes.map(|index| format!("region {region} has not built index {index} yet")));
            blockers.extend(report.problems.iter().map(|problem| format!("region {region}: {problem}")));
        }
    }
    blockers
}

fn nodes_in(RegionView { name, nodes, .. }: RegionView) -> impl Iterator<Item = Server> {
    nodes.into_iter().map(move |node| Server {
        role: "node".to_owned(),
        region: name.to_string(),
        address: node.address,
        release: node.versions.release,
        newest_level: node.versions.newest_level,
        level: node.versions.level,
    })
}

/// Every node hears from every router.
fn routers_in(reports: &[UpgradeReport]) -> Vec<Server> {
    let routers = reports.iter().flat_map(|report| &report.routers);
    let unique: BTreeMap<_, _> = routers.map(|it| ((&it.region, &it.address, &it.release), it)).collect();
    unique.into_values().cloned().collect()
}

/// A slot that moves between two reports counts once, or not yet.
fn backfills_in(reports: &[UpgradeReport]) -> Vec<Backfill> {
    let mut totals = BTreeMap::<_, (BTreeSet<u32>, u64)>::new();
    for part in reports.iter().flat_map(|report| &report.backfills) {
        let (slots, rows) = totals.entry((part.level, part.name.clone())).or_default();
        slots.extend(&part.slots_done);
        *rows += part.rows_filled;
    }
    totals
        .into_iter()
        .map(|((level, name), (slots, rows_filled))| Backfill {
            name,
            level,
            slots_done: slots.len() as u32,
            rows_filled,
        })
        .collect()
}
