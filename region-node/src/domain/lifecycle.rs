//! An order's life, from top to bottom.
//!
//! ```text
//! receive -> claim the reference -> create an intent -> confirm it -> confirmed -> shipped -> delivered
//!                     |                    |               |             |
//!                     '--------------------+--> failed <-- cancel it     '-> cancelling -> cancelled
//! ```
//!
//! | Module | Its commands | Why its money moves once |
//! | --- | --- | --- |
//! | `checkout` | `CreateOrder`, with 3-D Secure | An order has one intent, and an intent is charged once |
//! | `fulfilment` | `UpdateOrderStatus`, `AmendOrder` | It moves none, or leaves it to `capture` |
//! | `capture` | `CapturePayment`, and shipping a hold | An intent is captured once |
//! | `cancel` | `CancelOrder` | It refunds all that is left, so a repeat finds nothing |
//! | `refund` | `RefundOrder` | Every attempt has the same provider key |
//! | `import` | `ImportOrder` | It moves none |
//! | `news` | None: what happened at the provider | It only records |
//!
//! An order has one open command at most. While it does, `Order::is_busy` shuts out the others.

mod cancel;
mod capture;
mod checkout;
mod fulfilment;
pub(super) mod import;
pub(crate) mod news;
mod refund;

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::Progress,
    v1::{KeyState, Order},
};

pub(super) use self::cancel::{NextForRefund, RefundAttempts, next_for_refund};
use super::{
    Command, CommandRequest, Decision, Observation, Operation, Stored, command::Saved, no_such_order,
    payment::check_payable, request::Action,
};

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

/// A request arrives. An error is not stored, so the key stays new. `account_of` names a tenant's provider account.
pub(crate) fn receive(
    request: &CommandRequest,
    stored: Stored,
    account_of: impl FnOnce(&str) -> Result<String, Refusal>,
) -> Result<Received, Refusal> {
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
        Action::Create(order, Some(_)) => {
            let provider_account = account_of(&order.tenant_id)?;
            check_payable(order).map(|()| Order { provider_account, ..Order::clone(order) })?
        }
        Action::Import(order, outcome) if !outcome.provider_reference.is_empty() => {
            Order { provider_account: account_of(&order.tenant_id)?, ..Order::clone(order) }
        }
        Action::Create(order, None) | Action::Import(order, _) => Order::clone(order),
        _ => stored.order.ok_or_else(|| no_such_order(request.order_id))?,
    };
    if order.is_busy() {
        return Ok(Received::Busy);
    }
    let progress = Progress { message: request.message.clone(), ..Progress::default() };
    let nothing_saved = Saved { version: 0, order_version: order.version, state: KeyState::Processing };
    let mut command = Command::resume(request.key.clone(), request.order_id, order, progress, nothing_saved);
    command.fingerprint = Some(request.fingerprint.bytes.clone());
    let decision = match &request.action {
        Action::Create(_, payment) => command.accept(payment.clone()),
        Action::Import(_, outcome) => command.import(outcome),
        Action::SetStatus { wanted, tracking } => command.advance_to(*wanted, tracking),
        Action::Amend(amendment) => command.amend(amendment)?,
        Action::Capture { amount_minor } => command.capture(*amount_minor)?,
        Action::Cancel { reason } => command.cancel(reason),
        Action::Refund { amount_minor, reason } => command.refund(*amount_minor, reason),
    };
    Ok(Received::New(command, decision))
}

/// An open command goes on. `is_late` is whether it is older than `confirm_within`, or for a refund, `refund_within`.
pub(crate) fn decide(command: &mut Command, observation: Observation, is_late: bool) -> Decision {
    match command.key.operation {
        Operation::Create => command.continue_checkout(observation, is_late),
        Operation::Capture(_) | Operation::SetStatus(_) => command.continue_capture(observation),
        Operation::Cancel(_) => command.continue_cancel(observation),
        Operation::Refund(_) => command.continue_refund(observation, is_late),
        Operation::Amend(_) | Operation::Refresh(_) => command.leave_alone(),
    }
}

impl Command {
    /// For an observation that none of the command's steps can have led to.
    fn leave_alone(&mut self) -> Decision {
        self.rest("only a later release can go on with this command".to_owned())
    }
}

#[cfg(test)]
mod tests;
