use std::{net::SocketAddr, num::NonZeroU16, time::Duration};

use homeward_client::ClusterSettings;
use homeward_gateway::GatewaySettings;
use homeward_runtime::ProcessSettings;

use crate::domain::Retries;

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
}

/// What the command engine takes from the others.
pub(crate) struct CommandSettings<'a> {
    pub(crate) payments: &'a PaymentSettings,
    pub(crate) key_retention: Duration,
    pub(crate) write_lanes: u8,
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

    /// Events that this node sends to one subscription at once
    #[arg(long, value_name = "EVENTS", default_value = "128", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(crate) deliveries_at_once: u16,

    /// How often a message is tried before it becomes a dead letter
    #[arg(long, value_name = "ATTEMPTS", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100))]
    pub(crate) max_attempts: u32,

    /// The wait after a message's first failure. It doubles with each one
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_wait)]
    pub(crate) retry_backoff: Duration,

    /// How long an event waits for a subscription that cannot be reached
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

    /// The base of Stripe's API, or of one like it
    #[arg(long, value_name = "URL", default_value = "https://api.stripe.com")]
    pub(crate) payments_url: String,

    /// Tell the provider that the customer is away, and has agreed to be charged so. Fewer saved cards then need them
    #[arg(long)]
    pub(crate) payments_off_session: bool,

    /// How long one call to the provider may take
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_wait)]
    pub(crate) payments_timeout: Duration,

    /// Calls to the provider at once; more wait their turn, within the timeout
    #[arg(long, value_name = "CALLS", default_value = "1000")]
    pub(crate) payments_max_calls: NonZeroU16,

    /// How long a command waits for a silent node before another takes it over
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_wait)]
    pub(crate) lease: Duration,

    /// No payment is confirmed later than this after its order was accepted
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_wait)]
    pub(crate) confirm_within: Duration,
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

/// Each end checks the copy in statements of at most five seconds.
fn parse_freeze_timeout(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_millis(100), Duration::from_secs(20))
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_millis(100), Duration::from_secs(24 * 3600))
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
