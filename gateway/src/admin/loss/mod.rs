//! Going on after a region has lost data. Every step can be repeated, so an interrupted command is simply run again.

mod new_owners;
mod reference;

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use homeward_client::{Connection, Homes};
use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    admin::{AcceptLossRequest, AcceptLossResponse, LossKind, Move},
    peer::{Describe, ReportSlots, SettleLoss, SlotState, Topology},
    validation::Faults,
};
use tokio::time::Instant;

use self::new_owners::{EPOCH_LEAP, Verdict, least_new_epoch, verdict};
pub(super) use self::reference::release_reference;
use super::{
    change::lose_region,
    topology::{commit, read_newest_topology},
};

const DESCRIBE_WITHIN: Duration = Duration::from_secs(3);

/// By region, in slot order.
type Rows = BTreeMap<String, Vec<SlotState>>;

pub(super) async fn accept(
    homes: &Homes,
    request: &AcceptLossRequest,
    deadline: Instant,
) -> Result<AcceptLossResponse, Refusal> {
    let (name, is_plan) = (&*request.region, request.kind() == LossKind::Unspecified);
    let mut faults = Faults::default();
    if !is_plan {
        faults.required_reason(&request.reason);
    }
    faults.finish()?;
    // Slot 0 may be among the lost, and then the copy that the others' probes have brought is the newest there is.
    let _ = read_newest_topology(homes, deadline.min(Instant::now() + DESCRIBE_WITHIN)).await;
    let topology = homes.topology().ok_or_else(|| homes.no_cluster())?;
    let mut rows = survivors_rows(homes, &topology, name, deadline).await?;
    let restored = reach_restored(homes, &topology, name, &rows, deadline).await?;
    let (kind, mut next) =
        (if restored.is_some() { LossKind::WentBack } else { LossKind::Gone }, Topology::clone(&topology));
    if kind == LossKind::Gone {
        lose_region(&mut next, name)?;
    }
    if !is_plan && request.kind() != kind {
        return Err(Refusal::conflict("the region's state has changed since this plan was made; plan again"));
    }

    let settle = |verdicts, reopen| SettleLoss { topology: Some(Topology::clone(&topology)), verdicts, reopen };
    if let Some(connection) = &restored {
        rows.insert(name.to_owned(), connection.introduce(settle(Vec::new(), false), deadline).await?.states);
    }
    let (heard, now) = (homes.ownership(), SystemTime::now());
    let verdict_on = |(slot, wanted): (Slot, &str)| {
        let rows: Vec<_> =
            rows.iter().filter_map(|(region, states)| Some((&**region, states.get(slot.index())?))).collect();
        let fallback = if kind == LossKind::Gone { wanted } else { name };
        verdict(slot, name, &rows, fallback, least_new_epoch(heard.epoch(slot), now))
    };
    let verdicts: Vec<_> = Slot::all().zip(next.wanted_homes()).map(verdict_on).collect();
    let mut inherited = BTreeMap::<&str, Vec<SlotState>>::new();
    for verdict in &verdicts {
        if let Verdict::Inherited(state) = verdict {
            inherited.entry(&state.owner).or_default().push(state.clone());
        }
    }

    if !is_plan {
        for (new_owner, states) in inherited.iter().filter(|(new_owner, _)| **new_owner != name) {
            homes.call_region(new_owner, settle(states.clone(), false), deadline).await?;
            homes.learn_owners(states);
        }
        match restored {
            Some(connection) => {
                let all = verdicts.iter().map(|(Verdict::Inherited(state) | Verdict::Unaffected(state))| state.clone());
                connection.introduce(settle(all.collect(), true), deadline).await?;
            }
            None => drop(commit(homes, next, deadline).await?),
        }
    }
    let as_move = |(new_owner, states): (&&str, &Vec<SlotState>)| Move {
        source: name.to_owned(),
        target: (*new_owner).to_owned(),
        slots: states.iter().map(|state| state.slot).collect(),
        ..Move::default()
    };
    Ok(AcceptLossResponse {
        kind: kind.into(),
        moves: inherited.iter().map(as_move).collect(),
        consequences: consequences(kind, name),
    })
}

