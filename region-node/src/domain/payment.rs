//! What the provider's word means. Money is recorded as moved, or as never to move, only on that word.

use homeward_proto::{Reason, Refusal, peer::Progress, v1::Order};

/// Stripe's units differ from ISO 4217's for some currencies. These are ones for which the two agree.
const CURRENCIES: [&str; 29] = [
    "AED", "AUD", "BRL", "CAD", "CHF", "CNY", "CZK", "DKK", "EUR", "GBP", "HKD", "ILS", "INR", "JPY", "KRW", "MXN",
    "MYR", "NOK", "NZD", "PHP", "PLN", "RON", "SAR", "SEK", "SGD", "THB", "TRY", "USD", "ZAR",
];
/// The most that every kind of card allows.
const MAX_AMOUNT_MINOR: i64 = 99_999_999;

/// These limits may change between releases, so they are for new keys only.
pub(crate) fn check_payable(order: &Order) -> Result<(), Refusal> {
    if !CURRENCIES.contains(&order.currency.as_str()) {
        return Err(Refusal::invalid("currency", "is not one in which payments can be made"));
    }
    let out_of_range =
        || Refusal::invalid("items", format!("must total 1 to {MAX_AMOUNT_MINOR} minor units to be paid for"));
    (1..=MAX_AMOUNT_MINOR).contains(&order.total_minor).then_some(()).ok_or_else(out_of_range)
}

