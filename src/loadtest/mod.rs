//! `homeward loadtest`: load, then an audit.

mod chaos;
mod claims;
mod progress;
mod report;

use std::{
    env,
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
    process,
    time::Duration,
};

use anyhow::{Context, ensure};
use homeward_runtime::parse_share;
use homeward_testbed::{
    ClusterFile,
    load::{ClaimOptions, Load, LoadOptions, Record, Verdict, audit},
    simulator::Simulator,
};
use tokio::signal::ctrl_c;
use tokio_util::sync::CancellationToken;

use self::{progress::Progress, report::Report};
use crate::{output::print, remote::KeyFiles};

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: i32 = 130;
/// Of payments, of references and of changes.
const CHAOS_SHARE: f64 = 0.2;
/// Of the paid orders: with a hold, with a challenge, and with refunds.
const CHAOS_SHARE_OF_PAID: f64 = 0.4;
/// For so many callers with orders, one makes claims, and one goes through the proxy.
const CHAOS_CALLERS_PER_CLAIMANT: u16 = 8;
const ONLY_FOR_ORDERS: [&str; 14] = [
    "rate",
    "replays",
    "once",
    "mint",
    "http",
    "payments",
    "holds",
    "challenges",
    "refunds",
    "references",
    "changes",
    "events",
    "whole_life",
    "chaos",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory of a running `homeward dev`
    #[arg(long, default_value = ".homeward")]
    dir: PathBuf,
    /// The cluster.json of any other cluster; without database URLs the audit uses the API
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dir", "chaos"])]
    cluster: Option<PathBuf>,
    /// The tenant that gets the orders, which are not removed afterwards
    #[arg(long, default_value = "loadtest")]
    tenant: String,
    /// How long to start new orders; Ctrl-C goes to the audit sooner
    #[arg(long, default_value = "10s")]
    duration: humantime::Duration,
    /// Orders in flight; with --rate, the most that may be
    #[arg(long, value_name = "ORDERS", default_value = "64")]
    concurrency: NonZeroU16,
    /// Start this many orders a second, and measure latency from when each was due
    #[arg(long, value_name = "ORDERS")]
    rate: Option<NonZeroU32>,
    /// Add cross-region races, lost answers, early deadlines, changed payloads, late replays and reads
    #[arg(long)]
    retries: bool,
    /// After each new order, send this many earlier keys again
    #[arg(long, value_name = "KEYS", default_value_t = 0)]
    replays: u16,
    /// Give an order up at its first error, so that --rate is all that the cluster is offered
    #[arg(long, conflicts_with_all = ["retries", "chaos"])]
    once: bool,
    /// Take keys from MintKeys, so that each order's home is its router's region
    #[arg(long)]
    mint: bool,
    /// Create the orders by HTTP and JSON
    #[arg(long)]
    http: bool,
    /// In place of orders, claim and complete
    #[arg(long, conflicts_with_all = ONLY_FOR_ORDERS)]
    claims: bool,
    /// In place of orders, call a sample service through a proxy for each region, which this starts
    #[arg(long, conflicts_with_all = ONLY_FOR_ORDERS)]
    proxy: bool,
    /// Pay for this share of the orders, with test cards of which a tenth are declined
    #[arg(long, value_name = "0..1", num_args = 0..=1, default_missing_value = "1", value_parser = parse_share)]
    payments: Option<f64>,
    /// Only hold the money for this share of the paid orders
    #[arg(long, value_name = "0..1", num_args = 0..=1, default_missing_value = "1", value_parser = parse_share)]
    holds: Option<f64>,
    /// Have this share of the paid orders pass or fail 3-D Secure, on the simulator's page
    #[arg(long, value_name = "0..1", num_args = 0..=1, default_missing_value = "1", value_parser = parse_share)]
    challenges: Option<f64>,
    /// Give this share of the paid orders three partial refunds at once, of which two fit
    #[arg(long, value_name = "0..1", num_args = 0..=1, default_missing_value = "1", value_parser = parse_share)]
    refunds: Option<f64>,
    /// Give this share of the orders a client reference, each of which three keys compete for
    #[arg(long, value_name = "0..1", num_args = 0..=1, default_missing_value = "1", value_parser = parse_share)]
    references: Option<f64>,
    /// Then ship and deliver, or cancel, this share of the orders
    #[arg(long, value_name = "0..1", num_args = 0..=1, default_missing_value = "1", value_parser = parse_share)]
    changes: Option<f64>,
    /// Subscribe the local cluster's sample consumer, for good, and audit what it gets
    #[arg(long)]
    events: bool,
    /// Take every order through its whole life: paid, with a reference of its own, shipped and delivered, with events
    #[arg(long, conflicts_with_all = ["payments", "references", "changes"])]
    whole_life: bool,
    /// Break the local cluster meanwhile, then heal it. Turns on retries, events, claims, the proxy, and some of each kind of payment and change
    #[arg(long)]
    chaos: bool,
    /// Where --chaos writes its HTML report [default: chaos.html in --dir]
    #[arg(long, value_name = "FILE", requires = "chaos")]
    report: Option<PathBuf>,
    /// Fixes the choices of --retries and --chaos; keys are new in every run [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    keys: KeyFiles,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let cluster = args.cluster_file()?;
    let (options, stop) = (args.load_options(&cluster), stop_on_interrupt());
    if args.claims || args.proxy {
        return claims::run(&cluster, args.claim_options()?, args.duration.into(), &stop, args.json).await;
    }
    let report = match args.chaos {
        true => {
            chaos::run(
                || args.cluster_file(),
                (options, args.claim_options()?),
                &stop,
                args.report.clone().unwrap_or(args.dir.join("chaos.html")),
            )
            .await?
        }
        false => {
            let progress = Progress::new(args.duration.into());
            let record = progress.follow(Load::start(&cluster, options.clone(), &stop).await?).await;
            // Read again, because a failover meanwhile gives a region another database.
            let cluster = args.cluster_file()?;
            Report {
                seed: options.seed,
                summary: record.summary(),
                verdict: judge(&cluster, &record, &progress).await?,
                chaos: None,
            }
        }
    };
    if args.json { print(serde_json::to_string_pretty(&report)?) } else { print(&report) }?;
    check(&report.verdict)?;
    ensure!(report.summary.tally.orders > 0, "no order succeeded");
    Ok(())
}

