//! What this node tells its probers of its work, from which they set the default rate of replays.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use homeward_proto::peer::Traffic;
use parking_lot::Mutex;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct TrafficMeter {
    commands: AtomicU32,
    replays: AtomicU32,
    /// When the last window ended, and its commands a second.
    last_window: Mutex<Option<(Instant, u32)>>,
}

pub(crate) struct CountedReplay<'a>(&'a AtomicU32);

impl TrafficMeter {
    pub(crate) fn count_command(&self) {
        self.commands.fetch_add(1, Ordering::Relaxed);
    }

    /// Counts until it is dropped.
    pub(crate) fn count_replay(&self) -> CountedReplay<'_> {
        self.replays.fetch_add(1, Ordering::Relaxed);
        CountedReplay(&self.replays)
    }

    pub(crate) fn read(&self) -> Traffic {
        let mut last_window = self.last_window.lock();
        let (end, rate) = last_window.get_or_insert_with(|| (Instant::now(), 0));
        if end.elapsed() >= WINDOW {
            *rate = (f64::from(self.commands.swap(0, Ordering::Relaxed)) / end.elapsed().as_secs_f64()) as u32;
            *end = Instant::now();
        }
        Traffic { commands_per_second: *rate, replays: self.replays.load(Ordering::Relaxed) }
    }
}

impl Drop for CountedReplay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
