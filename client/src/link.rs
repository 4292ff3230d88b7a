//! Keeps a connection to one node, and knows whether the node can serve.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use homeward_placement::Slot;
use homeward_proto::{
    admin::{Protection, Server},
    levels,
    peer::{Describe, Description, Testimony, Traffic},
};
use homeward_runtime::{clock_offset, timeout_while_running, until_next_tick};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Connection, Homes, connection::NoReply};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// Shorter, so that a node that comes back is used soon.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A node that is silent for this long is ejected, and its calls go to another.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_PROBE_TIMEOUTS: usize = 4;
/// For the calls of a node that drains. Any that it has not read wait as long before they go to another.
const FINISH_WITHIN: Duration = Duration::from_millis(2500);

pub(crate) struct Link {
    pub(crate) region: Arc<str>,
    pub(crate) address: String,
    pub(crate) retired: CancellationToken,
    /// The error says why the node is not used.
    health: Mutex<Result<Healthy, String>>,
}

struct Healthy {
    connection: Arc<Connection>,
    round_trip: Duration,
    traffic: Traffic,
    write_problem: String,
    is_spare: bool,
    protection: Option<Protection>,
    warnings: Vec<String>,
    clock_offset: Option<f64>,
    served_slots: Arc<[Slot]>,
    versions: Versions,
}

/// How far a node has come in an upgrade.
#[derive(Clone, Default)]
pub struct Versions {
    pub release: String,
    pub newest_level: u32,
    pub level: u32,
    /// Zero for release 1, which does not tell it.
    pub schema: u32,
}

impl Versions {
    fn of(node: &Description) -> Self {
        Self {
            release: if node.release.is_empty() { levels::RELEASE_1 } else { &node.release }.to_owned(),
            newest_level: levels::of_wire(node.newest_level),
            level: levels::of_wire(node.level),
            schema: node.schema_version,
        }
    }
}

pub struct NodeView {
    pub address: String,
    /// The last probe's round trip, or why the node is not used.
    pub health: Result<Duration, String>,
    /// The rest is known only of a node that is used.
    pub is_spare: bool,
    /// Why it cannot write orders, or empty. It is still used, for reads and replays.
    pub write_problem: String,
    pub protection: Option<Protection>,
    pub warnings: Vec<String>,
    /// Seconds by which its clock is ahead.
    pub clock_offset: Option<f64>,
    pub versions: Versions,
}

impl Link {
    pub(crate) fn new(region: Arc<str>, address: String, retired: CancellationToken) -> Self {
        Self { region, address, retired, health: Mutex::new(Err("not reached yet".to_owned())) }
    }

    /// The cluster's level may have risen since the last probe.
    pub(crate) fn connection(&self, level: u32) -> Result<Arc<Connection>, String> {
        let health = self.health.lock();
        let healthy = health.as_ref().map_err(Clone::clone)?;
        levels::admit_server(healthy.versions.newest_level, level).map(|()| healthy.connection.clone())
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.health.lock().as_ref().map(|healthy| healthy.traffic).unwrap_or_default()
    }

    pub(crate) fn view(&self) -> NodeView {
        let health = self.health.lock();
        NodeView {
            address: self.address.clone(),
            health: health.as_ref().map(|healthy| healthy.round_trip).map_err(Clone::clone),
            is_spare: health.as_ref().is_ok_and(|healthy| healthy.is_spare),
            write_problem: health.as_ref().map(|healthy| healthy.write_problem.clone()).unwrap_or_default(),
            protection: health.as_ref().ok().and_then(|healthy| healthy.protection),
            warnings: health.as_ref().map(|healthy| healthy.warnings.clone()).unwrap_or_default(),
            clock_offset: health.as_ref().ok().and_then(|healthy| healthy.clock_offset),
            versions: health.as_ref().map(|healthy| healthy.versions.clone()).unwrap_or_default(),
        }
    }

    pub(crate) fn served_slots(&self) -> Option<Arc<[Slot]>> {
        self.health.lock().as_ref().ok().map(|healthy| healthy.served_slots.clone())
    }

    pub(crate) fn is_spare(&self) -> bool {
        self.health.lock().as_ref().is_ok_and(|healthy| healthy.is_spare)
    }

