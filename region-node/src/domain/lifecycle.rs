//! An order's life, from top to bottom.
//!
//! ```text
//! receive -> claim the reference -> create an intent -> confirm it -> confirmed -> shipped -> delivered
//!                     |                    |               |             |
//!                     '--------------------+--> failed <-- cancel it     '-> cancelling -> refund -> cancelled
//! ```
//!
//! An order has one intent, whose id is committed before it is ever confirmed. However often it is confirmed, one intent
//! is one charge, and any doubt is settled by asking for that id. So nothing depends on the provider's search, or on its
//! memory of keys. An order fails only if no confirm can have been sent, or if its intent has been seen cancelled.

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::Progress,
    v1::{KeyState, Order, OrderStatus, PaymentState},
};

use super::{
    Command, CommandRequest, Decision, Effect, KeyRecord, Observation, Operation, Stored,
    command::Saved,
    no_such_order,
    payment::{
        Intent, IntentState, NextForRefund, ProviderError, Refund, RefundAttempts, check_payable, next_for_refund,
        not_charged, refunds_in_words,
    },
    request::Action,
};

/// Each lost race means that another contender got on, so waiting is as good as trying again.
const TAKEOVERS_PER_TRY: u8 = 4;

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum Received {
    /// The key is new. The command exists once this decision is committed.
    New(Command, Decision),
    /// The key has been used, and this is its answer for good.
    Replay(Result<Order, Refusal>),
    /// The key's command has not ended, and this is its answer for now.
    Open(OrderId, Refusal),
    /// Another command has the order. That is no reason to fail for good.
    Busy,
}

/// A request arrives. An error is not stored, so the key stays new.
pub(crate) fn receive(request: &CommandRequest, stored: Stored, has_provider: bool) -> Result<Received, Refusal> {
    if let Some(record) = stored.record {
        return Ok(match (record.order_id, record.replay(&request.fingerprint)) {
            (Some(order), Err(open)) if matches!(open.reason(), Reason::Processing | Reason::OutcomeUnknown) => {
                Received::Open(order, open)
            }
            (_, answer) => Received::Replay(answer),
        });
    }
    let order = match &request.action {
        // These checks may change with the settings or the release, so they come after the replay.
        Action::Create(_, Some(_)) if !has_provider => {
            return Err(Refusal::invalid("payment", "cannot be made: no provider is configured"));
        }
        Action::Create(order, Some(_)) => check_payable(order).map(|()| Order::clone(order))?,
        Action::Create(order, None) => Order::clone(order),
        Action::Cancel { .. } | Action::SetStatus(_) => stored.order.ok_or_else(|| no_such_order(request.order_id))?,
    };
    if matches!(order.status(), OrderStatus::Pending | OrderStatus::Cancelling) {
        return Ok(Received::Busy);
    }
    let progress = Progress { message: request.message.clone(), ..Progress::default() };
    let nothing_saved = Saved { version: 0, order_version: order.version, state: KeyState::Processing };
    let mut command = Command::resume(request.key.clone(), request.order_id, order, progress, nothing_saved);
    command.fingerprint = Some(request.fingerprint.bytes.clone());
    let decision = match &request.action {
        Action::Create(_, payment) => {
            command.progress.payment.clone_from(payment);
            command.accept()
        }
        Action::SetStatus(wanted) => command.advance_to(*wanted),
        Action::Cancel { reason } => command.cancel(reason),
    };
    Ok(Received::New(command, decision))
}

