//! What a server knows of one connection.

use std::{
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{ReadAhead, roster::Roster, stream_limits::MAX_STREAMS};
use crate::Party;

/// Every request has its connection's among its extensions.
pub struct Caller {
    pub(super) number: u64,
    pub address: IpAddr,
    party: Party,
    roster: Weak<Roster>,
    pub(super) activity: Mutex<Activity>,
    /// Ends the connection at once.
    pub(super) dismissed: CancellationToken,
    /// Woken when the stream limit changes.
    pub(super) writer: AtomicWaker,
    pub read_ahead: ReadAhead,
}

#[derive(Default)]
pub(super) struct Activity {
    /// It has shown that it speaks HTTP.
    pub(super) has_greeted: bool,
    pub(super) last_call: Option<Instant>,
    pub(super) last_duration: Duration,
    pub(super) in_progress: u32,
    /// In the present round of `StreamLimits`.
    pub(super) calls: u32,
    pub(super) most_in_progress: u32,
    pub(super) is_watched: bool,
    pub(super) stream_limit: u32,
    /// What the limit may grow to. It is below `MAX_STREAMS` after the server has been short of CPU.
    pub(super) stream_ceiling: u32,
    /// Not zero while any answer waits to be read.
    pub(super) unsent_kib: u32,
    /// When an answer or a part of one was last taken, or began to wait while no other did.
    pub(super) last_progress: Option<Instant>,
}

/// A call that has no answer yet, or only its start.
pub struct InProgress(Arc<Caller>, Instant);

/// An answer that waits for its caller to read it.
pub struct Unsent(Arc<Caller>, u32);

impl Caller {
    pub(super) fn new(number: u64, address: IpAddr, stream_limit: u32, roster: Weak<Roster>) -> Arc<Self> {
        let activity = Mutex::new(Activity { stream_limit, stream_ceiling: MAX_STREAMS, ..Activity::default() });
        let (dismissed, writer, read_ahead) = Default::default();
        Arc::new(Self {
            number,
            address,
            party: Party::of(("connection", number)),
            roster,
            activity,
            dismissed,
            writer,
            read_ahead,
        })
    }

    pub fn party(&self) -> Party {
        self.party
    }

    #[cfg(test)]
    pub(super) fn alone(stream_limit: u32) -> Arc<Self> {
        Self::new(0, [127, 0, 0, 1].into(), stream_limit, Weak::new())
    }

    pub fn begin_call(self: &Arc<Self>, now: Instant) -> InProgress {
        let mut it = self.activity.lock();
        (it.has_greeted, it.last_call) = (true, Some(now));
        (it.in_progress, it.calls) = (it.in_progress + 1, it.calls.wrapping_add(1));
        it.most_in_progress = it.most_in_progress.max(it.in_progress);
        InProgress(self.clone(), now)
    }

    /// Keep the result until the answer is written. A caller that stops reading is then disconnected.
    pub fn await_reading(self: &Arc<Self>, kib: u32) -> Unsent {
        let (mut it, kib) = (self.activity.lock(), kib.max(1));
        if it.unsent_kib == 0 {
            it.last_progress = Some(Instant::now());
        }
        it.unsent_kib += kib;
        Unsent(self.clone(), kib)
    }

    /// For when the buffers have no room for this caller. Unread answers never give their room back by themselves.
    pub fn make_room(&self) {
        let own_kib = self.activity.lock().unsent_kib;
        self.roster.upgrade().inspect(|roster| roster.dismiss_worst_reader(own_kib));
    }

    pub(super) fn has_read_nothing_for(&self, length: Duration) -> bool {
        let it = self.activity.lock();
        it.unsent_kib > 0 && it.last_progress.is_some_and(|time| time.elapsed() >= length)
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        let mut it = self.0.activity.lock();
        (it.in_progress, it.last_duration) = (it.in_progress - 1, self.1.elapsed());
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        let mut it = self.0.activity.lock();
        (it.unsent_kib, it.last_progress) = (it.unsent_kib - self.1, Some(Instant::now()));
    }
}
