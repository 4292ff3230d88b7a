//! The connection pools.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use deadpool::{Runtime, Status};
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use super::{
    Connection, StoreError,
    primary::{Connector, Primary, Trust},
    session::{Hosts, Settings},
    standbys,
};
use crate::settings::DatabaseSettings;

const GENERAL_CONNECTIONS: usize = 4;
const COMMAND_CONNECTIONS: usize = 3;
/// Beside one for each lane.
const LONE_WRITE_CONNECTIONS: usize = 2;
const MOVE_CONNECTIONS: usize = 4;
const RELAY_CONNECTIONS: usize = 2;
const LETTER_CONNECTIONS: usize = 2;
const STANDBY_WITHIN: Duration = Duration::from_secs(2);
const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// The monitor also checks for a pooler, and commits.
pub(super) const SEARCH_WITHIN: Duration = Duration::from_secs(3);
const BORROW_WITHIN: Duration = Duration::from_secs(2);

/// Short, because a whole batch waits for one held key. The batch's plan does not depend on its values.
const BATCH_SESSION: Settings<'_> = &[("lock_timeout", "100ms"), ("plan_cache_mode", "force_generic_plan")];
/// Planning would cost a save as much as running it. A bitmap scan would read a whole queue to take its head.
const COMMAND_SESSION: Settings<'_> =
    &[("lock_timeout", "1s"), ("plan_cache_mode", "force_generic_plan"), ("enable_bitmapscan", "off")];
const GENERAL_SESSION: Settings<'_> = &[("lock_timeout", "1s")];

type Pool = deadpool::managed::Pool<Connector>;

/// Separate pools, so that orders, payments, reads, moves, events and replays cannot starve each other, or make the
/// database look dead.
#[derive(Clone)]
pub(crate) struct Database {
    batches: Pool,
    general: Pool,
    commands: Pool,
    moves: Pool,
    relay: Pool,
    letters: Pool,
    monitor: Pool,
    write_lanes: usize,
    primary: Arc<Primary>,
    barrier: Pool,
    /// When it began, and how it ended.
    last_barrier: Arc<Mutex<(Instant, Result<(), StoreError>)>>,
    new_events: watch::Sender<()>,
}

impl Database {
    pub(crate) fn new(settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let primary = Primary::new(Hosts::parse(&settings.database_url)?);
        let pool = |size, settings, is_monitor| {
            Pool::builder(Connector { primary: primary.clone(), settings, is_monitor })
                .max_size(size)
                .runtime(Runtime::Tokio1)
                .create_timeout(Some(if is_monitor { SEARCH_WITHIN } else { CONNECT_WITHIN }))
                .wait_timeout(Some(BORROW_WITHIN))
                .build()
        };
        let checked = |size, settings| pool(size, settings, false);
        let write_lanes = settings.write_lanes.into();
        Ok(Self {
            batches: checked(write_lanes + LONE_WRITE_CONNECTIONS, BATCH_SESSION)?,
            general: checked(GENERAL_CONNECTIONS, GENERAL_SESSION)?,
            commands: checked(COMMAND_CONNECTIONS, COMMAND_SESSION)?,
            moves: checked(MOVE_CONNECTIONS, GENERAL_SESSION)?,
            relay: checked(RELAY_CONNECTIONS, COMMAND_SESSION)?,
            letters: checked(LETTER_CONNECTIONS, GENERAL_SESSION)?,
            new_events: watch::Sender::new(()),
            barrier: checked(1, GENERAL_SESSION)?,
            last_barrier: Arc::new(Mutex::new((Instant::now(), Ok(())))),
            monitor: pool(1, GENERAL_SESSION, true)?,
            write_lanes,
            primary,
        })
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.primary.hosts
    }

    pub(crate) fn write_lanes(&self) -> usize {
        self.write_lanes
    }

    pub(crate) fn lone_writes(&self) -> usize {
        LONE_WRITE_CONNECTIONS
    }

    pub(crate) fn pools(&self) -> [(&'static str, Status); 6] {
        [
            ("batches", self.batches.status()),
            ("general", self.general.status()),
            ("commands", self.commands.status()),
            ("moves", self.moves.status()),
            ("relay", self.relay.status()),
            ("letters", self.letters.status()),
        ]
    }

    pub(crate) async fn connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.general).await
    }

    pub(crate) async fn batch_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.batches).await
    }

    pub(crate) async fn command_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.commands).await
    }

    pub(crate) async fn move_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.moves).await
    }

    pub(crate) async fn relay_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.relay).await
    }

    /// For dead letters, replays and backfills.
    pub(crate) async fn letter_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.letters).await
    }

    /// Wakes this node's relay after a commit. `NOTIFY` would make all commits take turns.
    pub(crate) fn announce_events(&self) {
        self.new_events.send_replace(());
    }

    pub(crate) fn watch_events(&self) -> watch::Receiver<()> {
        self.new_events.subscribe()
    }

    pub(crate) async fn monitor_connection(&self) -> Result<Connection, StoreError> {
        self.borrow(&self.monitor).await
    }

    /// Lets the other pools connect to the database that the monitor has seen, and to no other.
    pub(crate) fn trust(&self, trust: Option<Trust>) {
        self.primary.set_trust(trust);
    }

    async fn borrow(&self, pool: &Pool) -> Result<Connection, StoreError> {
        Ok(Connection::new(pool.get().await?, self.primary.clone()))
    }

    pub(crate) fn trusts(&self, start_time: SystemTime) -> bool {
        self.primary.trusts(start_time)
    }

    /// Of this node's writes that were acknowledged after its last beat, oldest first.
    pub(crate) fn receipts(&self) -> Vec<u64> {
        self.primary.receipts()
    }

    /// Call this when a later beat has been acknowledged.
    pub(crate) fn forget_receipts(&self, oldest: usize) {
        self.primary.forget_receipts(oldest);
    }

    /// For settling a loss, when only the monitor may be able to connect.
    pub(crate) async fn any_connection(&self) -> Result<Connection, StoreError> {
        if self.primary.is_synchronous().is_some() {
            self.move_connection().await
        } else {
            self.monitor_connection().await
        }
    }

    /// Succeeds once all that was read since `start` is sure to outlive a failover. Call it before that leaves the node.
    ///
    /// A commit can be visible here and yet on no standby, and a deposed primary still answers reads. A later commit that
    /// a standby has acknowledged rules out both, and one serves every caller that was waiting when it began.
    pub(crate) async fn vouch_for_reads(&self, start: Instant) -> Result<(), StoreError> {
        if self.primary.is_synchronous() == Some(false) {
            return self.primary.check_unchanged_since(start);
        }
        let asked = Instant::now();
        let mut last = self.last_barrier.lock().await;
        if last.0 <= asked {
            let commit = async { standbys::await_acknowledgement(&mut self.borrow(&self.barrier).await?).await };
            let silent = |_| StoreError::Unavailable("no standby has acknowledged a commit in time".to_owned());
            *last = (Instant::now(), timeout(STANDBY_WITHIN, commit).await.map_err(silent).flatten());
        }
        last.1.clone()?;
        self.primary.check_unchanged_since(start)
    }
}
