//! The whole cluster's calls of the last minutes, as this node's probers have told them.

use std::collections::BTreeMap;

use homeward_proto::{admin::CallsInSecond, peer::RecentCalls};
use parking_lot::Mutex;

/// Servers past this, in one second, are left out.
const MAX_SERVERS: usize = 256;

/// By second, then by server.
#[derive(Default)]
pub(crate) struct CallLog(Mutex<BTreeMap<u64, BTreeMap<u64, CallsInSecond>>>);

impl CallLog {
    /// A second that is told again replaces what its server said of it before.
    pub(crate) fn note(&self, RecentCalls { server, seconds, .. }: RecentCalls, now: u64) {
        let mut log = self.0.lock();
        for second in seconds {
            let servers = log.entry(second.unix_second).or_default();
            if servers.len() < MAX_SERVERS || servers.contains_key(&server) {
                servers.insert(server, second);
            }
        }
        log.retain(|second, _| second.abs_diff(now) < CallsInSecond::KEPT);
    }

    pub(crate) fn sum(&self) -> RecentCalls {
        let sum_of = |(&unix_second, servers): (&u64, &BTreeMap<_, CallsInSecond>)| {
            let mut sum = CallsInSecond { unix_second, ..CallsInSecond::default() };
            for (outcome, &count) in servers.values().flat_map(|second| &second.outcomes) {
                let total = sum.outcomes.entry(outcome.clone()).or_default();
                *total = total.saturating_add(count);
            }
            sum
        };
        RecentCalls { seconds: self.0.lock().iter().map(sum_of).collect(), ..RecentCalls::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_add_up_repeats_do_not_and_old_seconds_leave() {
        let log = CallLog::default();
        let tell = |server, unix_second, count, now| {
            let second = CallsInSecond { unix_second, outcomes: [("OK".to_owned(), count)].into() };
            log.note(RecentCalls { server, seconds: vec![second], routers: Vec::new() }, now);
            log.sum().seconds.iter().map(|second| (second.unix_second, second.outcomes["OK"])).collect::<Vec<_>>()
        };
        assert_eq!(tell(1, 1000, 5, 1000), [(1000, 5)]);
        assert_eq!(tell(1, 1000, 7, 1001), [(1000, 7)]);
        assert_eq!(tell(2, 1000, 1, 1001), [(1000, 8)]);
        assert_eq!(tell(3, 9999, 1, 1001), [(1000, 8)]);
        assert_eq!(tell(2, 1300, 2, 1300), [(1300, 2)]);
    }
}
