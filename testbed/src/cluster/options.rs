use std::{path::PathBuf, time::Duration};

use crate::PaymentsEntry;

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// The `homeward` program, which routers and nodes run.
    pub binary: PathBuf,
    /// Holds the databases, the logs and `cluster.json`.
    pub dir: PathBuf,
    pub port_base: u16,
    /// In each region.
    pub nodes: usize,
    /// Also run [`SPARE_REGION`](super::SPARE_REGION). Once it has data in `dir`, it always runs.
    pub spare_region: bool,
    /// A synchronous standby and a spare node in each of the other two regions. Once they have data, they always run.
    pub standbys: bool,
    /// One way. With any value, zero included, regions reach each other through proxies.
    pub wan_delay: Option<Duration>,
    /// TLS on every port and to Postgres, and tokens.
    pub secure: bool,
    /// In place of the simulator.
    pub provider: Option<PaymentsEntry>,
    /// A subscription to the default types of event, named "webhook".
    pub webhook: Option<String>,
    /// Made once and kept in `dir`, when absent.
    pub webhook_secret: Option<String>,
    /// Whether `cluster.json` names a console, which whoever launches the cluster then serves.
    pub console: bool,
    /// False shows what metrics cost.
    pub metrics: bool,
    pub node_flags: Vec<String>,
    pub node_environment: Vec<(String, String)>,
    pub router_flags: Vec<String>,
    /// As `NAME=VALUE`, for every Postgres. They replace the usual ones.
    pub postgres_settings: Vec<String>,
    /// When false the servers run, but own no slot.
    pub initialise: bool,
    /// Whether data of an earlier release is brought to the newest level at the launch.
    pub finish_upgrade: bool,
    /// The directory of `initdb` and `postgres`; searched for when absent.
    pub postgres_bin: Option<PathBuf>,
    /// For throwaway clusters: `initdb` runs once into this directory, and its copies are not flushed to disk.
    pub initdb_cache: Option<PathBuf>,
}

impl ClusterOptions {
    /// One node in each region, no delay, initialised.
    pub fn new(binary: PathBuf, dir: PathBuf, port_base: u16) -> Self {
        Self {
            binary,
            dir,
            port_base,
            nodes: 1,
            spare_region: false,
            standbys: false,
            wan_delay: None,
            secure: false,
            provider: None,
            webhook: None,
            webhook_secret: None,
            console: false,
            metrics: true,
            node_flags: Vec::new(),
            node_environment: Vec::new(),
            router_flags: Vec::new(),
            postgres_settings: Vec::new(),
            initialise: true,
            finish_upgrade: false,
            postgres_bin: None,
            initdb_cache: None,
        }
    }
}
