//! Runs the backfills in the slots that are served here, in batches that are too short for a writer to notice.

use std::time::Duration;

use anyhow::Context;
use homeward_runtime::{Pass, Worker};
use tokio::time::Instant;

use super::Upgrade;
use crate::{
    ownership::membership::BackfillStamp,
    store::{self, Connection, StoreError, backfills::Backfill},
};

const MAX_ROWS: i64 = 1000;
/// A batch holds its rows' locks, for which a batch of commands waits only 100 ms. One that takes longer than this is
/// followed by a smaller one.
const BATCH_WITHIN: Duration = Duration::from_millis(25);
/// So few cost less than the commit, which a distant standby can make slow by itself.
const MIN_ROWS: i64 = 50;
const REST_WHILE_SLOTS_ARE_BUSY: Duration = Duration::from_millis(50);

pub(super) struct Backfiller {
    upgrade: Upgrade,
    current: Option<Backfill>,
    all_done_at: Option<BackfillStamp>,
    batch_rows: i64,
}

impl Backfiller {
    pub(super) fn new(upgrade: Upgrade) -> Self {
        Self { upgrade, current: None, all_done_at: None, batch_rows: MIN_ROWS }
    }

    async fn advance(&mut self) -> anyhow::Result<Pass> {
        let Upgrade { database, membership, .. } = &self.upgrade;
        let stamp = membership.backfill_stamp();
        if stamp.is_none() || stamp == self.all_done_at {
            return Ok(membership.rest().await);
        }
        let (mut connection, start) = (database.background_connection().await?, Instant::now());
        if self.current.is_none() {
            self.current = store::backfills::next(&mut connection).await?;
        }
        let Some(backfill) = self.current.take() else {
            self.all_done_at = stamp;
            return Ok(Pass::MoreWaiting);
        };
        let worked = self.run_batch(&backfill, &mut connection).await;
        let is_quick = worked.is_ok() && start.elapsed() < BATCH_WITHIN;
        self.batch_rows = if is_quick { self.batch_rows * 2 } else { self.batch_rows / 2 }.clamp(MIN_ROWS, MAX_ROWS);
        match worked {
            Ok(false) | Err(StoreError::Contended) => Ok(Pass::IdleFor(REST_WHILE_SLOTS_ARE_BUSY)),
            Err(error) => Err(error).with_context(|| format!("backfill {} is stuck", backfill.name)),
            // It takes half of one connection's time at most.
            Ok(true) => {
                self.current = Some(backfill);
                Ok(Pass::IdleFor(start.elapsed()))
            }
        }
    }

    /// False if there was nothing to do just now.
    async fn run_batch(&self, backfill: &Backfill, connection: &mut Connection) -> Result<bool, StoreError> {
        Ok(backfill.fill(connection, self.batch_rows).await? || backfill.start_slots(connection).await?)
    }
}

impl Worker for Backfiller {
    const NAME: &str = "backfill";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let outcome = self.advance().await;
        self.upgrade.note(Self::NAME, outcome)
    }
}
