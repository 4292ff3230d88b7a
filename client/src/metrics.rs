use homeward_runtime::telemetry::{counter, observe_gauge};
use opentelemetry::{
    KeyValue,
    metrics::{AsyncInstrument, Counter},
};

use crate::{Homes, RegionView};

pub(crate) struct Metrics {
    pub(crate) forwards: Counter<u64>,
    pub(crate) redirects: Counter<u64>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            forwards: counter("homeward.forwards", "Calls sent to a home in another region"),
            redirects: counter("homeward.redirects", "Answers that a slot's home is elsewhere"),
        }
    }
}

pub(crate) fn observe(homes: &Homes) {
    let of_each_region = |value: fn(&RegionView) -> Option<f64>| {
        let homes = homes.clone();
        move |gauge: &dyn AsyncInstrument<f64>| {
            for region in homes.regions() {
                let labels = [KeyValue::new("home", region.name.clone())];
                value(&region).into_iter().for_each(|value| gauge.observe(value, &labels));
            }
        }
    };
    observe_gauge(
        ("homeward.usable_nodes", ""),
        "Nodes of each region that this server can use",
        of_each_region(|region| Some(region.nodes.iter().filter(|node| node.health.is_ok()).count() as f64)),
    );
    observe_gauge(
        ("homeward.peer_clock_offset", "s"),
        "How far a node's clock in each region is ahead of this server's",
        of_each_region(RegionView::clock_offset),
    );
    let homes = homes.clone();
    observe_gauge(("homeward.slots_with_two_homes", ""), "Slots that two regions both serve", move |gauge| {
        gauge.observe(homes.slots_with_two_homes() as f64, &[]);
    });
}
