//! What this process knows of the cluster: its topology, who owns each slot, and which nodes answer.

mod learning;
mod regions;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use homeward_placement::{OwnershipMap, Slot};
use homeward_proto::{levels, peer::Topology};
use homeward_runtime::{Security, Stage};
use parking_lot::RwLock;
use tokio::time::Instant;

pub(crate) use self::regions::Region;
pub use self::regions::RegionView;
use crate::{
    ClusterSettings, Tally, Witness,
    link::router_probe,
    metrics::{self, Metrics},
    overlap::OverlapWatch,
};

const SAY_GOODBYE_WITHIN: Duration = Duration::from_secs(1);

/// A cheap handle to the cluster.
#[derive(Clone)]
pub struct Homes(Arc<Shared>);

struct Shared {
    settings: ClusterSettings,
    security: Security,
    metrics: Metrics,
    stage: Stage,
    known: RwLock<Known>,
    level: AtomicU32,
    witness: Witness,
    tally: Tally,
    slots_with_two_homes: AtomicUsize,
    is_stopping: AtomicBool,
}

#[derive(Default)]
struct Known {
    topology: Option<Arc<Topology>>,
    ownership: OwnershipMap,
    regions: BTreeMap<Arc<str>, Arc<Region>>,
}

impl Homes {
    /// Starts to look for the cluster. Its links last until the stage stops.
    pub fn start(settings: ClusterSettings, security: Security, stage: Stage) -> Self {
        let homes = Self(Arc::new(Shared {
            settings,
            security,
            metrics: Metrics::new(),
            stage,
            known: RwLock::default(),
            level: levels::FIRST.into(),
            witness: Witness::default(),
            tally: Tally::new(),
            slots_with_two_homes: 0.into(),
            is_stopping: false.into(),
        }));
        homes.relink(&mut homes.0.known.write());
        metrics::observe(&homes);
        homes.0.stage.drive(OverlapWatch::new(homes.clone()));
        homes
    }

    pub fn settings(&self) -> &ClusterSettings {
        &self.0.settings
    }

    pub fn security(&self) -> &Security {
        &self.0.security
    }

    pub fn witness(&self) -> &Witness {
        &self.0.witness
    }

    pub fn tally(&self) -> &Tally {
        &self.0.tally
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// `None` until an initialised node has answered.
    pub fn topology(&self) -> Option<Arc<Topology>> {
        self.0.known.read().topology.clone()
    }

    /// The only cluster that this process will use, once that is settled.
    pub fn cluster_id(&self) -> Option<String> {
        self.cluster_id_in(&self.0.known.read())
    }

    /// The highest that any region or topology of the cluster has shown.
    pub fn level(&self) -> u32 {
        self.0.level.load(Ordering::Relaxed)
    }

    pub fn learn_level(&self, level: u32) {
        if self.0.level.fetch_max(level, Ordering::Relaxed) < level {
            tracing::info!(cluster_level = level, "adopting a level");
        }
    }

    /// The last known home.
    pub fn owner(&self, slot: Slot) -> Option<Arc<str>> {
        self.0.known.read().ownership.owner(slot).cloned()
    }

    pub fn ownership(&self) -> OwnershipMap {
        self.0.known.read().ownership.clone()
    }

    pub fn slots_with_two_homes(&self) -> usize {
        self.0.slots_with_two_homes.load(Ordering::Relaxed)
    }

    /// Returns the last count.
    pub(crate) fn set_slots_with_two_homes(&self, count: usize) -> usize {
        self.0.slots_with_two_homes.swap(count, Ordering::Relaxed)
    }

    /// Tells the nodes that this router is stopping on purpose, so that operators are not shown a silent one.
    pub async fn say_goodbye(&self) {
        self.0.is_stopping.store(true, Ordering::Relaxed);
        let links: Vec<_> = self.0.known.read().regions.values().flat_map(|region| region.links.clone()).collect();
        let connections: Vec<_> = links.iter().filter_map(|link| link.connection(self.level()).ok()).collect();
        let deadline = Instant::now() + SAY_GOODBYE_WITHIN;
        join_all(connections.iter().map(|node| node.introduce(router_probe(self), deadline))).await;
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.is_stopping.load(Ordering::Relaxed)
    }

    fn cluster_id_in(&self, known: &Known) -> Option<String> {
        let adopted = known.topology.as_ref().map(|topology| topology.cluster_id.clone());
        adopted.or_else(|| self.0.settings.cluster_id.map(|id| id.to_string()))
    }
}
