//! Replay batches, as their slot's home keeps and runs them. `domain::replay` has the rules.
//!
//! One node at a time runs a batch, and calls each dead letter's own home, so its rate holds for the whole cluster.
//! Every result is stored, so after a crash or a move another node goes on where it stopped.

mod run;

use std::{sync::Arc, time::Duration};

use homeward_client::Homes;
use homeward_placement::ReplayId;
use homeward_proto::{
    Reason, Refusal,
    admin::{
        ChangeReplayRequest, ChangeReplayResponse, GetReplayRequest, GetReplayResponse, Replay, ReplayItem,
        ReplayResult,
    },
    peer::{Done, ScanReplays, ScannedReplays, StoreReplay},
};
use homeward_runtime::{Pass, Worker, until_next_tick};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use uuid::Uuid;

use self::run::{LEASE, Run};
use super::transports::Transports;
use crate::{
    call::CallContext,
    call::CallError,
    call::{parse_id, parse_optional_id},
    domain::replay::Batch,
    ownership::membership::Membership,
    ownership::slot_wait::SlotWait,
    store::{self, Database, Head, replays::Locked},
};

const ITEMS_PER_PAGE: usize = 500;
/// On one node. Others wait their turn.
const MAX_RUNS: usize = 4;
const RECHECK_STOP_EVERY: Duration = Duration::from_millis(100);
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Replays {
    database: Database,
    homes: Homes,
    membership: Arc<Membership>,
    transports: Arc<Transports>,
}

impl Replays {
    pub(super) fn new(
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        transports: Arc<Transports>,
    ) -> Self {
        Self { database, homes, membership, transports }
    }

    pub(crate) async fn store(&self, request: StoreReplay, deadline: Instant) -> Result<Done, CallError> {
        let replay = request.replay.unwrap_or_default();
        let id = parse_id(&replay.id)?;
        let letters: Vec<_> = request.letter_ids.iter().flat_map(|id| Uuid::from_slice(id)).collect();
        let mut connection = SlotWait::new(&self.database, id.slot(), deadline).begin().await?;
        store::replays::insert(&mut connection, id, &replay, &letters).await?;
        connection.commit().await?;
        Ok(Done {})
    }

    pub(crate) async fn change(
        &self,
        request: ChangeReplayRequest,
        context: CallContext<'_>,
    ) -> Result<ChangeReplayResponse, CallError> {
        let (id, mut changed) = (parse_id(&request.id)?, false);
        let obey =
            |batch: &mut Batch<'_>, _: &[ReplayResult]| batch.obey(context.actor, &request).map(|it| changed = it);
        let mut replay = self.edit_replay(id, &[], obey, context.deadline).await?;
        let give_up = Instant::now() + context.deadline.saturating_duration_since(Instant::now()) * 3 / 4;
        while replay.stopping.is_some() && Instant::now() < give_up {
            sleep(RECHECK_STOP_EVERY).await;
            replay = self.edit_replay(id, &[], |_, _| Ok(()), context.deadline).await?;
        }
        Ok(ChangeReplayResponse { replay: Some(replay), was_already_so: !changed })
    }

    pub(crate) async fn get(&self, request: GetReplayRequest) -> Result<GetReplayResponse, CallError> {
        let (id, after) = (parse_id(&request.id)?, parse_optional_id(&request.page_token)?);
        let limit = if request.with_items { ITEMS_PER_PAGE } else { 0 };
        let mut connection = self.database.background_connection().await?;
        connection.begin_snapshot().await?;
        let replay = store::replays::get(&mut connection, id).await?;
        let results = match request.only_failed {
            true => ReplayResult::Failed..=ReplayResult::FailedRehearsal,
            false => ReplayResult::Pending..=ReplayResult::Skipped,
        };
        let items = store::replays::items(&mut connection, id, after, results, limit).await?;
        connection.commit().await?;
        let last = items.last().filter(|_| items.len() == ITEMS_PER_PAGE);
        let next_page_token = last.map(|item| item.dead_letter_id.clone()).unwrap_or_default();
        Ok(GetReplayResponse { replay: Some(replay?.ok_or_else(|| no_such_replay(id))?), items, next_page_token })
    }

    pub(crate) async fn scan(&self, scan: ScanReplays) -> Result<ScannedReplays, CallError> {
        let before = parse_optional_id(&scan.before_id)?;
        let mut found = store::replays::scan(&mut self.database.background_connection().await?, &scan, before).await?;
        for replay in &mut found.replays {
            replay.history.clear();
            replay.groups.clear();
            replay.plan.get_or_insert_default().filter.get_or_insert_default().ids.clear();
        }
        Ok(found)
    }

    /// The only way that a batch changes: lock, store `results`, `edit` with those that were news, commit.
    async fn edit_replay(
        &self,
        id: ReplayId,
        results: &[ReplayItem],
        edit: impl FnOnce(&mut Batch<'_>, &[ReplayResult]) -> Result<(), Refusal>,
        deadline: Instant,
    ) -> Result<Replay, CallError> {
        let mut connection = SlotWait::new(&self.database, id.slot(), deadline).begin().await?;
        let Locked { mut replay, now, is_leased } =
            store::replays::lock(&mut connection, id).await?.ok_or_else(|| no_such_replay(id))?;
        let news = store::replays::record(&mut connection, id, results).await?;
        let (level, default_rate) = (self.membership.database_level(), self.homes.default_replay_rate());
        let mut batch = Batch { replay: &mut replay, now, level, is_leased, default_rate };
        batch.catch_up();
        let edited = edit(&mut batch, &news);
        store::replays::update(&mut connection, id, &replay).await?;
        connection.commit().await?;
        edited?;
        Ok(replay)
    }
}

fn no_such_replay(id: ReplayId) -> Refusal {
    Refusal::new(Reason::NotFound, format!("there is no replay {id}"))
}

/// Takes up the batches that no node is running.
pub(crate) struct Replayer {
    replays: Arc<Replays>,
    runs: JoinSet<()>,
    head: Head,
}

impl Replayer {
    pub(crate) fn new(replays: Arc<Replays>) -> Self {
        Self { replays, runs: JoinSet::new(), head: Head::default() }
    }
}

impl Worker for Replayer {
    const NAME: &str = "replayer";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        while self.runs.try_join_next().is_some() {}
        if self.runs.len() >= MAX_RUNS || !self.replays.membership.has_writable_slots() {
            return Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY)));
        }
        let holder = Uuid::new_v4();
        let taken = store::replays::take_due(
            &mut self.replays.database.background_connection().await?,
            &mut self.head,
            holder,
            LEASE,
        )
        .await?;
        let Some(id) = taken else { return Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY))) };
        let run = Run::new(self.replays.clone(), id);
        self.runs.spawn(async move {
            if let Err(why) = run.while_leased(holder).await {
                tracing::info!(replay = %id, %why, "left a replay until its lease ends");
            }
        });
        Ok(Pass::MoreWaiting)
    }
}
