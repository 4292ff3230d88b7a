//! A command and its order as one value, so that a key, an order, a payment and an event can only change together.
//!
//! ```text
//! processing -> succeeded | failed | abandoned | unknown        unknown -> succeeded | failed
//! ```

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::Progress,
    v1::{KeyState, Order, OrderStatus, PaymentState},
};

use super::{Key, key::still_open};

#[derive(Clone, Debug)]
pub(crate) struct Command {
    pub(crate) key: Key,
    pub(crate) order_id: OrderId,
    pub(crate) state: KeyState,
    pub(crate) order: Order,
    pub(crate) progress: Progress,
    /// Set when it fails or is abandoned.
    pub(crate) refusal: Option<Refusal>,
    /// Only until it is first committed.
    pub(crate) fingerprint: Option<Vec<u8>>,
    /// The type of the event that its next commit writes.
    pub(crate) event: Option<&'static str>,
    pub(crate) saved: Saved,
    pub(super) this_try: Try,
}

/// What the database had when the command was last read or written. A commit is refused if that has changed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Saved {
    /// Each is zero for what is not stored yet.
    pub(crate) version: i64,
    pub(crate) order_version: i64,
    pub(crate) state: KeyState,
}

/// What one try at a command has done. It only keeps the try from going round in circles, so it is never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Try {
    /// How many this node has made before it.
    pub(super) number: usize,
    pub(super) takeovers: u8,
    pub(super) has_confirmed: bool,
    pub(super) has_cancelled: bool,
    pub(super) has_sent_refund: bool,
    /// Why the provider refused a confirm.
    pub(super) decline_code: Option<String>,
}

impl Command {
    /// An open command, as it is stored.
    pub(crate) fn resume(key: Key, order_id: OrderId, order: Order, progress: Progress, saved: Saved) -> Self {
        let (state, this_try) = (saved.state, Try::default());
        Self { key, order_id, state, order, progress, refusal: None, fingerprint: None, event: None, saved, this_try }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, KeyState::Processing | KeyState::Unknown)
    }

    /// Whether money may have moved without Homeward knowing.
    pub(crate) fn may_have_moved_money(&self) -> bool {
        self.progress.confirm_attempts > 0 || self.progress.refund_attempts > self.progress.refunds_not_made
    }

    /// What its caller hears now.
    pub(crate) fn into_answer(mut self) -> Result<Order, Refusal> {
        match self.state {
            KeyState::Succeeded => Ok(self.order),
            _ => Err(self.refusal.take().unwrap_or_else(|| self.answer_for_now())),
        }
    }

    /// While it is open.
    pub(crate) fn answer_for_now(&self) -> Refusal {
        still_open(self.state).with("order_id", self.order_id)
    }

    pub(crate) fn note_committed(&mut self) {
        self.saved = Saved { version: self.saved.version + 1, order_version: self.order.version, state: self.state };
        (self.fingerprint, self.event) = (None, None);
    }

    pub(super) fn note_intent(&mut self, intent_id: String) {
        self.order.provider_reference = intent_id;
        self.set_order(self.order.status(), self.order.payment_state());
    }

    pub(super) fn become_unknown(&mut self) {
        if self.state != KeyState::Unknown {
            self.state = KeyState::Unknown;
            self.set_order(self.order.status(), PaymentState::Unknown);
        }
    }

    pub(super) fn confirm_order(&mut self) {
        let payment = if self.progress.payment.is_some() { PaymentState::Charged } else { PaymentState::None };
        self.succeed(OrderStatus::Confirmed, payment, "created");
    }

    /// Only when no confirm can have been sent, or the intent has been seen cancelled.
    pub(super) fn fail_order(&mut self, refusal: Refusal) {
        let payment = if self.progress.payment.is_some() { PaymentState::NotCharged } else { PaymentState::None };
        self.set_order(OrderStatus::Failed, payment);
        self.event = Some("failed");
        self.refuse(refusal);
    }

    pub(super) fn finish_refund(&mut self) {
        self.succeed(OrderStatus::Cancelled, PaymentState::Refunded, "cancelled");
    }

    pub(super) fn give_up_refund(&mut self, why: &str) {
        self.set_order(OrderStatus::Confirmed, PaymentState::Charged);
        self.refuse(Refusal::new(
            Reason::RefundFailed,
            format!("the provider refused the refund ({why}); the order stands"),
        ));
    }

    pub(super) fn succeed(&mut self, status: OrderStatus, payment: PaymentState, event: &'static str) {
        self.set_order(status, payment);
        (self.state, self.event) = (KeyState::Succeeded, Some(event));
    }

    pub(super) fn refuse(&mut self, mut refusal: Refusal) {
        self.state = if refusal.reason() == Reason::KeyAbandoned { KeyState::Abandoned } else { KeyState::Failed };
        refusal.details.entry("order_id".to_owned()).or_insert_with(|| self.order_id.to_string());
        self.refusal = Some(refusal);
    }

    /// However often the order changes between two commits, that makes one version.
    pub(super) fn set_order(&mut self, status: OrderStatus, payment: PaymentState) {
        self.order.set_status(status);
        self.order.set_payment_state(payment);
        self.order.version = self.saved.order_version + 1;
    }
}
