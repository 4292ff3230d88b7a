//! `CancelOrder`: release the hold, or refund all that is left.
//!
//! A second refund of all that is left finds nothing, so each attempt has a new provider key. The intent's list of refunds
//! is the only evidence of one.

use homeward_proto::{
    Reason, Refusal,
    peer::Progress,
    v1::{self, OrderStatus, PaymentState},
};

use crate::domain::{
    Command, Decision, Effect, Observation,
    decision::LONGEST_REST_FOR_BANK,
    money,
    payment::{Intent, IntentState, Maker, ProviderError, Refund, RefundState, refunds_in_words},
};

impl Command {
    /// A paid order is first committed as cancelling, which shuts out every other command and tells the warehouse.
    pub(super) fn cancel(&mut self, reason: &str) -> Decision {
        if self.order.status() != OrderStatus::Confirmed {
            return self.refuse_transition(OrderStatus::Cancelled);
        }
        let note = format!("cancel: {reason}");
        reason.clone_into(&mut self.order.cancel_reason);
        let (payment, first_step) = match self.order.payment_state() {
            PaymentState::Charged | PaymentState::Refunded => (PaymentState::Refunding, Effect::ListRefunds),
            PaymentState::Authorized => {
                (self.progress.cancel_attempts, self.this_try.has_cancelled) = (1, true);
                (PaymentState::Authorized, Effect::CancelIntent)
            }
            unpaid => {
                self.succeed(OrderStatus::Cancelled, unpaid, "cancelled");
                return self.commit(note);
            }
        };
        self.set_order(OrderStatus::Cancelling, payment);
        (self.progress.cancel_version, self.event) = (self.order.version, Some("cancelling"));
        self.commit(note).then(first_step)
    }

    pub(super) fn continue_cancel(&mut self, observation: Observation) -> Decision {
        use Observation::*;
        match observation {
            NewTry | CancelAnswered(Err(_)) if self.order.hold.is_some() => Effect::ReadIntent.into(),
            CancelAnswered(Ok(intent)) | IntentRead(Ok(intent)) => self.settle_hold(&intent),

            NewTry | RefundAnswered(Ok(_) | Err(ProviderError::InDoubt(_))) => Effect::ListRefunds.into(),
            // Kept, because the listing that must follow may fail.
            RefundAnswered(Err(ProviderError::Refused(code))) => {
                self.progress.refunds_not_made += 1;
                self.progress.decline_code = code;
                Effect::ListRefunds.into()
            }
            RefundAnswered(Err(error @ ProviderError::NotRun(_))) => {
                self.progress.refunds_not_made += 1;
                self.doubt(error.to_string())
            }
            RefundsListed(Ok(refunds)) => self.settle_refunds(&refunds),
            // All of it was last seen to be on its way, so there is nothing new to doubt.
            RefundsListed(Err(error)) if money::left_to_refund(&self.order) <= 0 => self.wait(error.to_string()),
            IntentRead(Err(error)) | RefundsListed(Err(error)) => self.doubt(error.to_string()),
            _ => self.leave_alone(),
        }
    }

    fn settle_hold(&mut self, intent: &Intent) -> Decision {
        let seen = intent.in_words();
        match intent.state {
            IntentState::Cancelled => self.record_release(seen),
            // Someone has captured it at the provider.
            IntentState::Charged => {
                let captured = intent.captured_minor.unwrap_or(self.order.total_minor);
                money::record_capture(&mut self.order, captured);
                self.set_order(OrderStatus::Cancelling, PaymentState::Refunding);
                self.event = Some("captured");
                self.commit(seen).then(Effect::ListRefunds)
            }
            IntentState::Authorised if !self.this_try.has_cancelled => {
                self.this_try.has_cancelled = true;
                self.progress.cancel_attempts += 1;
                self.commit_attempt(self.progress.cancel_attempts, format!("{seen}; releasing it"))
                    .then(Effect::CancelIntent)
            }
            _ => self.doubt(seen),
        }
    }

    /// Only for an intent that has been seen cancelled.
    pub(in crate::domain) fn record_release(&mut self, evidence: String) -> Decision {
        self.order.hold = None;
        self.succeed(OrderStatus::Cancelled, PaymentState::NotCharged, "cancelled");
        self.commit(evidence)
    }

