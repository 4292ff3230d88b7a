//! Runs `reconcile report` on a schedule, to feed its metric. The home of one slot does it for the cluster.

use std::time::{Duration, SystemTime};

use homeward_gateway::Comparer;
use homeward_placement::OrderId;
use homeward_proto::{
    admin::{ComparePaymentsRequest, Difference},
    peer::RefreshOrder,
};
use homeward_runtime::{Pass, Worker, until_next_tick};
use tokio::time::Instant;

use super::Commands;
use crate::{metrics::METRICS, store::provider_events};

const JOB: &str = "reconciliation";
const COVERS: Duration = Duration::from_secs(25 * 3600);
const PAGE_WITHIN: Duration = Duration::from_secs(60);
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// After so many in a row, the run is given up until the next is due.
const MAX_FAILURES: u32 = 10;

pub(super) struct Comparisons {
    commands: Commands,
    comparer: Comparer,
    every: Duration,
    /// The next page of the run that is under way.
    next: Option<ComparePaymentsRequest>,
    failures: u32,
}

impl Comparisons {
    pub(super) fn new(commands: Commands, every: Duration) -> Self {
        Self { comparer: Comparer::new(commands.homes.clone()), commands, every, next: None, failures: 0 }
    }

    /// The order may only be waiting for the provider's next event.
    async fn is_mended_by_refresh(&self, difference: &Difference) -> bool {
        let Ok(order) = difference.order_id.parse::<OrderId>() else { return false };
        let refresh = RefreshOrder { order_id: order.to_string(), with_disputes: true };
        let refreshed = self.commands.homes.call(order.slot(), refresh, Instant::now() + PAGE_WITHIN).await;
        refreshed.is_ok_and(|refreshed| refreshed.changed || refreshed.order.is_some_and(|order| order.is_busy()))
    }
}

impl Worker for Comparisons {
    const NAME: &str = "reconciliation";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Some(mut request) = self.next.take().filter(|_| self.failures < MAX_FAILURES) else {
            let Self { commands, every, .. } = self;
            if commands.may_follow_provider()
                && provider_events::take_job(&mut commands.database.background_connection().await?, JOB, *every)
                    .await?
                    .is_some()
            {
                let since = Some((SystemTime::now() - COVERS).into());
                (self.next, self.failures) = (Some(ComparePaymentsRequest { since, ..Default::default() }), 0);
                return Ok(Pass::MoreWaiting);
            }
            return Ok(Pass::IdleFor(until_next_tick(LONGEST_IDLE.min(*every / 2))));
        };
        let page = self.comparer.compare(&request, Instant::now() + PAGE_WITHIN).await.inspect_err(|_| {
            (self.next, self.failures) = (Some(request.clone()), self.failures + 1);
        })?;
        for difference in &page.differences {
            if !self.is_mended_by_refresh(difference).await {
                let (kind, order, intent) = (difference.kind().name(), &difference.order_id, &difference.intent_id);
                tracing::warn!(kind, order, intent, "an order and the provider differ");
                self.comparer.count(1);
            }
        }
        if page.next_page_token.is_empty() {
            METRICS.comparisons.add(1, &[]);
        } else {
            request.page_token = page.next_page_token;
            (self.next, self.failures) = (Some(request), 0);
        }
        Ok(Pass::MoreWaiting)
    }
}
