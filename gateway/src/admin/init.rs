//! The one-time start of a cluster.
//!
//! One plan, naming each database's incarnation, is stored in every region before any region is activated. A stored
//! plan never changes. So a second run can only finish the first, and a wiped database can never get slots back.

use std::time::Duration;

use futures::future::try_join_all;
use homeward_client::Homes;
use homeward_proto::{
    Refusal,
    admin::{InitClusterRequest, InitClusterResponse, PlannedRegion, RegionSpec},
    levels,
    peer::{Activate, Region, StorePlan, Topology},
    validation::Faults,
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::region_spec::{Candidate, MAX_REGIONS, check_spec, placement_of};

/// How long to wait for this server's own links, so that an order sent right after `init` is served.
const SETTLE_WITHIN: Duration = Duration::from_secs(3);

pub(super) async fn init_cluster(
    homes: &Homes,
    request: InitClusterRequest,
    deadline: Instant,
) -> Result<InitClusterResponse, Refusal> {
    let specs = checked_specs(homes, request.regions)?;
    // Read first: a cluster that a concurrent run starts after this will show in the candidates' plans instead.
    let known_cluster = homes.cluster_id();
    let candidates = try_join_all(specs.iter().map(|spec| Candidate::meet(homes, spec, deadline))).await?;
    let already_active = candidates.iter().all(|candidate| candidate.description.active);

    let stored = candidates.iter().filter_map(|candidate| candidate.description.topology.clone());
    let mut plan = match stored.max_by_key(|plan| plan.version) {
        Some(plan) => plan,
        None => new_plan(known_cluster.as_deref(), &candidates, request.dry_run)?,
    };
    check_plan(known_cluster.as_deref(), &plan, &candidates)?;
    if !request.dry_run && !already_active {
        plan = store_everywhere(known_cluster.as_deref(), plan, &candidates, deadline).await?;
        for candidate in &candidates {
            candidate.connection.introduce(Activate { cluster_id: plan.cluster_id.clone() }, deadline).await?;
        }
        homes.adopt(&plan);
        let settled_by = deadline.min(Instant::now() + SETTLE_WITHIN);
        while Instant::now() < settled_by && homes.regions().iter().any(|region| region.round_trip().is_none()) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    let planned = |Region { name, addresses, weight, .. }: &Region| PlannedRegion {
        region: Some(RegionSpec { name: name.clone(), addresses: addresses.clone(), weight: Some(*weight) }),
        slots: plan.slots_wanted_in(name),
    };
    let regions = plan.regions.iter().map(planned).collect();
    Ok(InitClusterResponse { cluster_id: plan.cluster_id, regions, already_active })
}

/// Sorted by name, so that concurrent runs all start at the same region.
fn checked_specs(homes: &Homes, mut specs: Vec<RegionSpec>) -> Result<Vec<RegionSpec>, Refusal> {
    if specs.is_empty() {
        let configured = homes.settings().addresses().into_iter();
        specs.extend(configured.map(|(name, addresses)| RegionSpec { name: name.to_owned(), addresses, weight: None }));
    }
    let mut faults = Faults::default();
    faults.unless(
        (1..=MAX_REGIONS).contains(&specs.len()),
        "regions",
        format_args!("must have 1 to {MAX_REGIONS} entries"),
    );
    for (index, spec) in specs.iter().enumerate() {
        check_spec(&mut faults, &format!("regions[{index}]"), spec);
    }
    specs.sort_by(|a, b| a.name.cmp(&b.name));
    faults.unless(specs.windows(2).all(|pair| pair[0].name != pair[1].name), "regions", "must not repeat a name");
    faults.finish().map(|()| specs)
}

fn new_plan(known_cluster: Option<&str>, candidates: &[Candidate], dry_run: bool) -> Result<Topology, Refusal> {
    if let Some(cluster_id) = known_cluster {
        return Err(Refusal::conflict(format!(
            "cluster {cluster_id} exists, and these databases are not part of it; a second cluster would run its keys again"
        )));
    }
    let regions: Vec<_> = candidates.iter().map(|candidate| candidate.region.clone()).collect();
    for (index, region) in regions.iter().enumerate() {
        if let Some(twin) = regions[..index].iter().find(|other| other.incarnation == region.incarnation) {
            return Err(Refusal::conflict(format!(
                "regions {} and {} use one database, or copies of one",
                twin.name, region.name
            )));
        }
    }
    let cluster_id = if dry_run { String::new() } else { Uuid::new_v4().to_string() };
    let level = candidates.iter().map(|candidate| candidate.newest_level).fold(levels::NEWEST, u32::min);
    Ok(Topology { cluster_id, version: 1, level, placement: placement_of(&regions)?, regions, ..Topology::default() })
}

fn check_plan(known_cluster: Option<&str>, plan: &Topology, candidates: &[Candidate]) -> Result<(), Refusal> {
    if let Some(known) = known_cluster.filter(|known| *known != plan.cluster_id) {
        return Err(Refusal::conflict(format!(
            "this server belongs to cluster {known}, and those regions to {}",
            plan.cluster_id
        )));
    }
    // Regions may have been added and removed since, and there is nothing left to do for those that are active.
    if candidates
        .iter()
        .all(|candidate| candidate.description.active && candidate.description.cluster_id == plan.cluster_id)
    {
        return Ok(());
    }
    let names: Vec<_> = plan.regions.iter().map(|region| region.name.as_str()).collect();
    if !candidates.iter().map(|candidate| &candidate.region.name).eq(&names) {
        return Err(Refusal::conflict(format!(
            "the cluster is already planned with other regions: {}",
            names.join(", ")
        )));
    }
    for (Candidate { region, description, .. }, planned) in candidates.iter().zip(&plan.regions) {
        if region.incarnation != planned.incarnation {
            return Err(Refusal::conflict(format!(
                "the database of region {} was wiped or replaced, so it cannot have its slots back; recover it up to its last commit",
                region.name
            )));
        }
        if !description.cluster_id.is_empty() && description.cluster_id != plan.cluster_id {
            return Err(Refusal::conflict(format!("region {} belongs to another cluster", region.name)));
        }
    }
    Ok(())
}

/// The first region's stored plan wins a race between two runs; the loser carries it on.
async fn store_everywhere(
    known_cluster: Option<&str>,
    mut plan: Topology,
    candidates: &[Candidate],
    deadline: Instant,
) -> Result<Topology, Refusal> {
    for (index, candidate) in candidates.iter().enumerate() {
        let stored = candidate.connection.introduce(StorePlan { plan: Some(plan.clone()) }, deadline).await?;
        match stored.topology {
            Some(stored) if stored.cluster_id == plan.cluster_id => {}
            Some(winner) if index == 0 => {
                check_plan(known_cluster, &winner, candidates)?;
                plan = winner;
            }
            _ => return Err(Refusal::conflict(format!("region {} belongs to another cluster", candidate.region.name))),
        }
    }
    Ok(plan)
}