    fn settle_refunds(&mut self, refunds: &[Refund]) -> Decision {
        let charged = money::charged_minor(&self.order);
        let left = charged - sum_of(refunds, |state| state != RefundState::Failed);
        // Someone else has refunded a part since the last list, so the amount may be why it was refused.
        if left < self.progress.amount_minor {
            self.progress.decline_code.clear();
        }
        let (seen, attempts) = (refunds_in_words(refunds), RefundAttempts::of(&self.progress));
        let refusal = Some(self.progress.decline_code.clone()).filter(|code| !code.is_empty());
        match next_for_refund(refunds, charged, attempts) {
            NextForRefund::RecordRefund => self.finish_cancel(refunds, seen),
            NextForRefund::RecordFailure => {
                let why = refusal.as_deref().unwrap_or("the refund failed");
                self.give_up_cancel(refunds, why, format!("{seen}; {why}"))
            }
            NextForRefund::Wait => {
                // The refund that is pending may be why, so it is worth asking again if that one fails.
                self.progress.decline_code.clear();
                // At level 1 the order keeps no list, so each look would seem to bring news.
                if self.note_refunds(refunds) && seen != self.progress.evidence {
                    self.touch_order();
                }
                self.become_known(PaymentState::Refunding);
                self.wait_for_others(LONGEST_REST_FOR_BANK, seen)
            }
            NextForRefund::Doubt => self.doubt(format!("{seen}, but an earlier one is in doubt")),
            NextForRefund::Send if self.this_try.has_sent_refund => self.doubt(
                refusal.map_or(seen, |code| format!("a refund was refused ({code}), but an earlier one is in doubt")),
            ),
            NextForRefund::Send => {
                self.this_try.has_sent_refund = true;
                (self.progress.refund_attempts, self.progress.refunds_not_made) =
                    (attempts.sent + 1, attempts.not_made);
                // Always named, because an imported order's intent may have been charged for more than the order.
                self.progress.amount_minor = left;
                if self.note_refunds(refunds) {
                    self.touch_order();
                }
                self.commit_attempt(attempts.sent + 1, format!("{seen}; refunding")).then(Effect::SendRefund)
            }
        }
    }

    /// Whether any of them was news. The event that ends the cancel shows them.
    fn note_refunds(&mut self, refunds: &[Refund]) -> bool {
        refunds.iter().filter_map(|refund| money::record_refund(&mut self.order, refund)).count() > 0
    }

    pub(in crate::domain) fn finish_cancel(&mut self, refunds: &[Refund], evidence: String) -> Decision {
        self.note_refunds(refunds);
        // Only on an operator's word, without the provider's list.
        let amount_minor = money::left_to_refund(&self.order);
        if amount_minor > 0 {
            let (id, reason) =
                (money::cancel_refund_id(self.progress.cancel_version), self.order.cancel_reason.clone());
            self.order.refunds.push(v1::Refund { id: id.clone(), amount_minor, reason, ..v1::Refund::default() });
            money::settle_entry(&mut self.order, &id, v1::RefundState::Succeeded, "");
        }
        self.succeed(OrderStatus::Cancelled, PaymentState::Refunded, "cancelled");
        self.commit(evidence)
    }

