//! Goes round the slots that are served here, and deletes what one kind of data has past its retention.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use homeward_placement::OrderId;
use homeward_proto::levels;
use homeward_runtime::{Pass, Worker};
use tokio::time::Instant;

use crate::{
    ownership::membership::Membership,
    store::{self, Database, retention::Kind},
};

const LONGEST_REST: Duration = Duration::from_hours(1);
const NOT_READY_REST: Duration = Duration::from_secs(1);

pub(super) struct Retention {
    database: Database,
    membership: Arc<Membership>,
    kind: Kind,
    length: Duration,
    /// How far this round has come, and how many rows it has deleted.
    last_order: Option<OrderId>,
    deleted: usize,
}

impl Retention {
    pub(super) fn new(database: Database, membership: Arc<Membership>, kind: Kind, length: Duration) -> Self {
        Self { database, membership, kind, length, last_order: None, deleted: 0 }
    }
}

impl Worker for Retention {
    const NAME: &str = "retention";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Self { database, membership, kind, length, .. } = self;
        if !membership.has_writable_slots() || membership.database_level() == levels::FIRST {
            return Ok(Pass::IdleFor(NOT_READY_REST));
        }
        let (start, mut connection) = (Instant::now(), database.background_connection().await?);
        // A round that began now would miss slots.
        if self.last_order.is_none() && !store::personal_data::can_be_found(&mut connection).await? {
            return Ok(Pass::IdleFor(NOT_READY_REST));
        }
        let cutoff = SystemTime::now().checked_sub(*length).unwrap_or(UNIX_EPOCH);
        let orders = store::retention::next_orders(&mut connection, *kind, cutoff, self.last_order).await?;
        // Moved on first, so that an order that cannot be read holds up only its own batch.
        self.last_order = orders.last().copied();
        if orders.is_empty() {
            if self.deleted > 0 {
                tracing::info!(?kind, rows = std::mem::take(&mut self.deleted), "deleted what was past its retention");
            }
            return Ok(Pass::IdleFor(LONGEST_REST.min(*length / 2)));
        }
        self.deleted += store::retention::delete(&mut connection, *kind, cutoff, &orders).await?;
        // It leaves the database to others for half of the time.
        Ok(Pass::IdleFor(start.elapsed()))
    }
}
