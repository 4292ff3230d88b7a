//! How a slot's row changes: lock, read, `step`, write, commit. Only a loss or a repair uses `overrule` instead.

use homeward_handoff::{Event, step};
use homeward_proto::peer::SlotState;

use crate::store::{self, Connection, Database, StoreError};

/// A transaction that holds the exclusive locks of some slots. Dropping it rolls back.
pub(super) struct LockedSlots {
    pub(super) connection: Connection,
    /// In slot order.
    pub(super) states: Vec<SlotState>,
}

impl LockedSlots {
    pub(super) async fn lock(database: &Database, slots: &[i16]) -> Result<Self, StoreError> {
        Self::lock_on(database.move_connection().await?, slots).await
    }

    pub(super) async fn lock_on(mut connection: Connection, slots: &[i16]) -> Result<Self, StoreError> {
        connection.begin().await?;
        let states = store::slots::lock(&mut connection, slots).await?;
        Ok(Self { connection, states })
    }

    /// Gives each slot its event, and returns the new rows of those to which it applied.
    pub(super) async fn advance<'a>(
        &mut self,
        event_for: impl Fn(&SlotState) -> Option<Event<'a>>,
    ) -> Result<Vec<SlotState>, StoreError> {
        let mut changed = Vec::new();
        for state in &mut self.states {
            if let Some(next) = event_for(state).and_then(|event| step(state, event)) {
                state.clone_from(&next);
                changed.push(next);
            }
        }
        if !changed.is_empty() {
            store::slots::update(&mut self.connection, &changed).await?;
        }
        Ok(changed)
    }

    /// Sets rows on an operator's word, in place of a handoff. It ends any move of those slots.
    pub(super) async fn overrule(&mut self, states: &[SlotState]) -> Result<(), StoreError> {
        store::slot_changes::forget(&mut self.connection, &numbers(states)).await?;
        store::slots::update(&mut self.connection, states).await
    }

    pub(super) async fn commit(mut self) -> Result<Vec<SlotState>, StoreError> {
        self.connection.commit().await?;
        Ok(self.states)
    }
}

/// Gives each slot of `others` an event made from its entry there, in one transaction. Returns the slots' rows.
pub(super) async fn advance_each<'a>(
    database: &Database,
    others: &'a [SlotState],
    event_from: fn(&'a SlotState) -> Event<'a>,
) -> Result<Vec<SlotState>, StoreError> {
    let mut locked = LockedSlots::lock(database, &numbers(others)).await?;
    locked.advance(|own| entry_for(own, others).map(event_from)).await?;
    locked.commit().await
}

pub(super) fn entry_for<'a>(own: &SlotState, others: &'a [SlotState]) -> Option<&'a SlotState> {
    others.iter().find(|other| other.slot == own.slot)
}

pub(super) fn numbers(states: &[SlotState]) -> Vec<i16> {
    states.iter().map(|state| state.slot as i16).collect()
}
