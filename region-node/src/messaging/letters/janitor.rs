//! Ends what is past its retention or has lost its subscription, and measures what is left.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use homeward_placement::{AuditId, LetterId};
use homeward_proto::{admin::AuditEntry, letters_in_words, peer::Topology};
use homeward_runtime::{Pass, Worker, telemetry::AUDIT};
use tokio::time::Instant;

use super::{LETTERS_AT_ONCE, Letters};
use crate::{
    metrics::{DEPTHS, Depths, next_count},
    store::{self, Connection, Head, StoreError},
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const NOT_READY_REST: Duration = Duration::from_millis(500);
/// A move, or a send that was under way, can bring more.
const RECHECK_REMOVED_EVERY: Duration = Duration::from_secs(30);
const LIMIT: i64 = LETTERS_AT_ONCE as i64;

pub(crate) struct Janitor {
    letters: Arc<Letters>,
    retention: Duration,
    next_count: Instant,
    /// Of open dead letters, closed ones, and the inbox.
    heads: [Head; 3],
    /// The topology version at which removed subscriptions were last found to have left nothing, and when.
    all_pruned: Option<(u64, Instant)>,
}

/// Who discards dead letters without being asked, what the audit log calls that, and why.
struct Cause<'a> {
    actor: &'a str,
    action: &'a str,
    reason: String,
}

impl Janitor {
    pub(crate) fn new(letters: Arc<Letters>, retention: Duration) -> Self {
        Self { letters, retention, next_count: Instant::now(), heads: Default::default(), all_pruned: None }
    }

    async fn end_what_is_old(&mut self, connection: &mut Connection) -> Result<usize, StoreError> {
        let ([open, closed, inbox], retention) = (&mut self.heads, self.retention);
        let pruned = store::letters::prune(connection, closed, retention, LIMIT).await?
            + store::inbox::prune(connection, inbox, LIMIT).await?;
        let overdue = store::letters::overdue(connection, open, retention, LIMIT).await?;
        let reason = format!("open for longer than {}", humantime::format_duration(retention));
        Ok(pruned
            + self.discard(connection, &overdue, Cause { actor: "retention", action: "dlq.expire", reason }).await?)
    }

    async fn end_what_was_removed(&mut self, connection: &mut Connection, version: u64) -> Result<usize, StoreError> {
        if self.all_pruned.is_some_and(|(at, time)| at == version && time.elapsed() < RECHECK_REMOVED_EVERY) {
            return Ok(0);
        }
        let (orphaned, reason) =
            (store::letters::orphaned(connection, LIMIT).await?, "its subscription was removed".to_owned());
        let ended =
            self.discard(connection, &orphaned, Cause { actor: "removal", action: "dlq.discard", reason }).await?
                + store::backlogs::prune_removed(connection, LIMIT).await?;
        self.all_pruned = (ended == 0 && orphaned.is_empty()).then(|| (version, Instant::now()));
        Ok(ended)
    }

    /// The audit entry commits with the discard, so that nothing vanishes silently.
    async fn discard(
        &self,
        connection: &mut Connection,
        ids: &[LetterId],
        Cause { actor, action, reason }: Cause<'_>,
    ) -> Result<usize, StoreError> {
        if ids.is_empty() {
            return Ok(0);
        }
        connection.begin().await?;
        let discarded = self.letters.discard_in(connection, ids, actor, &reason).await?;
        let Some(first) = discarded.first() else { return connection.commit().await.map(|()| 0) };
        let id = AuditId::generate(first.slot(), SystemTime::now());
        let entry = AuditEntry {
            id: id.to_string(),
            time: Some(id.create_time().into()),
            actor: actor.to_owned(),
            authenticated: true,
            action: action.to_owned(),
            detail: letters_in_words(&discarded),
            reason,
            result: "OK".to_owned(),
            ..AuditEntry::default()
        };
        store::audit::append(connection, id, &entry).await?;
        connection.commit().await?;
        let AuditEntry { actor, action, detail, reason, result, .. } = &entry;
        tracing::info!(target: AUDIT, actor, action, detail, reason, result, "dead letters were discarded");
        Ok(discarded.len())
    }
}

impl Worker for Janitor {
    const NAME: &str = "message janitor";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let letters = self.letters.clone();
        let Some(topology) = letters.membership.topology() else { return Ok(Pass::IdleFor(NOT_READY_REST)) };
        let connection = &mut letters.database.background_connection().await?;
        if Instant::now() >= self.next_count {
            let (start, depths) = (Instant::now(), count(connection, &topology).await);
            self.next_count = next_count(start);
            *DEPTHS.lock() = depths?;
        }
        if !letters.membership.has_writable_slots() {
            return Ok(Pass::IdleFor(LOOK_EVERY));
        }
        let ended =
            self.end_what_is_old(connection).await? + self.end_what_was_removed(connection, topology.version).await?;
        Ok(if ended > LETTERS_AT_ONCE / 2 { Pass::MoreWaiting } else { Pass::IdleFor(LOOK_EVERY) })
    }
}

async fn count(connection: &mut Connection, topology: &Topology) -> Result<Depths, StoreError> {
    let backlogs = store::backlogs::count(connection, topology).await?.into_iter();
    Ok(Depths {
        outbox: backlogs.filter_map(|(id, backlog)| Some((topology.subscription(id)?.name.clone(), backlog))).collect(),
        letters: store::letter_scans::depths(connection).await?,
        replays: store::replays::unfinished(connection).await?,
    })
}
