//! An order's sums. They follow from its capture and its list of refunds, and are changed only here.

use homeward_proto::v1::{self, Order, OrderStatus, PaymentState};

use super::payment::{Maker, Refund, RefundState};

/// Release 1 keeps no sums. It charges and refunds only an order's whole total, so the states tell them.
pub(crate) fn fill_in_sums(order: &mut Order) {
    let payment = order.payment_state();
    let was_charged = matches!(payment, PaymentState::Charged | PaymentState::Refunded)
        || (order.status() == OrderStatus::Cancelling && order.hold.is_none());
    if was_charged && order.captured_minor == 0 {
        order.captured_minor = order.total_minor;
        if payment == PaymentState::Refunded {
            order.refunded_minor = order.total_minor;
        }
    }
}

/// Of an order that is charged. At level 1, each commit drops the sum.
pub(crate) fn charged_minor(order: &Order) -> i64 {
    if order.captured_minor > 0 { order.captured_minor } else { order.total_minor }
}

pub(super) fn left_to_refund(order: &Order) -> i64 {
    charged_minor(order) - order.refunded_minor
}

/// Of an order that is charged, once no command is open on it.
pub(super) fn payment_at_rest(order: &Order) -> PaymentState {
    if left_to_refund(order) > 0 { PaymentState::Charged } else { PaymentState::Refunded }
}

pub(super) fn record_capture(order: &mut Order, amount_minor: i64) {
    (order.captured_minor, order.hold) = (amount_minor, None);
}

/// What has become of a refund since the order last showed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RefundNews {
    /// It is new, or is no longer pending.
    Accepted,
    Failed,
}

/// Brings the order's entry for a refund up to the provider's word. An entry never goes back to an earlier state.
pub(super) fn record_refund(order: &mut Order, seen: &Refund) -> Option<RefundNews> {
    let index = entry_for(order, seen);
    let entry = &mut order.refunds[index];
    let (state, news) = match seen.state {
        RefundState::Pending => (v1::RefundState::Pending, RefundNews::Accepted),
        RefundState::Made => (v1::RefundState::Succeeded, RefundNews::Accepted),
        RefundState::Failed => (v1::RefundState::Failed, RefundNews::Failed),
    };
    if !entry.provider_reference.is_empty() && state <= entry.state() {
        return None;
    }
    entry.set_state(state);
    (entry.amount_minor, entry.provider_reference) = (seen.amount_minor, seen.id.clone());
    entry.failure_reason = seen.failure_code.clone().unwrap_or_default();
    add_up_refunds(order);
    Some(news)
}

/// Settles an entry of which the provider has shown no refund.
pub(super) fn settle_entry(order: &mut Order, id: &str, state: v1::RefundState, failure_reason: &str) {
    for entry in order.refunds.iter_mut().filter(|entry| entry.id == id) {
        entry.set_state(state);
        failure_reason.clone_into(&mut entry.failure_reason);
    }
    add_up_refunds(order);
}

/// Whether it rests on an operator's word alone.
pub(super) fn is_hearsay(entry: &v1::Refund) -> bool {
    entry.state() == v1::RefundState::Succeeded && entry.provider_reference.is_empty()
}

/// Adds one if there is none.
fn entry_for(order: &mut Order, seen: &Refund) -> usize {
    // The id under which Homeward stored it before the provider had it.
    let own_id = match &seen.maker {
        Maker::Command(id) => Some(id.clone()),
        Maker::Cancel(version) => Some(cancel_refund_id(*version)),
        Maker::Other => None,
    };
    let position = |is_it: &dyn Fn(&v1::Refund) -> bool| order.refunds.iter().position(is_it);
    let found = position(&|entry| entry.provider_reference == seen.id)
        .or_else(|| position(&|entry| Some(&entry.id) == own_id.as_ref() && entry.provider_reference.is_empty()));
    // An operator who could not wait for Homeward has made it by hand.
    let is_by_hand = seen.maker == Maker::Other && seen.state != RefundState::Failed;
    let found = found.or_else(|| position(&|it| is_by_hand && is_hearsay(it) && it.amount_minor == seen.amount_minor));
    found.unwrap_or_else(|| {
        let is_free = |id: &String| order.refunds.iter().all(|entry| entry.id != *id);
        let (id, reason) = match seen.maker {
            Maker::Command(_) => (own_id.filter(is_free), String::new()),
            Maker::Cancel(_) => (None, order.cancel_reason.clone()),
            Maker::Other => (None, String::new()),
        };
        order.refunds.push(v1::Refund { id: id.unwrap_or(seen.id.clone()), reason, ..v1::Refund::default() });
        order.refunds.len() - 1
    })
}

/// For a cancel's refund that only an operator has seen.
pub(super) fn cancel_refund_id(cancel_version: i64) -> String {
    format!("cancel_{cancel_version}")
}

pub(super) fn add_up_refunds(order: &mut Order) {
    let counts = |entry: &&v1::Refund| matches!(entry.state(), v1::RefundState::Pending | v1::RefundState::Succeeded);
    order.refunded_minor = order.refunds.iter().filter(counts).fold(0, |sum, it| sum.saturating_add(it.amount_minor));
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn word_of_refunds_may_come_late_repeated_and_in_any_order(words in prop::collection::vec((0..4usize, 0..3usize), 0..20)) {
            let mut order = Order::default();
            let mut furthest = [None; 4];
            for (refund, stage) in words {
                let seen = Refund {
                    id: format!("re_{refund}"),
                    state: [RefundState::Pending, RefundState::Made, RefundState::Failed][stage],
                    label: String::new(),
                    amount_minor: 1 << refund,
                    // Two of them carry the same tag.
                    maker: if refund < 2 { Maker::Command("rf_1".into()) } else { Maker::Other },
                    failure_code: None,
                };
                prop_assert_eq!(record_refund(&mut order, &seen).is_some(), Some(stage) > furthest[refund]);
                furthest[refund] = furthest[refund].max(Some(stage));
            }
            let standing = (0..4).filter(|&refund| matches!(furthest[refund], Some(0 | 1)));
            prop_assert_eq!(order.refunded_minor, standing.map(|refund| 1 << refund).sum::<i64>());
            let ids: std::collections::HashSet<_> = order.refunds.iter().map(|entry| &entry.id).collect();
            prop_assert_eq!(ids.len(), furthest.iter().flatten().count());
        }
    }
}
