//! The sending end of one stream of a link.

use futures::{Stream, stream};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    task::yield_now,
};

use super::{FairQueue, Party};

const MOST_SMALL_MESSAGES: usize = 256;
const MOST_LARGE_MESSAGES: usize = 2;

pub struct Lane<T> {
    queue: Sender<T>,
    turns: Option<FairQueue>,
}

impl<T> Lane<T> {
    /// Parties take turns in one for large messages, so that one party's backlog costs another only a message or two.
    pub fn new(is_for_large: bool) -> (Self, impl Stream<Item = T>) {
        let (queue, messages) = mpsc::channel(if is_for_large { MOST_LARGE_MESSAGES } else { MOST_SMALL_MESSAGES });
        (Self { queue, turns: is_for_large.then(|| FairQueue::new(1, 0)) }, in_bursts(messages))
    }

    /// False if the stream has ended.
    pub async fn send(&self, party: Party, message: T) -> bool {
        let _turn = match &self.turns {
            Some(turns) => Some(Box::pin(turns.wait(party, 1)).await),
            None => None,
        };
        self.queue.send(message).await.is_ok()
    }
}

/// The queue's messages. After a wait for one, the tasks that are ready get their turn first, so that what they send
/// shares its system call. Otherwise tokio would run the receiver as soon as one sender had woken it.
fn in_bursts<T>(queue: Receiver<T>) -> impl Stream<Item = T> {
    stream::unfold(queue, |mut queue| async move {
        let had_to_wait = queue.is_empty();
        let message = queue.recv().await?;
        if had_to_wait {
            yield_now().await;
        }
        Some((message, queue))
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::StreamExt;
    use tokio::spawn;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn messages_of_tasks_that_are_ready_together_arrive_together() {
        let first_burst = spawn(async {
            let (sender, queue) = mpsc::channel(8);
            for number in 0..8 {
                let sender = sender.clone();
                spawn(async move { sender.send(number).await });
            }
            pin!(in_bursts(queue).ready_chunks(8)).next().await
        });
        assert_eq!(first_burst.await.unwrap().unwrap().len(), 8);
    }
}
