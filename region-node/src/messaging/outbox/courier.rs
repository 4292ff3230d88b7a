//! One node's deliveries to one subscription. Each turn stores the results that have come in, and takes more.

use std::{sync::Arc, time::Duration};

use homeward_placement::LetterId;
use homeward_proto::{
    admin::{DeadLetter, ErrorClass, Subscription},
    peer::StoreLetter,
};
use homeward_runtime::{Pass, Worker};
use opentelemetry::KeyValue;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::Outbox;
use crate::{
    domain::Failure,
    messaging::transports::{Outgoing, Sent, Transports},
    metrics::METRICS,
    store::{
        self,
        deliveries::{Delivery, Setback},
    },
};

/// Under load, so that one commit serves many events. An idle courier starts at once.
const SHORTEST_TURN: Duration = Duration::from_millis(20);
/// For retries, and for events that another node or a move brought.
const POLL_EVERY: Duration = Duration::from_millis(250);
/// Longer than a default freeze. After that the slot has moved, and its new home sends the event again.
const KEEP_RESULT_FOR: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A shorter one expires nothing, or a consumer's restart would bury a backlog that grew old while it was paused.
const LASTING_OUTAGE: Duration = Duration::from_secs(600);

pub(super) struct Courier {
    outbox: Arc<Outbox>,
    subscription_id: u64,
    new_events: watch::Receiver<()>,
    sending: JoinSet<Vec<(Delivery, Sent)>>,
    /// Deliveries that are in `sending` or in `unstored`.
    in_hand: usize,
    unstored: Vec<(Delivery, Next, Instant)>,
    /// While the subscription cannot be reached: when to try one event again, and how long the rest before that is.
    outage: Option<(Instant, Duration)>,
    unreachable_since: Option<Instant>,
}

enum Next {
    Finish,
    Retry(Duration, String),
    Bury(Failure),
}

impl Worker for Courier {
    const NAME: &str = "courier";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let topology = self.outbox.membership.topology().unwrap_or_default();
        let Some(subscription) = topology.subscription(self.subscription_id) else {
            return Ok(Pass::IdleFor(POLL_EVERY));
        };
        let start = Instant::now();
        self.new_events.mark_unchanged();
        while let Some(results) = self.sending.try_join_next() {
            self.judge(results?);
        }
        self.store_results(subscription, &topology.cluster_id).await?;
        let room = if subscription.paused { 0 } else { self.room() };
        let taken = if room > 0 { self.take(subscription, &topology.cluster_id, room).await? } else { 0 };
        sleep_until(start + SHORTEST_TURN).await;
        let has_room = room > taken;
        tokio::select! {
            Some(results) = self.sending.join_next() => self.judge(results?),
            _ = self.new_events.changed(), if has_room => {}
            () = sleep(POLL_EVERY) => {}
        }
        Ok(Pass::MoreWaiting)
    }
}

impl Courier {
    pub(super) fn new(outbox: Arc<Outbox>, subscription_id: u64) -> Self {
        let new_events = outbox.database.watch_events();
        Self {
            outbox,
            subscription_id,
            new_events,
            sending: JoinSet::new(),
            in_hand: 0,
            unstored: Vec::new(),
            outage: None,
            unreachable_since: None,
        }
    }

    fn room(&self) -> usize {
        let most = match self.outage {
            Some((until, _)) => usize::from(Instant::now() >= until),
            None => self.outbox.deliveries_at_once,
        };
        most.saturating_sub(self.in_hand)
    }

    async fn take(&mut self, to: &Subscription, cluster_id: &str, room: usize) -> anyhow::Result<usize> {
        let Outbox { database, transports, .. } = &*self.outbox;
        let taken =
            store::deliveries::take(&mut database.relay_connection().await?, to.id, room, transports.lease()).await?;
        let with_message = |delivery: Delivery| {
            let event = &delivery.event;
            let message = Outgoing {
                event_id: event.id(),
                order_id: event.order.id.clone(),
                deduplication_id: event.id(),
                traceparent: event.traceparent.clone(),
                payload: event.payload(cluster_id)?,
            };
            anyhow::Ok((delivery, message))
        };
        let (count, shared) = (taken.len(), Arc::new(to.clone()));
        let messages = taken.into_iter().map(with_message).collect::<Result<_, _>>()?;
        for (deliveries, request) in Transports::into_requests(to, messages) {
            let (outbox, to) = (self.outbox.clone(), shared.clone());
            self.sending.spawn(async move {
                let (start, results) = (Instant::now(), outbox.transports.send(&to, &to.url, &request).await);
                let aged = |delivery: Delivery| delivery.older_by(start.elapsed());
                deliveries.into_iter().map(aged).zip(results).collect()
            });
        }
        self.in_hand += count;
        Ok(count)
    }

