//! Reads each account's list of events, and stores them as hints. The home of an account's slot does it for the cluster.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use futures::{StreamExt, stream};
use homeward_runtime::{Pass, Worker, until_next_tick};

use crate::{
    commands::Commands,
    metrics::METRICS,
    store::{
        Head,
        provider_events::{self, Position},
    },
};

/// Each reading also covers so many earlier ones, up to a bound: an event can appear late, and clocks differ.
const READINGS_OVERLAPPED: u32 = 5;
const LONGEST_OVERLAP: Duration = Duration::from_secs(300);
/// A hint that is done is kept for longer than that, so that it is not taken for a new one.
const KEEP_HINTS: Duration = Duration::from_secs(3600);
const PRUNE_AT_ONCE: i64 = 1000;
const ACCOUNTS_AT_ONCE: usize = 4;
const LONGEST_IDLE: Duration = Duration::from_secs(5);

pub(super) struct Poller {
    commands: Commands,
    every: Duration,
    done_hints: Head,
}

pub(super) fn job_of(account: &str) -> String {
    format!("events:{account}")
}

impl Commands {
    /// Those whose events this region reads.
    pub(super) fn accounts_followed_here(&self) -> Vec<String> {
        let mut accounts = self.provider.iter().flat_map(|it| it.account_names()).collect::<Vec<_>>();
        let home_of = |account: &str| self.homes.owner(provider_events::slot_of(&job_of(account)));
        accounts.retain(|account| home_of(account).is_some_and(|home| *home == *self.membership.region()));
        if self.may_follow_provider() { accounts } else { Vec::new() }
    }
}

impl Poller {
    pub(super) fn new(commands: Commands, every: Duration) -> Self {
        Self { commands, every, done_hints: Head::default() }
    }

    /// Whether more pages are waiting.
    async fn read_page(&self, account: String) -> anyhow::Result<bool> {
        let (commands, job) = (&self.commands, job_of(&account));
        let database = &commands.database;
        let taken = provider_events::take_job(&mut database.background_connection().await?, &job, self.every).await?;
        let Some(position) = taken else { return Ok(false) };
        let overlap = LONGEST_OVERLAP.min(self.every * READINGS_OVERLAPPED);
        let since = position.listed_until.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(overlap);
        let page = async { commands.account(&account)?.list_events(since.as_secs(), &position.cursor).await };
        let (hints, cursor) = page.await.with_context(|| format!("cannot list the events of account {account:?}"))?;
        let (is_last, mut connection) = (cursor.is_empty(), database.background_connection().await?);
        let due_in = if is_last { self.every } else { Duration::ZERO };
        provider_events::store_page(
            &mut connection,
            (&job, &account),
            &hints,
            &Position { cursor, ..position },
            due_in,
        )
        .await?;
        Ok(!is_last)
    }
}

impl Worker for Poller {
    const NAME: &str = "provider events";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let idle = || Pass::IdleFor(until_next_tick(LONGEST_IDLE.min(self.every / 2)));
        let accounts = self.commands.accounts_followed_here();
        if accounts.is_empty() {
            METRICS.provider_events_lag.record(0.0, &[]);
            return Ok(idle());
        }
        let jobs: Vec<_> = accounts.iter().map(|account| job_of(account)).collect();
        let pages = stream::iter(accounts).map(|account| self.read_page(account));
        // One account's trouble holds up no other.
        let pages: Vec<_> = pages.buffer_unordered(ACCOUNTS_AT_ONCE).collect().await;
        let connection = &mut self.commands.database.background_connection().await?;
        METRICS.provider_events_lag.record(provider_events::lag(connection, &jobs).await?, &[]);
        provider_events::prune(connection, &mut self.done_hints, PRUNE_AT_ONCE, KEEP_HINTS).await?;
        let more = pages.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        Ok(if more.contains(&true) { Pass::MoreWaiting } else { idle() })
    }
}