    /// Connects, probes and connects again, for ever.
    pub(crate) async fn maintain(&self, homes: &Homes) {
        loop {
            match Connection::open(&self.address, homes.security()).await.map(Arc::new) {
                Ok(connection) => {
                    tokio::select! {
                        biased;
                        () = connection.ending() => {
                            self.report(Err(NoReply::Broken.to_string()));
                            let _ = timeout(FINISH_WITHIN, connection.closed()).await;
                        }
                        problem = self.probe_until_silent(&connection, homes) => self.report(Err(problem)),
                    }
                    connection.close();
                }
                Err(problem) => self.report(Err(problem)),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn probe_until_silent(&self, connection: &Arc<Connection>, homes: &Homes) -> String {
        let (mut known_ownership_stamp, mut served_slots) = (None, Arc::<[Slot]>::default());
        let own_region = if homes.security().is_node() { &*homes.settings().region } else { "" };
        // While a node stays usable, it checks its own database's history.
        let mut passed: Option<Testimony> = None;
        loop {
            let known_topology_version = homes.topology().map_or(0, |topology| topology.version);
            let testimony = homes.witness().testimony(&self.region);
            let has_passed = passed.is_some_and(|earlier| earlier.witness == testimony.witness);
            let (sent, sent_time) = (Instant::now(), SystemTime::now());
            let probe = Describe {
                known_topology_version,
                known_ownership_stamp,
                known_cluster_id: homes.cluster_id().unwrap_or_default(),
                testimony: (!has_passed).then(|| testimony.clone()),
                calls: homes.tally().recent(),
                region: own_region.to_owned(),
                ..if own_region.is_empty() { router_probe(homes) } else { Describe::default() }
            };
            let node = match describe(connection, probe).await {
                Ok(description) => description,
                Err(problem) => return problem,
            };
            let round_trip = sent.elapsed();
            let clock_offset = node.time.and_then(|time| Some(clock_offset(sent_time, time.try_into().ok()?)));
            let (verdict, versions) = (homes.hear_from(&self.region, &node), Versions::of(&node));
            if let Some(of_own_region) = node.testimony.filter(|_| node.region == *self.region) {
                homes.witness().keep_fetched(&self.address, of_own_region);
            }
            passed = verdict.is_ok().then_some(testimony);
            if let Some((given, mark)) = passed.as_ref().zip(node.mark) {
                homes.witness().note(&self.region, given, mark);
            }
            if let Some(ownership) = node.ownership {
                known_ownership_stamp = Some(ownership.stamp);
                served_slots = ownership.epochs.into_keys().filter_map(Slot::new).collect();
            }
            known_ownership_stamp = known_ownership_stamp.filter(|_| verdict.is_ok());
            let rest = if verdict.is_ok() { until_next_tick(PROBE_INTERVAL) } else { RETRY_INTERVAL };
            self.report(verdict.map(|()| Healthy {
                connection: connection.clone(),
                round_trip,
                traffic: node.traffic.unwrap_or_default(),
                write_problem: node.write_problem,
                is_spare: node.spare,
                protection: node.protection,
                warnings: node.warnings,
                clock_offset,
                served_slots: served_slots.clone(),
                versions,
            }));
            sleep(rest).await;
        }
    }

    fn report(&self, health: Result<Healthy, String>) {
        let mut current = self.health.lock();
        if current.as_ref().err() != health.as_ref().err() {
            let (region, address) = (&*self.region, &self.address);
            match &health {
                Ok(_) => tracing::info!(region, address, "a node is in use"),
                Err(problem) => tracing::warn!(region, address, problem, "a node is out of use"),
            }
        }
        *current = health;
    }
}

/// A node that answers other calls is slow and not dead, so it gets longer.
async fn describe(connection: &Connection, probe: Describe) -> Result<Description, String> {
    let mut answer = pin!(connection.introduce(probe, Instant::now() + Duration::from_hours(1)));
    for _ in 0..MOST_PROBE_TIMEOUTS {
        let replies = connection.replies();
        match timeout_while_running(PROBE_TIMEOUT, &mut answer).await {
            Ok(answer) => return answer.map_err(|refusal| refusal.message),
            Err(_) if connection.replies() > replies => {}
            Err(_) => break,
        }
    }
    Err(NoReply::Late.to_string())
}

/// What a router says of itself.
pub(crate) fn router_probe(homes: &Homes) -> Describe {
    let router = Server {
        region: homes.settings().region.clone(),
        release: levels::RELEASE.to_owned(),
        newest_level: levels::NEWEST,
        level: homes.level(),
        ..Server::default()
    };
    Describe {
        router: Some(router),
        router_port: homes.settings().public_port.into(),
        router_is_stopping: homes.is_stopping(),
        ..Describe::default()
    }
}
