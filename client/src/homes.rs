//! What this process knows of the cluster: its topology, who owns each slot, and which nodes answer.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering},
    },
    time::Duration,
};

use homeward_placement::{OwnershipMap, Slot};
use homeward_proto::{
    Waits, levels,
    peer::{self, Description, NotHome, SlotState, Topology},
};
use homeward_runtime::{Security, Stage};
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use crate::{
    ClusterSettings, NodeView, Tally, Witness, by_region,
    link::Link,
    metrics::{self, Metrics},
    overlap::OverlapWatch,
};

const LEAST_REPLAY_RATE: f64 = 20.0;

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
}

#[derive(Default)]
struct Known {
    topology: Option<Arc<Topology>>,
    ownership: OwnershipMap,
    regions: BTreeMap<Arc<str>, Arc<Region>>,
}

pub(crate) struct Region {
    pub(crate) name: Arc<str>,
    pub(crate) links: Vec<Arc<Link>>,
    pub(crate) next_link: AtomicUsize,
    /// Each region has its own, so that one that hangs cannot take the others' share.
    pub(crate) capacities: [Arc<Semaphore>; Waits::CAPACITIES.len()],
}

pub struct RegionView {
    pub name: Arc<str>,
    pub nodes: Vec<NodeView>,
    pub slots_owned: usize,
}

impl RegionView {
    /// Whether a node that is no spare can be used.
    pub fn has_regular_node(&self) -> bool {
        self.nodes.iter().any(|node| node.health.is_ok() && !node.is_spare)
    }

    /// Seconds by which the clock of one of its nodes is ahead of this server's, for the node that differs most.
    pub fn clock_offset(&self) -> Option<f64> {
        self.nodes.iter().filter_map(|node| node.clock_offset).max_by(|a, b| a.abs().total_cmp(&b.abs()))
    }

    /// To the nearest healthy node; `None` if there is none.
    pub fn round_trip(&self) -> Option<Duration> {
        self.nodes.iter().filter_map(|node| node.health.as_ref().ok().copied()).min()
    }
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

    pub fn regions(&self) -> Vec<RegionView> {
        let known = self.0.known.read();
        let view = |region: &Arc<Region>| RegionView {
            name: region.name.clone(),
            nodes: region.links.iter().map(|link| link.view()).collect(),
            slots_owned: known.ownership.slots_of(&region.name),
        };
        known.regions.values().map(view).collect()
    }

    pub fn slots_with_two_homes(&self) -> usize {
        self.0.slots_with_two_homes.load(Ordering::Relaxed)
    }

    /// Returns the last count.
    pub(crate) fn set_slots_with_two_homes(&self, count: usize) -> usize {
        self.0.slots_with_two_homes.swap(count, Ordering::Relaxed)
    }

    /// What each region that can be used says that it serves.
    pub(crate) fn served_slots(&self) -> Vec<Arc<[Slot]>> {
        let known = self.0.known.read();
        known.regions.values().filter_map(|region| region.links.iter().find_map(|link| link.served_slots())).collect()
    }

    /// Messages a second for a replay that sets no rate: a tenth of the cluster's commands, or the least rate if that
    /// is more, shared among the replays that are running.
    pub fn default_replay_rate(&self) -> f64 {
        let known = self.0.known.read();
        let nodes = || known.regions.values().flat_map(|region| &region.links).map(|link| link.traffic());
        let commands: f64 = nodes().map(|node| f64::from(node.commands_per_second)).sum();
        let replays: f64 = nodes().map(|node| f64::from(node.replays)).sum();
        (commands / 10.0).max(LEAST_REPLAY_RATE) / replays.max(1.0)
    }

    /// Fails, saying why, unless some node of the cluster can be used.
    pub fn check_reaches_any(&self) -> Result<(), String> {
        let known = self.0.known.read();
        let links =
            || known.regions.values().flat_map(|region| &region.links).map(|link| link.connection(self.level()));
        if links().any(|connection| connection.is_ok()) {
            return Ok(());
        }
        Err(format!(
            "no node can be used: {}",
            links().find_map(Result::err).as_deref().unwrap_or("no seed is configured")
        ))
    }

    /// Takes a topology if it is this cluster's and is news.
    pub fn adopt(&self, topology: &Topology) {
        let mut known = self.0.known.write();
        if self.cluster_id_in(&known).is_some_and(|id| id != topology.cluster_id) {
            return;
        }
        self.learn_level(topology.level);
        if known.topology.as_ref().is_some_and(|current| current.version >= topology.version) {
            return;
        }
        tracing::info!(cluster_id = topology.cluster_id, version = topology.version, "adopting a topology");
        known.topology = Some(Arc::new(topology.clone()));
        self.relink(&mut known);
        let Known { ownership, regions, .. } = &mut *known;
        for (slot, wanted) in Slot::all().zip(topology.wanted_homes()) {
            if let Some(region) = regions.get(wanted) {
                ownership.guess(slot, &region.name);
            }
        }
    }

