//! Commits concurrent commands together.
//!
//! A batch is whatever gathered while the lanes were busy, so an idle node writes at once.
//! A crash loses only commands that were not answered, and their callers retry.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use homeward_proto::{Reason, Refusal};
use homeward_runtime::Stage;
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::yield_now,
    time::{Instant, timeout},
};

use crate::{
    declined::Declined,
    domain::NewOrder,
    metrics::METRICS,
    store::{self, Database, StoreError, orders::Written},
};

const MAX_QUEUED: usize = 4096;
/// A queue that takes longer than this keeps only one batch. A longer one would do no more, and answer too late.
const MAX_QUEUE_WAIT: Duration = Duration::from_millis(500);
/// Each command may take a slot lock, and Postgres' default lock table fits 32 sessions of 256.
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;
const WORTH_ANOTHER_LANE: usize = 64;
/// After this the busy lane is taken to be slow, and another opens.
const FOLLOW_FOR: Duration = Duration::from_millis(20);
/// Each waits 100 ms for a held key. Between them, other keys get the connection.
const LONE_ATTEMPTS: usize = 8;

pub(super) struct Writer {
    queue: mpsc::Sender<Queued>,
    is_behind: Arc<AtomicBool>,
}

struct Queued {
    new: Box<NewOrder>,
    arrival: Instant,
    deadline: Instant,
    result: oneshot::Sender<Result<(Box<NewOrder>, Written), StoreError>>,
}

#[derive(Clone)]
struct Lane {
    database: Database,
    retention: Duration,
    /// Shared by all lanes, so that held keys can never take the connections of batches or of reads.
    lone_writes: Arc<Semaphore>,
    /// Whether the last batch held only retries, as batches do after an outage.
    expects_replays: Arc<AtomicBool>,
}

impl Writer {
    pub(super) fn start(database: Database, retention: Duration, stage: &Stage) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let lone_writes = Arc::new(Semaphore::new(database.lone_writes()));
        let lane = Lane { database, retention, lone_writes, expects_replays: Arc::default() };
        let is_behind = Arc::<AtomicBool>::default();
        let (stop, gather) = (stage.child_token(), gather(queued, is_behind.clone(), lane, stage.clone()));
        stage.spawn_essential("order writer", async move {
            // The queue closes when the last caller has drained, which is before this stage stops.
            stop.run_until_cancelled(gather).await;
            stop.cancelled().await;
        });
        Self { queue, is_behind }
    }

    /// Hands the order back with the result, to save a copy.
    pub(super) async fn write(
        &self,
        new: Box<NewOrder>,
        deadline: Instant,
    ) -> Result<(Box<NewOrder>, Written), Declined> {
        let (result, written) = oneshot::channel();
        let shed = |why| Refusal::new(Reason::Overloaded, why);
        if self.is_behind.load(Relaxed) && MAX_QUEUED - self.queue.capacity() >= MAX_BATCH {
            return Err(shed("the home's database is behind with its writes").into());
        }
        let command = Queued { new, arrival: Instant::now(), deadline, result };
        self.queue.try_send(command).map_err(|_| shed("the home's write queue is full"))?;
        Ok(written.await.map_err(|_| shed("the deadline passed in the home's write queue"))??)
    }
}

async fn gather(mut queued: mpsc::Receiver<Queued>, is_behind: Arc<AtomicBool>, lane: Lane, stage: Stage) {
    let lanes = lane.database.write_lanes();
    let free_lanes = Arc::new(Semaphore::new(lanes));
    while let Some(first) = queued.recv().await {
        // Much of a commit's cost is fixed, so a few commands do better to follow a busy lane than to open another.
        if queued.len() < WORTH_ANOTHER_LANE {
            let _ = timeout(FOLLOW_FOR, free_lanes.acquire_many(lanes as u32)).await;
        }
        let Ok(permit) = free_lanes.clone().acquire_owned().await else { return };
        // Commands that have already reached the node, and wait only for their turn on a core, join this batch.
        yield_now().await;
        let mut bytes = first.new.order.encoded_len();
        let mut batch = vec![first];
        while batch.len() < MAX_BATCH && bytes < MAX_BATCH_BYTES {
            let Ok(next) = queued.try_recv() else { break };
            bytes += next.new.order.encoded_len();
            batch.push(next);
        }
        let now = Instant::now();
        is_behind.store(now - batch[0].arrival > MAX_QUEUE_WAIT && !queued.is_empty(), Relaxed);
        // Under overload, work that nobody waits for would crowd out work that can still be answered.
        batch.retain(|command| command.deadline > now);
        if !batch.is_empty() {
            METRICS.batch_size.record(batch.len() as u64, &[]);
            stage.spawn(lane.clone().write(batch, permit));
        }
    }
}

impl Lane {
    async fn write(self, batch: Vec<Queued>, permit: OwnedSemaphorePermit) {
        let result = self.commit(&batch).await;
        drop(permit);
        match result {
            // One held key or one bad row fails the statement. Apart, each key has only its own fate.
            Err(StoreError::Contended | StoreError::Rejected(_) | StoreError::Unstorable) => {
                join_all(by_key(batch).into_iter().map(|same_key| self.write_alone(same_key))).await;
            }
            result => answer(batch, result),
        }
    }

    async fn write_alone(&self, same_key: Vec<Queued>) {
        let mut result = Err(StoreError::Contended);
        for _ in 0..LONE_ATTEMPTS {
            let _turn = self.lone_writes.acquire().await;
            if same_key.iter().any(|command| command.deadline > Instant::now()) {
                result = self.commit(&same_key).await;
            }
            if !matches!(result, Err(StoreError::Contended)) {
                break;
            }
        }
        answer(same_key, result);
    }

    async fn commit(&self, batch: &[Queued]) -> Result<Vec<Written>, StoreError> {
        let orders: Vec<_> = batch.iter().map(|command| &*command.new).collect();
        let (mut connection, expects_replays) =
            (self.database.batch_connection().await?, self.expects_replays.load(Relaxed));
        let written = store::orders::create(&mut connection, &orders, self.retention, expects_replays).await?;
        self.expects_replays.store(written.iter().all(|each| matches!(each, Written::KeyExists(_))), Relaxed);
        self.database.announce_events();
        Ok(written)
    }
}

fn by_key(mut batch: Vec<Queued>) -> Vec<Vec<Queued>> {
    batch.sort_by(|a, b| a.new.identity().cmp(&b.new.identity()));
    let mut groups: Vec<Vec<Queued>> = Vec::new();
    for command in batch {
        match groups.last_mut() {
            Some(group) if group[0].new.identity() == command.new.identity() => group.push(command),
            _ => groups.push(vec![command]),
        }
    }
    groups
}

fn answer(batch: Vec<Queued>, result: Result<Vec<Written>, StoreError>) {
    // A send fails only at shutdown, when nobody is left to tell.
    match result {
        Ok(results) => batch.into_iter().zip(results).for_each(|(command, written)| {
            let _ = command.result.send(Ok((command.new, written)));
        }),
        Err(error) => batch.into_iter().for_each(|command| {
            let _ = command.result.send(Err(error.clone()));
        }),
    }
}
