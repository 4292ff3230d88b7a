use std::{
    net::SocketAddr,
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use homeward_client::ClusterSettings;
use homeward_gateway::GatewaySettings;
use homeward_runtime::ProcessSettings;

use crate::{domain::Retries, store::retention::Kind};

const SIMULATOR_SECRET: &str = "sk_test_simulator";
const MAX_RETENTION: Duration = Duration::from_secs(100 * 31_557_600);

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub(crate) cluster: ClusterSettings,
    #[command(flatten)]
    pub(crate) gateway: GatewaySettings,

    /// Where to serve routers and other nodes
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7105")]
    pub(crate) peer_listen: SocketAddr,

    #[command(flatten)]
    pub(crate) database: DatabaseSettings,

    /// Take calls only while no other node of the region can. For a node beside a standby, far from the primary
    #[arg(long)]
    pub(crate) spare: bool,

    /// How long a new key replays its answer. It must outlast every caller's retries
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_retention)]
    pub(crate) key_retention: Duration,

    /// How long a move may close a slot to writes before it is aborted. Calls wait 3s, then answer PROCESSING
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_freeze_timeout)]
    pub(crate) freeze_timeout: Duration,

    #[command(flatten)]
    pub process: ProcessSettings,
    #[command(flatten)]
    pub(crate) payments: PaymentSettings,

    #[command(flatten)]
    pub(crate) messages: MessageSettings,

    #[command(flatten)]
    pub(crate) retention: RetentionSettings,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Retention (what is not set is kept for good)")]
pub(crate) struct RetentionSettings {
    /// Delete events that are older than this, once they are delivered
    #[arg(long, value_name = "DURATION", value_parser = parse_retention)]
    event_retention: Option<Duration>,

    /// Delete the progress of commands that finished longer ago than this. Their keys stay
    #[arg(long, value_name = "DURATION", value_parser = parse_retention)]
    command_retention: Option<Duration>,

    /// Delete timelines whose last step is older than this
    #[arg(long, value_name = "DURATION", value_parser = parse_retention)]
    timeline_retention: Option<Duration>,

    /// Delete delivered, cancelled and failed orders that have not changed for this long, once their keys have expired
    #[arg(long, value_name = "DURATION", value_parser = parse_retention)]
    order_retention: Option<Duration>,
}

impl RetentionSettings {
    pub(crate) fn that_are_set(&self) -> impl Iterator<Item = (Kind, Duration)> {
        let all = [
            (Kind::Events, self.event_retention),
            (Kind::Commands, self.command_retention),
            (Kind::Timelines, self.timeline_retention),
            (Kind::Orders, self.order_retention),
        ];
        all.into_iter().filter_map(|(kind, length)| Some((kind, length?)))
    }
}

/// What the command engine takes from the others.
#[derive(Clone, Copy)]
pub(crate) struct CommandSettings<'a> {
    pub(crate) payments: &'a PaymentSettings,
    pub(crate) key_retention: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Events and queues")]
pub(crate) struct MessageSettings {
    /// A key that signs webhooks. Give a name twice to sign with both while you replace one
    #[arg(long, value_name = "[NAME=]whsec_KEY", value_delimiter = ',')]
    pub(crate) webhook_secret: Vec<String>,

    /// How long a webhook or a queue may take to accept an event
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_short_wait)]
    pub(crate) delivery_timeout: Duration,

    /// Events that this node sends to one subscription at once. Each 16 KiB of an order counts as one more
    #[arg(long, value_name = "EVENTS", default_value = "128", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(crate) deliveries_at_once: u16,

    /// How often a message may fail by its own fault before it becomes a dead letter
    #[arg(long, value_name = "ATTEMPTS", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100))]
    pub(crate) max_attempts: u32,

    /// The wait after a message's first failure. It doubles with each one
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_wait)]
    pub(crate) retry_backoff: Duration,

    /// How long an event waits for a subscription that keeps failing
    #[arg(long, value_name = "DURATION", default_value = "3d", value_parser = parse_retention)]
    pub(crate) delivery_max_age: Duration,

    /// How long a dead letter stays open, and then how long it is kept
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = parse_retention)]
    pub(crate) dead_letter_retention: Duration,

    /// An SQS FIFO queue to take commands from. Whoever can send to it can act for any tenant
    #[arg(long, value_name = "URL")]
    pub(crate) command_queue: Option<String>,

    /// How long the queue hides a command from other nodes if this one falls silent
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_short_wait)]
    pub(crate) queue_visibility: Duration,
}

