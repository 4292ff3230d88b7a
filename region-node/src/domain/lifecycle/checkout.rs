//! `CreateOrder`: claim the reference, create an intent, and confirm it.
//!
//! An order has one intent, whose id is committed before it is ever confirmed. However often it is confirmed, one intent
//! is one charge, and any doubt is settled by asking for that id. So nothing depends on the provider's search, or on its
//! memory of keys. An order fails only if no confirm can have been sent, or if its intent has been seen cancelled.
//!
//! A challenge that is passed leaves the intent unconfirmed again. So with 3-D Secure too, money moves only after a commit.

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    v1::{Hold, OrderStatus, Payment, PaymentState},
};

use crate::domain::{
    Command, Decision, Effect, KeyRecord, Observation,
    decision::LONGEST_REST_FOR_CUSTOMER,
    money,
    payment::{Intent, IntentState, ProviderError, not_charged},
};

/// Each lost race means that another contender got on, so waiting is as good as trying again.
const TAKEOVERS_PER_TRY: u8 = 4;

impl Command {
    /// An order with no outside step is made in this one commit. Any other is stored as pending before it takes one.
    pub(super) fn accept(&mut self, payment: Option<Payment>) -> Decision {
        let (is_paid, has_reference) = (payment.is_some(), !self.order.client_reference.is_empty());
        self.progress.payment = payment;
        if !is_paid && !has_reference {
            self.confirm_order(PaymentState::None);
            return self.commit(if self.progress.message.is_some() { "accepted" } else { "" });
        }
        self.set_order(OrderStatus::Pending, if is_paid { PaymentState::Pending } else { PaymentState::None });
        let first_step = if has_reference { Effect::ClaimReference { replaces: None } } else { Effect::CreateIntent };
        self.commit("accepted").then(first_step)
    }

    pub(super) fn continue_checkout(&mut self, observation: Observation, is_late: bool) -> Decision {
        use Observation::*;
        match observation {
            NewTry if !self.order.provider_reference.is_empty() => Effect::ReadIntent.into(),
            NewTry if self.order.client_reference.is_empty() => self.pay(is_late),
            NewTry => Effect::ClaimReference { replaces: None }.into(),

            ReferenceClaimed(Ok(holder)) if holder == self.order_id => self.pay(is_late),
            ReferenceClaimed(Ok(holder)) => Effect::ReadHolder(holder).into(),
            ReferenceClaimed(Err(why)) if why.reason() == Reason::InvalidRequest => self.lose_reference(why),
            HolderRead(holder, Ok(status)) => self.contend_with(holder, Some(status)),
            HolderRead(holder, Err(why)) if why.reason() == Reason::OrderNotFound => self.contend_with(holder, None),
            ReferenceClaimed(Err(why)) | HolderRead(_, Err(why)) => {
                self.wait(format!("cannot settle the reference: {}", why.message))
            }

            IntentCreated(Ok(intent)) => {
                // It is stored by the commit that comes before the first confirm or cancel.
                self.order.provider_reference.clone_from(&intent.id);
                self.touch_order();
                self.settle_intent(intent, is_late)
            }
            IntentCreated(Err(error)) => self.go_without_intent(error),
            ConfirmAnswered(Ok(intent)) | CancelAnswered(Ok(intent)) | IntentRead(Ok(intent)) => {
                self.settle_intent(intent, is_late)
            }
            ConfirmAnswered(Err(ProviderError::Refused(code))) => {
                self.this_try.decline_code = Some(code);
                Effect::ReadIntent.into()
            }
            ConfirmAnswered(Err(error @ ProviderError::NotRun(_))) => {
                self.progress.confirms_not_run += 1;
                self.doubt(error.to_string())
            }
            ConfirmAnswered(Err(_)) | CancelAnswered(Err(_)) => Effect::ReadIntent.into(),
            ConfirmWithheld => {
                let seen = format!("intent {} was not confirmed", self.order.provider_reference);
                self.cancel_intent(String::new(), seen)
            }
            IntentRead(Err(error)) => self.doubt(error.to_string()),
            CaptureAnswered(_) | RefundAnswered(_) | RefundsListed(_) => self.leave_alone(),
        }
    }