/// The refusal for an order that was not, and will not be, charged.
pub(crate) fn not_charged(decline_code: &str) -> Refusal {
    if decline_code.is_empty() {
        return Refusal::new(Reason::NotAttempted, "the payment was not made in time, and nothing was charged");
    }
    Refusal::new(Reason::PaymentDeclined, format!("the payment was declined ({decline_code})"))
        .with("decline_code", decline_code)
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NextForIntent {
    RecordCharge,
    /// The intent is cancelled, so it can never be charged.
    RecordFailure,
    Confirm,
    /// With the decline code, which is empty if it is only too late.
    Cancel(String),
    Wait,
}

/// `decline_code` is any that has been seen for this intent.
pub(crate) fn next_for_intent(status: &str, decline_code: Option<&str>, may_confirm: bool) -> NextForIntent {
    let cancel = |fallback: &str| NextForIntent::Cancel(decline_code.unwrap_or(fallback).to_owned());
    match status {
        "succeeded" => NextForIntent::RecordCharge,
        "canceled" => NextForIntent::RecordFailure,
        // Also after a confirm whose answer was lost: however often it is confirmed, one intent is one charge.
        "requires_confirmation" if may_confirm && decline_code.is_none() => NextForIntent::Confirm,
        "requires_confirmation" => cancel(""),
        // These could still be paid, so they count as failed only once they are cancelled.
        "requires_payment_method" => cancel("card_declined"),
        "requires_action" => cancel("authentication_required"),
        "requires_capture" => cancel("capture_required"),
        // "processing", and any status that Stripe adds later.
        _ => NextForIntent::Wait,
    }
}

pub(crate) struct RefundFacts<'a> {
    pub(crate) status: &'a str,
    pub(crate) amount_minor: i64,
    /// Made by this cancel, and not by an earlier one or by hand.
    pub(crate) is_ours: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NextForRefund {
    RecordRefund,
    RecordFailure,
    Send,
    Wait,
    /// A refund has failed, but the request of another attempt may still arrive.
    Doubt,
}

/// What a cancel knows of its own requests for a refund. Each has a key of its own, and so makes one refund at most.
#[derive(Clone, Copy, Default)]
pub(crate) struct RefundAttempts {
    pub(crate) sent: u32,
    /// Those that were refused, or turned away before they ran.
    pub(crate) not_made: u32,
    pub(crate) was_refused: bool,
}

impl RefundAttempts {
    pub(crate) fn of(progress: &Progress) -> Self {
        let was_refused = !progress.decline_code.is_empty();
        // Release 1 keeps no count, only the refusal.
        Self {
            sent: progress.refund_attempts,
            not_made: progress.refunds_not_made.max(was_refused.into()),
            was_refused,
        }
    }
}

/// `refunds` are all of the intent's. A cancel never fails while one of its attempts is unaccounted for: the order
/// would stand, and ship, although that refund can still be made.
pub(crate) fn next_for_refund(
    refunds: &[RefundFacts<'_>],
    total_minor: i64,
    attempts: RefundAttempts,
) -> NextForRefund {
    let succeeded = refunds.iter().filter(|refund| refund.status == "succeeded");
    let is_dead = |refund: &RefundFacts<'_>| matches!(refund.status, "failed" | "canceled");
    let ours = || refunds.iter().filter(|refund| refund.is_ours);
    let are_accounted_for = attempts.sent as usize <= attempts.not_made as usize + ours().count();
    if succeeded.fold(0, |sum: i64, refund| sum.saturating_add(refund.amount_minor)) >= total_minor {
        NextForRefund::RecordRefund
    } else if refunds.iter().any(|refund| refund.status != "succeeded" && !is_dead(refund)) {
        NextForRefund::Wait
    } else if are_accounted_for && (attempts.was_refused || ours().any(is_dead)) {
        NextForRefund::RecordFailure
    } else if ours().any(is_dead) {
        NextForRefund::Doubt
    } else {
        NextForRefund::Send
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_status_of_an_intent_has_a_meaning() {
        use NextForIntent::{Cancel, Confirm, RecordCharge, RecordFailure, Wait};
        for (status, code, may_confirm, expected) in [
            ("succeeded", Some("expired_card"), false, RecordCharge),
            ("canceled", None, true, RecordFailure),
            ("requires_confirmation", None, true, Confirm),
            ("requires_confirmation", None, false, Cancel(String::new())),
            ("requires_confirmation", Some("resource_missing"), true, Cancel("resource_missing".into())),
            ("requires_payment_method", Some("insufficient_funds"), true, Cancel("insufficient_funds".into())),
            ("requires_payment_method", None, true, Cancel("card_declined".into())),
            ("requires_action", None, true, Cancel("authentication_required".into())),
            ("requires_capture", None, true, Cancel("capture_required".into())),
            ("processing", None, false, Wait),
            ("a_new_status", Some("expired_card"), false, Wait),
        ] {
            assert_eq!(next_for_intent(status, code, may_confirm), expected, "{status}");
        }
    }

    #[test]
    fn a_refund_is_sent_only_when_none_is_made_or_on_its_way() {
        use NextForRefund::{RecordFailure, RecordRefund, Send, Wait};
        let ours = |status| RefundFacts { status, amount_minor: 900, is_ours: true };
        let other = |status, amount_minor| RefundFacts { status, amount_minor, is_ours: false };
        for (refunds, was_refused, expected) in [
            (vec![], false, Send),
            (vec![], true, RecordFailure),
            (vec![ours("succeeded")], false, RecordRefund),
            (vec![other("succeeded", 900)], true, RecordRefund),
            (vec![other("succeeded", 100)], false, Send),
            (vec![ours("pending")], true, Wait),
            (vec![ours("failed"), ours("requires_action")], false, Wait),
            (vec![ours("failed")], false, RecordFailure),
            (vec![other("canceled", 900)], false, Send),
        ] {
            let attempts = RefundAttempts { sent: 1, not_made: was_refused.into(), was_refused };
            assert_eq!(next_for_refund(&refunds, 900, attempts), expected);
        }
    }

    #[test]
    fn a_cancel_fails_only_when_each_of_its_attempts_is_accounted_for() {
        use NextForRefund::{Doubt, RecordFailure, Send};
        for (sent, not_made, was_refused, failed_refunds, expected) in [
            (2, 0, false, 1, Doubt),
            (2, 0, false, 2, RecordFailure),
            (2, 1, false, 1, RecordFailure),
            (2, 1, true, 0, Send),
            (2, 2, true, 0, RecordFailure),
            (2, 2, false, 0, Send),
            (3, 1, true, 1, Doubt),
        ] {
            let failed = |_| RefundFacts { status: "failed", amount_minor: 900, is_ours: true };
            let refunds: Vec<_> = (0..failed_refunds).map(failed).collect();
            assert_eq!(next_for_refund(&refunds, 900, RefundAttempts { sent, not_made, was_refused }), expected);
        }
    }
}
