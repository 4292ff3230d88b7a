//! Takes commands from an SQS FIFO queue, and has each run at its home.
//!
//! A message is deleted only after its command's final state, or its dead letter, is committed. A crash in between
//! brings it back, and its idempotency key alone decides that it has no second effect.

mod group;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use homeward_runtime::{Pass, Stage, Worker};
use tokio::sync::Semaphore;

use self::group::Group;
use crate::{
    Messaging,
    metrics::METRICS,
    transports::sqs::{MAX_BATCH, Received},
};

/// Messages that one node holds at once. Each may have 1 MiB.
const MAX_IN_HAND: usize = 100;
const NOT_READY_REST: Duration = Duration::from_millis(250);

pub(crate) struct Intake {
    messaging: Arc<Messaging>,
    queue_url: String,
    stage: Stage,
    room: Arc<Semaphore>,
}

impl Intake {
    pub(crate) fn start(messaging: Arc<Messaging>, stage: &Stage) -> anyhow::Result<()> {
        if let Some(queue_url) = messaging.settings.command_queue.clone() {
            homeward_gateway::check_queue_url(&queue_url)
                .map_err(|fault| anyhow::anyhow!("`command_queue` {fault}"))?;
            let (membership, room) = (messaging.membership.clone(), Arc::new(Semaphore::new(MAX_IN_HAND)));
            stage.drive(membership.unless_a_copy(Self { messaging, queue_url, stage: stage.clone(), room }));
        }
        Ok(())
    }
}

impl Worker for Intake {
    const NAME: &str = "intake";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Messaging { homes, transports, settings, .. } = &*self.messaging;
        if homes.check_reaches_any().is_err() {
            return Ok(Pass::IdleFor(NOT_READY_REST));
        }
        let mut room = self.room.clone().acquire_many_owned(MAX_BATCH as u32).await?;
        let queue = Arc::new(transports.queues.open(&self.queue_url).await?);
        let mut groups = BTreeMap::<String, Vec<Received>>::new();
        for message in queue.receive(settings.queue_visibility).await? {
            METRICS.receive_count.record(message.receive_count.into(), &[]);
            METRICS.visibility_timeouts.add((message.receive_count > 1).into(), &[]);
            groups.entry(message.group.clone()).or_default().push(message);
        }
        for messages in groups.into_values() {
            let share = room.split(messages.len());
            let group =
                Group { messaging: self.messaging.clone(), queue: queue.clone(), stop: self.stage.child_token() };
            self.stage.spawn(async move {
                group.work_through(&messages).await;
                drop(share);
            });
        }
        Ok(Pass::MoreWaiting)
    }
}
