//! An operator's word on a payment, a capture or a refund, for when the provider gives none.
//!
//! It is checked with the provider if that answers. If it does not, a word that would fail the command is taken only if
//! the operator insists, because a wrong one loses track of money.

use std::fmt::Display;

use homeward_proto::{
    Refusal, Violation,
    admin::{Seen, Sighting},
};

use super::{
    Command, Decision, Effect, Observation, Operation,
    lifecycle::{NextForRefund, RefundAttempts, next_for_refund},
    money,
    payment::{Intent, IntentState, Refund, RefundState, refunds_in_words},
};

/// What an open command is doing with money.
#[derive(Clone, Copy, PartialEq)]
enum Movement {
    Payment,
    Capture,
    Release,
    /// That of a cancel.
    WholeRefund,
    Refund,
}

fn movement_of(command: &Command) -> Movement {
    match command.key.operation {
        Operation::Create => Movement::Payment,
        Operation::Cancel(_) if command.order.hold.is_some() => Movement::Release,
        Operation::Cancel(_) => Movement::WholeRefund,
        Operation::Refund(_) => Movement::Refund,
        _ => Movement::Capture,
    }
}

/// What to ask the provider. Here and below, an error says why the word is not taken. `is_late` is as for `decide`.
pub(crate) fn check(command: &Command, sighting: &Sighting, is_late: bool) -> Result<Effect, Refusal> {
    use Movement::*;
    if sighting.intent_id != command.order.provider_reference {
        let fault = Violation { field: "sighting.intent_id".into(), description: "is not this order's".into() };
        return Err(Refusal { violations: vec![fault], ..objection("that is not this order's intent") });
    }
    let why = match (sighting.seen(), movement_of(command)) {
        (Seen::Succeeded, Payment) if !command.may_have_moved_money() => "no confirm was ever sent",
        (Seen::Unrefundable, Refund) if !is_late => "the refund is still being sent, so it cannot be given up yet",
        (Seen::Succeeded | Seen::Canceled, Payment | Capture) | (Seen::Canceled, Release) => {
            return Ok(Effect::ReadIntent);
        }
        (Seen::Refunded | Seen::Unrefundable, WholeRefund | Refund) => return Ok(Effect::ListRefunds),
        (_, Payment | Capture) => "the open command is a payment, so its intent is succeeded or canceled",
        (_, Release) => "the open command releases a hold, so its intent is canceled",
        (_, WholeRefund | Refund) => "the open command is a refund, so its intent is refunded or unrefundable",
    };
    Err(objection(why))
}

fn objection(why: impl Display) -> Refusal {
    Refusal::conflict(format!("nothing was changed: {why}"))
}

/// Why the provider could not be asked, if so.
pub(crate) fn silence(answer: &Observation) -> Option<impl Display> {
    match answer {
        Observation::IntentRead(Err(why)) | Observation::RefundsListed(Err(why)) => Some(why),
        _ => None,
    }
}

/// `answer` is what came of the effect that `check` chose.
pub(crate) fn believe(command: &mut Command, sighting: &Sighting, answer: Observation) -> Result<Decision, Refusal> {
    let Sighting { intent_id, evidence, without_provider, .. } = sighting;
    let (seen, movement) = (sighting.seen(), movement_of(command));
    let is_failure = matches!(seen, Seen::Canceled | Seen::Unrefundable);
    let mut note = format!("an operator saw that intent {intent_id} is {}: {evidence}", seen.name().to_lowercase());
    if let Some(why) = silence(&answer) {
        if is_failure && !without_provider {
            let refusal = objection(format_args!("it cannot be checked ({why}); try again later"));
            return Err(refusal.with(Refusal::OVERRIDE, "without_provider"));
        }
        note += " (unchecked: the provider gave no answer)";
    }
    match answer {
        Observation::IntentRead(read) => settle_intent(command, movement, is_failure, read.ok(), note),
        Observation::RefundsListed(listed) if movement == Movement::Refund => {
            settle_refund(command, is_failure, listed.ok(), note)
        }
        Observation::RefundsListed(listed) => settle_cancel(command, is_failure, listed.ok(), note),
        _ => Err(objection("it was not checked")),
    }
}

fn settle_intent(
    command: &mut Command,
    movement: Movement,
    is_cancelled: bool,
    read: Option<Intent>,
    note: String,
) -> Result<Decision, Refusal> {
    let state = match (is_cancelled, command.only_holds()) {
        (true, _) => IntentState::Cancelled,
        (false, true) => IntentState::Authorised,
        (false, false) => IntentState::Charged,
    };
    let intent = read.unwrap_or(Intent { state, ..Intent::default() });
    if intent.state != state {
        return Err(objection(format!("the provider says that it is {}", intent.label)));
    }
    Ok(match (movement, is_cancelled) {
        (Movement::Payment, false) => command.record_payment(&intent, note),
        (Movement::Payment, true) => command.record_no_charge(None, note),
        (Movement::Capture, false) => command.record_capture(intent.captured_minor, &[], note),
        (Movement::Capture, true) => command.fail_without_hold(note),
        _ => command.record_release(note),
    })
}

fn settle_refund(
    command: &mut Command,
    is_failure: bool,
    listed: Option<Vec<Refund>>,
    note: String,
) -> Result<Decision, Refusal> {
    match (listed.as_deref().map(|refunds| command.own_refund_in(refunds)), is_failure) {
        (Some(Some(refund)), _) if (refund.state == RefundState::Failed) == is_failure => {
            Ok(command.record_own_refund(refund, Some(note)))
        }
        (Some(Some(refund)), _) => {
            Err(objection(format!("the provider says that refund {} is {}", refund.id, refund.label)))
        }
        (Some(None), false) => Err(objection("the provider's list lacks this refund")),
        (None, false) => Ok(command.record_unseen_refund(note)),
        (_, true) => Ok(command.record_no_refund("not_made", note)),
    }
}

fn settle_cancel(
    command: &mut Command,
    is_failure: bool,
    listed: Option<Vec<Refund>>,
    note: String,
) -> Result<Decision, Refusal> {
    if let Some(refunds) = &listed {
        let claimed = if is_failure { NextForRefund::RecordFailure } else { NextForRefund::RecordRefund };
        // The operator answers for the attempts that are in doubt.
        let settled = RefundAttempts { was_refused: true, ..RefundAttempts::default() };
        if next_for_refund(refunds, money::charged_minor(&command.order), settled) != claimed {
            return Err(objection(format!("the provider says that {}", refunds_in_words(refunds))));
        }
    }
    let refunds = listed.unwrap_or_default();
    Ok(match is_failure {
        true => command.give_up_cancel(&refunds, "as an operator saw", note),
        false => command.finish_cancel(&refunds, note),
    })
}