impl MessageSettings {
    pub(crate) fn retries(&self) -> Retries {
        Retries { max_attempts: self.max_attempts, first_backoff: self.retry_backoff }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Payments")]
pub(crate) struct PaymentSettings {
    /// The provider's secret key. Without it, orders with a payment are refused
    #[arg(long, value_name = "KEY")]
    pub(crate) payments_secret: Option<String>,

    /// The secret key of a further account. Orders remember its name. A Connect id alone keeps following that account
    #[arg(long, value_name = "NAME=KEY", value_delimiter = ',')]
    pub(crate) payments_account: Vec<String>,

    /// A tenant's own account: one of those names, or the id of a Stripe Connect account; repeat for more
    #[arg(long, value_name = "TENANT=ACCOUNT", value_delimiter = ',')]
    pub(crate) payments_account_for: Vec<String>,

    /// The base of Stripe's API, or of one like it
    #[arg(long, value_name = "URL", default_value = "https://api.stripe.com")]
    pub(crate) payments_url: String,

    /// Tell the provider that the customer is away, and has agreed to be charged so. Fewer saved cards then need them
    #[arg(long)]
    pub(crate) payments_off_session: bool,

    /// How long a call to the provider may take once it is sent, and how long it may wait to be sent
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_wait)]
    pub(crate) payments_timeout: Duration,

    /// Calls to the provider at once; more wait their turn
    #[arg(long, value_name = "CALLS", default_value = "1000")]
    pub(crate) payments_max_calls: NonZeroU16,

    /// The provider's limit on calls a second to one endpoint of one account. The cluster's nodes share it
    /// [default: 25, or no limit with the simulator of `homeward dev`]
    #[arg(long, value_name = "CALLS")]
    payments_rate: Option<NonZeroU32>,

    /// Its limit on calls a second to one account [default: four times `payments_rate`]
    #[arg(long, value_name = "CALLS")]
    payments_account_rate: Option<NonZeroU32>,

    /// How often to read each account's events, for refunds, disputes and ended holds
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_wait)]
    pub(crate) payments_poll_every: Duration,

    /// Where to take the provider's webhooks, which bring its events sooner
    #[arg(long, value_name = "IP:PORT", requires = "payments_webhook_secret")]
    pub(crate) payments_webhook_listen: Option<SocketAddr>,

    /// A secret that signs them; repeat for more
    #[arg(long, value_name = "whsec_KEY", value_delimiter = ',')]
    pub(crate) payments_webhook_secret: Vec<String>,

    /// How long before a hold expires its order gets the event `hold_expiring`
    #[arg(long, value_name = "DURATION", default_value = "1d", value_parser = parse_retention)]
    pub(crate) hold_warning: Duration,

    /// How often to compare the last day's orders with the provider
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_wait)]
    pub(crate) reconcile_every: Duration,

    /// How long a command waits for a silent node before another takes it over
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_wait)]
    pub(crate) lease: Duration,

    /// No payment is confirmed later than this after its order was accepted. It is also the deadline for 3-D Secure
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_wait)]
    pub(crate) confirm_within: Duration,

    /// No refund of a RefundOrder is sent, or sent again, later than this after it was accepted
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_refund_window)]
    pub(crate) refund_within: Duration,
}

impl PaymentSettings {
    /// Calls a second to one endpoint, and to one account. The defaults are Stripe's.
    pub(crate) fn rate_limits(&self) -> (f64, f64) {
        let usual = if self.payments_secret.as_deref() == Some(SIMULATOR_SECRET) { f64::from(u32::MAX) } else { 25.0 };
        let to_endpoint = self.payments_rate.map_or(usual, |rate| rate.get().into());
        (to_endpoint, self.payments_account_rate.map_or(4.0 * to_endpoint, |rate| rate.get().into()))
    }
}

#[derive(clap::Args)]
pub(crate) struct DatabaseSettings {
    /// This region's Postgres. With standbys, name every host; the node finds the primary
    #[arg(long, value_name = "URL")]
    pub(crate) database_url: String,

    /// Batches of commands that may be committing at once
    #[arg(long, value_name = "BATCHES", default_value = "2", value_parser = clap::value_parser!(u8).range(1..=16))]
    pub(crate) write_lanes: u8,

    /// Leave the schema to `homeward migrate`, and serve nothing until that has run
    #[arg(long)]
    pub(crate) skip_migrations: bool,
}

fn parse_retention(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_secs(1), MAX_RETENTION)
}

fn parse_freeze_timeout(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_millis(100), Duration::from_secs(20))
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_millis(100), Duration::from_secs(24 * 3600))
}

/// The provider remembers a key for a day.
fn parse_refund_window(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_millis(100), Duration::from_secs(20 * 3600))
}

fn parse_short_wait(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_secs(1), Duration::from_secs(600))
}

fn duration_within(text: &str, least: Duration, most: Duration) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let bounds =
        || format!("must be from {} to {}", humantime::format_duration(least), humantime::format_duration(most));
    (least..=most).contains(&duration).then_some(duration).ok_or_else(bounds)
}
