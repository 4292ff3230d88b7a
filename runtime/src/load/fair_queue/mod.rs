//! A limit that parties, such as tenants, share fairly. Every queue of calls in a server is one of these.
//!
//! - **No party can take it all.** It may hold seven times as much as it leaves free. So one party alone gets seven
//!   eighths, busy parties end up with equal shares, and a quiet one finds room without waiting.
//! - **What comes free goes to the party that holds least**, and among equals to each in turn.
//! - **Refusal goes by delay.** A burst may wait half a second. Once a party's calls have waited longer, it keeps only
//!   a short line and the rest are refused at once, until a second passes with no refusal.

mod state;

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use self::state::State;

/// Whoever is owed a fair share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Party(u64);

impl Party {
    /// The hash has a secret key, so nobody can choose a name that shares another's.
    pub fn of(name: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(name))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// A cheap handle.
#[derive(Clone)]
pub struct FairQueue(Arc<Mutex<State>>);

/// One call's place, which it gives back when it is dropped.
pub struct Share {
    queue: FairQueue,
    party: Party,
    weight: u32,
    /// While it waits.
    ticket: Option<u64>,
}

impl FairQueue {
    /// Both are in the units of the calls' weights.
    pub fn new(capacity: u32, waiting_room: u32) -> Self {
        Self(Arc::new(Mutex::new(State::new(capacity, waiting_room))))
    }

    /// Lets one party take it all, for a limit that must be usable to the full.
    #[must_use]
    pub fn without_reserve(self) -> Self {
        self.0.lock().keeps_reserve = false;
        self
    }

    /// Lets every call wait two seconds, where a few slow ones can fill it. Otherwise only a party that holds nothing may.
    #[must_use]
    pub fn patient(self) -> Self {
        self.0.lock().is_patient = true;
        self
    }

    pub fn try_enter(&self, party: Party, weight: u32) -> Result<Share, Full> {
        let mut state = self.0.lock();
        let weight = state.expected_weight(party, weight);
        state.admit(party, weight).then(|| Share { queue: self.clone(), party, weight, ticket: None }).ok_or(Full)
    }

    pub async fn enter(&self, party: Party, weight: u32, deadline: Instant) -> Result<Share, Full> {
        match self.try_enter(party, weight) {
            Ok(share) => Ok(share),
            // Boxed, so that it is not part of every call's task.
            Err(Full) => Box::pin(self.enter_after_wait(party, weight, deadline)).await,
        }
    }

    async fn enter_after_wait(&self, party: Party, weight: u32, deadline: Instant) -> Result<Share, Full> {
        if !self.0.lock().may_wait(party, weight) {
            return Err(Full);
        }
        let too_long = Instant::now() + self.0.lock().longest_wait(party);
        let mut turn = std::pin::pin!(self.wait(party, weight));
        timeout_at(deadline.min(too_long), &mut turn).await.map_err(|_| {
            if too_long <= deadline {
                self.0.lock().note_refusal(party);
            }
            Full
        })
    }

    /// For work that is never refused, and whose amount is bounded elsewhere.
    pub async fn wait(&self, party: Party, weight: u32) -> Share {
        let (weight, in_line) = {
            let mut state = self.0.lock();
            let weight = state.expected_weight(party, weight);
            (weight, (!state.admit(party, weight)).then(|| state.line_up(party, weight)))
        };
        let (ticket, turn) = in_line.unzip();
        let mut share = Share { queue: self.clone(), party, weight, ticket };
        if let Some(turn) = turn {
            // The line ends only by giving it its turn.
            let _ = turn.await;
            share.ticket = None;
        }
        share
    }

    pub fn in_use(&self) -> u32 {
        self.0.lock().used.weight
    }

    /// How long a call waited for a CPU where it ran. While that stays long, fewer calls are let in at once.
    pub fn note_run_delay(&self, delay: Duration) {
        self.0.lock().note_run_delay(delay);
    }
}

impl Share {
    /// How many calls its party has in progress, with this one.
    pub fn calls_of_party(&self) -> u32 {
        self.queue.0.lock().calls_of(self.party)
    }

    /// For a call that turns out to weigh more. The party's other calls may be why it cannot.
    pub fn grow_to(&mut self, weight: u32) -> Result<(), Full> {
        if weight > self.weight {
            let mut state = self.queue.0.lock();
            let more = state.counted(weight) - self.weight;
            (more == 0 || state.grow(self.party, more)).then_some(()).ok_or(Full)?;
            self.weight += more;
        }
        Ok(())
    }

    /// Has the party's next calls weigh at least what this one turned out to, for as long as it stays busy.
    pub fn expect_next(&self, weight: u32) {
        if weight > 1 || self.weight > 1 {
            self.queue.0.lock().learn(self.party, weight);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.queue.0.lock().leave(self.party, self.weight, self.ticket);
    }
}

#[cfg(test)]
mod tests;
