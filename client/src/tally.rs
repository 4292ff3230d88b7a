//! This server's calls of the last few seconds, by outcome. Its probes carry them to every node.

use std::collections::BTreeMap;

use homeward_proto::{admin::CallsInSecond, peer::RecentCalls};
use parking_lot::{Mutex, MutexGuard};

/// Each second is in several probes, so that a late one loses nothing.
const SECONDS_TOLD: u64 = 4;

pub struct Tally {
    server: u64,
    counts: Mutex<BTreeMap<(u64, &'static str), u32>>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        Self { server: uuid::Uuid::new_v4().as_u64_pair().1, counts: Mutex::default() }
    }

    pub fn count(&self, outcome: &'static str) {
        let now = CallsInSecond::now();
        *self.pruned(now).entry((now, outcome)).or_default() += 1;
    }

    pub(crate) fn recent(&self) -> Option<RecentCalls> {
        let mut seconds = BTreeMap::<_, CallsInSecond>::new();
        for (&(unix_second, outcome), &count) in self.pruned(CallsInSecond::now()).iter() {
            let second = seconds.entry(unix_second).or_insert(CallsInSecond { unix_second, ..Default::default() });
            second.outcomes.insert(outcome.to_owned(), count);
        }
        (!seconds.is_empty()).then(|| RecentCalls {
            server: self.server,
            seconds: seconds.into_values().collect(),
            routers: Vec::new(),
        })
    }

    fn pruned(&self, now: u64) -> MutexGuard<'_, BTreeMap<(u64, &'static str), u32>> {
        let mut counts = self.counts.lock();
        while let Some(old) = counts.first_entry().filter(|entry| entry.key().0 + SECONDS_TOLD <= now) {
            old.remove();
        }
        counts
    }
}
