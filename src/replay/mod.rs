//! `homeward replay`.

mod words;

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use homeward_proto::{
    admin::{
        ChangeReplayRequest, CreateReplayRequest, GetReplayRequest, GetReplayResponse, ListReplaysRequest,
        ReplayAction, ReplayPlan, ReplayState,
    },
    counted,
};
use indicatif::{ProgressBar, ProgressStyle};

pub(crate) use self::words::{batch_facts, state};
use crate::{
    dlq::Filter,
    input::{Consent, Why},
    output::printable_lines,
    remote::{Remote, is_final},
};

const POLL_EVERY: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Freeze a selection of dead letters as a batch. Nothing is sent until someone else approves it
    Create(Box<Create>),
    /// Let someone else's batch run: first its sample, and if that passes, the rest
    Approve(Change),
    /// Turn someone's batch down
    Reject(Change),
    /// List the batches, newest first
    List {
        /// Continue an earlier listing
        #[arg(long)]
        page_token: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show one batch, or list them all
    Status(Status),
    /// Stop a batch for now
    Pause(Change),
    /// Go on after a pause. If the sample has not passed, a new one goes first
    Resume(Change),
    /// Stop a batch for good. What it has not sent stays a dead letter
    Cancel(Change),
    /// Change how fast a batch runs
    SetRate {
        #[command(flatten)]
        change: Change,
        /// Messages a second; 0 for the default, unless that is faster
        #[arg(help_heading = "Arguments")]
        rate: u32,
    },
}

#[derive(clap::Args)]
pub(crate) struct Create {
    /// Why, for the approver and the audit log
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// The batch pauses unless the consumer has this version [default: the one that it has now]
    #[arg(long, value_name = "VERSION")]
    consumer_version: Option<String>,
    /// Messages a second in the whole cluster [default: a tenth of normal traffic, and at least 20]
    #[arg(long, value_name = "MESSAGES")]
    rate: Option<u32>,
    /// The thresholds apply to each run of this many messages
    #[arg(long, value_name = "MESSAGES", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: u32,
    /// How many messages go first, and must all pass
    #[arg(long, value_name = "MESSAGES", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,
    /// Pause when more than this share fails again
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    max_failures: u32,
    /// Pause when more than this share had already had its effect
    #[arg(long, value_name = "PERCENT", default_value_t = 50)]
    max_duplicates: u32,
    /// Pause when the consumer's mean latency is above this
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    max_latency: humantime::Duration,
    /// Whatever is left by then is not sent
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    expires_in: humantime::Duration,
    /// Any name for this proposal. With the same one again, no second batch is made
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    request_id: String,
    /// Show the preview, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(crate) struct Change {
    /// The batch's id
    id: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(crate) struct Status {
    /// The batch's id
    id: Option<String>,
    /// Also list each message's result
    #[arg(long, requires = "id")]
    messages: bool,
    /// List only the messages that failed
    #[arg(long, requires = "id")]
    failed: bool,
    /// Follow the batch while it runs; fails unless it runs to its end and no message fails
    #[arg(long, requires = "id")]
    watch: bool,
    /// Continue an earlier listing
    #[arg(long)]
    page_token: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create(create) => create.run().await,
        Command::Status(status) => status.run().await,
        Command::Approve(change) => change.run(ReplayAction::Approve, 0, "Approve it?").await,
        Command::Reject(change) => change.run(ReplayAction::Reject, 0, "Reject it?").await,
        Command::List { page_token, remote } => list(&remote, page_token.unwrap_or_default()).await,
        Command::Pause(change) => change.run(ReplayAction::Pause, 0, "Pause it?").await,
        Command::Resume(change) => change.run(ReplayAction::Resume, 0, "Resume it?").await,
        Command::Cancel(change) => change.run(ReplayAction::Cancel, 0, "Cancel it?").await,
        Command::SetRate { change, rate } => {
            change.run(ReplayAction::SetRate, rate, &format!("Set its rate to {rate}?")).await
        }
    }
}

async fn list(remote: &Remote, page_token: String) -> anyhow::Result<()> {
    remote
        .show(&remote.answer(remote.admin().await?.list_replays(ListReplaysRequest { page_token }).await)?, words::list)
}