    pub(in crate::domain) fn give_up_cancel(&mut self, refunds: &[Refund], why: &str, evidence: String) -> Decision {
        self.note_refunds(refunds);
        let (payment, own) = (money::payment_at_rest(&self.order), Maker::Cancel(self.progress.cancel_version));
        // It has refunded the rest, and an earlier refund has failed since. Such an order must not ship.
        let is_half_done = refunds.iter().any(|refund| refund.maker == own && refund.state != RefundState::Failed);
        let outcome = if is_half_done {
            self.succeed(OrderStatus::Cancelled, payment, "cancelled");
            self.start_next_event();
            self.touch_order();
            "the order is cancelled, and a part of it is still to be refunded"
        } else {
            self.order.cancel_reason.clear();
            self.set_order(OrderStatus::Confirmed, payment);
            "the order stands"
        };
        self.event = Some("refund_failed");
        self.refuse(Refusal::new(Reason::RefundFailed, format!("the provider refused the refund ({why}); {outcome}")));
        self.commit(evidence)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::domain) enum NextForRefund {
    RecordRefund,
    RecordFailure,
    Send,
    Wait,
    /// A refund has failed, but the request of another attempt may still arrive.
    Doubt,
}

/// What a cancel knows of its own requests for a refund. Each has a key of its own, and so makes one refund at most.
#[derive(Clone, Copy, Default)]
pub(in crate::domain) struct RefundAttempts {
    /// Tells its refunds from those of an earlier cancel.
    pub(in crate::domain) cancel_version: i64,
    pub(in crate::domain) sent: u32,
    /// Those that were refused, or turned away before they ran.
    pub(in crate::domain) not_made: u32,
    pub(in crate::domain) was_refused: bool,
}

impl RefundAttempts {
    fn of(progress: &Progress) -> Self {
        let was_refused = !progress.decline_code.is_empty();
        Self {
            cancel_version: progress.cancel_version,
            sent: progress.refund_attempts,
            // Release 1 keeps no count, only the refusal.
            not_made: progress.refunds_not_made.max(was_refused.into()),
            was_refused,
        }
    }
}

/// `refunds` are all of the intent's. A cancel never fails while one of its attempts is unaccounted for: the order
/// would stand, and ship, although that refund can still be made.
pub(in crate::domain) fn next_for_refund(refunds: &[Refund], charged: i64, attempts: RefundAttempts) -> NextForRefund {
    let is_dead = |refund: &Refund| refund.state == RefundState::Failed;
    let ours = || refunds.iter().filter(|refund| refund.maker == Maker::Cancel(attempts.cancel_version));
    let are_accounted_for = attempts.sent as usize <= attempts.not_made as usize + ours().count();
    if sum_of(refunds, |state| state == RefundState::Made) >= charged {
        NextForRefund::RecordRefund
    } else if sum_of(refunds, |state| state != RefundState::Failed) >= charged {
        NextForRefund::Wait
    } else if are_accounted_for && (attempts.was_refused || ours().any(is_dead)) {
        NextForRefund::RecordFailure
    } else if ours().any(is_dead) {
        NextForRefund::Doubt
    } else {
        NextForRefund::Send
    }
}

fn sum_of(refunds: &[Refund], counts: impl Fn(RefundState) -> bool) -> i64 {
    refunds.iter().filter(|refund| counts(refund.state)).fold(0, |sum, refund| sum.saturating_add(refund.amount_minor))
}

#[cfg(test)]
mod tests {
    use super::{RefundState::*, *};

    fn refund(state: RefundState, amount_minor: i64, maker: Maker) -> Refund {
        Refund { id: String::new(), state, label: String::new(), amount_minor, maker, failure_code: None }
    }

    #[test]
    fn a_refund_is_sent_only_for_what_is_neither_made_nor_on_its_way() {
        use NextForRefund::{RecordFailure, RecordRefund, Send, Wait};
        let ours = |state| refund(state, 900, Maker::Cancel(4));
        let other = |state, amount_minor| refund(state, amount_minor, Maker::Cancel(2));
        for (refunds, was_refused, expected) in [
            (vec![], false, Send),
            (vec![], true, RecordFailure),
            (vec![ours(Made)], false, RecordRefund),
            (vec![other(Made, 900)], true, RecordRefund),
            (vec![other(Made, 100)], false, Send),
            (vec![other(Pending, 100)], false, Send),
            (vec![other(Pending, 100), other(Made, 800)], false, Wait),
            (vec![ours(Pending)], true, Wait),
            (vec![ours(Failed), ours(Pending)], false, Wait),
            (vec![ours(Failed)], false, RecordFailure),
            (vec![other(Failed, 900)], false, Send),
        ] {
            let attempts = RefundAttempts { cancel_version: 4, sent: 1, not_made: was_refused.into(), was_refused };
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
            let refunds = vec![refund(Failed, 900, Maker::Cancel(4)); failed_refunds];
            let attempts = RefundAttempts { cancel_version: 4, sent, not_made, was_refused };
            assert_eq!(next_for_refund(&refunds, 900, attempts), expected);
        }
    }
}
