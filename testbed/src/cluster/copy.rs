//! A copy of a region's database beside the running cluster, as a backup drill or a new replica makes one.

use std::{fs::File, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio_postgres::Client;

use super::{LocalCluster, Tethered, commands, postgres::Postgres, wait::wait_for};

const READY_WITHIN: Duration = Duration::from_secs(120);

/// A cluster has ports for one at a time. Dropping it ends its Postgres, and deletes it.
pub struct DatabaseCopy {
    region: &'static str,
    postgres: Postgres,
    _process: Tethered,
    _dir: TempDir,
}

impl DatabaseCopy {
    pub fn url(&self) -> String {
        self.postgres.url()
    }

    pub fn address(&self) -> SocketAddr {
        self.postgres.address()
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        self.postgres.connect().await
    }
}

impl LocalCluster {
    /// Takes a base backup and starts it. With an `upstream`, it is an asynchronous standby of the server there.
    pub async fn copy_database(&self, region: &str, upstream: Option<SocketAddr>) -> anyhow::Result<DatabaseCopy> {
        let (region, dir) = (self.region_named(region)?, TempDir::with_prefix_in("copy-", self.dir())?);
        let (original, data_dir) = (self.postgres(region)?.clone(), dir.path().join("data"));
        let address = self.layout.copy_addresses().postgres;
        let postgres = tokio::task::spawn_blocking(move || original.back_up(data_dir, address, upstream)).await??;
        let log = self.log_named("copy-postgres")?;
        let process = Tethered::spawn(postgres.command()?.stdout(log.try_clone()?).stderr(log), Signal::SIGQUIT)?;
        wait_for(READY_WITHIN, || async { Ok(postgres.connect().await) }).await?.context("the copy does not answer")?;
        Ok(DatabaseCopy { region, postgres, _process: process, _dir: dir })
    }

    /// Starts a node on the copy with no seeds, and with the secrets of the real ones.
    pub fn start_node_on(&self, copy: &DatabaseCopy, flags: &[String]) -> anyhow::Result<Tethered> {
        let mut command = commands::node_on_copy(&self.options, self.layout, copy.region, &copy.url());
        command
            .args(flags)
            .envs(self.secrets.iter().flat_map(|secrets| secrets.settings(homeward_runtime::PeerRole::Node)));
        Ok(Tethered::spawn(command.stderr(self.log_named("copy-node")?), Signal::SIGKILL)?)
    }

    pub fn log_of_node_on_copy(&self) -> PathBuf {
        self.directory.log_of("copy-node")
    }

    pub(super) fn log_named(&self, name: &str) -> anyhow::Result<File> {
        let path = self.directory.log_of(name);
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
