//! Ends what is past its retention, and measures what is left.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use homeward_placement::AuditId;
use homeward_proto::{admin::AuditEntry, letters_in_words};
use homeward_runtime::{Pass, Worker, telemetry::AUDIT};
use tokio::time::Instant;

use super::{LETTERS_AT_ONCE, Letters};
use crate::{
    metrics::{DEPTHS, Depths},
    store::{self, Connection, StoreError},
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const NOT_READY_REST: Duration = Duration::from_millis(500);
const ACTOR: &str = "retention";
const LIMIT: i64 = LETTERS_AT_ONCE as i64;

pub(crate) struct Janitor {
    letters: Arc<Letters>,
    retention: Duration,
    next_count: Instant,
}

impl Janitor {
    pub(crate) fn new(letters: Arc<Letters>, retention: Duration) -> Self {
        Self { letters, retention, next_count: Instant::now() }
    }

    /// The audit entry commits with the discard, so that nothing vanishes silently.
    async fn discard_overdue(&self, connection: &mut Connection) -> Result<usize, StoreError> {
        let retention = self.retention;
        let overdue = store::letters::overdue(connection, retention, LIMIT).await?;
        if overdue.is_empty() {
            return Ok(0);
        }
        let reason = format!("open for longer than {}", humantime::format_duration(retention));
        connection.begin().await?;
        let discarded = self.letters.discard_in(connection, &overdue, ACTOR, &reason).await?;
        let Some(first) = discarded.first() else { return connection.commit().await.map(|()| 0) };
        let id = AuditId::generate(first.slot(), SystemTime::now());
        let entry = AuditEntry {
            id: id.to_string(),
            time: Some(id.create_time().into()),
            actor: ACTOR.to_owned(),
            authenticated: true,
            action: "dlq.expire".to_owned(),
            detail: letters_in_words(&discarded),
            reason,
            result: "OK".to_owned(),
            ..AuditEntry::default()
        };
        store::audit::append(connection, id, &entry).await?;
        connection.commit().await?;
        let AuditEntry { actor, action, detail, reason, result, .. } = &entry;
        tracing::info!(target: AUDIT, actor, action, detail, reason, result, "dead letters expired");
        Ok(discarded.len())
    }
}

impl Worker for Janitor {
    const NAME: &str = "message janitor";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Letters { database, membership, .. } = &*self.letters;
        let Some(topology) = membership.topology() else { return Ok(Pass::IdleFor(NOT_READY_REST)) };
        let connection = &mut database.letter_connection().await?;
        if Instant::now() >= self.next_count {
            let backlogs = store::deliveries::backlogs(connection).await?;
            let named = backlogs
                .into_iter()
                .filter_map(|(id, backlog)| Some((topology.subscription(id)?.name.clone(), backlog)));
            let (letters, replays) =
                (store::letter_scans::depths(connection).await?, store::replays::unfinished(connection).await?);
            *DEPTHS.lock() = Depths { outbox: named.collect(), letters, replays };
            self.next_count = Instant::now() + LOOK_EVERY;
        }
        if !membership.has_writable_slots() {
            return Ok(Pass::IdleFor(LOOK_EVERY));
        }
        let ended = [
            self.discard_overdue(connection).await?,
            store::letters::prune(connection, self.retention, LIMIT).await?,
            store::deliveries::prune_removed(connection, LIMIT).await?,
            store::inbox::prune(connection, LIMIT).await?,
        ];
        Ok(if ended.iter().any(|&count| count > LETTERS_AT_ONCE / 2) {
            Pass::MoreWaiting
        } else {
            Pass::IdleFor(LOOK_EVERY)
        })
    }
}
