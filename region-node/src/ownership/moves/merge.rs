//! Repairing slots that have two homes. Both have acknowledged orders, so one sends the other all its rows.
//!
//! The home that yields holds the slots' exclusive locks from its first read until it has given them up. So it can take
//! no write that is not sent, a crash only leaves two homes again, and of two opposite repairs neither gets through.

use std::{mem, time::Duration};

use homeward_proto::{
    Refusal,
    peer::{MergeRows, Merged, Phase, SlotState, TableRows, YieldSlots},
};
use tokio::time::Instant;

use super::{
    MAX_SLOTS_AT_ONCE, Moves,
    chunks::CHUNK_BYTES,
    copy::ROWS_PER_READ,
    ledger::{LockedSlots, entry_for, numbers},
    receive::check_schema,
};
use crate::{
    call::CallError,
    store::{self, slot_tables::Scope},
};

/// Below the time for which Postgres lets a transaction idle.
const MERGE_WITHIN: Duration = Duration::from_secs(4);
const MAX_CONFLICTS_RETURNED: usize = 1000;

impl Moves {
    /// Leaves out a slot with an open command, whose next step would overwrite the keeper's record of its key.
    pub(crate) async fn yield_slots(&self, YieldSlots { slots, keeper }: YieldSlots) -> Result<Merged, CallError> {
        if slots.len() > MAX_SLOTS_AT_ONCE || keeper == self.membership.region() {
            return Err(Refusal::invalid("slots", "must be at most 256, and go to another region").into());
        }
        let (start, slots) = (Instant::now(), slots.into_iter().map(|slot| slot as i16).collect::<Vec<_>>());
        let mut locked = LockedSlots::lock(&self.database, &slots).await?;
        let busy = store::merge::with_open_commands(&mut locked.connection, &slots).await?;
        locked.states.retain(|state| state.is_home() && !busy.contains(&(state.slot as i16)));
        let (states, slots) = (locked.states.clone(), numbers(&locked.states));

        let mut tables = store::slot_tables::all(&mut locked.connection).await?;
        let schema = store::slot_tables::schema(&tables);
        tables.sort_by_key(store::merge::turn_of);
        let mut merged = Merged::default();
        let mut send = async |parts| {
            let rows = MergeRows { slots: states.clone(), schema: schema.clone(), parts };
            let answer = self.send(&keeper, rows, start, MERGE_WITHIN).await;
            let answer =
                answer.map_err(|why| Refusal::conflict(format!("region {keeper} did not take the rows: {why}")))?;
            merged.states = answer.states;
            merged.conflicts.extend(answer.conflicts);
            merged.conflicts.truncate(MAX_CONFLICTS_RETURNED);
            Ok::<_, Refusal>(())
        };
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for table in &tables {
            let counts = table.count(&mut locked.connection, &slots, 1).await?;
            for (&slot, _) in slots.iter().zip(counts).filter(|&(_, count)| count > 0) {
                let mut after: Option<Vec<u8>> = None;
                loop {
                    let limits = (ROWS_PER_READ, CHUNK_BYTES);
                    let rows = table.read(&mut locked.connection, Scope::Slot(slot), after.as_deref(), limits).await?;
                    let Some(last) = rows.last() else { break };
                    (after, bytes) = (Some(last.clone()), bytes + rows.iter().map(Vec::len).sum::<usize>());
                    match parts.last_mut() {
                        Some(TableRows { table: name, inserted, .. }) if *name == table.name => inserted.extend(rows),
                        _ => parts.push(TableRows { table: table.name.clone(), deleted: Vec::new(), inserted: rows }),
                    }
                    if bytes >= CHUNK_BYTES {
                        send(mem::take(&mut parts)).await?;
                        bytes = 0;
                    }
                }
            }
        }
        send(parts).await?;

        let given_up = merged.states.iter().map(|kept| SlotState { phase: Phase::Cleaning.into(), ..kept.clone() });
        locked.overrule(&given_up.collect::<Vec<_>>()).await?;
        locked.commit().await?;
        Ok(merged)
    }

    /// The keeper's side. It ends any move of the slots, and takes them to an epoch above both homes'.
    pub(crate) async fn merge(
        &self,
        MergeRows { slots: theirs, schema, parts }: MergeRows,
    ) -> Result<Merged, CallError> {
        let slots = numbers(&theirs);
        let mut locked = LockedSlots::lock(&self.database, &slots).await?;
        if let Some(gone) = locked.states.iter().find(|own| !own.is_home()) {
            return Err(Refusal::conflict(format!("it no longer serves slot {}", gone.slot)).into());
        }
        let tables = check_schema(&mut locked.connection, &schema).await?;
        let mut conflicts = Vec::new();
        for part in &parts {
            let unknown = || Refusal::conflict("a table is unknown there");
            let table = tables.iter().find(|table| table.name == part.table).ok_or_else(unknown)?;
            conflicts.extend(store::merge::add_missing(&mut locked.connection, table, &slots, &part.inserted).await?);
        }
        store::backfills::start_over(&mut locked.connection, &slots).await?;
        let kept = |own: &SlotState| SlotState {
            slot: own.slot,
            epoch: 1 + own.epoch.max(entry_for(own, &theirs).map_or(0, |other| other.epoch)),
            phase: Phase::Serving.into(),
            owner: own.owner.clone(),
            ..SlotState::default()
        };
        let states: Vec<_> = locked.states.iter().map(kept).collect();
        locked.overrule(&states).await?;
        locked.commit().await?;
        for conflict in &conflicts {
            let (kind, order, other_order) = (conflict.kind().name(), &conflict.order_id, &conflict.other_order_id);
            tracing::warn!(kind, order, other_order, "a slot's two homes differed");
        }
        Ok(Merged { states, conflicts })
    }
}