    /// Another order has the reference. It is taken over, by compare-and-set, only if that order has failed for good.
    fn contend_with(&mut self, holder: OrderId, its_status: Option<OrderStatus>) -> Decision {
        let duplicate = |why: String| Refusal::new(Reason::DuplicateReference, why).with("order_id", holder);
        match its_status {
            Some(OrderStatus::Failed) if self.this_try.takeovers + 1 < TAKEOVERS_PER_TRY => {
                self.this_try.takeovers += 1;
                Effect::ClaimReference { replaces: Some(holder) }.into()
            }
            Some(OrderStatus::Failed) => self.wait("other orders keep taking the reference".to_owned()),
            Some(OrderStatus::Pending) => self.wait(format!("order {holder} has the reference, and is pending")),
            Some(_) => self.lose_reference(duplicate(format!("order {holder} has this client_reference"))),
            // An order is stored before its claim, so this one was lost. Only an operator frees its reference.
            None => self.lose_reference(duplicate(format!(
                "order {holder} has this client_reference, and was lost; it may have been charged"
            ))),
        }
    }

    fn lose_reference(&mut self, why: Refusal) -> Decision {
        let evidence = why.message.clone();
        self.fail_order(why.with("failed_order_id", self.order_id));
        self.commit(evidence)
    }

    /// The order has its reference, or needs none.
    fn pay(&mut self, is_late: bool) -> Decision {
        if let Some(outcome) = self.progress.imported.take() {
            return self.finish_import(outcome);
        }
        if self.progress.payment.is_none() {
            self.confirm_order(PaymentState::None);
            return self.commit("claimed the reference");
        }
        // Only now, because "start anew" would be the wrong advice while another order may have the reference.
        if is_late {
            self.fail_order(not_charged(""));
            return self.commit("too late to pay; no confirm was sent");
        }
        Effect::CreateIntent.into()
    }

    /// An intent that may have been made all the same is harmless: nobody has its id, so nobody confirms it.
    fn go_without_intent(&mut self, error: ProviderError) -> Decision {
        if let ProviderError::Refused(code) = error {
            self.fail_order(not_charged(&code));
            return self.commit(format!("the provider refused to create an intent: {code}"));
        }
        self.progress.create_attempt += 1;
        let mut decision = self.commit_attempt(self.progress.create_attempt, error.to_string());
        let Decision { commit: resting, effect } = self.doubt(error.to_string());
        if let (Some(commit), Some(resting)) = (&mut decision.commit, resting) {
            (commit.note, commit.rest) = (commit.note.take().or(resting.note), resting.rest);
        }
        Decision { effect, ..decision }
    }

    /// Acts on what the intent is seen to be.
    fn settle_intent(&mut self, intent: Intent, is_late: bool) -> Decision {
        let seen = intent.in_words();
        let stored_code = Some(self.progress.decline_code.clone()).filter(|code| !code.is_empty());
        let decline_code = self.this_try.decline_code.clone().or(stored_code).or(intent.decline_code.clone());
        // A cancel that was sent may still arrive.
        let is_cancelling = self.progress.cancel_attempts > 0;
        let may_confirm = !is_late && !is_cancelling && decline_code.is_none();
        let has_customer = self.progress.payment.as_ref().is_some_and(|payment| payment.customer_present);
        let otherwise = match intent.state {
            IntentState::Charged => return self.record_payment(&intent, seen),
            IntentState::Authorised if self.only_holds() && !is_cancelling => {
                return self.record_payment(&intent, seen);
            }
            IntentState::Cancelled => return self.record_no_charge(decline_code, seen),
            IntentState::InDoubt => return self.doubt(seen),
            // Also after a confirm whose answer was lost, and after a challenge.
            IntentState::Unconfirmed if may_confirm => return self.confirm_intent(seen),
            IntentState::NeedsCustomer if may_confirm && has_customer => {
                self.this_try.challenge = intent.challenge;
                self.become_known(PaymentState::ActionRequired);
                return self.wait_for_others(LONGEST_REST_FOR_CUSTOMER, seen);
            }
            // These could still be paid, so they count as failed only once they are cancelled.
            IntentState::Unconfirmed => "",
            IntentState::Declined => "card_declined",
            IntentState::NeedsCustomer => "authentication_required",
            IntentState::Authorised if self.only_holds() => "",
            IntentState::Authorised => "capture_required",
        };
        self.cancel_intent(decline_code.unwrap_or_else(|| otherwise.to_owned()), seen)
    }

