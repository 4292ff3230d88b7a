//! A command and its order as one value, so that a key, an order, a payment and an event can only change together.
//!
//! ```text
//! processing -> succeeded | failed | abandoned | unknown        unknown -> succeeded | failed
//! ```

use std::fmt;

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::Progress,
    v1::{KeyState, Order, OrderStatus, Payment, PaymentState},
};

use super::{Fingerprint, NewOrder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Create,
    Cancel(OrderId),
    SetStatus(OrderId),
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Cancel(_) => "cancel",
            Self::SetStatus(_) => "status",
        }
    }
}

/// As stored. The order's id scopes the key to that order.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create => f.write_str(self.name()),
            Self::Cancel(order) | Self::SetStatus(order) => write!(f, "{}:{order}", self.name()),
        }
    }
}

/// The name of one logical command.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Key {
    pub(crate) tenant: String,
    pub(crate) operation: Operation,
    pub(crate) text: String,
}

/// As stored. No part of a key has a control character.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\t{}\t{}", self.tenant, self.operation, self.text)
    }
}

impl Key {
    pub(crate) fn slot(&self) -> Slot {
        match self.operation {
            Operation::Create => Slot::of_key(&self.tenant, &self.text),
            Operation::Cancel(order) | Operation::SetStatus(order) => order.slot(),
        }
    }
}

pub(crate) struct Command {
    pub(crate) key: Key,
    pub(crate) order_id: OrderId,
    pub(crate) state: KeyState,
    pub(crate) order: Order,
    pub(crate) progress: Progress,
    /// Set when it fails or is abandoned.
    pub(crate) refusal: Option<Refusal>,
    /// Only until it is first saved.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The type of the event that its next save writes.
    pub(crate) event: Option<&'static str>,
    /// The versions that are stored; zero for what is not stored yet.
    pub(crate) saved_version: i64,
    pub(crate) saved_order_version: i64,
}

impl Command {
    pub(crate) fn create(new: NewOrder, payment: Option<Payment>) -> Self {
        let key = Key { tenant: new.order.tenant_id.clone(), operation: Operation::Create, text: new.key };
        let mut command = Self { saved_order_version: 0, ..Self::on(key, new.fingerprint, new.id, new.order) };
        command.set_order(
            OrderStatus::Pending,
            if payment.is_some() { PaymentState::Pending } else { PaymentState::None },
        );
        command.progress.payment = payment;
        command
    }

    /// `None` while another command has the order. That is no reason to fail for good.
    pub(crate) fn cancel(key: Key, fingerprint: Fingerprint, id: OrderId, order: Order) -> Option<Self> {
        let mut command = Self::on(key, fingerprint, id, order);
        match (command.order.status(), command.order.payment_state()) {
            (OrderStatus::Pending | OrderStatus::Cancelling, _) => return None,
            (OrderStatus::Confirmed, PaymentState::Charged) => {
                command.set_order(OrderStatus::Cancelling, PaymentState::Refunding);
                command.progress.cancel_version = command.order.version;
            }
            (OrderStatus::Confirmed, payment) => command.succeed(OrderStatus::Cancelled, payment, "cancelled"),
            _ => command.refuse_transition(OrderStatus::Cancelled),
        }
        Some(command)
    }

    /// `None` as for `cancel`.
    pub(crate) fn set_status(
        key: Key,
        fingerprint: Fingerprint,
        id: OrderId,
        order: Order,
        wanted: OrderStatus,
    ) -> Option<Self> {
        let payment = order.payment_state();
        let mut command = Self::on(key, fingerprint, id, order);
        match (command.order.status(), wanted) {
            (OrderStatus::Pending | OrderStatus::Cancelling, _) => return None,
            (OrderStatus::Confirmed, OrderStatus::Shipped) => command.succeed(wanted, payment, "shipped"),
            (OrderStatus::Shipped, OrderStatus::Delivered) => command.succeed(wanted, payment, "delivered"),
            _ => command.refuse_transition(wanted),
        }
        Some(command)
    }

    fn on(key: Key, fingerprint: Fingerprint, order_id: OrderId, order: Order) -> Self {
        Self {
            key,
            order_id,
            state: KeyState::Processing,
            progress: Progress::default(),
            refusal: None,
            fingerprint: Some(fingerprint),
            event: None,
            saved_version: 0,
            saved_order_version: order.version,
            order,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, KeyState::Processing | KeyState::Unknown)
    }

    /// Whether money may have moved without Homeward knowing.
    pub(crate) fn may_have_moved_money(&self) -> bool {
        self.progress.confirm_attempts > 0 || self.progress.refund_attempts > self.progress.refunds_not_made
    }

    /// What its caller hears now.
    pub(crate) fn answer(&self) -> Result<Order, Refusal> {
        match (&self.refusal, self.state) {
            (Some(refusal), _) => Err(refusal.clone()),
            (None, KeyState::Succeeded) => Ok(self.order.clone()),
            (None, state) => Err(still_open(state).with("order_id", self.order_id)),
        }
    }

