//! What a payment provider can say, in Homeward's own words. Money is recorded as moved, or as never to move, only on that
//! word. An adapter translates its provider's objects into these.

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

/// None holds the provider's message, which can quote a payment method.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ProviderError {
    /// The provider looked at the request and said no, with this code.
    #[error("the provider refused: {0}")]
    Refused(String),
    /// The request may or may not have taken effect.
    #[error("no word from the provider: {0}")]
    InDoubt(String),
    /// The request was turned away before it ran, or was never sent.
    #[error("no word from the provider: {0}")]
    NotRun(String),
}

/// The provider's record of one payment. It can be charged once at most.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Intent {
    pub(crate) id: String,
    pub(crate) state: IntentState,
    /// The provider's own name for the state. It is shown to people, and decides nothing.
    pub(crate) label: String,
    pub(crate) decline_code: Option<String>,
}

/// Only the last two are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IntentState {
    Unconfirmed,
    Declined,
    /// The card's holder must pass a challenge, such as 3-D Secure.
    NeedsCustomer,
    /// The money is held, and not taken.
    Authorised,
    /// The provider itself does not know yet, or says something that this release does not understand.
    InDoubt,
    Charged,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refund {
    pub(crate) id: String,
    pub(crate) state: RefundState,
    /// As an intent's.
    pub(crate) label: String,
    pub(crate) amount_minor: i64,
    /// Made by this cancel, and not by an earlier one or by hand.
    pub(crate) is_ours: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RefundState {
    Pending,
    Made,
    Failed,
}

pub(super) fn refunds_in_words(refunds: &[Refund]) -> String {
    let each: Vec<_> =
        refunds.iter().take(5).map(|refund| format!("refund {} is {}", refund.id, refund.label)).collect();
    if each.is_empty() { "there is no refund".to_owned() } else { each.join(", ") }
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
pub(crate) fn next_for_refund(refunds: &[Refund], total_minor: i64, attempts: RefundAttempts) -> NextForRefund {
    let succeeded = refunds.iter().filter(|refund| refund.state == RefundState::Made);
    let is_dead = |refund: &Refund| refund.state == RefundState::Failed;
    let ours = || refunds.iter().filter(|refund| refund.is_ours);
    let are_accounted_for = attempts.sent as usize <= attempts.not_made as usize + ours().count();
    if succeeded.fold(0, |sum: i64, refund| sum.saturating_add(refund.amount_minor)) >= total_minor {
        NextForRefund::RecordRefund
    } else if refunds.iter().any(|refund| refund.state == RefundState::Pending) {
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
    use super::{RefundState::*, *};

    fn refund(state: RefundState, amount_minor: i64, is_ours: bool) -> Refund {
        Refund { id: String::new(), state, label: String::new(), amount_minor, is_ours }
    }

    #[test]
    fn a_refund_is_sent_only_when_none_is_made_or_on_its_way() {
        use NextForRefund::{RecordFailure, RecordRefund, Send, Wait};
        let ours = |state| refund(state, 900, true);
        let other = |state, amount_minor| refund(state, amount_minor, false);
        for (refunds, was_refused, expected) in [
            (vec![], false, Send),
            (vec![], true, RecordFailure),
            (vec![ours(Made)], false, RecordRefund),
            (vec![other(Made, 900)], true, RecordRefund),
            (vec![other(Made, 100)], false, Send),
            (vec![ours(Pending)], true, Wait),
            (vec![ours(Failed), ours(Pending)], false, Wait),
            (vec![ours(Failed)], false, RecordFailure),
            (vec![other(Failed, 900)], false, Send),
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
            let failed = |_| refund(Failed, 900, true);
            let refunds: Vec<_> = (0..failed_refunds).map(failed).collect();
            assert_eq!(next_for_refund(&refunds, 900, RefundAttempts { sent, not_made, was_refused }), expected);
        }
    }
}