fn check(verdict: &Verdict) -> anyhow::Result<()> {
    let violations: Vec<_> = verdict.violations.iter().map(ToString::to_string).collect();
    ensure!(verdict.passed(), "the audit failed\n\n{}", violations.join("\n\n"));
    Ok(())
}

/// Cancelled when `duration` has passed, or with `stop`.
fn after(duration: Duration, stop: &CancellationToken) -> CancellationToken {
    let ended = stop.child_token();
    let guard = ended.clone().drop_guard();
    tokio::spawn(async move {
        tokio::time::sleep(duration).await;
        drop(guard);
    });
    ended
}

async fn judge(cluster: &ClusterFile, record: &Record, progress: &Progress) -> anyhow::Result<Verdict> {
    progress.say("auditing");
    audit(cluster, record).await.context("the audit could not be made")
}

impl Args {
    fn cluster_file(&self) -> anyhow::Result<ClusterFile> {
        let mut file = match &self.cluster {
            Some(path) => ClusterFile::read(path),
            None => ClusterFile::read(&self.dir.join(ClusterFile::NAME))
                .context("found no local cluster; start `homeward dev`, or pass --dir or --cluster"),
        }?;
        file.ca_file = self.keys.ca.clone().or(file.ca_file);
        file.token_files.extend(self.keys.token_file.clone().map(|path| ("caller".to_owned(), path)));
        Ok(file)
    }

    fn claim_options(&self) -> anyhow::Result<ClaimOptions> {
        let callers = |is_asked: bool| match self.chaos {
            true => self.concurrency.get().div_ceil(CHAOS_CALLERS_PER_CLAIMANT),
            false => self.concurrency.get() * u16::from(is_asked),
        };
        Ok(ClaimOptions {
            tenant: self.tenant.clone(),
            direct_callers: callers(self.claims),
            proxy_callers: callers(self.proxy),
            retries: self.retries || self.chaos,
            binary: env::current_exe()?,
            logs: if self.cluster.is_some() { ".".into() } else { self.dir.join("logs") },
        })
    }

    fn load_options(&self, cluster: &ClusterFile) -> LoadOptions {
        let usual_share = match (self.whole_life, self.chaos) {
            (true, _) => 1.0,
            (false, true) => CHAOS_SHARE,
            (false, false) => 0.0,
        };
        let is_simulated = cluster.payments.as_ref().is_some_and(|provider| provider.secret == Simulator::SECRET);
        let share_of_paid = if self.chaos && is_simulated { CHAOS_SHARE_OF_PAID } else { 0.0 };
        // These are of no use without payments.
        let wants_payments = self.holds.or(self.challenges).or(self.refunds).filter(|_| !self.chaos).map(|_| 1.0);
        LoadOptions {
            tenant: self.tenant.clone(),
            duration: Some(self.duration.into()),
            concurrency: self.concurrency,
            rate: self.rate,
            retries: self.retries || self.chaos,
            http: self.http,
            mint: self.mint,
            replays: self.replays,
            once: self.once,
            payments: self.payments.or(wants_payments).unwrap_or(if is_simulated || self.whole_life {
                usual_share
            } else {
                0.0
            }),
            holds: self.holds.unwrap_or(share_of_paid),
            challenges: self.challenges.unwrap_or(share_of_paid),
            refunds: self.refunds.unwrap_or(share_of_paid),
            references: self.references.unwrap_or(usual_share),
            changes: self.changes.unwrap_or(usual_share),
            whole_life: self.whole_life,
            events: self.events || self.chaos || self.whole_life,
            // Small enough to retype, and to survive a JSON reader that has only floats.
            seed: self.seed.unwrap_or_else(|| rand::random::<u32>().into()),
        }
    }
}

/// The first Ctrl-C ends the load and keeps the audit. The second ends the program.
fn stop_on_interrupt() -> CancellationToken {
    let stop = CancellationToken::new();
    let on_interrupt = stop.clone();
    tokio::spawn(async move {
        while ctrl_c().await.is_ok() {
            if on_interrupt.is_cancelled() {
                process::exit(INTERRUPTED);
            }
            on_interrupt.cancel();
        }
    });
    stop
}