    /// For rows that their owners are known to have stored, sooner than probes would tell.
    pub fn learn_owners(&self, states: &[SlotState]) {
        let mut known = self.0.known.write();
        for (slot, state) in states.iter().filter_map(|state| Some((Slot::new(state.slot)?, state))) {
            known.ownership.learn(slot, state.epoch, &state.owner.as_str().into());
        }
    }

    pub(crate) fn region(&self, name: &str) -> Option<Arc<Region>> {
        self.0.known.read().regions.get(name).cloned()
    }

    pub(crate) fn follow(&self, redirect: &NotHome) {
        self.metrics().redirects.add(1, &[]);
        if let (Some(slot), false) = (Slot::new(redirect.slot), redirect.owner.is_empty()) {
            self.0.known.write().ownership.learn(slot, redirect.epoch, &redirect.owner.as_str().into());
        }
    }

    /// Learns from a node's answer to a probe, or says why the node must not be used.
    pub(crate) fn hear_from(&self, region: &Arc<str>, node: &Description) -> Result<(), String> {
        if let (true, Some(topology)) = (node.active, &node.topology) {
            self.adopt(topology);
        }
        check_member(region, node, self.topology().as_deref())?;
        self.learn_level(node.level);
        levels::admit_server(node.newest_level, self.level())?;
        if let Some(ownership) = &node.ownership {
            let mut known = self.0.known.write();
            for (&slot, &epoch) in &ownership.epochs {
                if let Some(slot) = Slot::new(slot) {
                    known.ownership.learn(slot, epoch, region);
                }
            }
        }
        Ok(())
    }

    fn cluster_id_in(&self, known: &Known) -> Option<String> {
        let adopted = known.topology.as_ref().map(|topology| topology.cluster_id.clone());
        adopted.or_else(|| self.0.settings.cluster_id.map(|id| id.to_string()))
    }

    /// Makes the links match the settings and the topology, keeping those that stay.
    fn relink(&self, known: &mut Known) {
        let wanted = match &known.topology {
            None => self.0.settings.addresses(),
            Some(topology) => {
                let mut overrides = by_region(&self.0.settings.peer);
                let addresses =
                    |region: &peer::Region| overrides.remove(&*region.name).unwrap_or(region.addresses.clone());
                topology
                    .regions
                    .iter()
                    .map(|region| &*region.name)
                    .zip(topology.regions.iter().map(addresses))
                    .collect()
            }
        };

        let before = mem::take(&mut known.regions);
        let mut unused: Vec<_> = before.values().flat_map(|region| region.links.clone()).collect();
        for (name, addresses) in wanted {
            let name = Arc::<str>::from(name);
            let link_to =
                |address: &String| match unused.iter().position(|link| link.region == name && link.address == *address)
                {
                    Some(index) => unused.swap_remove(index),
                    None => self.start_link(&name, address),
                };
            let links = addresses.iter().map(link_to).collect();
            // Calls in flight go on counting against the region.
            let kept = before.get(&name).map(|region| region.capacities.clone());
            let capacities = kept.unwrap_or_else(|| Waits::CAPACITIES.map(|weight| Arc::new(Semaphore::new(weight))));
            known.regions.insert(name.clone(), Arc::new(Region { name, links, next_link: 0.into(), capacities }));
        }
        unused.iter().for_each(|link| link.retired.cancel());
    }

    fn start_link(&self, region: &Arc<str>, address: &str) -> Arc<Link> {
        let link = Arc::new(Link::new(region.clone(), address.to_owned(), self.0.stage.child_token()));
        let (maintained, homes) = (link.clone(), self.clone());
        self.0.stage.spawn(async move {
            maintained.retired.run_until_cancelled(maintained.maintain(&homes)).await;
        });
        link
    }
}

fn check_member(region: &str, node: &Description, topology: Option<&Topology>) -> Result<(), String> {
    if node.region != region {
        return Err(format!("the node at this address is in region {}", node.region));
    }
    if !node.database_problem.is_empty() {
        return Err(node.database_problem.clone());
    }
    if node.active && topology.is_none_or(|topology| topology.cluster_id != node.cluster_id) {
        return Err(format!("it belongs to another cluster, {}", node.cluster_id));
    }
    let problem = match topology.map(|topology| topology.region(region)) {
        None => "the cluster is not initialised; run `homeward init`",
        Some(None) => "its region is not part of the cluster",
        Some(Some(member)) if member.incarnation != node.incarnation => {
            "its database is not the one that the cluster knows: it was wiped or replaced"
        }
        Some(Some(_)) if !node.active => "its region is not activated yet; run `homeward init` again",
        Some(Some(_)) => return Ok(()),
    };
    Err(problem.to_owned())
}
