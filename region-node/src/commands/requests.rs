//! A request: start its command if the key is new, and otherwise answer from the key's record.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, SystemTime},
};

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::run_message::Command as Request,
    v1::{Order, RefundOrderRequest, RefundOrderResponse},
};
use homeward_runtime::telemetry::traceparent;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Commands, driver::Driver};
use crate::{
    call::{CallContext, CallError},
    domain::{
        Command, CommandRequest, Decision, Operation, Stored,
        lifecycle::{Received, receive},
    },
    metrics::METRICS,
    ownership::slot_wait::SlotWait,
    store::{self, commands::LeastRest, keys::Lookup, save::Outcome},
};

/// How long a call waits for a command that another call is running.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(1);
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(20);
/// A retry wakes a resting command, but not so often that callers could flood the provider.
const LEAST_REST: LeastRest = LeastRest { length: Duration::from_millis(500), share_of_wait: 0.25 };
/// A challenge is never stored, so only the provider can tell it again.
const LEAST_REST_WITH_CUSTOMER: LeastRest = LeastRest { length: Duration::from_millis(400), share_of_wait: 0.0 };
const READ_FIRST_AFTER_REPLAYS: usize = 4;
/// Kept back from the deadline, so that the answer can name the order.
const ANSWER_MARGIN: Duration = Duration::from_millis(20);

/// The order, and whether it is a replay.
type Answer = Result<(Order, bool), CallError>;

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Started {
    Answered(Result<Order, Refusal>),
    /// Another command has the order or the key, or has taken this one over. The record tells.
    Overtaken,
    Fenced,
    NoRoom(Refusal),
}

impl Commands {
    pub(crate) async fn run(&self, request: Request, context: CallContext<'_>) -> Answer {
        self.execute(&CommandRequest::new(request, SystemTime::now())?, context).await
    }

    pub(crate) async fn refund(
        &self,
        request: RefundOrderRequest,
        context: CallContext<'_>,
    ) -> Result<RefundOrderResponse, CallError> {
        let request = CommandRequest::new(Request::Refund(request), SystemTime::now())?;
        let ((order, replayed), id) = (self.execute(&request, context).await?, request.key.refund_id());
        let refund = order.refunds.iter().find(|refund| refund.id == id).cloned();
        Ok(RefundOrderResponse { order: Some(order), refund, replayed })
    }

    pub(super) async fn execute(&self, request: &CommandRequest, context: CallContext<'_>) -> Answer {
        self.answer(request, context).await.map_err(|error| match error {
            CallError::Refused(open) if open.reason() == Reason::Processing => {
                self.name_awaited_region(request, open).into()
            }
            error => error,
        })
    }

    async fn answer(&self, request: &CommandRequest, context: CallContext<'_>) -> Answer {
        let give_up = Instant::now() + WAIT_FOR_OTHERS;
        // Most creates have a new key, and need nothing that is stored. If this key is not new, the commit is refused.
        if request.key.operation == Operation::Create
            && self.replays_in_a_row.load(Relaxed) < READ_FIRST_AFTER_REPLAYS
            && let Ok(Received::New(command, decision)) =
                receive(request, Stored::default(), |tenant| self.account_of(tenant))
            && let Started::Answered(answer) = self.start_new(command, decision, context, give_up).await?
        {
            self.replays_in_a_row.store(0, Relaxed);
            return first_answer(answer);
        }
        // Boxed, so that it is not part of every order's task.
        Box::pin(self.read_and_execute(request, context, give_up)).await
    }