    fn judge(&mut self, results: Vec<(Delivery, Sent)>) {
        let (Outbox { retries, max_age, .. }, now) = (&*self.outbox, Instant::now());
        for (mut delivery, sent) in results {
            let outage = self.outage.take();
            self.unreachable_since =
                matches!(sent, Sent::Unreachable(_)).then(|| self.unreachable_since.unwrap_or(now));
            let is_lasting = self.unreachable_since.is_some_and(|since| now - since >= (*max_age).min(LASTING_OUTAGE));
            let next = match sent {
                Sent::Accepted | Sent::Duplicate => {
                    METRICS.message_latency.record(delivery.age.as_secs_f64(), &[KeyValue::new("direction", "out")]);
                    Next::Finish
                }
                Sent::Failed(failure) => {
                    delivery.attempts += 1;
                    match retries.after(&failure, delivery.attempts, rand::random()) {
                        Some(backoff) => Next::Retry(backoff, failure.text),
                        None => Next::Bury(failure),
                    }
                }
                // With no rest, because the events after it are likely to be as old.
                Sent::Unreachable(why) if is_lasting && delivery.age > *max_age => {
                    Next::Bury(Failure::new(ErrorClass::Expired, "UNREACHABLE", &why))
                }
                Sent::Unreachable(why) => {
                    let rest = outage.map_or(retries.first_backoff, |(_, last)| last * 2).min(LONGEST_REST);
                    self.outage = outage.filter(|&(until, _)| now < until).or(Some((now + rest, rest)));
                    Next::Retry(Duration::ZERO, why)
                }
            };
            self.unstored.push((delivery, next, now));
        }
    }

    /// Keeps the results that the fence refused, for the next turn.
    async fn store_results(&mut self, subscription: &Subscription, cluster_id: &str) -> anyhow::Result<()> {
        let (mut made, mut setbacks, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (delivery, next, _) in &self.unstored {
            let (error, retry_in, failure) = match next {
                Next::Finish => {
                    made.push(delivery);
                    continue;
                }
                Next::Retry(backoff, why) => (why, Some(*backoff), None),
                Next::Bury(failure) => (&failure.text, None, Some(failure)),
            };
            setbacks.push(Setback { delivery, error, retry_in });
            failures.push(failure);
        }
        let Outbox { database, .. } = &*self.outbox;
        let (mut finished_in, mut set_back_in) = (Vec::new(), Vec::new());
        if !made.is_empty() {
            finished_in =
                store::deliveries::finish(&mut database.relay_connection().await?, subscription.id, &mut made).await?;
        }
        if !setbacks.is_empty() {
            let mut connection = database.relay_connection().await?;
            connection.begin().await?;
            let changed;
            (set_back_in, changed) = store::deliveries::set_back(&mut connection, subscription.id, &setbacks).await?;
            let dead = changed.into_iter().filter_map(|index| Some((setbacks[index].delivery, failures[index]?)));
            let letters: Result<Vec<_>, _> =
                dead.map(|(delivery, failure)| letter(subscription, cluster_id, delivery, failure)).collect();
            store::letters::insert(&mut connection, &letters?).await?;
            connection.commit().await?;
        }
        let before = self.unstored.len();
        self.unstored.retain(|(delivery, next, since)| {
            let stored_in = if matches!(next, Next::Finish) { &finished_in } else { &set_back_in };
            !stored_in.contains(&delivery.order_id.slot().into()) && since.elapsed() < KEEP_RESULT_FOR
        });
        self.in_hand -= before - self.unstored.len();
        Ok(())
    }
}

fn letter(
    to: &Subscription,
    cluster_id: &str,
    delivery: &Delivery,
    failure: &Failure,
) -> anyhow::Result<(LetterId, StoreLetter)> {
    let Delivery { event, order_id, attempts, .. } = delivery;
    let id = LetterId::generate(order_id.slot(), event.time);
    let heading = DeadLetter { subscription: to.name.clone(), attempts: *attempts, ..event.heading() };
    let letter = Some(failure.clone().into_letter(id, heading));
    Ok((id, StoreLetter { letter, payload: event.payload(cluster_id)?, subscription_id: to.id }))
}
