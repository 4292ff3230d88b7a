//! A cheap handle to the region's Postgres, from which all else borrows its connections.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use deadpool::Status;
use homeward_runtime::{FairQueue, Party};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};

use super::{
    Connection, StoreError,
    batcher::Lanes,
    pools::{
        BORROW_WITHIN, COMMAND_CONNECTIONS, GENERAL_CONNECTIONS, LISTING_CONNECTIONS, LONE_WRITE_CONNECTIONS, Pool,
        Pools,
    },
    primary::{Primary, Trust},
    replication::Barrier,
    session::Hosts,
};
use crate::settings::DatabaseSettings;

const CALLS_WAITING: u32 = 4096;

#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

struct Shared {
    primary: Arc<Primary>,
    pools: Pools,
    barrier: Barrier,
    write_lanes: Lanes,
    lone_writes: Semaphore,
    /// Tenants' turns at three of the pools.
    reads: FairQueue,
    listings: FairQueue,
    commands: FairQueue,
    failed_write: Notify,
    new_events: watch::Sender<()>,
}

impl Database {
    pub(crate) fn new(settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let primary = Primary::new(Hosts::parse(&settings.database_url)?);
        let pools = Pools::new(&primary, settings.write_lanes.into())?;
        let barrier = Barrier::new(primary.clone(), pools.barrier.clone());
        let (lone_writes, new_events) = (Semaphore::new(LONE_WRITE_CONNECTIONS), watch::Sender::new(()));
        let turns = |connections: usize| FairQueue::new(connections as u32, CALLS_WAITING).patient();
        let commands = turns(COMMAND_CONNECTIONS).without_reserve();
        let [reads, listings] = [GENERAL_CONNECTIONS, LISTING_CONNECTIONS].map(turns);
        let failed_write = Notify::new();
        Ok(Self(Arc::new(Shared {
            primary,
            pools,
            barrier,
            write_lanes: Lanes::new(settings.write_lanes.into()),
            lone_writes,
            reads,
            listings,
            commands,
            failed_write,
            new_events,
        })))
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.0.primary.hosts
    }

    pub(crate) fn pools(&self) -> [(&'static str, Status); 7] {
        self.0.pools.statuses()
    }

    pub(super) fn write_lanes(&self) -> Lanes {
        self.0.write_lanes.clone()
    }

    /// Shared by all batchers, so that calls which wait for a lock can never take the connections of whole batches.
    pub(super) async fn turn_to_run_alone(&self) -> Option<SemaphorePermit<'_>> {
        self.0.lone_writes.acquire().await.ok()
    }

    pub(crate) async fn connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.general).await
    }

    /// For a read by a key, of which a caller may ask any number.
    pub(crate) async fn read_connection(&self, tenant: &str) -> Result<Connection, StoreError> {
        self.borrow_in_turn(&self.0.pools.general, &self.0.reads, tenant).await
    }

    /// For a read that may be slow. Operators' have no tenant.
    pub(crate) async fn listing_connection(&self, tenant: &str) -> Result<Connection, StoreError> {
        self.borrow_in_turn(&self.0.pools.listings, &self.0.listings, tenant).await
    }

    /// For one call's own statements about a command.
    pub(crate) async fn command_connection_for(&self, tenant: &str) -> Result<Connection, StoreError> {
        self.borrow_in_turn(&self.0.pools.commands, &self.0.commands, tenant).await
    }

    async fn borrow_in_turn(&self, pool: &Pool, turns: &FairQueue, tenant: &str) -> Result<Connection, StoreError> {
        let turn = turns.enter(Party::of(tenant), 1, tokio::time::Instant::now() + BORROW_WITHIN).await;
        let turn = turn.map_err(|_| StoreError::Busy)?;
        Ok(self.borrow(pool).await?.holding(turn))
    }

    pub(super) fn note_failed_write(&self) {
        self.0.failed_write.notify_one();
    }

    /// Returns at once if one has failed since the last call.
    pub(crate) async fn until_a_write_fails(&self) {
        self.0.failed_write.notified().await;
    }

    pub(crate) async fn batch_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.batches).await
    }

    pub(crate) async fn command_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.commands).await
    }

    pub(crate) async fn move_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.moves).await
    }

    pub(crate) async fn relay_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.relay).await
    }

    /// For operators' changes and for background work.
    pub(crate) async fn background_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.letters).await
    }

    /// Wakes this node's relay after a commit. `NOTIFY` would make all commits take turns.
    pub(crate) fn announce_events(&self) {
        self.0.new_events.send_replace(());
    }

    pub(crate) fn watch_events(&self) -> watch::Receiver<()> {
        self.0.new_events.subscribe()
    }

    pub(crate) async fn monitor_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.0.pools.monitor).await
    }

    /// Lets the other pools connect to the database that the monitor has seen, and to no other.
    pub(crate) fn trust(&self, trust: Option<Trust>) {
        self.0.primary.set_trust(trust);
    }

    async fn borrow(&self, pool: &Pool) -> Result<Connection, StoreError> {
        Ok(Connection::new(pool.get().await?, self.0.primary.clone()))
    }

    pub(crate) fn trusts(&self, start_time: SystemTime) -> bool {
        self.0.primary.trusts(start_time)
    }

    /// Of this node's writes that were acknowledged after its last beat, oldest first.
    pub(crate) fn receipts(&self) -> Vec<u64> {
        self.0.primary.receipts()
    }

    /// Call this when a later beat has been acknowledged.
    pub(crate) fn forget_receipts(&self, oldest: usize) {
        self.0.primary.forget_receipts(oldest);
    }

    /// For settling a loss, when only the monitor may be able to connect.
    pub(crate) async fn any_connection(&self) -> Result<Connection, StoreError> {
        if self.0.primary.is_synchronous().is_some() {
            self.move_connection().await
        } else {
            self.monitor_connection().await
        }
    }

    /// Succeeds once all that was read since `start` is sure to outlive a failover. Call it before that leaves the node.
    pub(crate) async fn await_replication(&self, start: Instant) -> Result<(), StoreError> {
        self.0.barrier.pass(start).await
    }
}