impl Create {
    async fn run(self) -> anyhow::Result<()> {
        let plan = ReplayPlan {
            filter: Some(self.filter.into()),
            consumer_version: self.consumer_version.unwrap_or_default(),
            rate: self.rate.unwrap_or_default(),
            batch_size: self.batch_size,
            sample_size: self.sample,
            max_failure_percent: Some(self.max_failures),
            max_duplicate_percent: Some(self.max_duplicates),
            max_latency_ms: self.max_latency.as_millis().clamp(1, u32::MAX.into()) as u32,
            expire_time: Some(
                SystemTime::now().checked_add(*self.expires_in).context("--expires-in is too long")?.into(),
            ),
            reason: self.reason,
        };
        let (remote, mut admin) = (&self.remote, self.remote.admin().await?);
        let request = CreateReplayRequest { plan: Some(plan), dry_run: true, ..CreateReplayRequest::default() };
        let preview = remote.answer(admin.create_replay(request.clone()).await)?;
        if self.dry_run {
            return remote
                .show(&preview, |preview| words::preview(preview) + "\nThis was a dry run; nothing was changed.");
        }
        self.consent.ask(&words::preview(&preview), "Propose this batch?")?;
        let has_request_id = !self.request_id.is_empty();
        let request = CreateReplayRequest {
            dry_run: false,
            selection: preview.selection,
            request_id: self.request_id,
            ..request
        };
        remote.check_understood([&request]).await?;
        let created = admin.create_replay(request).await;
        let is_unsure = !has_request_id && created.as_ref().is_err_and(|status| !is_final(status));
        let advice =
            if is_unsure { ", but only if `homeward replay list` shows that the batch was not stored" } else { "" };
        remote.show(&remote.answer(created).map_err(|error| anyhow!("{error}{advice}"))?, |created| {
            let replay = created.replay.clone().unwrap_or_default();
            format!(
                "Proposed {}. Someone else must now run: homeward replay approve {}",
                counted(replay.selected, "dead letter"),
                replay.id
            )
        })
    }
}

impl Change {
    async fn run(self, action: ReplayAction, rate: u32, question: &str) -> anyhow::Result<()> {
        let Self { id, consent, why, remote } = self;
        let mut admin = remote.admin().await?;
        let now = remote
            .answer(admin.get_replay(GetReplayRequest { id: id.clone(), ..GetReplayRequest::default() }).await)?;
        consent.ask(&words::batch(&now.replay.unwrap_or_default()), question)?;
        let request = ChangeReplayRequest { id, action: action.into(), rate, reason: why.reason, ..Default::default() };
        remote.show(&remote.answer(admin.change_replay(request).await)?, |changed| {
            let replay = changed.replay.clone().unwrap_or_default();
            let follow = format!(" To follow it: homeward replay status {} --watch", replay.id);
            format!("The batch is {}.{}", words::state(&replay), if replay.is_active() { &*follow } else { "" })
        })
    }
}

impl Status {
    async fn run(self) -> anyhow::Result<()> {
        let Self { id, messages, failed, watch, page_token, remote } = self;
        let page_token = page_token.unwrap_or_default();
        let Some(id) = id else { return list(&remote, page_token).await };
        let mut admin = remote.admin().await?;
        let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?);
        let request = GetReplayRequest { id, with_items: messages || failed, only_failed: failed, page_token };
        remote.check_understood([&request]).await?;
        let status: GetReplayResponse = loop {
            let status = remote.answer(admin.get_replay(request.clone()).await)?;
            let Some(replay) = status.replay.as_ref().filter(|replay| watch && replay.is_active()) else {
                break status;
            };
            bar.set_length(replay.selected.into());
            bar.set_position(replay.finished().into());
            bar.set_message(printable_lines(&format!("{} {}", words::state(replay), replay.waiting_for)));
            tokio::time::sleep(POLL_EVERY).await;
        };
        bar.finish_and_clear();
        remote.show(&status, words::status)?;
        let replay = status.replay.unwrap_or_default();
        ensure!(
            !watch || (replay.state() == ReplayState::Done && replay.failed == 0),
            "the batch has not finished, or some messages failed"
        );
        Ok(())
    }
}
