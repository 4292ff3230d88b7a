//! Telling this process's own slowness from that of others.

use std::{mem, pin::pin, time::Duration};

use tokio::time::{error::Elapsed, timeout};

/// A call waits to be run several times in its life, so this keeps the whole of it under about 50 ms.
const TOLERATED_DELAY: Duration = Duration::from_millis(5);
/// One burst is no overload. A round counts as more of these the slower it is.
const SLOW_ROUNDS_IN_A_ROW: u32 = 3;
const DELAY_PER_EXTRA_ROUND: Duration = Duration::from_millis(30);
/// Rounds without a call say nothing, until there have been so many.
const SILENT_ROUNDS: u32 = 10;
const SLICE: Duration = Duration::from_millis(100);

/// How long calls wait between being read and being run. No wait for a database or a network is part of that, so it
/// grows only when the CPU is the limit.
#[derive(Default)]
pub(crate) struct RunDelays {
    sum: Duration,
    calls: u32,
    slow_rounds: u32,
    silent_rounds: u32,
}

/// What to do with a limit on calls in progress.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Raise,
    Keep,
    /// To this share of what was used.
    Lower(f32),
}

impl Verdict {
    pub(crate) fn apply(self, limit: u32, used: u32) -> u32 {
        match self {
            Self::Raise => limit + limit / 8 + 1,
            Self::Keep => limit,
            Self::Lower(share) => (limit.min(used) as f32 * share) as u32,
        }
    }
}

impl RunDelays {
    pub(crate) const ROUND: Duration = Duration::from_millis(100);

    pub(crate) fn note(&mut self, delay: Duration) {
        (self.sum, self.calls) = (self.sum.saturating_add(delay), self.calls.saturating_add(1));
    }

    pub(crate) fn end_round(&mut self) -> Verdict {
        let mean = mem::take(&mut self.sum).checked_div(mem::take(&mut self.calls));
        self.silent_rounds = if mean.is_some() { 0 } else { self.silent_rounds.saturating_add(1) };
        match mean {
            None if self.slow_rounds > 0 && self.silent_rounds < SILENT_ROUNDS => Verdict::Keep,
            Some(mean) if mean > TOLERATED_DELAY => {
                let rounds = 1 + mean.div_duration_f32(DELAY_PER_EXTRA_ROUND) as u32;
                self.slow_rounds = self.slow_rounds.saturating_add(rounds).min(4 * SLOW_ROUNDS_IN_A_ROW);
                match self.slow_rounds >= SLOW_ROUNDS_IN_A_ROW {
                    // The delay grows with the calls in progress.
                    true => Verdict::Lower(TOLERATED_DELAY.div_duration_f32(mean).min(0.75)),
                    false => Verdict::Keep,
                }
            }
            // A quick round in the midst of an overload does not start the count again.
            _ => {
                self.slow_rounds = self.slow_rounds.saturating_sub(1);
                Verdict::Raise
            }
        }
    }
}

/// A timeout that leaves out the time for which this process did not get to run. The answer may be waiting unread, and
/// whoever sent it is not to blame.
pub async fn timeout_while_running<F: Future>(limit: Duration, work: F) -> Result<F::Output, Elapsed> {
    let (mut work, mut left) = (pin!(work), limit);
    loop {
        match timeout(SLICE.min(left), &mut work).await {
            Err(_) if left > SLICE => left -= SLICE,
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{Instant, advance};

    use super::{Verdict::*, *};

    #[tokio::test(start_paused = true)]
    async fn a_stall_of_this_process_uses_up_only_a_slice_of_a_timeout() {
        let (start, limit, stall) = (Instant::now(), Duration::from_secs(2), Duration::from_secs(60));
        let (outcome, ()) = tokio::join!(timeout_while_running(limit, pending::<()>()), advance(stall));
        assert!(outcome.is_err());
        assert_eq!(start.elapsed(), stall + limit - SLICE);
    }

    #[test]
    fn only_lasting_delay_is_an_overload() {
        let mut delays = RunDelays::default();
        let verdicts = [Some(10), Some(1), Some(10), None, Some(10), Some(10), Some(1), Some(20)].map(|ms| {
            ms.into_iter().for_each(|ms| delays.note(Duration::from_millis(ms)));
            delays.end_round()
        });
        assert_eq!(verdicts, [Keep, Raise, Keep, Keep, Keep, Lower(0.5), Raise, Lower(0.25)]);
    }
}
