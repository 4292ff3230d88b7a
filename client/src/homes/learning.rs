//! Taking in news of the cluster: topologies, redirects, and what nodes say of themselves. The highest version or epoch wins.

use std::sync::Arc;

use homeward_placement::Slot;
use homeward_proto::{
    levels,
    peer::{Description, NotHome, SlotState, Topology},
};

use super::{Homes, Known};

impl Homes {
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