    pub(in crate::domain) fn only_holds(&self) -> bool {
        self.progress.payment.as_ref().is_some_and(|payment| payment.capture_later)
    }

    /// From this commit on, money may have moved.
    fn confirm_intent(&mut self, seen: String) -> Decision {
        if std::mem::replace(&mut self.this_try.has_confirmed, true) {
            return self.doubt(seen);
        }
        self.end_challenge();
        self.progress.confirm_attempts += 1;
        self.commit_attempt(self.progress.confirm_attempts, format!("{seen}; confirming it"))
            .then(Effect::ConfirmIntent)
    }

    /// The code is empty if it is only too late. It is stored, because cancelling can erase it at the provider.
    fn cancel_intent(&mut self, decline_code: String, seen: String) -> Decision {
        if std::mem::replace(&mut self.this_try.has_cancelled, true) {
            return self.doubt(seen);
        }
        let note =
            format!("{seen} ({}); cancelling it", if decline_code.is_empty() { "too late" } else { &decline_code });
        self.end_challenge();
        self.progress.cancel_attempts += 1;
        self.progress.decline_code = decline_code;
        self.commit_attempt(self.progress.cancel_attempts, note).then(Effect::CancelIntent)
    }

    fn end_challenge(&mut self) {
        if self.order.payment_state() == PaymentState::ActionRequired {
            self.set_order(OrderStatus::Pending, PaymentState::Pending);
            // The wait for the customer says nothing of the provider's health.
            self.progress.rests = 0;
        }
    }

    /// Only for an intent that has been seen charged or authorised.
    pub(in crate::domain) fn record_payment(&mut self, intent: &Intent, evidence: String) -> Decision {
        if intent.state == IntentState::Authorised {
            self.order.hold = Some(Hold { expire_time: intent.hold_end.map(Into::into), is_expiring: false });
            self.confirm_order(PaymentState::Authorized);
        } else {
            let captured = intent.captured_minor.unwrap_or(self.order.total_minor);
            money::record_capture(&mut self.order, captured);
            self.confirm_order(PaymentState::Charged);
        }
        self.commit(evidence)
    }

    /// Only for an intent that has been seen cancelled.
    pub(in crate::domain) fn record_no_charge(&mut self, decline_code: Option<String>, evidence: String) -> Decision {
        self.fail_order(match self.progress.is_abandoned {
            true => KeyRecord::abandoned(),
            false => not_charged(decline_code.as_ref().unwrap_or(&self.progress.decline_code)),
        });
        self.commit(evidence)
    }

    /// The caller gives up. `None` if it is too late for that.
    ///
    /// No lease is needed: whoever runs the command must commit before it confirms, and that commit will be stale.
    pub(crate) fn abandon(&mut self) -> Option<Decision> {
        if self.order.payment_state() == PaymentState::ActionRequired {
            self.progress.is_abandoned = true;
            return Some(self.cancel_intent("abandoned".to_owned(), "the challenge was not passed".to_owned()));
        }
        (!self.may_have_moved_money()).then(|| {
            self.fail_order(KeyRecord::abandoned());
            self.commit("abandoned; no confirm was sent")
        })
    }

    fn confirm_order(&mut self, payment: PaymentState) {
        self.succeed(OrderStatus::Confirmed, payment, "created");
    }

    /// Only when no confirm can have been sent, or the intent has been seen cancelled.
    fn fail_order(&mut self, refusal: Refusal) {
        let payment = if self.progress.payment.is_some() { PaymentState::NotCharged } else { PaymentState::None };
        self.order.failure_reason = refusal.reason().name().to_owned();
        self.order.decline_code = refusal.details.get("decline_code").cloned().unwrap_or_default();
        self.set_order(OrderStatus::Failed, payment);
        self.event = self.progress.imported.take().is_none().then_some("failed");
        self.refuse(refusal);
    }
}
