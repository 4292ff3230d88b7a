//! Three regions on this machine, each a Postgres, a router and some nodes, all real processes on loopback.

mod commands;
mod control;
mod copy;
mod directory;
mod failover;
mod faults;
mod layout;
mod network;
mod options;
mod postgres;
mod process;
mod readiness;
mod secrets;
mod supervisor;
mod tether;
pub(crate) mod wait;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;
use futures::future::{OptionFuture, join_all, try_join_all};
use homeward_runtime::PeerRole;
use parking_lot::Mutex;
use tokio::net::TcpListener;

pub use self::{
    commands::homeward_command,
    control::{Fault, Request},
    copy::DatabaseCopy,
    failover::promote_standby,
    layout::{CopyAddresses, Layout, MAX_NODES, Member, PORT_SPAN, REGIONS, SPARE_REGION},
    options::ClusterOptions,
    secrets::Secrets,
    supervisor::Restart,
    tether::Tethered,
};
use self::{control::Control, directory::Directory, network::Network, postgres::Postgres, process::Process};
use crate::{ClusterFile, PaymentsEntry, Pids, RegionEntry, consumer::Consumer, simulator::Simulator};

/// Its name in the audit log.
const ACTOR: &str = "homeward dev";

/// Dropping it ends every process abruptly; [`Self::stop`] does so cleanly. Either way the data stays.
pub struct LocalCluster {
    options: ClusterOptions,
    layout: Layout,
    processes: BTreeMap<Member, Process>,
    databases: BTreeMap<Member, Postgres>,
    primaries: Mutex<BTreeMap<&'static str, Member>>,
    /// Members that were killed on purpose, which the supervisor leaves dead.
    held_down: Mutex<BTreeSet<Member>>,
    /// The servers that run another program than the options name.
    binaries: Arc<Mutex<BTreeMap<Member, PathBuf>>>,
    network: Network,
    /// Whether servers that start now reach other regions through the network's proxies.
    uses_proxies: Arc<AtomicBool>,
    console_port: Option<TcpListener>,
    control: Control,
    secrets: Option<Arc<Secrets>>,
    simulator: Option<Simulator>,
    consumer: Consumer,
    wiped_regions: Vec<&'static str>,
    /// Last, so that its lock is held until the processes have gone.
    directory: Directory,
}

impl LocalCluster {
    /// Returns once the cluster is ready, and `cluster.json` is written.
    pub async fn launch(mut options: ClusterOptions) -> anyhow::Result<Self> {
        let has_spare_region = options.spare_region || options.dir.join(SPARE_REGION).exists();
        let layout = Layout::new(options.port_base, options.nodes, has_spare_region)?;
        let has_standbys = options.standbys || options.dir.join(Member::Standby(REGIONS[0], 0).to_string()).exists();
        let layout = if has_standbys { layout.with_standbys()? } else { layout };
        let directory = Directory::claim(&options.dir)?;
        options.dir = directory.path().to_owned();
        layout.check_ports_are_free()?;
        let console_port =
            OptionFuture::from(options.console.then(|| TcpListener::bind(layout.console_address()))).await;
        let console_port = console_port.transpose().with_context(|| format!("{} is busy", layout.console_address()))?;
        let control = Control::start(layout.control_address())?;
        let simulate = || Simulator::start(layout.simulator_address(), &options.dir.join("payments.jsonl"));
        let simulator = options.provider.is_none().then(simulate).transpose()?;
        let simulated = simulator
            .as_ref()
            .map(|simulator| PaymentsEntry { url: simulator.url(), secret: Simulator::SECRET.into() });
        options.provider = options.provider.or(simulated);
        let webhook_secret = options.webhook_secret.clone().map_or_else(|| directory.webhook_secret(), Ok)?;
        let consumer = Consumer::start(layout.consumer_address(), &webhook_secret, &options.dir.join("inbox.jsonl"))?;
        options.webhook_secret = Some(webhook_secret);
        let secrets = options.secure.then(|| Secrets::create(&options.dir).map(Arc::new)).transpose()?;
        let databases = {
            let (options, secrets) = (options.clone(), secrets.clone());
            tokio::task::spawn_blocking(move || Postgres::prepare_all(&options, layout, secrets.as_deref())).await??
        };
        // After a promotion, the first primary is a deposed one.
        let primary_of = |region| {
            (
                region,
                layout
                    .standbys(region)
                    .find(|standby| !databases[standby].is_standby())
                    .unwrap_or(Member::Postgres(region)),
            )
        };
        let primaries = layout.regions().map(primary_of).collect();
        let network = Network::start(layout, options.wan_delay.unwrap_or_default(), &primaries).await?;
        let uses_proxies = Arc::new(AtomicBool::new(options.wan_delay.is_some()));
        let binaries = Arc::<Mutex<BTreeMap<Member, PathBuf>>>::default();
        let process = |member: Member| {
            let postgres =
                databases[&if member.is_postgres() { member } else { Member::Postgres(member.region()) }].clone();
            let (options, secrets, uses_proxies) = (options.clone(), secrets.clone(), uses_proxies.clone());
            let binaries = binaries.clone();
            let launcher = move || {
                let binary = binaries.lock().get(&member).unwrap_or(&options.binary).clone();
                let options = ClusterOptions { binary, ..options.clone() };
                let by_proxy = uses_proxies.load(Ordering::Relaxed);
                let (mut command, role) = match member {
                    Member::Router(region) => (commands::router(&options, layout, region, by_proxy), PeerRole::Router),
                    Member::Node(region, index) => {
                        let url = postgres.url_with_hosts(layout.databases(region).map(|each| layout.address(each)));
                        (commands::node(&options, layout, region, index, &url, by_proxy), PeerRole::Node)
                    }
                    Member::Postgres(_) | Member::Standby(..) => return postgres.command(),
                };
                command.envs(secrets.iter().flat_map(|secrets| secrets.settings(role)));
                Ok(command)
            };
            (member, Process::new(member, Box::new(launcher), directory.log_of(member)))
        };
        let processes = layout.members().map(process).collect();
        let mut cluster = Self {
            options: options.clone(),
            layout,
            processes,
            databases,
            primaries: Mutex::new(primaries),
            held_down: Mutex::default(),
            binaries,
            network,
            uses_proxies,
            console_port,
            control,
            secrets,
            simulator,
            consumer,
            wiped_regions: Vec::new(),
            directory,
        };

        try_join_all(cluster.databases.keys().map(|&member| cluster.bring_up(member))).await?;
        try_join_all(layout.servers().map(|server| cluster.bring_up(server))).await?;
        if options.initialise {
            cluster.wiped_regions = cluster.initialise().await?;
            cluster.wait_until_healthy().await?;
            // A wiped region is in the way of any upgrade, and its warning says what to do.
            if options.finish_upgrade && cluster.wiped_regions.is_empty() {
                cluster.finish_upgrade().await?;
            }
            if let Some(url) = &options.webhook {
                cluster.file().subscribe("webhook", url, ACTOR).await?;
            }
        }
        cluster.publish()?;
        Ok(cluster)
    }

