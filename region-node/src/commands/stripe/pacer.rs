//! Keeps calls under one of the provider's rate limits, and slows down when it answers 429 all the same.

use std::{collections::VecDeque, time::Duration};

use homeward_runtime::{FairQueue, Party};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A second, and some more, because calls that leave a second apart can arrive closer together.
const WINDOW: Duration = Duration::from_millis(1100);
/// A window's calls are spread out, so that a delay on the way cannot bring two windows' worth together.
const BURSTS_PER_WINDOW: usize = 4;
const LEAST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A 429 halves the rate, down to this. It then grows by a quarter in each window.
const LEAST_THROTTLE: f64 = 2.0;
const REGROWTH: f64 = 1.25;

pub(super) struct Pacer {
    /// Tenants take turns at being next.
    queue: FairQueue,
    state: Mutex<State>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self { queue: FairQueue::new(1, 0), state: Mutex::default() }
    }
}

#[derive(Default)]
struct State {
    /// Of the calls that still count, oldest first.
    sent: VecDeque<Instant>,
    throttle: Option<Throttle>,
}

#[derive(Clone, Copy)]
struct Throttle {
    since: Instant,
    pause: Duration,
    rate: f64,
}

impl Pacer {
    /// Waits until a call may be sent, and counts it. `rate` is this node's part of the limit.
    pub(super) async fn wait_for_turn(&self, tenant: Party, rate: impl Fn() -> f64) {
        let _first = self.queue.wait(tenant, 1).await;
        loop {
            let turn = self.state.lock().take_turn(rate(), Instant::now());
            match turn {
                Ok(()) => return,
                Err(later) => sleep_until(later).await,
            }
        }
    }

    pub(super) fn slow_down(&self, retry_after: Option<Duration>) {
        let (mut state, since) = (self.state.lock(), Instant::now());
        let rate = match state.throttle {
            // The answers to one burst count once.
            Some(throttle) if since < throttle.since + WINDOW => throttle.rate,
            _ => (state.sent.len() as f64 / 2.0).max(LEAST_THROTTLE),
        };
        let pause = retry_after.unwrap_or_default().clamp(LEAST_PAUSE, LONGEST_PAUSE);
        state.throttle = Some(Throttle { since, pause, rate });
    }
}

impl State {
    /// The error is when to ask again.
    fn take_turn(&mut self, mut rate: f64, now: Instant) -> Result<(), Instant> {
        if let Some(throttle) = self.throttle {
            let resumed = throttle.since + throttle.pause;
            if now < resumed {
                return Err(resumed);
            }
            rate = rate.min(throttle.rate * REGROWTH.powf((now - resumed).div_duration_f64(WINDOW)));
        }
        // A rate below one is one call in a longer window.
        let (calls, window) = if rate < 1.0 { (1, WINDOW.div_f64(rate)) } else { (rate as usize, WINDOW) };
        while self.sent.pop_front_if(|&mut sent| sent + window <= now).is_some() {}
        let burst = calls.div_ceil(BURSTS_PER_WINDOW);
        let free_at = |(calls, span): (usize, Duration)| Some(self.sent[self.sent.len().checked_sub(calls)?] + span);
        let limits = [(calls, window), (burst, window.mul_f64(burst as f64 / calls as f64))];
        if let Some(later) = limits.into_iter().filter_map(free_at).max().filter(|&later| later > now) {
            return Err(later);
        }
        self.sent.push_back(now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each of so many calls is sent, in milliseconds.
    async fn times(pacer: &Pacer, rate: f64, calls: usize) -> Vec<u128> {
        let (start, mut times) = (Instant::now(), Vec::new());
        for _ in 0..calls {
            pacer.wait_for_turn(Party::of("acme"), || rate).await;
            times.push(start.elapsed().as_millis());
        }
        times
    }

    #[tokio::test(start_paused = true)]
    async fn calls_go_in_small_bursts_and_no_window_has_more_than_the_limit() {
        assert_eq!(times(&Pacer::default(), 8.9, 10).await, [0, 0, 275, 275, 550, 550, 825, 825, 1100, 1100]);
        assert_eq!(times(&Pacer::default(), 0.5, 3).await, [0, 2200, 4400]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_pauses_and_halves_the_rate_which_then_recovers() {
        let pacer = Pacer::default();
        times(&pacer, 100.0, 40).await;
        (0..5).for_each(|_| pacer.slow_down(Some(Duration::from_secs(2))));
        let after = times(&pacer, 100.0, 1000).await;
        assert_eq!(after.iter().filter(|time| (2000..2100).contains(*time)).count(), 5);
        assert!((20..=25).contains(&after.iter().filter(|&&time| time < 3100).count()), "{after:?}");
        assert!(after[999] - after[899] <= 1110, "{after:?}");
    }
}
