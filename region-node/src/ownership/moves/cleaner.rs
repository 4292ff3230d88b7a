//! Deletes old copies: what a source has handed over, and what a target got of a move that was aborted.

use homeward_handoff::Event;
use homeward_proto::peer::Phase;
use homeward_runtime::{Pass, Worker};

use super::{
    LOOK_EVERY, MAX_SLOTS_AT_ONCE, Moves,
    ledger::{LockedSlots, numbers},
};
use crate::store::{self, StoreError};

const ROWS_PER_TABLE_PER_BATCH: i64 = 2000;

pub(super) struct Cleaner(pub(super) Moves);

impl Worker for Cleaner {
    const NAME: &str = "slot cleaner";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Self(moves) = self;
        if !moves.membership.has_slots_in(&[Phase::Cleaning]) {
            return Ok(moves.membership.rest().await);
        }
        let mut dirty =
            store::slots::in_phases(&mut moves.database.move_connection().await?, &[Phase::Cleaning]).await?;
        if dirty.is_empty() {
            return Ok(Pass::IdleFor(LOOK_EVERY));
        }
        dirty.truncate(MAX_SLOTS_AT_ONCE);
        let _step = moves.lull.bulk_step().await;
        moves.clean_batch(&numbers(&dirty)).await?;
        Ok(Pass::MoreWaiting)
    }
}

impl Moves {
    /// Deletes one batch from those of the slots that are cleaning, under their locks. True if none is left so.
    pub(super) async fn clean_batch(&self, slots: &[i16]) -> Result<bool, StoreError> {
        let mut locked = LockedSlots::lock(&self.database, slots).await?;
        locked.states.retain(|state| state.phase() == Phase::Cleaning);
        let slots = numbers(&locked.states);
        let mut has_rows = vec![false; slots.len()];
        if !slots.is_empty() {
            for table in store::slot_tables::all(&mut locked.connection).await? {
                if table.delete(&mut locked.connection, &slots, ROWS_PER_TABLE_PER_BATCH).await?
                    == ROWS_PER_TABLE_PER_BATCH
                {
                    let left = table.count(&mut locked.connection, &slots, 1).await?;
                    has_rows.iter_mut().zip(left).for_each(|(has_rows, left)| *has_rows |= left > 0);
                }
            }
        }
        let is_empty =
            |slot: u32| slots.iter().zip(&has_rows).any(|(&number, &has_rows)| number as u32 == slot && !has_rows);
        let cleaned = locked.advance(|state| is_empty(state.slot).then_some(Event::Cleaned)).await?;
        locked.commit().await?;
        Ok(cleaned.len() == slots.len())
    }
}
