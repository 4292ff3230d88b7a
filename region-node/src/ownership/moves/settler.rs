//! Finishes moves whose last messages were lost, by comparing rows with the other side. Any node may do this.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use homeward_handoff::Event;
use homeward_proto::peer::{CompareSlots, Phase, Region, SlotState, Topology};
use homeward_runtime::{Pass, Worker};
use tokio::time::Instant;

use super::{LOOK_EVERY, MAX_SLOTS_AT_ONCE, Moves, ledger::advance_each};
use crate::store;

const WAITING: [Phase; 3] = [Phase::Released, Phase::Incoming, Phase::Ready];
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Settler {
    moves: Moves,
    /// The last pass's rows. One that has changed since is in a live move, and is left to its sender.
    seen: Vec<SlotState>,
}

impl Settler {
    pub(super) fn new(moves: Moves) -> Self {
        Self { moves, seen: Vec::new() }
    }
}

impl Worker for Settler {
    const NAME: &str = "move settler";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let moves = &self.moves;
        if !moves.membership.has_slots_in(&WAITING) {
            return Ok(moves.membership.rest().await);
        }
        let start = Instant::now();
        let waiting = store::slots::in_phases(&mut moves.database.move_connection().await?, &WAITING).await?;
        let mut by_other_side = BTreeMap::<_, Vec<_>>::new();
        for state in waiting.iter().filter(|state| self.seen.contains(state)) {
            let other_side = if state.phase() == Phase::Released { &state.target } else { &state.owner };
            by_other_side.entry(other_side.clone()).or_default().push(state.clone());
        }
        self.seen = waiting;

        let settle = async |(region, states): (&String, &Vec<SlotState>)| {
            for states in states.chunks(MAX_SLOTS_AT_ONCE) {
                match moves.membership.topology().filter(|topology| topology.region(region).is_none()) {
                    None => drop(moves.hear(&moves.tell(region, states.to_vec(), start).await?).await?),
                    Some(without_it) => moves.settle_without_other_side(states, &without_it, start).await?,
                }
            }
            anyhow::Ok(())
        };
        join_all(by_other_side.iter().map(settle)).await.into_iter().collect::<Result<(), _>>()?;
        Ok(Pass::IdleFor(LOOK_EVERY * 2))
    }
}

impl Moves {
    /// The other side has left the cluster. Whoever serves the slots now shows that these moves are over.
    async fn settle_without_other_side(
        &self,
        states: &[SlotState],
        topology: &Topology,
        start: Instant,
    ) -> anyhow::Result<()> {
        advance_each(&self.database, states, |own| Event::SourceRemoved { epoch: own.epoch }).await?;
        let others = topology.regions.iter().filter(|region| region.name != self.membership.region());
        let compare = async |region: &Region| {
            anyhow::Ok(self.hear(&self.tell(&region.name, states.to_vec(), start).await?).await?)
        };
        join_all(others.map(compare).collect::<Vec<_>>()).await.into_iter().try_for_each(|heard| heard.map(drop))
    }

    /// Tells `region` these rows of ours, read since `start`, and returns its own.
    pub(super) async fn tell(
        &self,
        region: &str,
        states: Vec<SlotState>,
        start: Instant,
    ) -> anyhow::Result<Vec<SlotState>> {
        Ok(self.send(region, CompareSlots { states }, start, ANSWER_WITHIN).await?.states)
    }
}
