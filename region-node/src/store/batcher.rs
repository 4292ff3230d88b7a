//! Runs concurrent calls of one statement together, so that they share its round trip and its commit.
//!
//! A batch is whatever gathered while the lanes were busy, so an idle node runs a call at once. If one held lock or one
//! bad row fails a batch, it is split until each call has only its own fate. A crash loses only calls that were
//! not answered.

use std::{iter::from_fn, sync::Arc, thread, time::Duration};

use futures::future::{BoxFuture, FutureExt, join_all};
use homeward_runtime::{FairQueue, Party, Stage};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::yield_now,
    time::{Instant, timeout},
};

use super::{Database, StoreError, column};

/// These wait for a place in the next batches. A call weighs one, and one more for each part of a batch's bytes.
const WAITING_ROOM: u32 = 4096;
/// Each call may take a slot lock, and Postgres' default lock table fits 32 sessions of 256.
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;
const WORTH_ANOTHER_LANE: usize = 64;
/// After this the busy lane is taken to be slow, and another opens.
const FOLLOW_FOR: Duration = Duration::from_millis(20);
/// Three splits take the largest batch apart, in far fewer commits than it has calls.
const PARTS_PER_SPLIT: usize = 8;
/// Each waits 100 ms for a held lock. Between them, other calls get the connection.
const LONE_ATTEMPTS: usize = 8;

/// One call of a statement that can serve many at once.
pub(crate) trait Batched: Send + Sync + Sized + 'static {
    type Output: Send;
    const NAME: &'static str;

    /// Calls with the same one wait for the same lock, so they are not run apart.
    fn identity(&self) -> impl Ord;

    fn tenant(&self) -> &str;

    fn bytes(&self) -> usize {
        0
    }

    /// The results are in the order of `batch`.
    fn run(database: &Database, batch: &[&Self]) -> impl Future<Output = Result<Vec<Self::Output>, StoreError>> + Send;
}

pub(crate) struct Batcher<B: Batched> {
    /// Enough to keep every lane full. Any more wait in front of it, where tenants take turns.
    places: FairQueue,
    queue: mpsc::Sender<Queued<B>>,
}

/// How many batches may run at once.
#[derive(Clone)]
pub(super) struct Lanes {
    count: usize,
    free: Arc<Semaphore>,
}

impl Lanes {
    pub(super) fn new(count: usize) -> Self {
        Self { count, free: Arc::new(Semaphore::new(count)) }
    }
}

struct Queued<B: Batched> {
    call: B,
    deadline: Option<Instant>,
    result: oneshot::Sender<Result<B::Output, StoreError>>,
}

impl<B: Batched> Batcher<B> {
    /// With lanes of its own. The stage must outlast every caller.
    pub(crate) fn start(database: &Database, lanes: usize, stage: &Stage) -> Self {
        Self::on(Lanes::new(lanes), database, stage)
    }

    /// The writers of commands and of claims take turns on these.
    pub(crate) fn on_write_lanes(database: &Database, stage: &Stage) -> Self {
        Self::on(database.write_lanes(), database, stage)
    }

    fn on(lanes: Lanes, database: &Database, stage: &Stage) -> Self {
        let places = (lanes.count + 1) * MAX_BATCH;
        let (queue, queued) = mpsc::channel(places);
        let gather = gather(queued, database.clone(), lanes, stage.clone());
        let stop = stage.child_token();
        stage.spawn_essential(B::NAME, async move {
            stop.run_until_cancelled(gather).await;
            stop.cancelled().await;
        });
        Self { places: FairQueue::new(places as u32, WAITING_ROOM), queue }
    }

    /// A call with a deadline is shed under overload. One with none waits its turn.
    pub(crate) async fn call(&self, call: B, deadline: Option<Instant>) -> Result<B::Output, StoreError> {
        let (tenant, weight) = (Party::of(call.tenant()), 1 + (call.bytes() * MAX_BATCH / MAX_BATCH_BYTES) as u32);
        let behind = |_| StoreError::Shed("the home's database is behind with its work");
        let _place = match deadline {
            Some(deadline) => self.places.enter(tenant, weight, deadline).await.map_err(behind)?,
            None => self.places.wait(tenant, weight).await,
        };
        let (result, answer) = oneshot::channel();
        // It is full only of calls that were given up.
        let room = self.queue.reserve().await.map_err(|_| StoreError::Shed("the node is stopping"))?;
        room.send(Queued { call, deadline, result });
        answer.await.map_err(|_| StoreError::Shed("the deadline passed in the home's queue for its database"))?
    }
}

impl<B: Batched> Queued<B> {
    fn is_awaited(&self, now: Instant) -> bool {
        self.deadline.is_none_or(|deadline| deadline > now) && !self.result.is_closed()
    }
}

