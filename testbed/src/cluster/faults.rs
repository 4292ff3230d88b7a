//! Breaking a running cluster, and mending it. A fault reaches Postgres' backends as well as its first process.

use std::{path::Path, sync::atomic::Ordering};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use nix::sys::signal::Signal;

use super::{LocalCluster, Member, Tethered};
use crate::proxy::Link;

impl LocalCluster {
    /// `kill -9`. The member stays dead until it is started, by hand or by [`Self::supervise`].
    pub async fn kill(&self, member: Member) -> anyhow::Result<()> {
        self.process(member)?.kill().await?;
        self.publish()
    }

    /// A clean stop, which [`Self::supervise`] does not undo.
    pub async fn terminate(&self, member: Member) -> anyhow::Result<()> {
        self.process(member)?.terminate().await;
        self.publish()
    }

    /// Returns once the member answers. Others may take a moment to notice: see [`Self::wait_until_healthy`].
    pub async fn start(&self, member: Member) -> anyhow::Result<()> {
        let started = self.bring_up(member).await;
        self.held_down.lock().remove(&member);
        started?;
        self.publish()
    }

    /// Stops a server cleanly, and starts another release in its place.
    pub async fn replace(&self, server: Member, binary: &Path) -> anyhow::Result<()> {
        self.terminate(server).await?;
        self.binaries.lock().insert(server, binary.to_owned());
        self.start(server).await
    }

    /// Stops a node, and returns one in its place that reaches the database by another URL.
    pub async fn restart_with_url(&self, node: Member, database_url: &str) -> anyhow::Result<Tethered> {
        self.terminate(node).await?;
        let mut command = self.process(node)?.command()?;
        command.env("HOMEWARD_DATABASE_URL", database_url).stderr(self.log_named(&node.to_string())?);
        Ok(Tethered::spawn(&mut command, Signal::SIGKILL)?)
    }

    /// The member keeps its connections, and answers nothing.
    pub fn suspend(&self, member: Member) -> anyhow::Result<()> {
        self.process(member)?.signal_with_children(Signal::SIGSTOP)
    }

    pub fn resume(&self, member: Member) -> anyhow::Result<()> {
        self.process(member)?.signal_with_children(Signal::SIGCONT)
    }

    /// Replaces the region's database with an empty one, while its Postgres and nodes run.
    pub async fn wipe_database(&self, region: &str) -> anyhow::Result<()> {
        self.postgres(region)?.wipe().await
    }

    /// Changes the links over which the other regions call this one.
    pub fn set_links_into(&self, region: &str, link: Link) -> anyhow::Result<()> {
        ensure!(self.uses_proxies.load(Ordering::Relaxed), "only a cluster with a WAN delay uses its proxies");
        self.network.set(None, self.region_named(region)?, link);
        Ok(())
    }

    /// Changes the link over which the region's standbys follow its primary.
    pub fn set_replication(&self, region: &str, link: Link) -> anyhow::Result<()> {
        self.network.replication.get(region).context("the region has no standbys").map(|proxy| proxy.set(link))
    }

    /// Restarts the servers if they must now reach each other another way. Proxies cost time, so they are not the rule.
    pub(super) async fn use_proxies(&self, wanted: bool) -> anyhow::Result<()> {
        let wanted = wanted || self.options.wan_delay.is_some();
        if self.uses_proxies.swap(wanted, Ordering::Relaxed) != wanted {
            let servers: Vec<_> =
                self.layout.servers().filter(|server| !self.held_down.lock().contains(server)).collect();
            try_join_all(servers.iter().map(|&server| self.terminate(server))).await?;
            try_join_all(servers.iter().map(|&server| self.start(server))).await?;
        }
        self.wait_until_healthy().await
    }

    /// As `kill`, and the supervisor leaves it dead.
    pub(super) async fn hold_down(&self, member: Member) -> anyhow::Result<()> {
        self.held_down.lock().insert(member);
        self.kill(member).await
    }
}