    /// Stops the servers first, so that calls in progress still have their database.
    pub async fn stop(self) {
        let (databases, servers): (Vec<_>, Vec<_>) =
            self.processes.iter().partition(|(member, _)| member.is_postgres());
        for group in [servers, databases] {
            join_all(group.into_iter().map(|(_, process)| process.terminate())).await;
        }
    }

    /// It has taken connections since before `cluster.json` named it.
    pub fn take_console_port(&mut self) -> Option<TcpListener> {
        self.console_port.take()
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// `None` unless the cluster is secure.
    pub fn secrets(&self) -> Option<&Secrets> {
        self.secrets.as_deref()
    }

    /// `None` if the cluster was given another provider.
    pub fn simulator(&self) -> Option<&Simulator> {
        self.simulator.as_ref()
    }

    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    pub fn primary_of(&self, region: &'static str) -> Member {
        self.primaries.lock()[region]
    }

    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    pub fn log_of(&self, member: Member) -> PathBuf {
        self.directory.log_of(member)
    }

    /// Regions whose database was found to be new at the launch of an older cluster. They serve no slot.
    pub fn wiped_regions(&self) -> &[&'static str] {
        &self.wiped_regions
    }

    pub async fn connect_to_database(&self, region: &str) -> anyhow::Result<tokio_postgres::Client> {
        self.postgres(region)?.connect().await
    }

    /// What `cluster.json` holds.
    pub fn file(&self) -> ClusterFile {
        let address = |member| self.layout.address(member).to_string();
        let pid = |member| self.processes[&member].pid().unwrap_or(0);
        let entry = |region: &'static str| RegionEntry {
            name: region.to_owned(),
            router: address(Member::Router(region)),
            nodes: self.layout.nodes(region).map(address).collect(),
            peers: self.layout.peer_addresses(region).iter().map(ToString::to_string).collect(),
            metrics: [Member::Router(region)]
                .into_iter()
                .chain(self.layout.nodes(region))
                .map(|server| self.layout.metrics_address(server).to_string())
                .collect(),
            database_url: Some(self.databases[&self.primary_of(region)].url()),
            pids: Some(Pids {
                router: pid(Member::Router(region)),
                nodes: self.layout.nodes(region).map(pid).collect(),
                postgres: pid(self.primary_of(region)),
            }),
        };
        ClusterFile {
            regions: self.layout.regions().map(entry).collect(),
            console: self.options.console.then(|| format!("http://{}", self.layout.console_address())),
            payments: self.options.provider.clone(),
            control: Some(self.control.entry.clone()),
            consumer: Some(self.consumer.url()),
            webhook_secret: self.options.webhook_secret.clone(),
            ca_file: self.secrets().map(Secrets::ca_file),
            token_files: self.secrets().map(Secrets::token_files).unwrap_or_default(),
        }
    }

    fn publish(&self) -> anyhow::Result<()> {
        self.directory.publish(&self.file())
    }

    fn process(&self, member: Member) -> anyhow::Result<&Process> {
        self.processes.get(&member).with_context(|| format!("the cluster has no {member}"))
    }

    fn postgres(&self, region: &str) -> anyhow::Result<&Postgres> {
        Ok(&self.databases[&self.primary_of(self.region_named(region)?)])
    }

    fn region_named(&self, name: &str) -> anyhow::Result<&'static str> {
        self.layout
            .regions()
            .find(|&region| region == name)
            .with_context(|| format!("the cluster has no region {name}"))
    }
}
