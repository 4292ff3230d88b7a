//! Spreads the rows of all of a node's waves over time.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub(super) struct Pace(Mutex<Option<Instant>>);

impl Pace {
    /// A rate of zero is no limit.
    pub(super) async fn wait_for(&self, rows: usize, per_second: u32) {
        if per_second > 0 {
            let now = Instant::now();
            let turn = {
                let mut next_turn = self.0.lock();
                let turn = next_turn.map_or(now, |next| next.max(now));
                *next_turn = Some(turn + Duration::from_secs(rows as u64) / per_second);
                turn
            };
            sleep_until(turn).await;
        }
    }
}
