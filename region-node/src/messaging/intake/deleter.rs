//! Deletes finished messages, up to ten in a call. A call costs about as much as running a command does.

use std::sync::Arc;

use anyhow::anyhow;
use homeward_runtime::Stage;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::MAX_IN_HAND;
use crate::messaging::transports::sqs::{MAX_BATCH, Queue, Received};

/// While this many calls are under way, messages gather for the next.
const MAX_CALLS: usize = 4;

pub(super) struct Deleter(mpsc::Sender<(String, oneshot::Sender<Result<(), String>>)>);

impl Deleter {
    /// Its task ends once it has been dropped.
    pub(super) fn start(queue: Arc<Queue>, stage: &Stage) -> Self {
        let (deleter, mut finished) = mpsc::channel(MAX_IN_HAND);
        let (calls, spawner) = (Arc::new(Semaphore::new(MAX_CALLS)), stage.clone());
        stage.spawn(async move {
            let mut batch: Vec<(_, oneshot::Sender<_>)> = Vec::new();
            while let Some(first) = finished.recv().await {
                let turn = calls.clone().acquire_owned().await;
                batch.push(first);
                batch.extend(std::iter::from_fn(|| finished.try_recv().ok()).take(MAX_BATCH - 1));
                let ((receipts, waiting), queue): ((Vec<_>, Vec<_>), _) = (batch.drain(..).unzip(), queue.clone());
                spawner.spawn(async move {
                    let results = queue.delete(receipts).await;
                    drop(turn);
                    waiting.into_iter().zip(results).for_each(|(group, result)| _ = group.send(result));
                });
            }
        });
        Self(deleter)
    }

    pub(super) async fn delete(&self, message: &Received) -> anyhow::Result<()> {
        let (result, deleted) = oneshot::channel();
        self.0.send((message.receipt.clone(), result)).await?;
        deleted.await?.map_err(|why| anyhow!(why))
    }
}
