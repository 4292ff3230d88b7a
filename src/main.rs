//! The `homeward` command: a module per noun, and no business rules.

mod audit;
mod claim;
mod console;
mod customer;
mod dev;
mod dlq;
mod init;
mod input;
mod inspect;
mod key;
mod loadtest;
mod order;
mod output;
mod rebalance;
mod reconcile;
mod reference;
mod region;
mod remote;
mod replay;
mod settings;
mod sheet;
mod slot;
mod status;
mod subscription;
mod timeline;
mod upgrade;
mod verify;
mod watch;

use std::{io, num::NonZeroU8, process::ExitCode, thread::available_parallelism};

use clap::{Parser, Subcommand};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use tokio::runtime::{Builder, Runtime};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A multi-region order service in which a retried command runs once.
#[derive(Parser)]
#[command(name = "homeward", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster of three regions, each with its own Postgres, node and router
    Dev(dev::Args),
    /// Create, find, change, export and import orders
    #[command(subcommand)]
    Order(order::Command),
    /// Erase a customer's personal data
    #[command(subcommand)]
    Customer(customer::Command),
    /// Look up, mint and abandon idempotency keys
    #[command(subcommand)]
    Key(key::Command),
    /// Show each region's health and share of the slots
    Status(status::StatusArgs),
    /// Show the slot and home region of a key or an order
    Locate(status::LocateArgs),
    /// Serve the operators' web console
    Console(console::Args),
    /// Add, drain, remove and list regions
    #[command(subcommand)]
    Region(region::Command),
    /// Plan, start and watch a change of weights. The nodes do the moving, so it is safe to interrupt
    Rebalance(rebalance::Args),
    /// Check that every slot has exactly one home, and that no live row is outside it
    Verify(verify::Args),
    /// Repair slots that have two homes
    #[command(subcommand)]
    Slot(slot::Command),
    /// Free a client reference whose order was lost
    #[command(subcommand)]
    Reference(reference::Command),
    /// Find and settle payments whose outcome is unknown, and compare orders with the provider
    #[command(subcommand)]
    Reconcile(reconcile::Command),
    /// Find and settle claims, and requests through the proxy, whose outcome is unknown
    #[command(subcommand)]
    Claim(claim::Command),
    /// Add, change and list the places that orders' events go to
    #[command(subcommand)]
    Subscription(subscription::Command),
    /// List, inspect, repair and discard the events and commands that failed
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Send dead letters again, as an approved, sampled and paced batch
    #[command(subcommand)]
    Replay(replay::Command),
    /// Show every step of one order
    Timeline(timeline::Args),
    /// Show what operators did, newest first
    Audit(audit::Args),
    /// Put a cluster under load, then audit what it stored
    Loadtest(loadtest::Args),
    /// Check whether a Postgres is fit for a region, and say what to change
    Doctor(inspect::DoctorArgs),
    /// Check a restored copy of a region's database
    #[command(subcommand)]
    Backup(inspect::BackupCommand),
    /// Follow and finish an upgrade of the cluster
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Bring one region's database to this release's schema, while its nodes serve; safe to run again
    Migrate(upgrade::MigrateArgs),
    /// Start a cluster on empty databases; safe to run again
    Init(init::Args),
    /// Run a stateless router
    Router(homeward_router::Settings),
    /// Run a region node over its region's Postgres
    Node(Box<homeward_region_node::Settings>),
    /// Run a reverse proxy that gives any HTTP service idempotency keys
    Proxy(Box<homeward_proxy::Settings>),
    /// Print a script that completes commands and flags in your shell
    Completions {
        /// The shell to complete for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    allow_more_open_files();
    let outcome = settings::parse().and_then(|(Cli { command }, file)| {
        runtime_for(&command)?.block_on(run(command)).map_err(|error| match file {
            Some(file) => error.context(format!("with the settings in {}", file.display())),
            None => error,
        })
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Each payment in flight has a connection, and the usual soft limit of 1,024 files is too few.
fn allow_more_open_files() {
    const WANTED: rlim_t = 10_240;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, the lower limit will have to do.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(WANTED).min(hard), hard);
    }
}

fn runtime_for(command: &Command) -> io::Result<Runtime> {
    let threads = match command {
        Command::Router(settings) => settings.process.threads,
        Command::Node(settings) => settings.process.threads,
        Command::Proxy(settings) => settings.process.threads,
        // The cluster under test may need the other half.
        Command::Loadtest(_) => Some(share_of_cores(2)),
        _ => None,
    };
    match threads.map(NonZeroU8::get) {
        // Unlike a pool of one, it runs tasks in the order in which they became ready, so more share each system call.
        Some(1) => Builder::new_current_thread().enable_all().build(),
        Some(threads) => Builder::new_multi_thread().worker_threads(threads.into()).enable_all().build(),
        None => Runtime::new(),
    }
}

/// The threads for each of so many programs on this machine.
fn share_of_cores(programs: usize) -> NonZeroU8 {
    let share = available_parallelism().map_or(1, |cores| cores.get() / programs);
    NonZeroU8::new(share.try_into().unwrap_or(u8::MAX)).unwrap_or(NonZeroU8::MIN)
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Dev(args) => dev::run(args).await,
        Command::Order(command) => order::run(command).await,
        Command::Customer(command) => customer::run(command).await,
        Command::Key(command) => key::run(command).await,
        Command::Status(args) => status::status(args).await,
        Command::Locate(args) => status::locate(args).await,
        Command::Console(args) => console::run(args).await,
        Command::Region(command) => region::run(command).await,
        Command::Rebalance(args) => rebalance::run(args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Reconcile(command) => reconcile::run(command).await,
        Command::Claim(command) => claim::run(command).await,
        Command::Subscription(command) => subscription::run(command).await,
        Command::Dlq(command) => dlq::run(command).await,
        Command::Replay(command) => replay::run(command).await,
        Command::Timeline(args) => timeline::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Loadtest(args) => loadtest::run(args).await,
        Command::Slot(command) => slot::run(command).await,
        Command::Reference(command) => reference::run(command).await,
        Command::Doctor(args) => inspect::doctor(args).await,
        Command::Backup(command) => inspect::backup(command).await,
        Command::Upgrade(command) => upgrade::run(command).await,
        Command::Migrate(args) => upgrade::migrate(args).await,
        Command::Init(args) => init::run(args).await,
        Command::Router(settings) => homeward_router::run(settings).await,
        Command::Node(settings) => homeward_region_node::run(*settings).await,
        Command::Proxy(settings) => homeward_proxy::run(*settings).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut settings::command::<Cli>(), "homeward", &mut script);
            output::print(String::from_utf8(script)?)
        }
    }
}
