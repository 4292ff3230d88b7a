//! Noticing that this process is not being run, as under a container's CPU limit.
//!
//! Such a process reads a call and runs it in the same turn, so the call's own wait shows nothing. A timer does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{Pass, Stage, Worker};

/// Well below a CPU limit's period, or a sample could end just as the next turn begins.
const SAMPLE: Duration = Duration::from_millis(5);
/// About how often a call waits to be run, from its arrival to its answer.
const WAITS_PER_CALL: u32 = 8;

/// How late this process's timers fire. It measures only while it is being read, so an idle server stays asleep.
#[derive(Clone, Default)]
pub struct Stalls(Arc<Shared>);

#[derive(Default)]
struct Shared {
    micros: AtomicU32,
    is_wanted: Notify,
}

/// What a call tells of a server's shortage of CPU.
#[derive(Clone, Copy)]
pub struct CpuWait {
    /// Between being read and being run.
    pub run_delay: Duration,
    pub stall: Duration,
}

impl CpuWait {
    /// Stalls count only as far as they have made a call slow. Fewer calls at once would not shorten them, and would
    /// cost throughput for nothing.
    pub fn of_call_that_took(self, duration: Duration) -> Duration {
        self.run_delay.max(self.stall.min(duration / WAITS_PER_CALL))
    }
}

impl Stalls {
    pub fn start(stage: &Stage) -> Self {
        let stalls = Self::default();
        stage.drive(stalls.clone());
        stalls
    }

    pub fn recent(&self) -> Duration {
        self.0.is_wanted.notify_one();
        Duration::from_micros(self.0.micros.load(Relaxed).into())
    }
}

impl Worker for Stalls {
    const NAME: &str = "stall meter";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        self.0.is_wanted.notified().await;
        let due = Instant::now() + SAMPLE;
        sleep(SAMPLE).await;
        let late = u32::try_from(due.elapsed().as_micros()).unwrap_or(u32::MAX);
        self.0.micros.store(self.0.micros.load(Relaxed).midpoint(late), Relaxed);
        Ok(Pass::MoreWaiting)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stall_counts_for_as_much_as_it_has_slowed_a_call() {
        let (stalls, ms) = (Stalls::default(), Duration::from_millis);
        assert_eq!(stalls.recent(), Duration::ZERO);
        let mut meter = stalls.clone();
        assert!(tokio::join!(biased; meter.run_once(), advance(SAMPLE + ms(60))).0.is_ok());
        let wait = CpuWait { run_delay: ms(1), stall: stalls.recent() };
        assert_eq!([2, 80, 4000].map(|took| wait.of_call_that_took(ms(took))), [1, 10, 30].map(ms));
    }
}
