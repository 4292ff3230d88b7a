//! The links to each region's nodes, and what they show together.

use std::{
    mem,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use homeward_placement::Slot;
use homeward_proto::peer;
use homeward_runtime::FairQueue;

use super::{Homes, Known};
use crate::{NodeView, by_region, link::Link};

const LEAST_REPLAY_RATE: f64 = 20.0;
/// In units of `Call::weight`, the calls that may be on their way to one region, and that may wait for that.
const CALLS_IN_FLIGHT: u32 = 2048;
const CALLS_WAITING: u32 = 1024;

pub(crate) struct Region {
    pub(crate) name: Arc<str>,
    pub(crate) links: Vec<Arc<Link>>,
    pub(crate) next_link: AtomicUsize,
    /// Each region has its own, so that one that hangs cannot take the others' share.
    pub(crate) calls: FairQueue,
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

    /// Whether some node can be used, and can write orders.
    pub fn takes_orders(&self) -> bool {
        self.nodes.iter().any(|node| node.health.is_ok() && node.write_problem.is_empty())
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
    pub fn regions(&self) -> Vec<RegionView> {
        let known = self.0.known.read();
        let view = |region: &Arc<Region>| RegionView {
            name: region.name.clone(),
            nodes: region.links.iter().map(|link| link.view()).collect(),
            slots_owned: known.ownership.slots_of(&region.name),
        };
        known.regions.values().map(view).collect()
    }

    pub(crate) fn region(&self, name: &str) -> Option<Arc<Region>> {
        self.0.known.read().regions.get(name).cloned()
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

    /// Makes the links match the settings and the topology, keeping those that stay.
    pub(super) fn relink(&self, known: &mut Known) {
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
            let kept = before.get(&name).map(|region| region.calls.clone());
            let calls = kept.unwrap_or_else(|| FairQueue::new(CALLS_IN_FLIGHT, CALLS_WAITING));
            known.regions.insert(name.clone(), Arc::new(Region { name, links, next_link: 0.into(), calls }));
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
