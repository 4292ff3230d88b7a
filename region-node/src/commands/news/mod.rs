//! Following the provider: whatever happens there reaches the order and its events.
//!
//! ```text
//! the account's list of events -> a stored hint -.
//! a signed webhook ------------------------------+-> the order's home reads the provider, and commits what is new
//! the order's own timer, or an operator ---------'
//! ```
//!
//! An event is only a hint. It may be late, repeated or out of order, so nothing in it is believed.

mod hints;
mod poller;
mod timers;
mod webhook;

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::{RefreshOrder, Refreshed},
    v1::Order,
};
use tokio::time::timeout_at;

use self::{hints::HintCourier, poller::Poller, timers::Timers};
use super::{Commands, driver::Driver};
use crate::{
    call::{CallContext, CallError, parse_id},
    domain::lifecycle::news,
    metrics::METRICS,
    store::{self, commands::LeastRest},
};

/// Who made the change, in the order's timeline.
const PROVIDER: &str = "provider";

impl Commands {
    pub(super) fn start_following_provider(&self, poll_every: Duration) {
        self.stage.drive(self.membership.unless_a_copy(Poller::new(self.clone(), poll_every)));
        self.stage.drive(self.membership.unless_a_copy(HintCourier::new(self.clone())));
        self.stage.drive(self.membership.unless_a_copy(Timers::new(self.clone())));
    }

    /// An order that is busy is left as it is. Its command is woken, because it may be waiting for this very news.
    pub(crate) async fn refresh(&self, call: RefreshOrder, context: CallContext<'_>) -> Result<Refreshed, CallError> {
        let (id, actor) = (parse_id(&call.order_id)?, if context.actor.is_empty() { PROVIDER } else { context.actor });
        let mut order = self.read_order(id).await?;
        let was_busy = order.as_ref().is_some_and(Order::is_busy);
        if was_busy {
            self.wake(("", id), LeastRest::default(), actor, context.deadline).await?;
            order = self.read_order(id).await?;
        }
        if order.as_ref().is_some_and(Order::is_busy) {
            return Ok(Refreshed { order, changed: false });
        }
        let Some(order) = order.take_if(|order| news::can_have_news(order)) else {
            return Ok(Refreshed { order, changed: was_busy });
        };
        let reading = async { self.account(&order.provider_account)?.news_of(&order, call.with_disputes).await };
        let found = timeout_at(context.deadline, reading).await.map_or_else(
            |_| Err("the provider has not answered yet".to_owned()),
            |found| found.map_err(|error| error.to_string()),
        );
        let found = found.map_err(|why| Refusal::new(Reason::Processing, why))?;
        let Some((command, decision)) = news::apply(id, order.clone(), &found, SystemTime::now() + self.hold_warning)
        else {
            return Ok(Refreshed { order: Some(order), changed: was_busy });
        };
        let events = command.event_types();
        let mut driver = Driver::new(self, (command, Duration::ZERO), actor);
        driver.run(decision).await?;
        events.into_iter().for_each(|event| report(id, event));
        Ok(Refreshed { order: Some(driver.into_command().order), changed: true })
    }

    async fn read_order(&self, id: OrderId) -> Result<Option<Order>, CallError> {
        Ok(store::orders::get(&mut self.database.command_connection().await?, None, id).await??)
    }
}

/// These need a person, whether or not anyone subscribes to them.
pub(super) fn report(order: impl Display, event: &str) {
    let (counter, what) = match event {
        "hold_expiring" => (&METRICS.hold_warnings, "a hold will soon expire"),
        "refund_failed" => (&METRICS.late_refund_failures, "a refund has failed after it was accepted"),
        "disputed" => (&METRICS.disputes, "a dispute was opened or has changed"),
        _ => return,
    };
    counter.add(1, &[]);
    tracing::warn!(%order, "{what}");
}
