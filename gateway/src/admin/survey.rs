//! Where every slot is now, by the word of the regions themselves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use homeward_client::Homes;
use homeward_placement::{OwnershipMap, Slot};
use homeward_proto::{
    Refusal,
    admin::Move,
    peer::{Phase, ReportSlots, SlotReport, SlotState, Topology},
};
use tokio::time::Instant;

/// A region that is slower counts as unreachable, so that it cannot hold up the operator.
pub(super) const REPORT_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Survey {
    pub(super) topology: Arc<Topology>,
    pub(super) reports: BTreeMap<String, Result<SlotReport, Refusal>>,
    /// For the slots of a region that did not answer, the last that any other region heard.
    pub(super) ownership: OwnershipMap,
}

impl Survey {
    pub(super) async fn take(homes: &Homes, find_strays: bool, deadline: Instant) -> Result<Self, Refusal> {
        let topology = homes.topology().ok_or_else(|| homes.no_cluster())?;
        let deadline = deadline.min(Instant::now() + REPORT_WITHIN);
        let names = topology.regions.iter().map(|region| region.name.clone());
        let asked = names.map(async |name| {
            let report = homes.call_region(&name, ReportSlots { find_strays }, deadline).await;
            (name, report)
        });
        let reports: BTreeMap<_, _> = join_all(asked.collect::<Vec<_>>()).await.into_iter().collect();
        let mut ownership = homes.ownership();
        for state in reports.values().flatten().flat_map(|report| &report.states) {
            if let (Some(slot), Some((epoch, owner))) = (Slot::new(state.slot), state.claim()) {
                ownership.learn(slot, epoch, &owner.into());
            }
        }
        Ok(Self { topology, reports, ownership })
    }

    pub(super) fn states(&self) -> impl Iterator<Item = (&str, &SlotState)> {
        let answered = self.reports.iter().filter_map(|(name, report)| Some((name.as_str(), report.as_ref().ok()?)));
        answered.flat_map(|(name, report)| report.states.iter().map(move |state| (name, state)))
    }

    pub(super) fn owner(&self, slot: Slot) -> &str {
        self.ownership.owner(slot).map_or("", |owner| owner)
    }

    /// False if some slot's owner is only this server's guess, because no region that knows of it has answered.
    pub(super) fn is_complete(&self) -> bool {
        !self.ownership.has_guesses()
    }

    /// What must move to reach the placement of `topology`.
    pub(super) fn moves_to(&self, topology: &Topology) -> Vec<Move> {
        let mut slots_between = BTreeMap::<_, Vec<u32>>::new();
        for (slot, wanted) in
            Slot::all().zip(topology.wanted_homes()).filter(|&(slot, wanted)| self.owner(slot) != wanted)
        {
            slots_between.entry((self.owner(slot), wanted)).or_default().push(slot.into());
        }
        let as_move = |((source, target), slots): ((&str, &str), Vec<u32>)| {
            let report = self.reports.get(source).and_then(|report| report.as_ref().ok());
            let share = |report: &SlotReport| {
                report.approximate_rows * slots.len() as u64
                    / report.states.iter().filter(|state| state.phase() != Phase::Elsewhere).count().max(1) as u64
            };
            Move {
                source: source.to_owned(),
                target: target.to_owned(),
                approximate_rows: report.map_or(0, share),
                rows_are_unknown: report.is_none(),
                slots,
            }
        };
        slots_between.into_iter().map(as_move).collect()
    }

    /// Why each region that `moves` need did not answer.
    pub(super) fn unreachable_in<'a>(&'a self, moves: &'a [Move]) -> impl Iterator<Item = &'a Refusal> {
        let is_needed = |name: &String| moves.iter().any(|each| each.source == *name || each.target == *name);
        self.reports.iter().filter(move |(name, _)| is_needed(name)).filter_map(|(_, report)| report.as_ref().err())
    }
}
