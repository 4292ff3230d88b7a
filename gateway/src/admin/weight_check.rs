//! Whether the slots are wanted where the weights put them. An abort keeps the new weights and the old homes.

use homeward_proto::{counted, peer::Topology};
use parking_lot::Mutex;

use super::change::place_by_weight;

/// Placing every slot is too slow for each status, so this keeps the answer for the last topology version.
#[derive(Default)]
pub(super) struct WeightCheck(Mutex<(u64, Option<String>)>);

impl WeightCheck {
    pub(super) fn difference(&self, topology: &Topology) -> Option<String> {
        let mut last = self.0.lock();
        if last.0 != topology.version {
            *last = (topology.version, difference(topology));
        }
        last.1.clone()
    }
}

fn difference(topology: &Topology) -> Option<String> {
    let mut by_weight = topology.clone();
    place_by_weight(&mut by_weight).ok()?;
    let surpluses = topology.regions.iter().filter_map(|region| {
        let [kept, due] = [topology, &by_weight].map(|placed| placed.slots_wanted_in(&region.name));
        let (name, weight) = (&region.name, region.weight);
        (kept > due).then(|| {
            format!("region {name} keeps {}, where its weight of {weight} gives it {due}", counted(kept, "slot"))
        })
    });
    let surpluses = surpluses.collect::<Vec<_>>().join("; ");
    (!surpluses.is_empty()).then(|| {
        format!("the slots do not follow the weights, as after an aborted rebalance: {surpluses}. Apply the weights again to finish the moves")
    })
}
