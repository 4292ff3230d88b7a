//! Plans a change of the topology, checks that it can be carried out, and commits it. The nodes do the rest.

mod edit;
mod words;

use std::collections::BTreeSet;

use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{
    Refusal,
    admin::{ChangeTopologyRequest, ChangeTopologyResponse, RegionSpec, change_topology_request::Change},
    counted,
    peer::{Join, Phase, Topology},
    validation::Faults,
};
use tokio::time::Instant;

pub(super) use self::{
    edit::{lose_region, place_by_weight},
    words::in_words,
};
use super::{
    region_spec::{Candidate, check_spec, check_weight},
    survey::Survey,
    topology::{commit, read_newest_topology},
};

pub(super) async fn change_topology(
    homes: &Homes,
    request: &ChangeTopologyRequest,
    deadline: Instant,
) -> Result<ChangeTopologyResponse, Refusal> {
    let change = checked_change(request)?;
    read_newest_topology(homes, deadline).await?;
    let survey = Survey::take(homes, false, deadline).await?;
    let current = &*survey.topology;
    if ![0, current.version].contains(&request.base_version) {
        return Err(Refusal::topology_changed());
    }

    let mut next = current.clone();
    next.move_rate = request.rate.unwrap_or(current.move_rate);
    let mut newcomer = None;
    match change {
        Change::AddRegion(spec) => {
            let candidate = meet(homes, spec, current, deadline).await?;
            edit::add_region(&mut next, candidate.region.clone())?;
            newcomer = Some(candidate).filter(|_| current.region(&spec.name).is_none());
        }
        Change::RemoveRegion(name) => {
            edit::region_named(&mut next, name)?;
            check_removable(&survey, name)?;
            edit::remove_region(&mut next, name)?;
        }
        Change::SetAddresses(spec) => {
            edit::region_named(&mut next, &spec.name)?.addresses.clone_from(&spec.addresses);
            meet(homes, spec, current, deadline).await?;
        }
        Change::SetWeights(weights) => edit::set_weights(&mut next, &weights.weights)?,
        Change::Pin(pin) => edit::pin(&mut next, pin)?,
        Change::SetPaused(paused) => next.moves_paused = *paused,
        Change::Abort(_) if !survey.is_complete() => {
            return Err(Refusal::conflict("no region that answers knows where some slots are"));
        }
        Change::Abort(_) => edit::keep_owners(&mut next, Slot::all().map(|slot| survey.owner(slot)))?,
    }

    let moves = survey.moves_to(&next);
    if !matches!(change, Change::Abort(_)) && !next.wanted_homes().eq(current.wanted_homes()) {
        let unfinished: usize = survey.moves_to(current).iter().map(|each| each.slots.len()).sum();
        if unfinished > 0 && !request.replace {
            let why = format!(
                "another rebalance has {} still to move; wait for it, or abort it",
                counted(unfinished, "slot")
            );
            return Err(Refusal::conflict(why).with(Refusal::OVERRIDE, "replace"));
        }
        if let Some(why) = survey.unreachable_in(&moves).next() {
            return Err(Refusal { message: format!("nothing was changed, because {}", why.message), ..why.clone() });
        }
    }

    let changed = next != *current;
    if changed && !request.dry_run {
        if let Some(Candidate { region, connection, .. }) = newcomer {
            // First, so that the topology never names a database that another cluster has taken.
            connection
                .introduce(Join { topology: Some(current.clone()), incarnation: region.incarnation }, deadline)
                .await?;
        }
        commit(homes, next, deadline).await?;
    }
    Ok(ChangeTopologyResponse { base_version: current.version, changed, moves })
}

fn checked_change(request: &ChangeTopologyRequest) -> Result<&Change, Refusal> {
    let mut faults = Faults::default();
    match &request.change {
        None => faults.add("change", "is required"),
        Some(Change::AddRegion(spec)) => check_spec(&mut faults, "add_region", spec),
        Some(Change::SetAddresses(spec)) => check_spec(&mut faults, "set_addresses", spec),
        Some(Change::SetWeights(weights)) => {
            weights.weights.values().for_each(|&weight| check_weight(&mut faults, "weight", weight))
        }
        Some(Change::Pin(pin)) => faults.unless(Slot::new(pin.slot).is_some(), "pin.slot", "must be 0 to 4095"),
        Some(Change::RemoveRegion(_) | Change::SetPaused(_) | Change::Abort(_)) => {}
    }
    faults.finish_with(request.change.as_ref())
}

/// Reaches the region's nodes, and checks that their database is this region's or is free to become it.
async fn meet(homes: &Homes, spec: &RegionSpec, topology: &Topology, deadline: Instant) -> Result<Candidate, Refusal> {
    let candidate = Candidate::meet(homes, spec, deadline).await?;
    let Candidate { region, description, .. } = &candidate;
    if !description.cluster_id.is_empty() && description.cluster_id != topology.cluster_id {
        return Err(Refusal::conflict(format!("the database of region {} belongs to another cluster", region.name)));
    }
    for member in &topology.regions {
        match (member.name == region.name, member.incarnation == region.incarnation) {
            (true, false) => {
                return Err(Refusal::conflict(format!("region {} exists, with another database", member.name)));
            }
            (false, true) => {
                return Err(Refusal::conflict(format!("that database, or its original, is region {}'s", member.name)));
            }
            _ => {}
        }
    }
    Ok(candidate)
}

/// The region itself need not answer: if the others serve every slot and have no move with it, it has nothing.
fn check_removable(survey: &Survey, name: &str) -> Result<(), Refusal> {
    let refuse = |why: String| Err(Refusal::conflict(format!("region {name} cannot be removed: {why}")));
    let (owned, wanted) = (survey.ownership.slots_of(name), survey.topology.slots_wanted_in(name));
    if owned > 0 || wanted > 0 {
        return refuse(format!("it owns {}, with {wanted} wanted there; drain it first", counted(owned, "slot")));
    }
    for (other, report) in survey.reports.iter().filter(|(other, _)| *other != name) {
        match report {
            Err(why) => return refuse(why.message.clone()),
            // By an older topology it could still start a move to this region.
            Ok(report) if report.topology_version < survey.topology.version => {
                return refuse(format!("region {other} has not stored the last change yet; try again"));
            }
            Ok(_) => {}
        }
    }
    let served_elsewhere: BTreeSet<_> = survey
        .states()
        .filter(|&(region, state)| region != name && state.is_home())
        .map(|(_, state)| state.slot)
        .collect();
    if served_elsewhere.len() < Slot::COUNT {
        return refuse(format!(
            "no other region serves {} at this moment",
            counted(Slot::COUNT - served_elsewhere.len(), "slot")
        ));
    }
    let unfinished = survey
        .states()
        .filter(|&(region, state)| state.involves(name) || (region == name && state.phase() != Phase::Elsewhere));
    match unfinished.count() {
        0 => Ok(()),
        count => refuse(format!("{count} of its moves are unfinished")),
    }
}