    pub(crate) fn note_intent(&mut self, intent_id: String) {
        self.order.provider_reference = intent_id;
        self.set_order(self.order.status(), self.order.payment_state());
    }

    pub(crate) fn become_unknown(&mut self) {
        if self.state != KeyState::Unknown {
            self.state = KeyState::Unknown;
            self.set_order(self.order.status(), PaymentState::Unknown);
        }
    }

    pub(crate) fn confirm_order(&mut self) {
        let payment = if self.progress.payment.is_some() { PaymentState::Charged } else { PaymentState::None };
        self.succeed(OrderStatus::Confirmed, payment, "created");
    }

    /// Only when no confirm can have been sent, or the intent has been seen cancelled.
    pub(crate) fn fail_order(&mut self, refusal: Refusal) {
        let payment = if self.progress.payment.is_some() { PaymentState::NotCharged } else { PaymentState::None };
        self.set_order(OrderStatus::Failed, payment);
        self.event = Some("failed");
        self.refuse(refusal);
    }

    pub(crate) fn finish_refund(&mut self) {
        self.succeed(OrderStatus::Cancelled, PaymentState::Refunded, "cancelled");
    }

    pub(crate) fn give_up_refund(&mut self, why: &str) {
        self.set_order(OrderStatus::Confirmed, PaymentState::Charged);
        self.refuse(Refusal::new(
            Reason::RefundFailed,
            format!("the provider refused the refund ({why}); the order stands"),
        ));
    }

    fn succeed(&mut self, status: OrderStatus, payment: PaymentState, event: &'static str) {
        self.set_order(status, payment);
        (self.state, self.event) = (KeyState::Succeeded, Some(event));
    }

    fn refuse_transition(&mut self, wanted: OrderStatus) {
        let [from, to] = [self.order.status(), wanted].map(|status| status.name());
        self.refuse(Refusal::new(Reason::InvalidTransition, format!("an order that is {from} cannot become {to}")));
    }

    fn refuse(&mut self, mut refusal: Refusal) {
        self.state = if refusal.reason() == Reason::KeyAbandoned { KeyState::Abandoned } else { KeyState::Failed };
        refusal.details.entry("order_id".to_owned()).or_insert_with(|| self.order_id.to_string());
        self.refusal = Some(refusal);
    }

    fn set_order(&mut self, status: OrderStatus, payment: PaymentState) {
        self.order.set_status(status);
        self.order.set_payment_state(payment);
        self.order.version = self.saved_order_version + 1;
    }
}

pub(super) fn still_open(state: KeyState) -> Refusal {
    if state == KeyState::Unknown {
        Refusal::new(
            Reason::OutcomeUnknown,
            "money may have moved, and Homeward is finding out; ask again with this key",
        )
    } else {
        Refusal::new(Reason::Processing, "the command is still running; ask again with this key")
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn the_stored_name_of_a_command_never_changes() {
        let order = "01900000-0000-7af5-8000-000000000000".parse().unwrap();
        let stored = |operation| Key { tenant: "acme".into(), operation, text: "k".into() }.to_string();
        assert_eq!(stored(Operation::Create), "acme\tcreate\tk");
        assert_eq!(stored(Operation::Cancel(order)), "acme\tcancel:01900000-0000-7af5-8000-000000000000\tk");
        assert_eq!(stored(Operation::SetStatus(order)), "acme\tstatus:01900000-0000-7af5-8000-000000000000\tk");
    }

    #[test]
    fn an_order_moves_only_forward_and_a_busy_one_refuses_nothing_for_good() {
        use OrderStatus::{Cancelled, Cancelling, Confirmed, Delivered, Failed, Pending, Shipped};
        let id = OrderId::generate(Slot::FIRST, UNIX_EPOCH);
        let key = || Key { tenant: "acme".into(), operation: Operation::Cancel(id), text: "k".into() };
        for from in [Pending, Confirmed, Failed, Shipped, Delivered, Cancelling, Cancelled] {
            let order = || Order { status: from.into(), version: 3, ..Order::default() };
            let set = |to| (to, Command::set_status(key(), Fingerprint::default(), id, order(), to));
            for (to, command) in
                [set(Shipped), set(Delivered), (Cancelled, Command::cancel(key(), Fingerprint::default(), id, order()))]
            {
                let found = command.map(|command| {
                    (command.state, command.order.status(), command.order.version, command.event.is_some())
                });
                let expected = match (from, to) {
                    (Pending | Cancelling, _) => None,
                    (Confirmed, Shipped | Cancelled) | (Shipped, Delivered) => Some((KeyState::Succeeded, to, 4, true)),
                    _ => Some((KeyState::Failed, from, 3, false)),
                };
                assert_eq!(found, expected, "{from:?} to {to:?}");
            }
        }
    }
}
