//! What follows from a message's fields alone.

use std::{fmt::Display, time::SystemTime};

use homeward_placement::Slot;

use crate::{
    Refusal,
    admin::{Backlog, CallsInSecond, DeadLetter, LetterState, Replay, ReplayState, Subscription},
    peer::{Phase, Region, SlotState, Topology, run_message::Command},
    v1::{AdjustmentKind, CreateOrderRequest, DisputeState, ImportOrderRequest, Order, OrderStatus, PaymentState},
};

pub const COMMAND_TYPE_PREFIX: &str = "homeward.command.";
pub const EVENT_TYPE_PREFIX: &str = "homeward.order.";
/// Each is an event's `type` after the prefix.
pub const EVENT_TYPES: [&str; 12] = [
    "created",
    "failed",
    "cancelled",
    "shipped",
    "delivered",
    "cancelling",
    "amended",
    "captured",
    "refunded",
    "refund_failed",
    "disputed",
    "hold_expiring",
];
/// Those of release 1, which a subscription gets if it names none.
pub const FIRST_EVENT_TYPES: &[&str] = EVENT_TYPES.split_at(5).0;
/// In a subscription, it also stands for the types that later releases add.
pub const EVERY_EVENT_TYPE: &str = "all";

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
        let items = self.items.iter().map(|item| item.quantity.checked_mul(item.unit_price_minor));
        let adjustments = self.adjustments.iter().map(|adjustment| match adjustment.kind() {
            AdjustmentKind::Discount => adjustment.amount_minor.checked_neg(),
            _ => Some(adjustment.amount_minor),
        });
        items.chain(adjustments).try_fold(0i64, |sum, amount| sum.checked_add(amount?))
    }
}

impl ImportOrderRequest {
    /// The request that made the order in the other system.
    pub fn original(&self) -> CreateOrderRequest {
        let it = self.clone();
        CreateOrderRequest {
            tenant_id: it.tenant_id,
            idempotency_key: it.idempotency_key,
            customer_id: it.customer_id,
            currency: it.currency,
            items: it.items,
            metadata: it.metadata,
            client_reference: it.client_reference,
            payment: it.payment,
            adjustments: it.adjustments,
            shipping_address: it.shipping_address,
        }
    }
}

impl Refusal {
    /// The detail of an `ORDER_NOT_FOUND` that names the last status of an order that retention has deleted.
    pub const FINAL_STATUS: &str = "final_status";

    pub fn status_of_deleted_order(&self) -> Option<OrderStatus> {
        OrderStatus::from_name(self.details.get(Self::FINAL_STATUS)?)
    }
}

impl Order {
    pub fn is_in_dispute(&self) -> bool {
        matches!(self.dispute_state(), DisputeState::Inquiry | DisputeState::NeedsResponse | DisputeState::UnderReview)
    }

    /// Whether a command is open on it. Other commands wait for that one.
    pub fn is_busy(&self) -> bool {
        matches!(self.status(), OrderStatus::Pending | OrderStatus::Cancelling)
            || matches!(self.payment_state(), PaymentState::Pending | PaymentState::Unknown | PaymentState::Refunding)
    }
}

impl Command {
    /// Its tenant and its idempotency key.
    pub fn names_mut(&mut self) -> (&mut String, &mut String) {
        match self {
            Self::Create(it) => (&mut it.tenant_id, &mut it.idempotency_key),
            Self::Cancel(it) => (&mut it.tenant_id, &mut it.idempotency_key),
            Self::SetStatus(it) => (&mut it.tenant_id, &mut it.idempotency_key),
            Self::Refund(it) => (&mut it.tenant_id, &mut it.idempotency_key),
            Self::Capture(it) => (&mut it.tenant_id, &mut it.idempotency_key),
            Self::Amend(it) => (&mut it.tenant_id, &mut it.idempotency_key),
        }
    }
}

impl Subscription {
    /// With "all" spelt out.
    pub fn wanted_types(&self) -> impl Iterator<Item = &'static str> {
        let is_wanted = |kind: &&str| self.event_types.iter().any(|named| named == kind || named == EVERY_EVENT_TYPE);
        EVENT_TYPES.into_iter().filter(is_wanted)
    }
}

impl Backlog {
    pub fn undelivered(&self) -> u64 {
        self.waiting + self.held
    }

    /// Whether the backfill has put all of its events into the outbox.
    pub fn is_backfilled(&self) -> bool {
        self.backfilled_slots as usize >= Slot::COUNT
    }
}

impl Topology {
    pub fn region(&self, name: &str) -> Option<&Region> {
        self.regions.iter().find(|region| region.name == name)
    }

    pub fn unknown_region(&self, name: &str) -> Refusal {
        let names: Vec<_> = self.regions.iter().map(|region| region.name.as_str()).collect();
        let name = &name[..name.floor_char_boundary(64)];
        Refusal::invalid("region", format!("{name:?} is unknown; it must be one of {}", names.join(", ")))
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
        use ReplayState::{Cancelled, Done, Expired, Failed, Rejected};
        matches!(self.state(), Done | Failed | Rejected | Cancelled | Expired)
    }

    /// The messages that have their final result.
    pub fn finished(&self) -> u32 {
        self.replayed + self.duplicates + self.failed + self.skipped
    }
}

/// Such as "1 slot" or "2 slots".
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
