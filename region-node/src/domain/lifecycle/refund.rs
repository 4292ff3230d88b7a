//! `RefundOrder`.
//!
//! A partial refund that is sent under two provider keys happens twice. So it is stored with its own id before it is
//! sent, carries that id, and has one provider key for good. It is looked for in the provider's list before each resend,
//! and is not resent once `refund_within` has passed, which is long before the provider forgets the key.

use homeward_proto::{
    Reason, Refusal,
    v1::{self, PaymentState},
    validation::MAX_REFUNDS,
};

use crate::domain::{
    Command, Decision, Effect, Observation, money,
    payment::{Maker, ProviderError, Refund, RefundState},
};

impl Command {
    pub(super) fn refund(&mut self, amount_minor: i64, reason: &str) -> Decision {
        let (payment, id) = (self.order.payment_state(), self.key.refund_id());
        if !matches!(payment, PaymentState::Charged | PaymentState::Refunded) {
            let why = format!("a payment that is {} cannot be refunded", payment.name());
            return self.refuse_as(Reason::InvalidTransition, why);
        }
        self.progress.amount_minor = amount_minor;
        // The key's record was lost with a database, and the provider's news has brought its refund back.
        if self.order.refunds.iter().any(|entry| entry.id == id) {
            self.set_order(self.order.status(), PaymentState::Refunding);
            return self.commit(format!("refund {id} has been sent before")).then(Effect::ListRefunds);
        }
        let left = money::left_to_refund(&self.order);
        if amount_minor > left {
            return self.refuse_as(Reason::RefundFailed, format!("only {left} is left to refund, not {amount_minor}"));
        }
        if self.order.refunds.len() >= MAX_REFUNDS {
            return self.refuse_as(Reason::RefundFailed, format!("an order has at most {MAX_REFUNDS} refunds"));
        }
        let note = format!("refund {id} of {amount_minor}: {reason}");
        let (state, reason) = (v1::RefundState::Processing.into(), reason.to_owned());
        self.order.refunds.push(v1::Refund { id, amount_minor, state, reason, ..v1::Refund::default() });
        self.set_order(self.order.status(), PaymentState::Refunding);
        self.send_refund(note)
    }

    /// From this commit on, money may have moved.
    fn send_refund(&mut self, note: String) -> Decision {
        self.this_try.has_sent_refund = true;
        self.progress.refund_attempts += 1;
        self.commit_attempt(self.progress.refund_attempts, note).then(Effect::SendRefund)
    }

    pub(super) fn continue_refund(&mut self, observation: Observation, is_late: bool) -> Decision {
        use Observation::*;
        match observation {
            RefundAnswered(Ok(refund)) => self.record_own_refund(&refund, None),
            NewTry | RefundAnswered(Err(ProviderError::InDoubt(_))) => Effect::ListRefunds.into(),
            RefundAnswered(Err(ProviderError::Refused(code))) => {
                self.progress.refunds_not_made += 1;
                if self.may_have_moved_money() {
                    self.progress.decline_code = code;
                    return Effect::ListRefunds.into();
                }
                self.record_no_refund(&code, format!("the provider refused the refund ({code})"))
            }
            RefundAnswered(Err(error @ ProviderError::NotRun(_))) => {
                self.progress.refunds_not_made += 1;
                self.doubt(error.to_string())
            }
            RefundsListed(listed) => match listed.as_deref().map(|refunds| self.own_refund_in(refunds)) {
                Ok(Some(refund)) => self.record_own_refund(refund, None),
                _ if is_late && !self.may_have_moved_money() => {
                    self.record_no_refund("not_sent", "the refund could not be sent in time".to_owned())
                }
                Err(error) => self.doubt(error.to_string()),
                Ok(None) if is_late => {
                    self.doubt("the provider's list lacks the refund, and it is too late to send it again".to_owned())
                }
                Ok(None) if self.this_try.has_sent_refund => self.doubt(match &*self.progress.decline_code {
                    "" => "the provider's list lacks the refund".to_owned(),
                    code => format!("the refund was refused ({code}), but an earlier attempt is in doubt"),
                }),
                Ok(None) => self.send_refund("the provider's list lacks the refund; sending it again".to_owned()),
            },
            _ => self.leave_alone(),
        }
    }

    pub(in crate::domain) fn own_refund_in<'a>(&self, refunds: &'a [Refund]) -> Option<&'a Refund> {
        let maker = Maker::Command(self.key.refund_id());
        refunds.iter().find(|refund| refund.maker == maker)
    }

    /// Its one key has made this refund, so no attempt can make another.
    pub(in crate::domain) fn record_own_refund(&mut self, refund: &Refund, evidence: Option<String>) -> Decision {
        let evidence = evidence.unwrap_or_else(|| format!("refund {} is {}", refund.id, refund.label));
        money::record_refund(
            &mut self.order,
            &Refund { maker: Maker::Command(self.key.refund_id()), ..refund.clone() },
        );
        match refund.state {
            RefundState::Failed => self.fail_refund(refund.failure_code.as_deref().unwrap_or("unknown"), evidence),
            RefundState::Pending | RefundState::Made => self.finish_refund(evidence),
        }
    }

    /// On an operator's word, while the provider gives none.
    pub(in crate::domain) fn record_unseen_refund(&mut self, evidence: String) -> Decision {
        money::settle_entry(&mut self.order, &self.key.refund_id(), v1::RefundState::Succeeded, "");
        self.finish_refund(evidence)
    }

    /// Only when every attempt is accounted for, or an operator answers for those that are not.
    pub(in crate::domain) fn record_no_refund(&mut self, code: &str, evidence: String) -> Decision {
        money::settle_entry(&mut self.order, &self.key.refund_id(), v1::RefundState::Failed, code);
        self.fail_refund(code, evidence)
    }

    fn finish_refund(&mut self, evidence: String) -> Decision {
        self.succeed(self.order.status(), money::payment_at_rest(&self.order), "refunded");
        self.commit(evidence)
    }

    fn fail_refund(&mut self, code: &str, evidence: String) -> Decision {
        self.set_order(self.order.status(), money::payment_at_rest(&self.order));
        self.event = Some("refund_failed");
        let refusal = Refusal::new(Reason::RefundFailed, format!("the refund was not made ({code})"));
        self.refuse(refusal.with("refund_id", self.key.refund_id()).with("failure_reason", code));
        self.commit(evidence)
    }
}