async fn gather<B: Batched>(mut queued: mpsc::Receiver<Queued<B>>, database: Database, lanes: Lanes, stage: Stage) {
    while let Some(first) = queued.recv().await {
        // Much of a statement's cost is fixed, so a few calls do better to follow a busy lane than to open another.
        if queued.len() < WORTH_ANOTHER_LANE {
            let _ = timeout(FOLLOW_FOR, lanes.free.acquire_many(lanes.count as u32)).await;
        }
        let Ok(lane) = lanes.free.clone().acquire_owned().await else { return };
        // Where cores are short, a small batch gives way to the processes that bring more calls. A free core loses no time.
        if (1..WORTH_ANOTHER_LANE).contains(&queued.len()) {
            thread::yield_now();
            yield_now().await;
        }
        // Calls that have already reached the node, and wait only for their turn on a core, join this batch.
        yield_now().await;
        let mut bytes = first.call.bytes();
        let mut batch = vec![first];
        while batch.len() < MAX_BATCH && bytes < MAX_BATCH_BYTES {
            let Ok(next) = queued.try_recv() else { break };
            bytes += next.call.bytes();
            batch.push(next);
        }
        let now = Instant::now();
        // Under overload, work that nobody waits for would crowd out work that can still be answered.
        batch.retain(|queued| queued.is_awaited(now));
        if !batch.is_empty() {
            stage.spawn(run_together(database.clone(), batch, lane));
        }
    }
}

async fn run_together<B: Batched>(database: Database, batch: Vec<Queued<B>>, lane: OwnedSemaphorePermit) {
    let result = B::run(&database, &column(&batch, |queued| &queued.call)).await;
    drop(lane);
    if may_be_one_calls_fault(&result) {
        split(&database, by_identity(batch)).await;
    } else {
        answer(batch, result);
    }
}

fn may_be_one_calls_fault<T>(result: &Result<T, StoreError>) -> bool {
    matches!(result, Err(StoreError::Contended | StoreError::Rejected(_) | StoreError::Unstorable))
}

/// Each of `groups` has one identity.
fn split<B: Batched>(database: &Database, mut groups: Vec<Vec<Queued<B>>>) -> BoxFuture<'_, ()> {
    let size = groups.len().div_ceil(PARTS_PER_SPLIT);
    let parts = from_fn(|| (!groups.is_empty()).then(|| groups.drain(..size.min(groups.len())).collect()));
    join_all(parts.map(|part| run_part(database, part))).map(drop).boxed()
}

async fn run_part<B: Batched>(database: &Database, mut groups: Vec<Vec<Queued<B>>>) {
    if groups.len() == 1 {
        return run_alone(database, groups.remove(0)).await;
    }
    let turn = database.turn_to_run_alone().await;
    let calls: Vec<_> = groups.iter().flatten().map(|queued| &queued.call).collect();
    let result = B::run(database, &calls).await;
    drop(turn);
    if may_be_one_calls_fault(&result) {
        split(database, groups).await;
    } else {
        answer(groups.into_iter().flatten().collect(), result);
    }
}

async fn run_alone<B: Batched>(database: &Database, same: Vec<Queued<B>>) {
    let mut result = Err(StoreError::Contended);
    for _ in 0..LONE_ATTEMPTS {
        let _turn = database.turn_to_run_alone().await;
        if same.iter().any(|queued| queued.is_awaited(Instant::now())) {
            result = B::run(database, &column(&same, |queued| &queued.call)).await;
        }
        if !matches!(result, Err(StoreError::Contended)) {
            break;
        }
    }
    answer(same, result);
}

fn by_identity<B: Batched>(mut batch: Vec<Queued<B>>) -> Vec<Vec<Queued<B>>> {
    batch.sort_by(|a, b| a.call.identity().cmp(&b.call.identity()));
    let mut groups: Vec<Vec<Queued<B>>> = Vec::new();
    for queued in batch {
        match groups.last_mut() {
            Some(group) if group[0].call.identity() == queued.call.identity() => group.push(queued),
            _ => groups.push(vec![queued]),
        }
    }
    groups
}

fn answer<B: Batched>(batch: Vec<Queued<B>>, results: Result<Vec<B::Output>, StoreError>) {
    // The calls are dropped first, so that their callers get back sole ownership of what they shared.
    let callers: Vec<_> = batch.into_iter().map(|queued| queued.result).collect();
    // A send fails only when nobody is left to tell.
    match results {
        Ok(results) => callers.into_iter().zip(results).for_each(|(caller, result)| _ = caller.send(Ok(result))),
        Err(error) => callers.into_iter().for_each(|caller| _ = caller.send(Err(error.clone()))),
    }
}
