//! Delivers each order's events to each subscription, in order and at least once.
//!
//! A delivery leaves the outbox only after its consumer has accepted it. A crash in between sends it again once its
//! lease ends, and the consumer's inbox drops the copy. Any number of nodes share the work.

mod backfill;
mod courier;
mod lanes;
mod pace;
mod results;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use homeward_client::Homes;
use homeward_proto::{admin::Subscription, peer::OutboxReport};
use homeward_runtime::{Pass, Stage, Worker};
use tokio_util::sync::DropGuard;

use self::courier::Courier;
use super::transports::Transports;
use crate::{
    domain::{Retries, health::Limits},
    ownership::{membership::Membership, share::NodeShare},
    settings::MessageSettings,
    store::{self, Database, StoreError},
};

pub(crate) struct Outbox {
    database: Database,
    membership: Arc<Membership>,
    transports: Arc<Transports>,
    share: NodeShare,
    retries: Retries,
    deliveries_at_once: usize,
    max_age: Duration,
}

impl Outbox {
    pub(super) fn new(
        settings: &MessageSettings,
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        transports: Arc<Transports>,
    ) -> Self {
        let (deliveries_at_once, max_age) = (settings.deliveries_at_once.into(), settings.delivery_max_age);
        let (share, retries) = (NodeShare::new(homes), settings.retries());
        Self { database, membership, transports, share, retries, deliveries_at_once, max_age }
    }

    /// The subscription's own, where it has them.
    fn limits_of(&self, to: &Subscription) -> Limits {
        let mut retries = self.retries;
        if to.max_attempts > 0 {
            retries.max_attempts = to.max_attempts;
        }
        if to.retry_backoff_ms > 0 {
            retries.first_backoff = Duration::from_millis(to.retry_backoff_ms.into());
        }
        Limits { retries, max_age: self.max_age }
    }

    pub(crate) async fn report(&self) -> Result<OutboxReport, StoreError> {
        let (topology, mut connection) =
            (self.membership.topology().unwrap_or_default(), self.database.background_connection().await?);
        Ok(OutboxReport { backlogs: store::backlogs::count(&mut connection, &topology).await? })
    }
}

/// Keeps a courier for each subscription, so that a slow one holds up no other.
pub(crate) struct Relay {
    outbox: Arc<Outbox>,
    stage: Stage,
    couriers: BTreeMap<u64, DropGuard>,
}

impl Relay {
    pub(crate) fn new(outbox: Arc<Outbox>, stage: Stage) -> Self {
        Self { outbox, stage, couriers: BTreeMap::new() }
    }
}

impl Worker for Relay {
    const NAME: &str = "relay";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Self { outbox, stage, couriers } = self;
        if let Some(topology) = outbox.membership.topology() {
            couriers.retain(|&id, _| topology.subscription(id).is_some());
            for id in topology.subscriptions.iter().map(|subscription| subscription.id) {
                couriers.entry(id).or_insert_with(|| stage.drive_while_held(Courier::new(outbox.clone(), id)));
            }
        }
        Ok(outbox.membership.rest().await)
    }
}
