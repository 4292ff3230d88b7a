//! Asks the provider about holds that are near their end, and about refunds that are still pending.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use homeward_placement::OrderId;
use homeward_proto::peer::{RefreshOrder, Refreshed};
use homeward_runtime::{Pass, Worker, until_next_tick};
use tokio::time::Instant;

use crate::{
    call::{CallContext, CallError},
    commands::Commands,
    domain::lifecycle::news::next_check,
    store::{Head, payment_checks},
};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const ORDERS_PER_PASS: usize = 16;
/// A check that fails is made again after this.
const LEASE: Duration = Duration::from_secs(60);

pub(super) struct Timers {
    commands: Commands,
    head: Head,
}

impl Timers {
    pub(super) fn new(commands: Commands) -> Self {
        Self { commands, head: Head::default() }
    }

    async fn check(&self, id: OrderId) -> Result<(), CallError> {
        let context = CallContext { actor: "", deadline: Instant::now() + LEASE / 2 };
        let refresh = RefreshOrder { order_id: id.to_string(), with_disputes: false };
        if let Refreshed { order: Some(order), changed: false } = self.commands.refresh(refresh, context).await? {
            let now = SystemTime::now();
            // The database's clock may be ahead of this one.
            let next = next_check(&order, now, self.commands.hold_warning).map(|next| next.max(now + LOOK_EVERY));
            payment_checks::reschedule(
                &mut self.commands.database.background_connection().await?,
                id,
                order.version,
                next,
            )
            .await?;
        }
        Ok(())
    }
}

impl Worker for Timers {
    const NAME: &str = "payment checks";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        // Without its index, each look would read every order.
        if !self.commands.may_follow_provider() || self.commands.membership.lacks_indexes() {
            return Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY)));
        }
        let due = payment_checks::take_due(
            &mut self.commands.database.background_connection().await?,
            &mut self.head,
            ORDERS_PER_PASS as i64,
            LEASE,
        )
        .await?;
        for (order, result) in due.iter().zip(join_all(due.iter().map(|&id| self.check(id))).await) {
            if let Err(why) = result {
                tracing::warn!(%order, %why, "cannot check a payment with the provider");
            }
        }
        Ok(if due.len() == ORDERS_PER_PASS { Pass::MoreWaiting } else { Pass::IdleFor(until_next_tick(LOOK_EVERY)) })
    }
}
