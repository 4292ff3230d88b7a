//! Sends away the slots that are served here and wanted elsewhere.
//!
//! A move's progress is in one node's memory and is never resumed. Whoever holds the lease aborts what it finds half
//! done, and starts it again at a new epoch. So a freeze outlasts its node by no more than the lease.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use homeward_proto::peer::{Phase, Topology};
use homeward_runtime::{Pass, Worker};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{
    LOOK_EVERY, MAX_SLOTS_AT_ONCE, Moves,
    pace::Pace,
    plan::{Planner, largest_wave},
    wave::{FreezeTooLong, Wave},
};
use crate::store::{
    self,
    slot_tables::{Size, SlotTable},
};

const LEASE: Duration = Duration::from_secs(2);
/// Two waves keep the source and the target busy. More only hide round trips, and lengthen each other's freezes.
const ROUND_TRIP_PER_EXTRA_WAVE: Duration = Duration::from_millis(25);
const MAX_WAVES_AT_ONCE: usize = 3;
/// Sizing a slot counts no further in a table. One that has this many goes alone.
const MAX_ROWS_COUNTED: i64 = 4000;
/// After a freeze that took too long, so that a slot that cannot move is still open to writes most of the time.
const REST_PER_FREEZE: u32 = 4;
const HALF_DONE: [Phase; 2] = [Phase::Copying, Phase::Frozen];

pub(super) struct Sender {
    moves: Moves,
    id: Uuid,
    /// Each pass starts where the last one ended, so that slots that cannot move do not hold up the rest.
    next_slot: u32,
    pace: Pace,
    planner: Planner,
    /// Until when no move starts, and why.
    resting: Option<(Instant, String)>,
}

impl Worker for Sender {
    const NAME: &str = "slot sender";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let membership = &self.moves.membership;
        let Some(topology) = membership.topology() else { return Ok(membership.rest().await) };
        let has_work =
            membership.has_slots_in(&HALF_DONE) || (membership.has_unwanted_slots() && !topology.moves_paused);
        if !has_work || membership.stands_by() {
            return Ok(membership.rest().await);
        }
        if !hold_lease(&self.moves, self.id).await? {
            return Ok(Pass::IdleFor(LOOK_EVERY));
        }
        let (moves, id) = (self.moves.clone(), self.id);
        tokio::select! {
            result = self.send_some(&topology) => result,
            lost = keep_lease(&moves, id) => lost,
        }
    }
}

impl Sender {
    pub(super) fn new(moves: Moves) -> Self {
        Self {
            moves,
            id: Uuid::new_v4(),
            next_slot: 0,
            pace: Pace::default(),
            planner: Planner::default(),
            resting: None,
        }
    }

    async fn send_some(&mut self, topology: &Topology) -> anyhow::Result<Pass> {
        let database = self.moves.database.clone();
        let half_done = store::slots::in_phases(&mut database.move_connection().await?, &HALF_DONE).await?;
        for states in half_done.chunks(MAX_SLOTS_AT_ONCE) {
            self.moves.abort(states).await?;
        }
        if topology.moves_paused {
            return Ok(Pass::IdleFor(LOOK_EVERY));
        }
        if let Some((_, why)) = self.resting.as_ref().filter(|(until, _)| Instant::now() < *until) {
            bail!("{why}");
        }
        let tables = store::slot_tables::all(&mut database.move_connection().await?).await?;
        let waves = self.plan_waves(topology, &tables).await?;
        if waves.is_empty() {
            return Ok(Pass::IdleFor(LOOK_EVERY));
        }
        let targets = self
            .moves
            .homes
            .regions()
            .into_iter()
            .filter(|region| waves.iter().any(|(target, _)| **target == *region.name));
        let farthest = targets.filter_map(|region| region.round_trip()).max().unwrap_or_default();
        let at_once = MAX_WAVES_AT_ONCE.min(2 + farthest.div_duration_f32(ROUND_TRIP_PER_EXTRA_WAVE) as usize);
        let runs = waves.iter().map(|(target, slots)| {
            let wave = Wave { moves: &self.moves, topology, tables: &tables, pace: &self.pace, target, slots };
            async move { (slots, wave.run().await) }
        });
        let mut runs = stream::iter(runs.collect::<Vec<_>>()).buffer_unordered(at_once);
        let mut outcome = Ok(Pass::MoreWaiting);
        // A wave that could not be aborted ends the pass at once, so that the next one frees its slots.
        while let Some((slots, ended)) = runs.next().await {
            let ended = ended.context("cannot abort a move")?;
            self.planner.learn(slots, ended.is_err());
            if let Err(error) = ended {
                if error.is::<FreezeTooLong>() {
                    self.resting =
                        Some((Instant::now() + self.moves.freeze_timeout * REST_PER_FREEZE, format!("{error:#}")));
                }
                outcome = Err(error);
            }
        }
        outcome
    }

    /// The next few groups of slots that move together, each with its target.
    async fn plan_waves<'a>(
        &mut self,
        topology: &'a Topology,
        tables: &[SlotTable],
    ) -> anyhow::Result<Vec<(&'a str, Vec<i16>)>> {
        let mut connection = self.moves.database.move_connection().await?;
        let wanted: Vec<_> = topology.wanted_homes().collect();
        let mut unwanted = store::slots::in_phases(&mut connection, &[Phase::Serving]).await?;
        unwanted.retain(|state| wanted[state.slot as usize] != state.owner);
        let Some(first) = unwanted.first().map(|state| wanted[state.slot as usize]) else { return Ok(Vec::new()) };

        // Starting a move briefly closes its slots, so none is started toward a region that is known to be down.
        let regions = self.moves.homes.regions();
        let is_up = |name: &str| regions.iter().any(|region| *region.name == *name && region.round_trip().is_some());
        unwanted.retain(|state| is_up(wanted[state.slot as usize]));
        ensure!(!unwanted.is_empty(), "it cannot reach region {first}");
        unwanted.sort_by_key(|state| state.slot < self.next_slot);
        unwanted.truncate(MAX_SLOTS_AT_ONCE);
        self.next_slot = unwanted.last().map_or(0, |last| last.slot + 1);

        let slots = super::ledger::numbers(&unwanted);
        let largest = largest_wave(topology);
        let max_rows = largest.rows.min(MAX_ROWS_COUNTED);
        let mut sizes = vec![Size { rows: 1, bytes: 0 }; slots.len()];
        for table in tables {
            let found = table.measure(&mut connection, &slots, max_rows).await.context("cannot size the slots")?;
            for (size, found) in sizes.iter_mut().zip(found) {
                *size = *size + if found.rows == max_rows { largest } else { found };
            }
        }
        let sized = slots.into_iter().zip(sizes).map(|(slot, size)| (wanted[slot as usize], slot, size));
        Ok(self.planner.waves(sized, largest))
    }
}

async fn hold_lease(moves: &Moves, id: Uuid) -> anyhow::Result<bool> {
    Ok(store::mover::hold_lease(&mut moves.database.move_connection().await?, id, LEASE).await?)
}

/// Returns only with an error, when the lease is lost.
async fn keep_lease(moves: &Moves, id: Uuid) -> anyhow::Result<Pass> {
    loop {
        sleep(LEASE / 4).await;
        if !hold_lease(moves, id).await? {
            bail!("another node has taken over the moves");
        }
    }
}
