//! Runs one batch, a short step at a time, for as long as it is active and this node has its lease.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use homeward_placement::{LetterId, ReplayId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{Replay, ReplayItem, ReplayPlan, ReplayResult, ReplayState},
    peer::{LetterReplayed, ReplayLetter},
};
use opentelemetry::KeyValue;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::Replays;
use crate::{
    call::CallError,
    call::parse_id,
    domain::replay::{Batch, Round},
    messaging::letters::RETRY_AFTER_MS,
    metrics::METRICS,
    store,
};

pub(super) const LEASE: Duration = Duration::from_secs(4);
/// A step starts no message after this, so that a pause or a new rate is soon obeyed.
const STEP: Duration = Duration::from_millis(500);
const MESSAGES_AT_ONCE: usize = 16;

pub(super) struct Run {
    replays: Arc<Replays>,
    id: ReplayId,
    round: Round,
    /// When the rate allows the next message.
    next_turn: Instant,
    /// The end of the wait that the consumer has asked for.
    resume_time: Instant,
    /// The last message of this pass through the selection.
    after: Option<LetterId>,
    /// Where a message of this pass had to wait. Later ones there wait too, because they may be of its order.
    blocked: BTreeSet<Slot>,
    /// Where a command was rehearsed. Later ones there are left out of the sample, because they may need its effect.
    rehearsed: BTreeSet<Slot>,
}

#[derive(Default)]
struct Step {
    results: Vec<ReplayItem>,
    alarm: Option<String>,
    waiting_for: Option<String>,
}

impl Run {
    pub(super) fn new(replays: Arc<Replays>, id: ReplayId) -> Self {
        Self {
            replays,
            id,
            round: Round::default(),
            next_turn: Instant::now(),
            resume_time: Instant::now(),
            after: None,
            blocked: BTreeSet::new(),
            rehearsed: BTreeSet::new(),
        }
    }

    pub(super) async fn while_leased(mut self, holder: Uuid) -> Result<(), CallError> {
        let (replays, id) = (self.replays.clone(), self.id);
        let renew = async || {
            store::replays::renew_lease(&mut replays.database.background_connection().await?, id, holder, LEASE).await
        };
        let keep_lease = async {
            // One miss may be a freeze, or a pause whose last results are still to be stored.
            let mut renewed = Instant::now();
            while renewed.elapsed() < LEASE * 3 / 4 {
                sleep(LEASE / 4).await;
                if matches!(renew().await, Ok(true)) {
                    renewed = Instant::now();
                }
            }
        };
        tokio::select! {
            ended = self.run(holder) => ended,
            () = keep_lease => Err(Refusal::new(Reason::Processing, "the lease was lost").into()),
        }
    }

    async fn run(&mut self, holder: Uuid) -> Result<(), CallError> {
        let (replays, id) = (self.replays.clone(), self.id);
        let mut replay = self.store(Step::default(), false).await?;
        // After a pause and a quick resume, the batch is another run's.
        while replay.is_active()
            && store::replays::renew_lease(&mut replays.database.background_connection().await?, id, holder, LEASE)
                .await?
        {
            let plan = replay.plan.clone().unwrap_or_default();
            let _sharing = (plan.rate == 0).then(|| replays.membership.traffic.count_replay());
            let (up_to, most) = match replay.state() {
                ReplayState::Sampling => (ReplayResult::Pending, plan.sample_size.saturating_sub(replay.sampled)),
                _ => (ReplayResult::Rehearsed, plan.batch_size),
            };
            let items = store::replays::items(
                &mut replays.database.background_connection().await?,
                id,
                self.after,
                ReplayResult::Pending..=up_to,
                most as usize,
            )
            .await?;
            let is_exhausted = items.is_empty() && self.blocked.is_empty();
            if items.is_empty() && !is_exhausted {
                if Instant::now() < self.resume_time {
                    sleep(STEP).await;
                    replay = self.store(Step::default(), false).await?;
                    continue;
                }
                // What is left had to wait. The lease runs out, so that other batches get a turn before it is tried again.
                return Ok(());
            }
            self.after = self.after.filter(|_| !is_exhausted);
            let step = self.send(&replay, &plan, &items).await?;
            let state_before = replay.state;
            replay = self.store(step, is_exhausted).await?;
            if replay.state != state_before {
                (self.after, self.blocked, self.rehearsed, self.round) = Default::default();
            }
        }
        Ok(())
    }

