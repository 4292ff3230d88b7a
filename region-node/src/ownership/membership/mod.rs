//! This node's standing: whether its database answers, which cluster that is part of, and which slots it serves.
//!
//! Probes are answered from a copy in memory, which the monitor refreshes. The copy only steers calls here or away;
//! the fence decides what runs.

mod copies;
mod history;
mod joining;
mod topology;
mod traffic;
mod writes;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use homeward_client::Homes;
use homeward_proto::{
    Reason, Refusal, levels,
    peer::{Describe, Description, Mark, Phase, Topology},
};
use homeward_runtime::{Pass, Worker, clock_warning, timeout_while_running, until_next_tick};
use parking_lot::RwLock;
use tokio::{
    sync::{Mutex, Notify},
    time::Instant,
};

pub(crate) use self::{copies::SelfCheck, writes::WriteCheck};
use self::{history::History, traffic::TrafficMeter};
use crate::{
    call::CallError,
    ownership::upgrade,
    store::{self, Database, StoreError, Trust, history::Server, membership::MembershipRow, slots::Summary},
};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// While a node that has just started waits for the other regions' word.
const REFRESH_AT_START: Duration = Duration::from_millis(100);
/// A database that is silent for this long counts as down.
const REFRESH_WITHIN: Duration = Duration::from_secs(2);

pub(crate) struct Membership {
    database: Database,
    homes: Homes,
    standing: RwLock<Result<Arc<Standing>, StoreError>>,
    /// The cluster that last probed this node while it was no member, and when.
    probed_by: RwLock<Option<(String, Instant)>>,
    /// Keeps an older reading from replacing a newer one.
    refreshing: Mutex<()>,
    refreshed: Notify,
    pub(crate) traffic: TrafficMeter,
    history: RwLock<History>,
    /// By region, the last mark that its own address has confirmed.
    confirmed_marks: parking_lot::Mutex<BTreeMap<String, Mark>>,
    /// Set once that has been this node's.
    is_confirmed: OnceLock<()>,
    database_level: AtomicU32,
    write_problem: RwLock<Option<String>>,
    is_spare: bool,
    may_migrate: bool,
}

/// How many backfills there are, for which slots, on which Postgres server.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BackfillStamp(i64, i64, SystemTime);

struct Standing {
    row: MembershipRow,
    slots: Arc<Summary>,
    active_topology: Option<Arc<Topology>>,
    unwanted_slots: usize,
    server: Server,
    trust: Trust,
}

impl Membership {
    pub(crate) fn new(database: Database, homes: Homes, is_spare: bool, may_migrate: bool) -> Self {
        let standing = RwLock::new(Err(StoreError::Unavailable("the node is starting".to_owned())));
        Self {
            database,
            homes,
            standing,
            probed_by: RwLock::default(),
            refreshing: Mutex::new(()),
            refreshed: Notify::new(),
            traffic: TrafficMeter::default(),
            history: RwLock::default(),
            confirmed_marks: parking_lot::Mutex::default(),
            is_confirmed: OnceLock::new(),
            database_level: levels::FIRST.into(),
            write_problem: RwLock::default(),
            is_spare,
            may_migrate,
        }
    }

    pub(crate) fn region(&self) -> &str {
        &self.homes.settings().region
    }

    /// The highest that this node has heard of, which its database may not have yet.
    pub(crate) fn cluster_level(&self) -> u32 {
        self.homes.level()
    }

    /// What may be stored. It does not fall during an outage: a commit that waited one out would lose its newer fields.
    pub(crate) fn database_level(&self) -> u32 {
        self.database_level.load(Relaxed)
    }

    /// Lets a call in only if it is meant for the cluster that this database is an active part of. Returns its level.
    pub(crate) fn admit(&self, cluster_id: &str) -> Result<u32, CallError> {
        let standing = self.standing()?;
        let is_member = standing.active_topology.as_ref().is_some_and(|own| own.cluster_id == cluster_id);
        let stranger =
            || Refusal::new(Reason::HomeUnavailable, "its database is not part of the caller's cluster").into();
        is_member.then_some(standing.row.level).ok_or_else(stranger)
    }

