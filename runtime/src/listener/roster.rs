//! A port's connections. When it is full, an idle one makes way, so that silent clients cannot shut others out.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use opentelemetry::{KeyValue, metrics::Counter};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use super::{Caller, Port};
use crate::telemetry::counter;

const MAKE_WAY_WITHIN: Duration = Duration::from_secs(1);
/// While the buffers are full.
const READ_WITHIN: Duration = Duration::from_secs(1);
const SEARCH_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Roster {
    port: Port,
    seats: Arc<Semaphore>,
    callers: Mutex<BTreeMap<u64, Arc<Caller>>>,
    accepted: AtomicU64,
    next_search: Mutex<Option<Instant>>,
    shed: Counter<u64>,
}

/// Held for as long as its connection is open.
pub(super) struct Seat {
    pub(super) caller: Arc<Caller>,
    roster: Arc<Roster>,
    _permit: OwnedSemaphorePermit,
}

impl Roster {
    pub(super) fn new(port: Port, seats: usize) -> Arc<Self> {
        let shed = counter("homeward.shed_connections", "Connections that were closed because their port was full");
        let (callers, accepted, next_search) = Default::default();
        Arc::new(Self { port, seats: Arc::new(Semaphore::new(seats)), callers, accepted, next_search, shed })
    }

    /// `None` if every connection is busy.
    pub(super) async fn seat(self: &Arc<Self>, address: IpAddr, stream_limit: u32) -> Option<Seat> {
        if self.seats.available_permits() == 0 {
            self.shed.add(1, &[KeyValue::new("port", format!("{:?}", self.port).to_lowercase())]);
            self.most_idle()?.dismissed.cancel();
        }
        let permit = timeout(MAKE_WAY_WITHIN, self.seats.clone().acquire_owned()).await.ok()?.ok()?;
        let caller = Caller::new(self.accepted.fetch_add(1, Relaxed), address, stream_limit, Arc::downgrade(self));
        self.callers.lock().insert(caller.number, caller.clone());
        Some(Seat { caller, roster: self.clone(), _permit: permit })
    }

    /// Of those that have stopped reading, the one with the most unread, if that is more than `than_kib`.
    pub(super) fn dismiss_worst_reader(&self, than_kib: u32) {
        let (now, mut next_search) = (Instant::now(), self.next_search.lock());
        if *next_search > Some(now) {
            return;
        }
        *next_search = Some(now + SEARCH_EVERY);
        let callers = self.callers.lock();
        let stalled = callers.values().filter(|caller| caller.has_read_nothing_for(READ_WITHIN));
        let worst = stalled.map(|caller| (caller.activity.lock().unsent_kib, caller)).max_by_key(|&(kib, _)| kib);
        worst.filter(|&(kib, _)| kib > than_kib).inspect(|(_, caller)| caller.dismissed.cancel());
    }

    /// Those that have never made a call go first, unless they are so few that they may just be in their handshakes.
    fn most_idle(&self) -> Option<Arc<Caller>> {
        let callers = self.callers.lock();
        let idle = callers.values().filter_map(|caller| {
            let it = caller.activity.lock();
            // A peer's calls last as long as its connection.
            let is_busy = it.in_progress + it.unsent_kib > 0 || (self.port == Port::Peer && it.last_call.is_some());
            (!is_busy).then_some((it.last_call, caller))
        });
        let (unused, used): (Vec<_>, Vec<_>) = idle.partition(|(last_call, _)| last_call.is_none());
        let longest_idle =
            used.iter().min_by_key(|(last_call, _)| last_call).filter(|_| unused.len() <= callers.len() / 8);
        longest_idle.or(unused.first()).map(|&(_, caller)| caller.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.roster.callers.lock().remove(&self.caller.number);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_caller_without_room_ends_only_a_stalled_connection_that_holds_more() {
        let (roster, mut seats) = (Roster::new(Port::Public, 4), Vec::new());
        for _ in 0..4 {
            seats.push(roster.seat([127, 0, 0, 1].into(), 1).await.unwrap());
        }
        let callers @ [reading, most, less, quiet] = [0, 1, 2, 3].map(|index| &seats[index].caller);
        let _unread = [reading.await_reading(9000), most.await_reading(8000), less.await_reading(1000)];
        for (refused, expected) in [(most, [false; 4]), (quiet, [false, true, false, false])] {
            advance(READ_WITHIN).await;
            drop(reading.await_reading(1));
            refused.make_room();
            assert_eq!(callers.map(|caller| caller.dismissed.is_cancelled()), expected);
        }
    }
}
