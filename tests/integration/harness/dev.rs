//! A `homeward dev` that belongs to one test.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, ExitStatus},
    time::{Duration, Instant},
};

use homeward_proto::v1::{CreateOrderResponse, MintKeysRequest, order_service_client::OrderServiceClient};
use homeward_testbed::{ClusterFile, cluster::Tethered};
use nix::sys::signal::Signal;
use tonic::transport::Channel;

use super::{TENANT, channel, create, create_with_retries, eventually, homeward_command, order_request};

pub(crate) struct Dev<'a> {
    pub(crate) process: Tethered,
    dir: &'a Path,
}

impl<'a> Dev<'a> {
    const OUTPUT: &'static str = "dev.log";

    pub(crate) async fn start(dir: &'a Path, port_base: u16, flags: &[&str]) -> Self {
        Self::start_from(homeward_command(&[]), dir, port_base, flags).await
    }

    pub(crate) async fn start_from(mut command: Command, dir: &'a Path, port_base: u16, flags: &[&str]) -> Self {
        let output = File::create(dir.join(Self::OUTPUT)).unwrap();
        command.args(["dev", "--port-base", &port_base.to_string()]);
        command.arg("--dir").arg(dir).args(flags).stdout(output.try_clone().unwrap()).stderr(output);
        let mut dev = Self { process: Tethered::spawn(&mut command, Signal::SIGTERM).unwrap(), dir };
        let is_ready = async || {
            assert_eq!(dev.process.exit_status(), None, "{}", dev.output());
            dev.output().contains("Ctrl-C stops")
        };
        eventually("the cluster is ready", is_ready).await;
        dev
    }

    pub(crate) async fn end_with(mut self, signal: Signal) -> ExitStatus {
        self.process.signal(signal);
        eventually("dev exits", async || self.process.exit_status().is_some()).await;
        self.process.exit_status().unwrap()
    }

    pub(crate) fn output(&self) -> String {
        fs::read_to_string(self.dir.join(Self::OUTPUT)).unwrap()
    }

    pub(crate) fn file(&self) -> ClusterFile {
        ClusterFile::read(&self.dir.join(ClusterFile::NAME)).unwrap()
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        let regions = self.file().regions.into_iter().map(|region| region.pids.unwrap());
        regions.flat_map(|pids| pids.nodes.into_iter().chain([pids.router, pids.postgres])).collect()
    }

    /// Through the router of `us`.
    pub(crate) fn orders(&self) -> OrderServiceClient<Channel> {
        OrderServiceClient::new(channel(&self.file().regions[0].router))
    }

    pub(crate) async fn create_in(&self, region: &str) -> (String, CreateOrderResponse) {
        let mint =
            MintKeysRequest { tenant_id: TENANT.into(), count: 1, region: region.into(), with_references: false };
        let key = self.orders().mint_keys(mint).await.unwrap().into_inner().keys.remove(0);
        let created = create(&self.orders(), &key).await.unwrap();
        (key, created)
    }

    /// Returns how long that took.
    pub(crate) async fn assert_replays(&self, key: &str, first: &CreateOrderResponse) -> Duration {
        let start = Instant::now();
        let retry = create_with_retries(&self.orders(), order_request(key)).await.unwrap();
        assert_eq!((retry.replayed, &retry.order), (true, &first.order));
        start.elapsed()
    }
}