    async fn read_and_execute(&self, request: &CommandRequest, context: CallContext<'_>, give_up: Instant) -> Answer {
        let give_up = give_up.min(answer_by(context));
        let wait = SlotWait::new(&self.database, request.order_id.slot(), context.deadline);
        let busy =
            || Refusal::new(Reason::Processing, "another command is running on this order; ask again with this key");
        let (mut pause, mut may_wake) = (FIRST_LOOK_AFTER, true);
        loop {
            let stored = self.lookups.call(Lookup(request.key.clone()), Some(context.deadline)).await???;
            if request.key.operation == Operation::Create {
                let so_far = self.replays_in_a_row.load(Relaxed);
                self.replays_in_a_row
                    .store(if stored.record.is_some() { so_far.saturating_add(1) } else { 0 }, Relaxed);
            }
            let for_now = match receive(request, stored, |tenant| self.account_of(tenant))? {
                Received::New(command, decision) => match self.start_new(command, decision, context, give_up).await? {
                    Started::Answered(answer) => return first_answer(answer),
                    Started::NoRoom(refusal) => return Err(refusal.into()),
                    Started::Fenced => {
                        wait.until_worth_retrying().await?;
                        continue;
                    }
                    // A create can only have lost its key, whose record is there to be read.
                    Started::Overtaken if request.key.operation == Operation::Create => continue,
                    Started::Overtaken => busy(),
                },
                Received::Replay(answer) => {
                    METRICS.key_conflicts.add(1, &[]);
                    return Ok((answer?, true));
                }
                Received::Open(order, for_now) => {
                    let (rest, until) = match request.has_customer() {
                        true => (LEAST_REST_WITH_CUSTOMER, answer_by(context)),
                        false => (LEAST_REST, give_up),
                    };
                    if may_wake {
                        let woken = self.wake((&request.key.tenant, order), rest, context.actor, until).await?;
                        // Someone may have asked about the challenge a moment ago.
                        may_wake = woken.is_none() && request.has_customer();
                        match woken.filter(Command::is_open).map(|command| command.answer_for_now()) {
                            Some(ask) if ask.reason() == Reason::ActionRequired => return Err(ask.into()),
                            _ if may_wake => {}
                            _ => continue,
                        }
                    }
                    if for_now.reason() == Reason::OutcomeUnknown {
                        return Err(for_now.into());
                    }
                    for_now
                }
                Received::Busy => busy(),
            };
            if Instant::now() + pause > give_up {
                return Err(for_now.into());
            }
            sleep(pause).await;
            pause += pause / 2;
        }
    }

    /// Makes the command's first commit, and waits for the rest of it for as long as the caller does.
    async fn start_new(
        &self,
        mut command: Command,
        mut decision: Decision,
        context: CallContext<'_>,
        give_up: Instant,
    ) -> Result<Started, CallError> {
        let room = match self.room_for_new(&command) {
            Ok(room) => room,
            Err(refusal) => return Ok(Started::NoRoom(refusal)),
        };
        command.progress.traceparent = traceparent();
        let mut driver = Driver::new(self, (command, Duration::ZERO), context.actor);
        match driver.try_commit(&decision.commit.take().unwrap_or_default(), Some(context.deadline)).await? {
            Outcome::Saved => {}
            Outcome::Stale => return Ok(Started::Overtaken),
            Outcome::Fenced => return Ok(Started::Fenced),
        }
        let Some(room) = room else { return Ok(Started::Answered(driver.into_command().into_answer())) };
        let (for_now, deadline) = (driver.command.answer_for_now(), answer_by(context));
        Ok(match timeout_at(deadline, driver.spawn(decision, room)).await {
            Ok(Ok(driver)) => Started::Answered(driver.into_command().into_answer()),
            // It was taken over, and there is still time to look at its record.
            Ok(Err(_)) if Instant::now() + FIRST_LOOK_AFTER * 2 < give_up.min(deadline) => Started::Overtaken,
            _ => Started::Answered(Err(for_now)),
        })
    }

    /// Goes on with a command that nobody is driving, and waits for it a little. Returns it if it has ended or rests again.
    pub(super) async fn wake(
        &self,
        (tenant, order): (&str, OrderId),
        least_rest: LeastRest,
        actor: &str,
        until: Instant,
    ) -> Result<Option<Command>, CallError> {
        let Ok(room) = self.room_for_driver(tenant, true, 1) else { return Ok(None) };
        let taken = store::commands::take(
            &mut self.database.command_connection_for(tenant).await?,
            order,
            least_rest,
            self.lease,
        )
        .await?;
        let Some(taken) = taken else { return Ok(None) };
        METRICS.recoveries.add(1, &[]);
        let finished = timeout_at(until, Driver::new(self, taken, actor).resume(room)).await;
        Ok(finished.ok().and_then(Result::ok).map(Driver::into_command))
    }
}

fn first_answer(answer: Result<Order, Refusal>) -> Answer {
    Ok((answer.map_err(|refusal| refusal.with("replayed", false))?, false))
}

fn answer_by(context: CallContext<'_>) -> Instant {
    context.deadline.checked_sub(ANSWER_MARGIN).unwrap_or(context.deadline)
}
