//! Waiting for a slot when the fence refuses it.

use std::time::Duration;

use homeward_placement::Slot;
use homeward_proto::{Reason, Refusal};
use tokio::time::{Instant, sleep};

use crate::{
    call::CallError,
    store::{self, Connection, Database},
};

/// How long a write waits for a slot that is briefly closed, before it answers `PROCESSING`.
pub(crate) const WAIT_FOR_SLOT: Duration = Duration::from_secs(3);
pub(crate) const RECHECK_EVERY: Duration = Duration::from_millis(5);

pub(crate) struct SlotWait<'a> {
    database: &'a Database,
    slot: Slot,
    give_up: Instant,
}

impl<'a> SlotWait<'a> {
    pub(crate) fn new(database: &'a Database, slot: Slot, deadline: Instant) -> Self {
        Self { database, slot, give_up: deadline.min(Instant::now() + WAIT_FOR_SLOT) }
    }

    pub(crate) fn without_caller(database: &'a Database, slot: Slot) -> Self {
        Self { database, slot, give_up: Instant::now() + WAIT_FOR_SLOT }
    }

    /// A transaction that may write the slot, for dead letters, replays and what else operators do.
    pub(crate) async fn begin(&self) -> Result<Connection, CallError> {
        loop {
            let mut connection = self.database.background_connection().await?;
            connection.begin().await?;
            if !store::slots::fence(&mut connection, &[self.slot.into()]).await?.is_empty() {
                return Ok(connection);
            }
            connection.roll_back().await?;
            drop(connection);
            self.until_worth_retrying().await?;
        }
    }

    /// Call this when the fence has refused a write. It fails if the slot is elsewhere, or stays closed.
    pub(crate) async fn until_worth_retrying(&self) -> Result<(), CallError> {
        store::slots::confirm_home(&mut self.database.read_connection("").await?, self.slot).await??;
        if Instant::now() >= self.give_up {
            return Err(Refusal::new(Reason::Processing, format!("slot {} is changing home", self.slot)).into());
        }
        sleep(RECHECK_EVERY).await;
        Ok(())
    }
}
