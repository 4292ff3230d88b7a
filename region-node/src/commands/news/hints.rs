//! Takes each hint to its order's home, again and again until that has looked.

use std::time::Duration;

use futures::future::join_all;
use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::{RefreshOrder, ScanOrders},
    v1::{Order, OrderStatus},
};
use homeward_runtime::{Pass, Worker, until_next_tick};
use tokio::time::Instant;

use super::{poller::job_of, report};
use crate::{
    commands::Commands,
    store::{
        Head,
        provider_events::{self, Hint, Retry},
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const HINTS_PER_PASS: usize = 16;
/// If its node dies. A second look at the same order is harmless.
const LEASE: Duration = Duration::from_secs(5);
/// The order can ship as soon as its home is back, or its command has ended. So the news must follow closely.
const SOON: Retry = Retry { longest: Duration::from_secs(2), is_behind_cancel: false };
const WHILE_BUSY: Retry = Retry { longest: Duration::from_secs(10), ..SOON };
const WHILE_PROVIDER_FAILS: Retry = Retry { longest: Duration::from_secs(60), ..SOON };
/// A cancel reads the order's refunds by itself.
const BEHIND_CANCEL: Retry = Retry { longest: Duration::from_secs(6 * 3600), is_behind_cancel: true };
const DELIVER_WITHIN: Duration = Duration::from_secs(25);

pub(super) struct HintCourier {
    commands: Commands,
    head: Head,
}

impl HintCourier {
    pub(super) fn new(commands: Commands) -> Self {
        Self { commands, head: Head::default() }
    }
}

impl Worker for HintCourier {
    const NAME: &str = "provider hints";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let commands = &self.commands;
        if commands.accounts_followed_here().is_empty() {
            return Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY)));
        }
        let connect = || commands.database.background_connection();
        let due =
            provider_events::take_due(&mut connect().await?, &mut self.head, HINTS_PER_PASS as i64, LEASE).await?;
        let results = join_all(due.iter().map(|(account, hint)| commands.deliver_hint(account, hint))).await;
        for ((account, hint), result) in due.iter().zip(results) {
            let retry = match result {
                Ok(Some(order)) if order.status() == OrderStatus::Cancelling => {
                    // The order cannot show it until the cancel ends, and the time to answer it may be over by then.
                    if hint.is_of_dispute {
                        report(&order.id, "disputed");
                    }
                    Some(BEHIND_CANCEL)
                }
                Ok(order) => order.is_some_and(|order| order.is_busy()).then_some(WHILE_BUSY),
                Err(why) if why.reason() != Reason::Processing => Some(SOON),
                Err(why) => {
                    tracing::warn!(event = hint.event_id, intent = hint.intent_id, %why, "cannot follow up the provider's event");
                    Some(WHILE_PROVIDER_FAILS)
                }
            };
            provider_events::finish_try(&mut connect().await?, (&job_of(account), account), &hint.event_id, retry)
                .await?;
        }
        Ok(if due.len() == HINTS_PER_PASS { Pass::MoreWaiting } else { Pass::IdleFor(until_next_tick(LOOK_EVERY)) })
    }
}

impl Commands {
    /// The order as it is afterwards. `None` for another program's intent.
    pub(super) async fn deliver_hint(&self, account: &str, hint: &Hint) -> Result<Option<Order>, Refusal> {
        let order = match hint.order_id {
            Some(order) => Ok(Some(order)),
            None => async { self.account(account)?.order_of(&hint.intent_id).await }.await,
        };
        let refresh = async |order: Option<OrderId>| {
            let Some(order) = order else { return Ok(None) };
            let refresh = RefreshOrder { order_id: order.to_string(), with_disputes: hint.is_of_dispute };
            let refreshed = self.homes.call(order.slot(), refresh, Instant::now() + DELIVER_WITHIN).await?;
            Ok::<_, Refusal>(refreshed.order)
        };
        // `Processing` selects the slow retry, because the intent may belong to another program.
        let later = |why: String| Refusal::new(Reason::Processing, why);
        if let Some(order) = refresh(order.map_err(|error| later(error.to_string()))?).await? {
            return Ok(Some(order));
        }
        refresh(self.imported_order_with(account, &hint.intent_id).await.map_err(|gap| later(gap.message))?).await
    }

    /// The intent of an imported order names no order, or one of another cluster.
    async fn imported_order_with(&self, account: &str, intent_id: &str) -> Result<Option<OrderId>, Refusal> {
        let scan = |slots| ScanOrders {
            slots,
            provider_reference: intent_id.to_owned(),
            max_orders: 10,
            max_bytes: 1 << 20,
            ..ScanOrders::default()
        };
        let parts = self.homes.fan_out(scan, |part| &part.missing, Instant::now() + DELIVER_WITHIN).await?;
        let mut orders = parts.answers.into_iter().flat_map(|part| part.orders);
        let found = orders.find(|order| order.provider_account == account);
        match parts.gaps.into_iter().next().filter(|_| found.is_none()) {
            Some(gap) => Err(gap),
            None => Ok(found.and_then(|order| order.id.parse().ok())),
        }
    }
}
