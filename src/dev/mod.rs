//! `homeward dev`: runs a local cluster until it is told to stop.

mod banner;
mod drill;

use std::{
    env,
    fmt::Display,
    io::{self, Write},
    num::{NonZeroU8, NonZeroU32},
    path::PathBuf,
    pin::pin,
    time::Duration,
};

use anyhow::Context;
use homeward_runtime::Credentials;
use homeward_testbed::{
    PaymentsEntry,
    cluster::{ClusterOptions, LocalCluster, REGIONS, Restart},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{console::Console, output::print, remote::login_name, share_of_cores};

/// A node is ejected when its probe takes two seconds, and connecting takes two round trips.
const MAX_WAN_DELAY: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    drill: Option<drill::Drill>,
    /// Where to keep the databases, the logs and cluster.json
    #[arg(long, global = true, default_value = ".homeward")]
    dir: PathBuf,
    /// Use the ports from this one to 99 above it
    #[arg(long, value_name = "PORT", default_value_t = 7100)]
    port_base: u16,
    /// Nodes in each region, 1 to 4
    #[arg(long, default_value_t = 1)]
    nodes: usize,
    /// Threads in each router and node [default: an equal share of the cores]
    #[arg(long, value_name = "COUNT")]
    threads: Option<NonZeroU8>,
    /// Also run a fourth region, sa, empty and ready for `homeward region add`
    #[arg(long)]
    spare_region: bool,
    /// Give each region a synchronous standby and a spare node in each of the other two
    #[arg(long)]
    standbys: bool,
    /// Delay traffic between regions by this much in each direction, such as 40ms
    #[arg(long, value_name = "DURATION", value_parser = parse_wan_delay)]
    wan_delay: Option<Duration>,
    /// Use TLS everywhere and require tokens; makes the certificates and the tokens
    #[arg(long)]
    secure: bool,
    /// Keep and serve no metrics, to measure what they cost
    #[arg(long, hide_short_help = true)]
    no_metrics: bool,
    /// Send traces and metrics to this OTLP collector, and trace every call
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
    /// How long a new key replays its answer [default: 30d]
    #[arg(long, value_name = "DURATION")]
    key_retention: Option<humantime::Duration>,
    /// How long a command waits for a silent node before another takes it over [default: 10s]
    #[arg(long, value_name = "DURATION")]
    lease: Option<humantime::Duration>,
    /// A provider with Stripe's API, in place of the simulator
    #[arg(long, value_name = "URL")]
    payments_url: Option<String>,
    /// Its secret key
    #[arg(
        long,
        env = "HOMEWARD_PAYMENTS_SECRET",
        hide_env_values = true,
        value_name = "KEY",
        default_value = "sk_test_homeward"
    )]
    payments_secret: String,
    /// Keep calls to one of the provider's endpoints under this many a second [default: 25, or no limit for the simulator]
    #[arg(long, value_name = "CALLS")]
    payments_rate: Option<NonZeroU32>,
    /// Send the default types of event to this URL, as a subscription named "webhook"
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// The key that signs webhooks [default: a random one, in cluster.json]
    #[arg(long, env = "HOMEWARD_WEBHOOK_SECRET", hide_env_values = true, value_name = "whsec_KEY")]
    webhook_secret: Option<String>,
    /// Take commands from this SQS FIFO queue, with the AWS credentials of the environment
    #[arg(long, value_name = "URL")]
    command_queue: Option<String>,
    /// The directory of initdb and postgres [default: searched for]
    #[arg(long, env = "HOMEWARD_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    if let Some(drill) = args.drill.take() {
        return drill.run(&args.dir).await;
    }
    let mut stop_requested = pin!(stop_signal()?);
    note(format_args!("Starting the regions in {} ...", args.dir.display()));
    let mut cluster = tokio::select! {
        launched = LocalCluster::launch(args.into_options()?) => launched?,
        () = &mut stop_requested => return Ok(()),
    };
    for region in cluster.wiped_regions() {
        note(banner::wiped_warning(&cluster, region));
    }
    let (file, console_port) = (cluster.file(), cluster.take_console_port().context("the console has no port")?);
    let routers: Vec<_> = file.regions.iter().map(|region| region.router.clone()).collect();
    let console = Console::new(&routers, Credentials::read(file.ca_file.as_deref(), None)?, login_name(), Vec::new())?;
    print(banner::ready(&cluster))?;

    tokio::select! {
        never = cluster.supervise(|restart| note(restart_in_words(&cluster, restart))) => match never {},
        served = console.serve(console_port) => served?,
        () = stop_requested => {}
    }
    note("Stopping. The data is kept for the next start.");
    tokio::select! {
        () = cluster.stop() => {}
        // A second signal drops the cluster, which ends it at once.
        () = stop_signal()? => {}
    }
    Ok(())
}

impl Args {
    fn into_options(self) -> anyhow::Result<ClusterOptions> {
        let binary = env::current_exe().context("cannot find this program's own file")?;
        let telemetry =
            self.otlp_endpoint.iter().flat_map(|url| [format!("--otlp-endpoint={url}"), "--trace-ratio=1".to_owned()]);
        let threads =
            self.threads.unwrap_or_else(|| share_of_cores(self.nodes.saturating_add(1).saturating_mul(REGIONS.len())));
        let for_every_server = telemetry.chain([format!("--threads={threads}")]);
        let settings = [
            self.key_retention.map(|retention| format!("--key-retention={retention}")),
            self.lease.map(|lease| format!("--lease={lease}")),
            self.payments_rate.map(|rate| format!("--payments-rate={rate}")),
            Some("--payments-poll-every=2s".to_owned()),
            self.command_queue.map(|url| format!("--command-queue={url}")),
        ];
        Ok(ClusterOptions {
            secure: self.secure,
            console: true,
            finish_upgrade: true,
            metrics: !self.no_metrics,
            provider: self.payments_url.map(|url| PaymentsEntry { url, secret: self.payments_secret }),
            router_flags: for_every_server.clone().collect(),
            nodes: self.nodes,
            spare_region: self.spare_region,
            standbys: self.standbys,
            wan_delay: self.wan_delay,
            node_flags: for_every_server.chain(settings.into_iter().flatten()).collect(),
            webhook: self.webhook,
            webhook_secret: self.webhook_secret,
            postgres_bin: self.postgres_bin,
            ..ClusterOptions::new(binary, self.dir, self.port_base)
        })
    }
}

fn parse_wan_delay(text: &str) -> Result<Duration, String> {
    let delay = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (delay <= MAX_WAN_DELAY)
        .then_some(delay)
        .ok_or_else(|| format!("must be at most {MAX_WAN_DELAY:?}, or the regions would take each other for dead"))
}

/// Listens from the call on, not from the first poll.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn restart_in_words(cluster: &LocalCluster, Restart { member, death, outcome }: Restart) -> String {
    match outcome {
        Ok(()) => format!("{member} ended ({death}) and was restarted; see {}", cluster.log_of(member).display()),
        Err(error) => format!("{member} ended ({death}), and its restart failed: {error:#}"),
    }
}

/// The cluster runs on when nobody reads its messages any more; `eprintln!` would panic.
fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
