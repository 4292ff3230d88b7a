//! How a key's order is paid for, named and changed. Its number and the seed decide, so the audit can work it out again.

use homeward_proto::v1::{OrderStatus, Payment};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{LoadOptions, record::KeyNumber};

/// So many keys in a row share a reference, as if a caller had made a new key for each retry.
const KEYS_PER_REFERENCE: usize = 3;
const DECLINED_SHARE: f64 = 0.1;
const CANCELLED_SHARE: f64 = 0.4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Terms {
    seed: u64,
    payments: f64,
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
            references: options.references,
            changes: options.changes,
            is_whole_life: options.whole_life,
            has_events: options.events,
        }
    }

    pub(super) fn has_payments(self) -> bool {
        self.payments > 0.0
    }

    /// With Stripe's test cards, which the simulator knows too.
    pub(super) fn payment(self, key: KeyNumber) -> Option<Payment> {
        let draw = self.draw(1, key);
        let is_declined = !self.is_whole_life && draw < self.payments * DECLINED_SHARE;
        let method = if is_declined { "pm_card_chargeDeclined" } else { "pm_card_visa" };
        (draw < self.payments).then(|| Payment { payment_method: method.to_owned(), ..Payment::default() })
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
        Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ (topic << 62) ^ number as u64).random()
    }
}
