//! An operator's word on a payment or a refund, for when the provider gives none.
//!
//! It is checked with the provider if that answers. If it does not, a word that would fail the command is taken only if
//! the operator insists, because a wrong one loses track of money.

use homeward_proto::admin::{Seen, Sighting};

use super::{
    Command, Decision, Effect, Observation, Operation,
    payment::{IntentState, NextForRefund, RefundAttempts, next_for_refund, refunds_in_words},
};

/// What to ask the provider. Here and below, an error says why the word is not taken.
pub(crate) fn check(command: &Command, sighting: &Sighting) -> Result<Effect, String> {
    use Operation::{Cancel, Create, SetStatus};
    let objection = match (sighting.seen(), command.key.operation) {
        _ if sighting.intent_id != command.order.provider_reference => "that is not this order's intent",
        (Seen::Succeeded, Create) if !command.may_have_moved_money() => "no confirm was ever sent",
        (Seen::Succeeded | Seen::Canceled, Create) => return Ok(Effect::ReadIntent),
        (Seen::Refunded | Seen::Unrefundable, Cancel(_)) => return Ok(Effect::ListRefunds),
        (_, Create) => "the open command is a payment, so its intent is succeeded or canceled",
        (_, Cancel(_)) => "the open command is a refund, so its intent is refunded or unrefundable",
        (_, SetStatus(_)) => "the open command moves no money",
    };
    Err(objection.to_owned())
}

/// `answer` is what came of the effect that `check` chose.
pub(crate) fn believe(command: &mut Command, sighting: &Sighting, answer: Observation) -> Result<Decision, String> {
    let seen = sighting.seen();
    let is_failure = matches!(seen, Seen::Canceled | Seen::Unrefundable);
    match answer {
        Observation::IntentRead(Ok(intent)) => {
            if intent.state != if is_failure { IntentState::Cancelled } else { IntentState::Charged } {
                return Err(format!("the provider says that it is {}", intent.label));
            }
        }
        Observation::RefundsListed(Ok(refunds)) => {
            let claimed = if is_failure { NextForRefund::RecordFailure } else { NextForRefund::RecordRefund };
            // The operator answers for the attempts that are in doubt.
            let settled = RefundAttempts { was_refused: true, ..RefundAttempts::default() };
            if next_for_refund(&refunds, command.order.total_minor, settled) != claimed {
                return Err(format!("the provider says that {}", refunds_in_words(&refunds)));
            }
        }
        Observation::IntentRead(Err(why)) | Observation::RefundsListed(Err(why)) => {
            if is_failure && !sighting.without_provider {
                return Err(format!("it cannot be checked ({why}); try again, or pass --without-provider"));
            }
        }
        _ => return Err("it was not checked".to_owned()),
    }
    let Sighting { intent_id, evidence, .. } = sighting;
    let note = format!("an operator saw that intent {intent_id} is {}: {evidence}", seen.name().to_lowercase());
    Ok(match seen {
        Seen::Succeeded => command.record_charge(note),
        Seen::Canceled => command.record_no_charge(None, note),
        Seen::Refunded => {
            command.finish_refund();
            command.commit(note)
        }
        Seen::Unrefundable | Seen::Unspecified => {
            command.give_up_refund("as an operator saw");
            command.commit(note)
        }
    })
}