    pub(crate) async fn describe(&self, asker: Describe) -> Description {
        // Another node of the region may just have stored a plan, and `init` must not act on older news.
        if self.standing().is_ok_and(|standing| !standing.row.active) {
            if !asker.known_cluster_id.is_empty() {
                *self.probed_by.write() = Some((asker.known_cluster_id, Instant::now()));
            }
            let _ = self.refresh().await;
        }
        let asker_is_node = !asker.region.is_empty();
        let of_node = Description {
            region: self.region().to_owned(),
            release: levels::RELEASE.to_owned(),
            newest_level: levels::NEWEST,
            testimony: asker_is_node.then(|| self.homes.witness().testimony(&asker.region)),
            ..Description::default()
        };
        let heard = match asker.testimony {
            Some(testimony) => self.hear(testimony, asker_is_node).await,
            None => Ok(()),
        };
        let standing = match heard.and_then(|()| self.standing()) {
            Ok(standing) => standing,
            Err(error) => {
                return Description { database_problem: error.to_string(), went_back: self.went_back(), ..of_node };
            }
        };
        let (row, ownership) = (&standing.row, &standing.slots.ownership);
        Description {
            level: row.level,
            schema_version: row.schema_version,
            incarnation: row.incarnation.to_string(),
            cluster_id: row.topology.as_ref().map(|topology| topology.cluster_id.clone()).unwrap_or_default(),
            active: row.active,
            traffic: Some(self.traffic.read()),
            mark: Some(standing.trust.mark.clone()),
            write_problem: self.write_problem().unwrap_or_default(),
            spare: self.is_spare,
            protection: Some(standing.server.protection),
            warnings: standing
                .server
                .setup
                .warnings()
                .into_iter()
                .chain(clock_warning("the database's", standing.server.clock_offset))
                .collect(),
            unfit: standing.server.setup.unfit().unwrap_or_default(),
            time: Some(SystemTime::now().into()),
            topology: row.topology.as_ref().filter(|topology| topology.version > asker.known_topology_version).cloned(),
            ownership: (asker.known_ownership_stamp != Some(ownership.stamp)).then(|| ownership.clone()),
            ..of_node
        }
    }

    /// Whether the database lacks commits, or cannot be shown to have them all.
    pub(crate) fn went_back(&self) -> bool {
        self.history.read().went_back
    }

    /// `None` while the database cannot be used.
    pub(crate) fn of_server<T>(&self, fact: impl FnOnce(&Server) -> T) -> Option<T> {
        self.standing().ok().map(|standing| fact(&standing.server))
    }

    /// The region's own copy, once it is active.
    pub(crate) fn topology(&self) -> Option<Arc<Topology>> {
        self.standing().ok()?.active_topology.clone()
    }

    pub(crate) fn lacks_indexes(&self) -> bool {
        self.standing().is_ok_and(|standing| standing.row.lacks_indexes)
    }

    /// `None` while no backfill can run. Once all are done, they stay so for as long as this stays the same.
    pub(crate) fn backfill_stamp(&self) -> Option<BackfillStamp> {
        let standing = self.standing().ok().filter(|standing| standing.row.backfills > 0)?;
        Some(BackfillStamp(standing.row.backfills, standing.slots.ownership.stamp, standing.server.start_time))
    }

    pub(crate) fn has_slots_in(&self, phases: &[Phase]) -> bool {
        self.standing().is_ok_and(|standing| standing.slots.phases.iter().any(|phase| phases.contains(phase)))
    }

    pub(crate) fn has_writable_slots(&self) -> bool {
        self.has_slots_in(&[Phase::Serving, Phase::Copying])
    }

    pub(crate) fn slots_owned(&self) -> Option<usize> {
        self.standing().ok().map(|standing| standing.slots.ownership.epochs.len())
    }

    /// Fails, saying why, unless the node's database answers and is part of a cluster.
    pub(crate) fn check_ready(&self) -> Result<(), String> {
        let standing = self.standing().map_err(|error| error.to_string())?;
        standing.row.active.then_some(()).ok_or_else(|| "its database is not part of a cluster".to_owned())
    }

    /// How many of the region's slots are wanted elsewhere.
    pub(crate) fn unwanted_slots(&self) -> Option<usize> {
        self.standing().ok().map(|standing| standing.unwanted_slots)
    }

    pub(crate) fn has_unwanted_slots(&self) -> bool {
        self.unwanted_slots().is_some_and(|slots| slots > 0)
    }

    /// A spare leaves the moves to a node that is nearer to the database, while there is one.
    pub(crate) fn stands_by(&self) -> bool {
        self.is_spare
            && self.homes.regions().iter().any(|region| *region.name == *self.region() && region.has_regular_node())
    }

    /// The rest of a worker that has found no work in the copy: until the copy is next refreshed.
    pub(crate) async fn rest(&self) -> Pass {
        self.refreshed.notified().await;
        Pass::MoreWaiting
    }

