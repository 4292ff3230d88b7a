//! Watching for slots that two regions both serve. That should never happen, and keys can run twice while it lasts.

use std::time::Duration;

use homeward_placement::Slot;
use homeward_runtime::{Pass, Worker, until_next_tick};

use crate::Homes;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Regions report from different moments, so a slot that has just moved seems to have two homes for a look or two.
const LOOKS_IN_A_ROW: u8 = 5;

pub(crate) struct OverlapWatch {
    homes: Homes,
    /// For each slot, in how many looks in a row it had two homes.
    streaks: Vec<u8>,
}

impl OverlapWatch {
    pub(crate) fn new(homes: Homes) -> Self {
        Self { homes, streaks: vec![0; Slot::COUNT] }
    }
}

impl Worker for OverlapWatch {
    const NAME: &str = "check for two homes";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let mut homes_of = vec![0u8; Slot::COUNT];
        for served in self.homes.served_slots() {
            served.iter().for_each(|slot| homes_of[slot.index()] += 1);
        }
        for (streak, homes) in self.streaks.iter_mut().zip(homes_of) {
            *streak = if homes > 1 { streak.saturating_add(1) } else { 0 };
        }
        let slots = self.streaks.iter().filter(|&&streak| streak >= LOOKS_IN_A_ROW).count();
        if self.homes.set_slots_with_two_homes(slots) == 0 && slots > 0 {
            tracing::error!(slots, "slots have two homes; run `homeward slot repair`");
        }
        Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY)))
    }
}