    async fn send(&mut self, replay: &Replay, plan: &ReplayPlan, items: &[ReplayItem]) -> Result<Step, Refusal> {
        let replays = self.replays.clone();
        let rate = if plan.rate == 0 { replays.homes.default_replay_rate() } else { plan.rate.into() };
        let (interval, end) = (Duration::from_secs_f64(1.0 / rate), Instant::now() + STEP);
        let topology = replays.membership.topology().unwrap_or_default();
        let to = topology.subscriptions.iter().find(|each| each.name == replay.subscription);
        let send_within = replays.transports.lease(&to.cloned().unwrap_or_default());
        let call = |letter: LetterId| {
            let request = ReplayLetter {
                id: letter.to_string(),
                replay_id: replay.id.clone(),
                consumer_version: plan.consumer_version.clone(),
                is_sample: replay.state() == ReplayState::Sampling,
            };
            let answer = replays.homes.call(letter.slot(), request, Instant::now() + send_within);
            async move { (letter, answer.await) }
        };
        let letters = items.iter().map(|item| parse_id(&item.dead_letter_id)).collect::<Result<Vec<_>, _>>()?;
        let (mut letters, mut step) = (letters.into_iter().peekable(), Step::default());
        let (mut calls, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        // Time in which nothing was sent earns no burst.
        self.next_turn = self.next_turn.max(Instant::now() - interval.min(STEP));
        loop {
            let is_left_out = |letter: &LetterId| {
                self.blocked.contains(&letter.slot())
                    || (replay.subscription.is_empty() && self.rehearsed.contains(&letter.slot()))
            };
            while let Some(skipped) = letters.next_if(is_left_out) {
                self.after = Some(skipped);
            }
            let is_open = step.alarm.is_none() && Instant::now() < end;
            let next = letters
                .peek()
                .copied()
                .filter(|letter| is_open && calls.len() < MESSAGES_AT_ONCE && !busy.contains(&letter.slot()));
            tokio::select! {
                biased;
                Some((letter, answer)) = calls.next() => {
                    busy.remove(&LetterId::slot(letter));
                    self.note(letter, answer, replay, interval, &mut step);
                }
                () = sleep_until(self.next_turn.min(end)), if next.is_some() => if self.next_turn <= Instant::now() {
                    self.after = letters.next();
                    self.next_turn += interval;
                    busy.extend(next.map(LetterId::slot));
                    calls.extend(next.map(call));
                },
                else => return Ok(step),
            }
        }
    }

    fn note(
        &mut self,
        letter: LetterId,
        answer: Result<LetterReplayed, Refusal>,
        replay: &Replay,
        interval: Duration,
        step: &mut Step,
    ) {
        match answer {
            Ok(outcome) => {
                self.next_turn += interval * outcome.released_events;
                self.rehearsed.extend((outcome.result() == ReplayResult::Rehearsed).then_some(letter.slot()));
                let alarm = replay.plan.as_ref().and_then(|plan| self.round.add(plan, replay.selected, &outcome));
                step.alarm = step.alarm.take().or(alarm);
                step.results.push(ReplayItem {
                    dead_letter_id: letter.to_string(),
                    result: outcome.result,
                    detail: outcome.detail,
                });
            }
            Err(refusal) => {
                let asked = refusal.details.get(RETRY_AFTER_MS).and_then(|wait| wait.parse().ok()).unwrap_or(0);
                self.resume_time = self.resume_time.max(Instant::now() + Duration::from_millis(asked));
                self.next_turn = self.next_turn.max(self.resume_time);
                self.blocked.insert(letter.slot());
                step.waiting_for = Some(refusal.message);
            }
        }
    }

    async fn store(&self, Step { results, alarm, waiting_for }: Step, is_exhausted: bool) -> Result<Replay, CallError> {
        let absorb = |batch: &mut Batch<'_>, news: &[ReplayResult]| {
            for result in news {
                let name = result.name().to_lowercase();
                METRICS.replayed_messages.add(1, &[KeyValue::new("result", name)]);
            }
            if batch.replay.is_active() && (waiting_for.is_some() || (!news.is_empty() && self.blocked.is_empty())) {
                batch.replay.waiting_for = waiting_for.unwrap_or_default();
            }
            batch.absorb(news, alarm, is_exhausted);
            Ok(())
        };
        self.replays.edit_replay(self.id, &results, absorb, Instant::now() + LEASE).await
    }
}
