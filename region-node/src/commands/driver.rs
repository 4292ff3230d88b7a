//! Takes one command as far as it can go: commit, effect, decide, and again.
//!
//! The lease only keeps nodes out of each other's way. What makes a stale driver harmless is that every commit is
//! conditional on the command's version, and that an effect starts only after its decision's commit.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use homeward_proto::{Reason, Refusal, admin::Transition};
use homeward_runtime::{
    Share,
    telemetry::{Trace, child, trace_id},
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{Commands, news::report};
use crate::{
    call::CallError,
    domain::{
        Command, Commit, Decision, Effect, Observation, Operation,
        lifecycle::{decide, news},
    },
    metrics::METRICS,
    ownership::slot_wait::SlotWait,
    store::{
        StoreError,
        commands::{Aged, Renewal},
        save::{Outcome, Save},
    },
};

/// Why a driver no longer has its command.
pub(super) enum Lost {
    /// Someone else has it now.
    TakenOver,
    /// It could not be saved. Recovery takes it when the lease ends.
    Unsaved(CallError),
}

pub(super) struct Driver {
    pub(super) commands: Commands,
    /// Shared only while a batch has it.
    pub(super) command: Arc<Command>,
    actor: String,
    /// The command's age at `since`.
    age: Duration,
    since: (Instant, SystemTime),
}

impl Driver {
    pub(super) fn new(commands: &Commands, (command, age): Aged, actor: &str) -> Self {
        let since = (Instant::now(), SystemTime::now());
        Self { commands: commands.clone(), command: Arc::new(command), actor: actor.to_owned(), age, since }
    }

    pub(super) fn command_mut(&mut self) -> &mut Command {
        Arc::make_mut(&mut self.command)
    }

    pub(super) fn into_command(self) -> Command {
        Arc::unwrap_or_clone(self.command)
    }

    /// For a command whose lease has just been taken.
    pub(super) fn resume(mut self, room: Share) -> oneshot::Receiver<Self> {
        let decision = self.decide(Observation::NewTry);
        self.spawn(decision, room)
    }

    /// Runs in a tracked task, whether or not anyone waits. The result has the command as it was left.
    pub(super) fn spawn(mut self, first: Decision, room: Share) -> oneshot::Receiver<Self> {
        let (result, finished) = oneshot::channel();
        let (trace, name) = (Trace::continuing(&self.command.progress.traceparent), self.command.key.operation.name());
        let (stage, order) = (self.commands.stage.clone(), self.command.order_id);
        let drive = Box::pin(async move {
            match self.run(first).await {
                Ok(()) => drop(result.send(self)),
                Err(Lost::Unsaved(why)) => tracing::warn!(%order, %why, "left a command to recovery"),
                Err(Lost::TakenOver) => tracing::info!(%order, "another node or call has taken a command over"),
            }
            drop(room);
        });
        stage.spawn(trace.run(|| tracing::info_span!(parent: None, "command", otel.name = name), drive));
        finished
    }

    /// Until the command ends or rests.
    pub(super) async fn run(&mut self, mut decision: Decision) -> Result<(), Lost> {
        loop {
            if let Some(commit) = decision.commit {
                self.commit(commit).await?;
            }
            let Some(effect) = decision.effect else { return Ok(()) };
            let observation = self.perform_under_lease(effect).await?;
            decision = self.decide(observation);
        }
    }

    fn decide(&mut self, observation: Observation) -> Decision {
        let is_late = self.is_late();
        decide(self.command_mut(), observation, is_late)
    }

    /// A command that has begun is never shed, or its lease would have to run out.
    async fn commit(&mut self, commit: Commit) -> Result<(), Lost> {
        let (commands, give_up) = (self.commands.clone(), Instant::now() + self.commands.lease);
        let wait = SlotWait::without_caller(&commands.database, self.command.order_id.slot());
        loop {
            match self.try_commit(&commit, None).await {
                Ok(Outcome::Saved) => return Ok(()),
                Ok(Outcome::Stale) => return Err(Lost::TakenOver),
                Ok(Outcome::Fenced) | Err(StoreError::Contended) => {
                    Box::pin(wait.until_worth_retrying()).await.map_err(Lost::Unsaved)?;
                }
                Err(StoreError::Busy) if Instant::now() < give_up => {}
                Err(error) => return Err(Lost::Unsaved(error.into())),
            }
        }
    }

    pub(super) async fn try_commit(
        &mut self,
        commit: &Commit,
        deadline: Option<Instant>,
    ) -> Result<Outcome, StoreError> {
        let writes = self.writes_of(commit);
        let saving = self.commands.writer.call(writes, deadline);
        let outcome = saving.instrument(child(|| tracing::info_span!("commit"))).await?;
        if outcome == Outcome::Saved {
            self.command_mut().note_committed();
            let Command { key, progress, refusal, order_id, .. } = &*self.command;
            match (key.operation, refusal.as_ref().map(Refusal::reason)) {
                (_, Some(Reason::DuplicateReference)) => METRICS.duplicate_references.add(1, &[]),
                // It has had to wait, so its caller may be long gone, and the order can ship again.
                (Operation::Cancel(_), Some(Reason::RefundFailed)) if progress.rests > 0 => {
                    report(*order_id, "refund_failed")
                }
                _ => {}
            }
        }
        Ok(outcome)
    }

    pub(super) fn writes_of(&mut self, commit: &Commit) -> Save {
        let (now, level) = (SystemTime::now(), self.command.level(self.commands.membership.database_level()));
        self.command_mut().prepare_commit(now, level);
        let Self { commands, command, .. } = self;
        let transition = commit.note.clone().map(|note| Transition {
            time: Some(now.into()),
            actor: self.actor.clone(),
            region: commands.membership.region().to_owned(),
            trace_id: trace_id(),
            command: command.key.operation.name().to_owned(),
            idempotency_key: command.key.text.clone(),
            key_state: command.state.into(),
            order_status: command.order.status,
            payment_state: command.order.payment_state,
            note,
        });
        Save {
            command: command.clone(),
            transition,
            due_in: commit.rest_at(level).unwrap_or(commands.lease),
            is_leased: commit.rest.is_none(),
            is_waiting: commit.is_waiting,
            check_time: news::next_check(&command.order, now, commands.hold_warning),
            key_retention: commands.retention,
            level,
        }
    }

    /// Drops the effect if the command is taken meanwhile.
    pub(super) async fn perform_under_lease(&self, effect: Effect) -> Result<Observation, Lost> {
        let Self { commands, command, .. } = self;
        let heartbeat = async {
            loop {
                // By the driver's clock and not the effect's, or a row of short effects would never renew.
                let between = (commands.lease / 3).as_nanos().max(1);
                sleep(Duration::from_nanos_u128(between - self.since.0.elapsed().as_nanos() % between)).await;
                let renewal = Renewal { command: command.clone(), lease: commands.lease };
                // A beat that fails is only missed.
                if matches!(commands.renewals.call(renewal, None).await, Ok(false)) {
                    return Lost::TakenOver;
                }
            }
        };
        tokio::select! {
            biased;
            observation = self.perform(effect) => Ok(observation),
            lost = heartbeat => Err(lost),
        }
    }

    /// By both clocks, because the steady one stands still while a machine sleeps.
    pub(super) fn age(&self) -> Duration {
        self.age + self.since.0.elapsed().max(self.since.1.elapsed().unwrap_or_default())
    }

    /// Whether a confirm, or the refund of a `RefundOrder`, may no longer be sent.
    pub(super) fn is_late(&self) -> bool {
        let is_refund = matches!(self.command.key.operation, Operation::Refund(_));
        self.age() >= if is_refund { self.commands.refund_within } else { self.commands.confirm_within }
    }
}