    fn standing(&self) -> Result<Arc<Standing>, StoreError> {
        let standing = self.standing.read().clone()?;
        self.history.read().check_witnessed().map(|()| standing)
    }

    pub(crate) async fn refresh(&self) -> Result<(), StoreError> {
        let _alone = self.refreshing.lock().await;
        let previous = self.standing.read().clone().ok();
        let read = async {
            // After any trouble the database may be a new one.
            if previous.is_none() {
                upgrade::prepare_schema(&self.database, self.may_migrate).await?;
            }
            timeout_while_running(REFRESH_WITHIN, self.read_standing(previous.as_deref())).await?
        };
        let standing = read.await.map(Arc::new);
        if let Ok(standing) = &standing {
            self.database_level.fetch_max(standing.row.level, Relaxed);
            self.database.trust(Some(standing.trust.clone()));
        }
        self.standing.write().clone_from(&standing);
        self.refreshed.notify_waiters();
        let standing = standing?;
        if previous.is_none_or(|previous| previous.server.setup != standing.server.setup) {
            standing.server.setup.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        if let Some(topology) = &standing.active_topology {
            self.homes.adopt(topology);
            self.homes.learn_level(standing.row.level);
        }
        Ok(())
    }

    async fn read_standing(&self, previous: Option<&Standing>) -> Result<Standing, StoreError> {
        let mut connection = self.database.monitor_connection().await?;
        let (server, exposed_on) = self.check_history(&mut connection, previous.is_none()).await?;
        let stored_version =
            previous.and_then(|previous| previous.active_topology.as_ref()).map(|stored| stored.version);
        if let Some(newer) =
            self.homes.topology().filter(|known| stored_version.is_some_and(|stored| known.version > stored))
        {
            store::membership::store_topology(&mut connection, &newer).await?;
        }
        // A restore takes transaction ids back with it.
        let earlier = previous.filter(|it| (it.server.era, it.server.start_time) == (server.era, server.start_time));
        let mut row = store::membership::read(&mut connection, earlier.map(|earlier| &earlier.row)).await?;
        let incarnation = row.incarnation.to_string();
        if row.topology.as_ref().is_some_and(|topology| topology.lost_incarnations.contains(&incarnation)) {
            self.database.trust(None);
            return Err(StoreError::Unavailable(
                "it was given up for lost, and other regions have its slots".to_owned(),
            ));
        }
        let mut members = row.topology.iter().flat_map(|topology| &topology.regions);
        if let Some(other) = members.find(|member| member.incarnation == incarnation && member.name != self.region()) {
            return Err(StoreError::Unavailable(format!("it is the database of region {}", other.name)));
        }
        if let Some((own, known)) =
            row.topology.as_ref().zip(self.homes.cluster_id()).filter(|(own, known)| own.cluster_id != *known)
        {
            return Err(StoreError::Unavailable(format!(
                "it belongs to cluster {}, and this node to {known}",
                own.cluster_id
            )));
        }
        let level = self.homes.level();
        if row.active && row.level < level {
            store::membership::raise_level(&mut connection, level).await?;
            row.level = level;
        }
        let slots = match previous.filter(|_| !row.slots_changed) {
            Some(unchanged) => unchanged.slots.clone(),
            None => Arc::new(store::slots::summary(&mut connection).await?),
        };
        let active_topology = row.topology.clone().filter(|_| row.active).map(Arc::new);
        let wanted: Vec<_> = active_topology.iter().flat_map(|topology| topology.wanted_homes()).collect();
        let unwanted_slots =
            slots.ownership.epochs.keys().filter(|&&slot| wanted.get(slot as usize) != Some(&self.region())).count();
        let mark = self
            .beat(&mut connection, (incarnation, server.era), exposed_on.as_deref(), active_topology.as_deref())
            .await?;
        let trust = Trust { mark, start_time: server.start_time, is_synchronous: server.protection.synchronous };
        Ok(Standing { row, slots, active_topology, unwanted_slots, server, trust })
    }
}

pub(crate) struct Monitor(pub(crate) Arc<Membership>);

impl Worker for Monitor {
    const NAME: &str = "database monitor";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        self.0.refresh().await?;
        let is_starting = self.0.history.read().check_witnessed().is_err();
        Ok(Pass::IdleFor(if is_starting { REFRESH_AT_START } else { until_next_tick(REFRESH_INTERVAL) }))
    }
}
