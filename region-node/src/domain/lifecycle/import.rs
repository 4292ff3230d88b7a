//! `ImportOrder`: a create that has happened elsewhere. It claims its reference as any other, and writes no event.

use homeward_proto::v1::{
    ImportOrderRequest, ImportedRefund, KeyState, Order, OrderStatus, PaymentState, Refund, RefundState,
};

use crate::domain::{Command, Decision, Effect, money};

/// The fields that say what has become of the order.
pub(in crate::domain) fn outcome_of(request: &ImportOrderRequest, total_minor: i64) -> Order {
    let refund = |it: &ImportedRefund| Refund {
        id: it.provider_reference.clone(),
        amount_minor: it.amount_minor,
        state: RefundState::Succeeded.into(),
        reason: it.reason.clone(),
        provider_reference: it.provider_reference.clone(),
        failure_reason: String::new(),
    };
    let is_paid = !request.provider_reference.is_empty();
    let mut outcome = Order {
        status: if request.status() == OrderStatus::Unspecified {
            OrderStatus::Confirmed.into()
        } else {
            request.status
        },
        provider_reference: request.provider_reference.clone(),
        captured_minor: if is_paid { request.captured_minor.unwrap_or(total_minor) } else { 0 },
        refunds: request.refunds.iter().map(refund).collect(),
        tracking: request.tracking.clone(),
        ..Order::default()
    };
    money::add_up_refunds(&mut outcome);
    outcome.set_payment_state(match outcome.captured_minor {
        _ if !is_paid => PaymentState::None,
        0 => PaymentState::NotCharged,
        _ => money::payment_at_rest(&outcome),
    });
    outcome
}

impl Command {
    /// Until it has its reference, the order shows no payment. So nothing can take that for one of Homeward's to settle.
    pub(super) fn import(&mut self, outcome: &Order) -> Decision {
        if self.order.client_reference.is_empty() {
            return self.finish_import(outcome.clone());
        }
        self.progress.imported = Some(outcome.clone());
        self.set_order(OrderStatus::Pending, PaymentState::None);
        self.commit("accepted for import").then(Effect::ClaimReference { replaces: None })
    }

    pub(super) fn finish_import(&mut self, outcome: Order) -> Decision {
        self.set_order(outcome.status(), outcome.payment_state());
        let Order { provider_reference, captured_minor, refunded_minor, refunds, tracking, .. } = outcome;
        let placed = std::mem::take(&mut self.order);
        self.order = Order { provider_reference, captured_minor, refunded_minor, refunds, tracking, ..placed };
        self.state = KeyState::Succeeded;
        self.commit("imported")
    }

    /// What an import would make, if its reference is free.
    pub(crate) fn into_rehearsed_import(mut self) -> Order {
        if let Some(outcome) = self.progress.imported.take() {
            drop(self.finish_import(outcome));
        }
        Order { id: String::new(), ..self.order }
    }
}
