//! `homeward subscription`.

mod backfill;
pub(crate) mod words;

use homeward_proto::admin::{
    ChangeSubscriptionRequest, ChangeSubscriptionResponse, ListSubscriptionsRequest, ListSubscriptionsResponse, Names,
    Subscription, SubscriptionUpdate, Transport, change_subscription_request::Change,
};

use crate::{
    input::{Consent, Why},
    output::{page_notes, printable, printable_lines},
    remote::Remote,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send new events to a webhook or a queue; --type chooses which
    Add {
        /// A URL that takes signed POST requests
        #[arg(long, value_name = "URL", required_unless_present = "queue", conflicts_with = "queue")]
        webhook: Option<String>,
        /// An Amazon SQS FIFO queue
        #[arg(long, value_name = "URL")]
        queue: Option<String>,
        /// Permit http:// off loopback
        #[arg(long)]
        allow_http: bool,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        target: Target,
    },
    /// Change a subscription. New types and tenants apply to new events, and the rest to waiting ones too
    Update {
        /// The new URL of its webhook or queue
        #[arg(long)]
        url: Option<String>,
        /// Undo --tenant
        #[arg(long, conflicts_with = "tenant")]
        all_tenants: bool,
        #[command(flatten)]
        details: Details,
        #[command(flatten)]
        target: Target,
    },
    /// Let a subscription's events wait
    Pause(Target),
    /// Go on after a pause
    Resume(Target),
    /// Send past events to a new or rebuilt consumer, with their own ids
    Backfill(backfill::Args),
    /// End a subscription, drop its waiting events, and close its dead letters
    Remove(Target),
    /// List the subscriptions, with their state and what is waiting for each
    List(Remote),
}

#[derive(clap::Args)]
pub(crate) struct Details {
    /// The types to send, such as created,refunded, or all [default: created, failed, cancelled, shipped and delivered]
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    r#type: Vec<String>,
    /// Send only this tenant's events; repeat for more [default: every tenant's]
    #[arg(long, value_name = "TENANT")]
    tenant: Vec<String>,
    /// How often an event may fail by its own fault; 0 for the nodes' setting
    #[arg(long, value_name = "ATTEMPTS")]
    max_attempts: Option<u32>,
    /// The wait after an event's first failure; 0s for the nodes' setting
    #[arg(long, value_name = "DURATION", value_parser = parse_milliseconds)]
    retry_backoff: Option<u32>,
    /// How long the consumer may take to accept an event; 0s for the nodes' setting
    #[arg(long, value_name = "DURATION", value_parser = parse_milliseconds)]
    timeout: Option<u32>,
    /// The most events a second, from all nodes together; 0 for no limit
    #[arg(long, value_name = "EVENTS")]
    rate: Option<u32>,
    /// Which of the nodes' webhook secrets signs its events [default: default]
    #[arg(long, value_name = "NAME")]
    secret_name: Option<String>,
    /// The version that the consumer runs. A replay for another one pauses
    #[arg(long, value_name = "VERSION")]
    consumer_version: Option<String>,
    /// Where a replay's sample goes, in isolation
    #[arg(long, value_name = "URL")]
    canary: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The subscription's name
    name: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    let set_paused = |target: &Target, paused| {
        Change::Update(SubscriptionUpdate {
            name: target.name.clone(),
            paused: Some(paused),
            ..SubscriptionUpdate::default()
        })
    };
    match command {
        Command::Add { webhook, queue, allow_http, details, target } => {
            let subscription = Subscription {
                name: target.name.clone(),
                transport: if webhook.is_some() { Transport::Webhook } else { Transport::Sqs }.into(),
                url: webhook.or(queue).unwrap_or_default(),
                event_types: details.r#type,
                tenant_ids: details.tenant,
                max_attempts: details.max_attempts.unwrap_or_default(),
                retry_backoff_ms: details.retry_backoff.unwrap_or_default(),
                timeout_ms: details.timeout.unwrap_or_default(),
                rate: details.rate.unwrap_or_default(),
                secret_name: details.secret_name.unwrap_or_default(),
                consumer_version: details.consumer_version.unwrap_or_default(),
                canary_url: details.canary.unwrap_or_default(),
                allow_http,
                ..Subscription::default()
            };
            let plan = format!(
                "Send new events to {}. Tenants: {}.",
                subscription.url,
                words::tenants(&subscription.tenant_ids)
            );
            target.change(Change::Add(subscription), &plan).await
        }
        Command::Update { url, all_tenants, details, target } => {
            let given = |names: Vec<String>| (!names.is_empty()).then_some(Names { names });
            let update = SubscriptionUpdate {
                name: target.name.clone(),
                url,
                secret_name: details.secret_name,
                consumer_version: details.consumer_version,
                canary_url: details.canary,
                paused: None,
                event_types: given(details.r#type),
                tenant_ids: given(details.tenant).or(all_tenants.then(Names::default)),
                max_attempts: details.max_attempts,
                retry_backoff_ms: details.retry_backoff,
                timeout_ms: details.timeout,
                rate: details.rate,
            };
            target
                .change(Change::Update(update), "Change it. Its waiting events stay, and go by the new settings.")
                .await
        }
        Command::Backfill(args) => backfill::run(args).await,
        Command::Pause(target) => target.change(set_paused(&target, true), "Let its events wait.").await,
        Command::Resume(target) => target.change(set_paused(&target, false), "Send its events again.").await,
        Command::Remove(target) => {
            let ListSubscriptionsResponse { subscriptions: all, gaps, .. } = list(&target.remote).await?;
            let own = all
                .into_iter()
                .find(|status| status.subscription.as_ref().is_some_and(|each| each.name == target.name));
            let backlog = own.and_then(|status| status.backlog).unwrap_or_default();
            let (events, uncounted) = (backlog.undelivered(), page_notes(&gaps, ""));
            let plan =
                format!("Remove it, drop {events} undelivered events for good, and close its dead letters.{uncounted}");
            target.change(Change::Remove(target.name.clone()), &plan).await
        }
        Command::List(remote) => remote.show(&list(&remote).await?, words::list),
    }
}

impl Target {
    async fn change(&self, change: Change, plan: &str) -> anyhow::Result<()> {
        self.remote.show(&self.ask_for(change, plan).await?, |response| {
            let gaps =
                response.gaps.iter().map(|gap| format!("\nNot in force everywhere yet: {}", printable_lines(gap)));
            if response.changed { "Done." } else { "That is already so; nothing was changed." }.to_owned()
                + &gaps.collect::<String>()
        })
    }

    async fn ask_for(&self, change: Change, plan: &str) -> anyhow::Result<ChangeSubscriptionResponse> {
        let Self { name, consent, why, remote } = self;
        consent.ask(&format!("Subscription {}: {}", printable(name), printable_lines(plan)), "Go ahead?")?;
        let request =
            ChangeSubscriptionRequest { change: Some(change), reason: why.reason.clone(), ..Default::default() };
        remote.check_understood([&request]).await?;
        remote.answer(remote.admin().await?.change_subscription(request).await)
    }
}

/// Rounded up, so that a short time is refused and not taken for zero.
fn parse_milliseconds(text: &str) -> Result<u32, humantime::DurationError> {
    Ok(humantime::parse_duration(text)?.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u32::MAX))
}

async fn list(remote: &Remote) -> anyhow::Result<ListSubscriptionsResponse> {
    remote.answer(remote.admin().await?.list_subscriptions(ListSubscriptionsRequest {}).await)
}
