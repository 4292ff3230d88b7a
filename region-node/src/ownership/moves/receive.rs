//! The target's side of a move. Each call may come late or twice; `step` then refuses it, and nothing changes.

use homeward_handoff::{Event, step};
use homeward_proto::{
    Refusal,
    peer::{BeginMove, Chunk, Done, Phase, SlotState, SlotStates},
};
use tokio::time::Instant;

use super::{
    Moves,
    ledger::{LockedSlots, advance_each, entry_for, numbers},
};
use crate::{
    call::CallError,
    store::{self, Connection, StoreError, slot_tables::SlotTable},
};

impl Moves {
    /// Acts on another region's rows, and returns ours.
    pub(crate) async fn hear(&self, theirs: &[SlotState]) -> Result<Vec<SlotState>, StoreError> {
        // Looks before it locks, because the lock would hold up the writers of a slot that is served here.
        let own = store::slots::read(&mut self.database.move_connection().await?, &numbers(theirs)).await?;
        let is_news =
            |own: &SlotState| entry_for(own, theirs).is_some_and(|other| step(own, Event::Heard(other)).is_some());
        if !own.iter().any(is_news) {
            return Ok(own);
        }
        let own = advance_each(&self.database, theirs, Event::Heard).await;
        self.lull.end_for(|slot| theirs.iter().any(|state| state.slot == slot));
        own
    }

    pub(crate) async fn begin(&self, begin: BeginMove, deadline: Instant) -> Result<Done, CallError> {
        let slots = numbers(&begin.slots);
        if begin.slots.iter().any(|source| source.target != self.membership.region()) {
            return Err(refuse("the move is meant for another region"));
        }
        // A begin proves that every earlier move has ended, so whatever those left here can go.
        if self.hear(&begin.slots).await?.iter().any(|own| own.phase() == Phase::Cleaning) {
            while !self.clean_batch(&slots).await? {
                if Instant::now() >= deadline {
                    return Err(refuse("an old copy is still being deleted"));
                }
            }
        }

        let mut locked = LockedSlots::lock(&self.database, &slots).await?;
        if store::membership::hold_topology_version(&mut locked.connection).await? > begin.topology_version {
            return Err(refuse("the move was planned from an older topology"));
        }
        check_schema(&mut locked.connection, &begin.schema).await?;
        locked.advance(|own| entry_for(own, &begin.slots).map(Event::Begin)).await?;
        let has_begun = |own: &SlotState| {
            own.phase() == Phase::Incoming
                && entry_for(own, &begin.slots).is_some_and(|source| source.epoch == own.epoch)
        };
        match locked.commit().await?.iter().find(|own| !has_begun(own)) {
            Some(own) => Err(refuse(&format!("slot {} is {:?} at epoch {} there", own.slot, own.phase(), own.epoch))),
            None => Ok(Done {}),
        }
    }

    pub(crate) async fn apply(&self, chunk: Chunk) -> Result<SlotStates, CallError> {
        let slots: Vec<_> = chunk.epochs.keys().map(|&slot| slot as i16).collect();
        let last = chunk.is_last || !chunk.sums.is_empty();
        if let Some(&first) = chunk.epochs.keys().next().filter(|_| chunk.freeze_follows) {
            self.lull.begin_for(first).await;
        }
        let is_urgent = last || self.lull.is_for(|slot| chunk.epochs.contains_key(&slot));
        let _step = if is_urgent { None } else { self.lull.bulk_step().await };
        let mut locked = LockedSlots::lock(&self.database, &slots).await?;
        let event =
            |own: &SlotState| Some(Event::Chunk { epoch: *chunk.epochs.get(&own.slot)?, number: chunk.number, last });
        if locked.advance(event).await?.len() != slots.len() {
            return Err(refuse("a chunk came twice, out of order or after its move had ended"));
        }

        let has_work = !(chunk.parts.is_empty() && chunk.checks.is_empty() && chunk.sums.is_empty());
        let tables = if has_work { store::slot_tables::all(&mut locked.connection).await? } else { Vec::new() };
        let table_named = |name: &str| {
            tables.iter().find(|table| table.name == name).ok_or_else(|| refuse("a table is unknown there"))
        };
        let differs = |table: &str| refuse(&format!("the copy of table {table} differs from the original"));
        for part in &chunk.parts {
            table_named(&part.table)?.apply(&mut locked.connection, &slots, part).await?;
        }
        for mut check in chunk.checks {
            let original = check.sum.take().unwrap_or_default();
            store::checksums::fill_in(&mut locked.connection, table_named(&original.table)?, &mut check).await?;
            if check.sum.as_ref() != Some(&original) {
                return Err(differs(&original.table));
            }
        }
        if !chunk.sums.is_empty() {
            let sums = store::checksums::of_whole_slots(&mut locked.connection, &tables, &slots).await?;
            if let Some(sum) = chunk.sums.iter().find(|sum| !sums.contains(sum)) {
                return Err(differs(&sum.table));
            }
        }
        Ok(SlotStates { states: locked.commit().await? })
    }
}

/// Returns this database's tables, if the sender's rows fit them.
pub(super) async fn check_schema(connection: &mut Connection, senders: &str) -> Result<Vec<SlotTable>, CallError> {
    let tables = store::slot_tables::all(connection).await?;
    let differs =
        || refuse("the two databases have different schemas; run `homeward migrate` of the newest release on both");
    (store::slot_tables::schema(&tables) == senders).then_some(tables).ok_or_else(differs)
}

fn refuse(why: &str) -> CallError {
    Refusal::conflict(why).into()
}
