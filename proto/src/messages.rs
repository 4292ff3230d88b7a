//! What follows from a message's fields alone.

use std::{fmt::Display, time::SystemTime};

use crate::{
    admin::{CallsInSecond, DeadLetter, LetterState, Replay, ReplayState, Subscription},
    peer::{Phase, Region, SlotState, Topology},
    v1::CreateOrderRequest,
};

pub const COMMAND_TYPE_PREFIX: &str = "homeward.command.";
pub const EVENT_TYPE_PREFIX: &str = "homeward.order.";
/// Each is an event's `type` after the prefix.
pub const EVENT_TYPES: [&str; 5] = ["created", "failed", "cancelled", "shipped", "delivered"];

/// For the audit log. Each dead letter also keeps who closed it, and why.
pub fn letters_in_words(ids: &[impl Display]) -> String {
    let named: Vec<_> = ids.iter().map(ToString::to_string).collect();
    format!("{} in all: {}", ids.len(), named.join(" "))
}

impl CreateOrderRequest {
    pub fn has_outside_steps(&self) -> bool {
        self.payment.is_some() || !self.client_reference.is_empty()
    }

    /// `None` if it overflows.
    pub fn total_minor(&self) -> Option<i64> {
        self.items.iter().try_fold(0i64, |sum, item| sum.checked_add(item.quantity.checked_mul(item.unit_price_minor)?))
    }
}

impl Topology {
    pub fn region(&self, name: &str) -> Option<&Region> {
        self.regions.iter().find(|region| region.name == name)
    }

    pub fn subscription(&self, id: u64) -> Option<&Subscription> {
        self.subscriptions.iter().find(|subscription| subscription.id == id)
    }

    /// The wanted home of each slot, in slot order.
    pub fn wanted_homes(&self) -> impl Iterator<Item = &str> {
        self.placement.iter().map(|&index| self.regions.get(usize::from(index)).map_or("", |region| &region.name))
    }

    pub fn slots_wanted_in(&self, region: &str) -> u32 {
        self.wanted_homes().filter(|&home| home == region).count() as u32
    }
}

impl SlotState {
    /// Whether the region answers for the slot. While frozen it takes no writes, but no other region can either.
    pub fn is_home(&self) -> bool {
        matches!(self.phase(), Phase::Serving | Phase::Copying | Phase::Frozen)
    }

    /// Whether the row is of an unfinished move from or to `region`.
    pub fn involves(&self, region: &str) -> bool {
        !self.target.is_empty() && (self.owner == region || self.target == region)
    }

    /// The last owner that the row knows of, and at which epoch.
    pub fn claim(&self) -> Option<(u64, &str)> {
        let claim = match self.phase() {
            Phase::Released => (self.epoch, &*self.target),
            _ => (self.last_served(), &*self.owner),
        };
        Some(claim).filter(|(_, owner)| !owner.is_empty())
    }

    /// The highest epoch that the row proves to be over or under way.
    pub fn last_served(&self) -> u64 {
        if self.target.is_empty() { self.epoch } else { self.epoch.saturating_sub(1) }
    }
}

impl CallsInSecond {
    /// How many seconds are kept.
    pub const KEPT: u64 = 300;

    pub fn now() -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
    }
}

impl DeadLetter {
    pub fn is_open(&self) -> bool {
        matches!(self.state(), LetterState::Open | LetterState::FailedAgain)
    }
}

impl Replay {
    /// Whether it is sending.
    pub fn is_active(&self) -> bool {
        matches!(self.state(), ReplayState::Sampling | ReplayState::Running)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state(), ReplayState::Done | ReplayState::Cancelled | ReplayState::Expired)
    }

    /// The messages that have their final result.
    pub fn finished(&self) -> u32 {
        self.replayed + self.duplicates + self.failed + self.skipped
    }
}