/// An open command goes on. `is_late` is whether it is older than `confirm_within`.
pub(crate) fn decide(command: &mut Command, observation: Observation, is_late: bool) -> Decision {
    use Observation::*;
    match observation {
        NewTry => match command.key.operation {
            Operation::Create if !command.order.provider_reference.is_empty() => Effect::ReadIntent.into(),
            Operation::Create if command.order.client_reference.is_empty() => command.pay(is_late),
            Operation::Create => Effect::ClaimReference { replaces: None }.into(),
            Operation::Cancel(_) => Effect::ListRefunds.into(),
            Operation::SetStatus(_) => command.wait("only a later release leaves a change of status open".to_owned()),
        },

        ReferenceClaimed(Ok(holder)) if holder == command.order_id => command.pay(is_late),
        ReferenceClaimed(Ok(holder)) => Effect::ReadHolder(holder).into(),
        ReferenceClaimed(Err(why)) if why.reason() == Reason::InvalidRequest => command.lose_reference(why),
        HolderRead(holder, Ok(status)) => command.contend_with(holder, Some(status)),
        HolderRead(holder, Err(why)) if why.reason() == Reason::OrderNotFound => command.contend_with(holder, None),
        ReferenceClaimed(Err(why)) | HolderRead(_, Err(why)) => {
            command.wait(format!("cannot settle the reference: {}", why.message))
        }

        IntentCreated(Ok(intent)) => {
            // It is stored by the commit that comes before the first confirm or cancel.
            command.note_intent(intent.id.clone());
            command.settle_intent(intent, is_late)
        }
        IntentCreated(Err(error)) => command.go_without_intent(error),
        ConfirmAnswered(Ok(intent)) | CancelAnswered(Ok(intent)) | IntentRead(Ok(intent)) => {
            command.settle_intent(intent, is_late)
        }
        ConfirmAnswered(Err(ProviderError::Refused(code))) => {
            command.this_try.decline_code = Some(code);
            Effect::ReadIntent.into()
        }
        ConfirmAnswered(Err(_)) | CancelAnswered(Err(_)) => Effect::ReadIntent.into(),
        ConfirmWithheld => {
            let seen = format!("intent {} was not confirmed", command.order.provider_reference);
            command.cancel_intent(String::new(), seen)
        }

        RefundAnswered(answer) => command.count_refund(answer),
        RefundsListed(Ok(refunds)) => command.settle_refund(&refunds),
        IntentRead(Err(error)) | RefundsListed(Err(error)) => command.doubt(error.to_string()),
    }
}

/// Checkout.
impl Command {
    /// An order with no outside step is made in this one commit. Any other is stored as pending before it takes one.
    fn accept(&mut self) -> Decision {
        let (is_paid, has_reference) = (self.progress.payment.is_some(), !self.order.client_reference.is_empty());
        if !is_paid && !has_reference {
            self.confirm_order();
            return self.commit(if self.progress.message.is_some() { "accepted" } else { "" });
        }
        self.set_order(OrderStatus::Pending, if is_paid { PaymentState::Pending } else { PaymentState::None });
        let first_step = if has_reference { Effect::ClaimReference { replaces: None } } else { Effect::CreateIntent };
        self.commit("accepted").then(first_step)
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
        if self.progress.payment.is_none() {
            self.confirm_order();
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
        let seen = format!("intent {} is {}", intent.id, intent.label);
        let stored_code = Some(self.progress.decline_code.clone()).filter(|code| !code.is_empty());
        let decline_code = self.this_try.decline_code.clone().or(stored_code).or(intent.decline_code);
        let may_confirm = !is_late && self.progress.cancel_attempts == 0 && decline_code.is_none();
        let otherwise = match intent.state {
            IntentState::Charged => return self.record_charge(seen),
            IntentState::Cancelled => return self.record_no_charge(decline_code, seen),
            IntentState::InDoubt => return self.doubt(seen),
            // Also after a confirm whose answer was lost.
            IntentState::Unconfirmed if may_confirm => return self.confirm_intent(seen),
            // These could still be paid, so they count as failed only once they are cancelled.
            IntentState::Unconfirmed => "",
            IntentState::Declined => "card_declined",
            IntentState::NeedsCustomer => "authentication_required",
            IntentState::Authorised => "capture_required",
        };
        self.cancel_intent(decline_code.unwrap_or_else(|| otherwise.to_owned()), seen)
    }

    /// From this commit on, money may have moved.
    fn confirm_intent(&mut self, seen: String) -> Decision {
        if std::mem::replace(&mut self.this_try.has_confirmed, true) {
            return self.doubt(seen);
        }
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
        self.progress.cancel_attempts += 1;
        self.progress.decline_code = decline_code;
        self.commit_attempt(self.progress.cancel_attempts, note).then(Effect::CancelIntent)
    }

    pub(super) fn record_charge(&mut self, evidence: String) -> Decision {
        self.confirm_order();
        self.commit(evidence)
    }

    /// Only for an intent that has been seen cancelled.
    pub(super) fn record_no_charge(&mut self, decline_code: Option<String>, evidence: String) -> Decision {
        self.fail_order(not_charged(decline_code.as_ref().unwrap_or(&self.progress.decline_code)));
        self.commit(evidence)
    }

    /// The caller gives up. `None` if it is too late for that.
    ///
    /// No lease is needed: whoever runs the command must commit before it confirms, and that commit will be stale.
    pub(crate) fn abandon(&mut self) -> Option<Decision> {
        (!self.may_have_moved_money()).then(|| {
            self.fail_order(KeyRecord::abandoned());
            self.commit("abandoned; no confirm was sent")
        })
    }
}

/// After checkout.
impl Command {
    fn advance_to(&mut self, wanted: OrderStatus) -> Decision {
        let event = match (self.order.status(), wanted) {
            (OrderStatus::Confirmed, OrderStatus::Shipped) => "shipped",
            (OrderStatus::Shipped, OrderStatus::Delivered) => "delivered",
            _ => return self.refuse_transition(wanted),
        };
        self.succeed(wanted, self.order.payment_state(), event);
        self.commit("new status")
    }