/// A node of the region if its database went back, and `None` if it is gone.
async fn reach_restored(
    homes: &Homes,
    topology: &Topology,
    name: &str,
    survivors: &Rows,
    deadline: Instant,
) -> Result<Option<Connection>, Refusal> {
    let unknown = || topology.unknown_region(name);
    let (member, view) =
        topology.region(name).zip(homes.regions().into_iter().find(|view| *view.name == *name)).ok_or_else(unknown)?;
    let describe = async |address: String| {
        let connection = Connection::open(&address, homes.security()).await.ok()?;
        let node =
            connection.introduce(Describe::default(), deadline.min(Instant::now() + DESCRIBE_WITHIN)).await.ok()?;
        (node.region == name).then_some((connection, node))
    };
    let nodes = join_all(view.nodes.into_iter().map(|node| describe(node.address)).collect::<Vec<_>>()).await;
    // An earlier run gave the slot away, and was interrupted before it took the region out. That must be finished.
    let is_inherited = |(&slot, &epoch): (&u32, &u64)| {
        survivors
            .values()
            .filter_map(|rows| rows.get(slot as usize))
            .any(|row| row.is_home() && row.epoch >= epoch + EPOCH_LEAP)
    };
    let mut objection = None;
    for (connection, node) in nodes.into_iter().flatten() {
        if node.went_back {
            return Ok(Some(connection));
        } else if !node.database_problem.is_empty() {
            objection = Some(format!(
                "a node of region {name} says that {}; if that is for good, stop its nodes",
                node.database_problem
            ));
        } else if node.incarnation == member.incarnation
            && !node.ownership.iter().flat_map(|owned| &owned.epochs).any(is_inherited)
        {
            return Err(Refusal::conflict(format!(
                "region {name} is serving, and shows no loss; to take it out, drain it"
            )));
        }
    }
    objection.map_or(Ok(None), |why| Err(Refusal::conflict(why)))
}

/// Every other region must answer, because any of them may have got one of the slots.
async fn survivors_rows(homes: &Homes, topology: &Topology, lost: &str, deadline: Instant) -> Result<Rows, Refusal> {
    let mut rows = BTreeMap::new();
    for region in topology.regions.iter().filter(|region| region.name != lost) {
        let report = homes.call_region(&region.name, ReportSlots::default(), deadline).await;
        let report = report.map_err(|why| Refusal {
            message: format!("every other region must answer, and {}", why.message),
            ..why
        })?;
        if report.topology_version > topology.version {
            return Err(Refusal::new(Reason::Processing, "this server has not heard of the newest topology yet"));
        }
        rows.insert(region.name.clone(), report.states);
    }
    Ok(rows)
}

fn consequences(kind: LossKind, name: &str) -> Vec<String> {
    let what = match kind {
        LossKind::WentBack => format!(
            "Region {name} serves again, without whatever it committed after the state that its database has now."
        ),
        _ => format!(
            "Region {name} leaves the cluster for good, with all its data. Stop its nodes first: if they are only cut off, they go on serving."
        ),
    };
    let always = [
        "Orders that were lost answer ORDER_NOT_FOUND, although their callers were told of them and may have been charged.",
        "A lost key or client reference looks new: a retry makes a second order, and a second charge.",
        "A reference that outlived its order answers DUPLICATE_REFERENCE, until `homeward reference release`.",
        "A lost cancel is undone, although its refund stands. Events may be missing, repeated, or have one id for two changes.",
        "Afterwards, `homeward reconcile report` finds the charges that have no order.",
    ];
    [what].into_iter().chain(always.map(String::from)).collect()
}
