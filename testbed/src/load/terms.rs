//! How a key's order is paid for, named and changed. Its number and the seed decide, so the audit can work it out again.

use homeward_proto::v1::{OrderStatus, Payment};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{LoadOptions, record::KeyNumber};

/// So many keys in a row share a reference, as if a caller had made a new key for each retry.
const KEYS_PER_REFERENCE: usize = 3;
const DECLINED_SHARE: f64 = 0.1;
const CANCELLED_SHARE: f64 = 0.4;
const FAILED_CHALLENGE_SHARE: f64 = 0.2;
/// Of an order of 900.
pub(super) const PARTIAL_CAPTURE: i64 = 800;
/// Any two fit in a charge, and the three do not. The amounts tell them apart.
pub(super) const RACING_REFUNDS: [i64; 3] = [250, 300, 400];

/// A command on an order that is confirmed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    Status(OrderStatus),
    Capture(i64),
    Refund(i64),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Terms {
    seed: u64,
    payments: f64,
    holds: f64,
    challenges: f64,
    refunds: f64,
    references: f64,
    changes: f64,
    is_whole_life: bool,
    pub(super) has_events: bool,
}

impl Terms {
    pub(super) fn of(options: &LoadOptions) -> Self {
        Self {
            seed: options.seed,
            payments: options.payments,
            holds: options.holds,
            challenges: options.challenges,
            refunds: options.refunds,
            references: options.references,
            changes: options.changes,
            is_whole_life: options.whole_life,
            has_events: options.events,
        }
    }

    pub(super) fn has_payments(self) -> bool {
        self.payments > 0.0
    }

    /// Whether the load has holds, challenges or partial refunds, which release 1 lacks.
    pub(super) fn has_sums(self) -> bool {
        self.has_payments() && self.holds + self.challenges + self.refunds > 0.0
    }

    /// With Stripe's test cards, which the simulator knows too.
    pub(super) fn payment(self, key: KeyNumber) -> Option<Payment> {
        let draw = self.draw(1, key);
        let is_declined = !self.is_whole_life && draw < self.payments * DECLINED_SHARE;
        (draw < self.payments).then(|| {
            let customer_present = self.draw(5, key) < self.challenges;
            let method = match (is_declined, customer_present) {
                (true, _) => "pm_card_chargeDeclined",
                (false, true) => "pm_card_authenticationRequired",
                (false, false) => "pm_card_visa",
            };
            Payment {
                payment_method: method.to_owned(),
                capture_later: self.draw(4, key) < self.holds,
                customer_present,
                return_url: if customer_present { "https://shop.example/paid" } else { "" }.to_owned(),
                ..Payment::default()
            }
        })
    }

    pub(super) fn passes_challenge(self, key: KeyNumber) -> bool {
        self.is_whole_life || self.draw(6, key) >= FAILED_CHALLENGE_SHARE
    }

    /// For a paid order. It comes before the order's statuses.
    pub(super) fn is_refunded(self, key: KeyNumber) -> bool {
        self.draw(7, key) < self.refunds
    }

    /// The number of the key's reference.
    pub(super) fn reference(self, key: KeyNumber) -> Option<usize> {
        Some(if self.is_whole_life { key } else { key / KEYS_PER_REFERENCE })
            .filter(|&group| self.draw(2, group) < self.references)
    }

    /// The statuses that the key's order is taken through once it is confirmed.
    pub(super) fn changes(self, key: KeyNumber) -> &'static [OrderStatus] {
        match self.draw(3, key) {
            draw if draw >= self.changes => &[],
            draw if !self.is_whole_life && draw < self.changes * CANCELLED_SHARE => &[OrderStatus::Cancelled],
            _ => &[OrderStatus::Shipped, OrderStatus::Delivered],
        }
    }

    fn draw(self, topic: u64, number: usize) -> f64 {
        Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ (topic << 61) ^ number as u64).random()
    }
}
