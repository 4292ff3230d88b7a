//! A `homeward proxy` in each region of a cluster, in front of one service.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    ClusterFile,
    cluster::{Tethered, homeward_command, wait::wait_for},
};

const START_WITHIN: Duration = Duration::from_secs(60);

/// Dropping it ends them.
pub struct Proxies(Vec<Proxy>);

struct Proxy {
    binary: PathBuf,
    flags: Vec<String>,
    log: PathBuf,
    running: Mutex<Option<(Tethered, SocketAddr)>>,
}

impl Proxies {
    /// Each calls its own region's router first. `flags` must name the upstream and the tenant.
    pub async fn start(binary: &Path, cluster: &ClusterFile, logs: &Path, flags: &[String]) -> anyhow::Result<Self> {
        let routers = Vec::from_iter(cluster.regions.iter().map(|region| &*region.router));
        let files = [("ca", cluster.ca_file.as_ref()), ("token-file", cluster.token_files.get("caller"))];
        let files =
            Vec::from_iter(files.iter().filter_map(|(flag, path)| Some(format!("--{flag}={}", (*path)?.display()))));
        let proxy = |(index, region): (usize, &crate::RegionEntry)| {
            let endpoints = format!("--endpoint={}", [&routers[index..], &routers[..index]].concat().join(","));
            let (flags, log) =
                ([flags, &files, &[endpoints]].concat(), logs.join(format!("{}-proxy.log", region.name)));
            Proxy { binary: binary.to_owned(), flags, log, running: Mutex::default() }
        };
        let proxies = Self(cluster.regions.iter().enumerate().map(proxy).collect());
        try_join_all(proxies.0.iter().map(Proxy::start)).await?;
        Ok(proxies)
    }

    /// By the region's place in the cluster file. It changes with each start.
    pub fn address(&self, region: usize) -> SocketAddr {
        self.0[region].running.lock().as_ref().expect("started").1
    }

    pub fn signal(&self, region: usize, signal: Signal) {
        self.0[region].running.lock().iter_mut().for_each(|(process, _)| process.signal(signal));
    }

    pub fn has_exited(&self, region: usize) -> bool {
        self.0[region].running.lock().as_mut().is_none_or(|(process, _)| process.exit_status().is_some())
    }

    /// Kills or suspends one, and brings it back after `length`.
    pub(crate) async fn interrupt(&self, region: usize, kills: bool, length: Duration) -> anyhow::Result<()> {
        self.signal(region, if kills { Signal::SIGKILL } else { Signal::SIGSTOP });
        sleep(length).await;
        self.signal(region, Signal::SIGCONT);
        if kills { self.0[region].start().await } else { Ok(()) }
    }
}

impl Proxy {
    /// On a port that the system chooses, which the log then names.
    async fn start(&self) -> anyhow::Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let earlier = log.metadata()?.len() as usize;
        let mut command = homeward_command(&self.binary);
        command
            .args(["proxy", "--listen=127.0.0.1:0", "--threads=1"])
            .args(&self.flags)
            .stdout(log.try_clone()?)
            .stderr(log);
        let process = Mutex::new(Tethered::spawn(&mut command, Signal::SIGKILL)?);
        let address = wait_for(START_WITHIN, || async {
            let written = fs::read(&self.log)?;
            let written = String::from_utf8_lossy(&written[earlier..]);
            ensure!(process.lock().exit_status().is_none(), "a proxy did not start: {written}");
            let mut lines = written.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let listening = lines.find(|line| line["port"] == "Proxy");
            Ok(listening.and_then(|line| line["address"].as_str()?.parse().ok()).context("a proxy does not listen"))
        });
        let address = address.await??;
        *self.running.lock() = Some((process.into_inner(), address));
        Ok(())
    }
}