    /// A paid order is first committed as cancelling, which shuts out every other command.
    fn cancel(&mut self, reason: &str) -> Decision {
        let note = format!("cancel: {reason}");
        match (self.order.status(), self.order.payment_state()) {
            (OrderStatus::Confirmed, PaymentState::Charged) => {
                self.set_order(OrderStatus::Cancelling, PaymentState::Refunding);
                self.progress.cancel_version = self.order.version;
                self.commit(note).then(Effect::ListRefunds)
            }
            (OrderStatus::Confirmed, payment) => {
                self.succeed(OrderStatus::Cancelled, payment, "cancelled");
                self.commit(note)
            }
            _ => self.refuse_transition(OrderStatus::Cancelled),
        }
    }

    fn refuse_transition(&mut self, wanted: OrderStatus) -> Decision {
        let why = format!("an order that is {} cannot become {}", self.order.status().name(), wanted.name());
        self.refuse(Refusal::new(Reason::InvalidTransition, why.clone()));
        self.commit(why)
    }

    /// Acts on the list of the intent's refunds, which is the only evidence of one.
    fn settle_refund(&mut self, refunds: &[Refund]) -> Decision {
        let (seen, attempts) = (refunds_in_words(refunds), RefundAttempts::of(&self.progress));
        let refusal = Some(self.progress.decline_code.clone()).filter(|code| !code.is_empty());
        match next_for_refund(refunds, self.order.total_minor, attempts) {
            NextForRefund::RecordRefund => {
                self.finish_refund();
                self.commit(seen)
            }
            NextForRefund::RecordFailure => {
                let why = refusal.as_deref().unwrap_or("the refund failed");
                self.give_up_refund(why);
                self.commit(format!("{seen}; {why}"))
            }
            NextForRefund::Wait => {
                // The refund that is pending may be why, so it is worth asking again if that one fails.
                self.progress.decline_code.clear();
                self.wait(seen)
            }
            NextForRefund::Doubt => self.doubt(format!("{seen}, but an earlier one is in doubt")),
            NextForRefund::Send if self.this_try.has_sent_refund => self.doubt(
                refusal.map_or(seen, |code| format!("a refund was refused ({code}), but an earlier one is in doubt")),
            ),
            NextForRefund::Send => {
                self.this_try.has_sent_refund = true;
                (self.progress.refund_attempts, self.progress.refunds_not_made) =
                    (attempts.sent + 1, attempts.not_made);
                self.commit_attempt(attempts.sent + 1, format!("{seen}; refunding")).then(Effect::SendRefund)
            }
        }
    }

    fn count_refund(&mut self, answer: Result<(), ProviderError>) -> Decision {
        match answer {
            // Kept, because the listing that must follow may fail.
            Err(ProviderError::Refused(code)) => {
                self.progress.refunds_not_made += 1;
                self.progress.decline_code = code;
            }
            Err(error @ ProviderError::NotRun(_)) => {
                self.progress.refunds_not_made += 1;
                return self.doubt(error.to_string());
            }
            Ok(()) | Err(ProviderError::InDoubt(_)) => {}
        }
        Effect::ListRefunds.into()
    }
}

#[cfg(test)]
mod tests;
