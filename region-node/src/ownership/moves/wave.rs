//! The source's side of one move: a few slots that go to one target together.

use std::time::Duration;

use anyhow::{Context, ensure};
use homeward_handoff::Event;
use homeward_proto::peer::{BeginMove, Phase, SlotState, Topology};
use tokio::time::{Instant, sleep, timeout};

use super::{
    LOOK_EVERY, Moves,
    copy::Copy,
    ledger::{LockedSlots, advance_each, entry_for, numbers},
    pace::Pace,
};
use crate::{
    metrics::METRICS,
    store::{self, StoreError, slot_tables::SlotTable},
};

/// The target may first have an old copy to delete.
const BEGIN_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the freeze passed its deadline")]
pub(super) struct FreezeTooLong;

pub(super) struct Wave<'a> {
    pub(super) moves: &'a Moves,
    pub(super) topology: &'a Topology,
    pub(super) tables: &'a [SlotTable],
    pub(super) pace: &'a Pace,
    pub(super) target: &'a str,
    pub(super) slots: &'a [i16],
}

impl Wave<'_> {
    /// The outer error means that slots may be left half moved. The inner one says why the move was given up.
    pub(super) async fn run(self) -> Result<anyhow::Result<()>, StoreError> {
        let context = || format!("cannot move slot {} to region {}", self.slots[0], self.target);
        let copying = match self.start().await {
            Ok(copying) if !copying.is_empty() => copying,
            nothing_started => return Ok(nothing_started.map(drop).with_context(context)),
        };
        let mut copy = Copy::new(self.moves, self.topology, self.tables, &copying, self.pace);
        let mut result = tokio::select! {
            copied = self.copy_while_serving(&mut copy, &copying) => copied,
            () = self.overtaken() => return self.moves.abort(&copying).await.map(Ok),
        };
        if result.is_ok() {
            result = self.hand_over(copy, &copying).await;
        }
        if result.is_err() {
            // This does nothing to a slot that has been released; the settler finishes those.
            self.moves.abort(&copying).await?;
        }
        Ok(result.with_context(context))
    }

    /// Starts nothing if the topology has changed since the wave was planned.
    async fn start(&self) -> Result<Vec<SlotState>, StoreError> {
        if self.is_overtaken() {
            return Ok(Vec::new());
        }
        let mut locked = LockedSlots::lock(&self.moves.database, self.slots).await?;
        let is_current =
            store::membership::hold_topology_version(&mut locked.connection).await? == self.topology.version;
        let copying = locked.advance(|_| is_current.then_some(Event::Start { target: self.target })).await?;
        locked.commit().await?;
        Ok(copying)
    }

    async fn copy_while_serving(&self, copy: &mut Copy<'_>, copying: &[SlotState]) -> anyhow::Result<()> {
        let schema = store::slot_tables::schema(self.tables);
        let begin = BeginMove { topology_version: self.topology.version, slots: copying.to_vec(), schema };
        self.moves.send(self.target, begin, copy.start, BEGIN_WITHIN).await?;
        copy.send_bulk().await
    }

    async fn hand_over(&self, mut copy: Copy<'_>, copying: &[SlotState]) -> anyhow::Result<()> {
        let _lull = copy.prepare_freeze().await?;
        let paused_at = Instant::now();
        let release = async {
            let frozen = advance_each(&self.moves.database, copying, |own| Event::Freeze { epoch: own.epoch }).await?;
            ensure_all(&frozen, Phase::Frozen, copying)?;
            let ready = copy.send_last().await?;
            anyhow::Ok(advance_each(&self.moves.database, &ready, Event::Heard).await?)
        };
        let released = timeout(self.moves.freeze_timeout, release).await.map_err(|_| FreezeTooLong)??;
        let serving = self.moves.tell(self.target, released, paused_at).await?;
        let pause = paused_at.elapsed();
        self.moves.hear(&serving).await?;
        ensure!(serving.iter().all(SlotState::is_home), "the move was aborted meanwhile");
        METRICS.move_pause.record(pause.as_secs_f64(), &[]);
        METRICS.slots_moved.add(copying.len() as u64, &[]);
        tracing::info!(to = self.target, slots = copying.len(), pause_ms = pause.as_secs_f64() * 1000.0, "moved");
        Ok(())
    }

    /// A new topology may pause the moves or want the slots elsewhere.
    fn is_overtaken(&self) -> bool {
        self.moves.membership.topology().is_none_or(|now| now.version != self.topology.version)
    }

    async fn overtaken(&self) {
        while !self.is_overtaken() {
            sleep(LOOK_EVERY).await;
        }
    }
}

fn ensure_all(states: &[SlotState], phase: Phase, copying: &[SlotState]) -> anyhow::Result<()> {
    let is_on_course =
        |own: &SlotState| own.phase() == phase && entry_for(own, copying).is_some_and(|start| start.epoch == own.epoch);
    ensure!(states.iter().all(is_on_course), "the move was aborted meanwhile");
    Ok(())
}

impl Moves {
    pub(super) async fn abort(&self, moving: &[SlotState]) -> Result<(), StoreError> {
        let mut locked = LockedSlots::lock(&self.database, &numbers(moving)).await?;
        let aborted =
            locked.advance(|own| entry_for(own, moving).map(|start| Event::Abort { epoch: start.epoch })).await?;
        store::slot_changes::forget(&mut locked.connection, &numbers(&aborted)).await?;
        locked.commit().await.map(drop)
    }
}
