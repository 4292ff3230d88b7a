//! Breaking a local cluster under load, then healing it, so that the audit can judge what is left.

mod heal;
mod plan;
mod report;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::try_join_all;
use homeward_proto::admin::{
    ChangeTopologyRequest, GetStatusRequest, Weights, admin_service_client::AdminServiceClient,
    change_topology_request::Change,
};
use homeward_runtime::Authorized;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::{
    plan::{Lane, Step, Upset},
    report::html_report,
};
use crate::{ClusterFile, Proxies, cluster::Request};

const ACTOR: &str = "homeward loadtest";

pub struct Chaos {
    cluster: ClusterFile,
    admin: AdminServiceClient<Authorized>,
    /// As they were, and will be again.
    weights: BTreeMap<String, f64>,
    proxies: Option<Arc<Proxies>>,
}

/// An upset that met something. Its times count from the start of the run.
#[derive(Clone, Debug, Serialize)]
pub struct Fired {
    pub fault: String,
    pub start_seconds: f64,
    pub end_seconds: f64,
    #[serde(skip)]
    lane: usize,
}

impl Chaos {
    /// Restarts the servers, unless they already reach each other through proxies that can be broken.
    pub async fn prepare(cluster: &ClusterFile) -> anyhow::Result<Self> {
        cluster.ask(&Request::UseProxies(true)).await?;
        let mut admin = cluster.admin(&cluster.regions[0].router, ACTOR)?;
        let regions = admin.get_status(GetStatusRequest {}).await?.into_inner().regions;
        Ok(Self {
            cluster: cluster.clone(),
            admin,
            weights: regions.into_iter().map(|region| (region.name, region.weight)).collect(),
            proxies: None,
        })
    }

    /// Without any, the faults that are meant for them meet nothing.
    #[must_use]
    pub fn also_breaking(self, proxies: Option<Arc<Proxies>>) -> Self {
        Self { proxies, ..self }
    }

    pub async fn plan(&self, seed: u64, duration: Duration) -> anyhow::Result<Vec<Lane>> {
        let members = self.cluster.ask(&Request::Members).await?;
        Ok(plan::draw(
            seed,
            duration,
            &Vec::from_iter(members.split_whitespace()),
            &Vec::from_iter(self.weights.keys().cloned()),
        ))
    }

    /// Returns when the last fault has healed. None starts after `stop`.
    pub async fn inflict(&self, plan: &[Lane], stop: &CancellationToken) -> anyhow::Result<Vec<Fired>> {
        let start = Instant::now();
        let now = || start.elapsed().as_millis() as f64 / 1000.0;
        let run_lane = async |(lane, steps): (usize, &Lane)| {
            let mut fired = Vec::new();
            for Step { pause, upset, length } in steps {
                let Some(()) = stop.run_until_cancelled(sleep(*pause)).await else { break };
                let start_seconds = now();
                let has_fired = match upset {
                    Upset::Fault(fault) => {
                        self.cluster.ask(&Request::Inflict(fault.clone(), *length)).await? == "fired"
                    }
                    // Another fault may make the cluster refuse it.
                    Upset::Rebalance(region, weight) => {
                        self.set_weights([(region.clone(), *weight)].into()).await.unwrap_or(false)
                    }
                    Upset::KillProxy(region) => self.interrupt_proxy(region, true, *length).await?,
                    Upset::SuspendProxy(region) => self.interrupt_proxy(region, false, *length).await?,
                };
                fired.extend(has_fired.then(|| Fired {
                    fault: upset.to_string(),
                    start_seconds,
                    end_seconds: now(),
                    lane,
                }));
            }
            anyhow::Ok(fired)
        };
        let mut fired = try_join_all(plan.iter().enumerate().map(run_lane)).await?.concat();
        fired.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        Ok(fired)
    }

    /// Lets the servers reach each other as they did before.
    pub async fn finish(self) -> anyhow::Result<()> {
        self.cluster.ask(&Request::UseProxies(false)).await.map(drop)
    }

    async fn interrupt_proxy(&self, region: &str, kills: bool, length: Duration) -> anyhow::Result<bool> {
        let index = self.cluster.regions.iter().position(|entry| entry.name == region);
        let Some((proxies, index)) = self.proxies.as_ref().zip(index) else { return Ok(false) };
        proxies.interrupt(index, kills, length).await.map(|()| true)
    }

    /// Says whether any slot has to move.
    async fn set_weights(&self, weights: BTreeMap<String, f64>) -> anyhow::Result<bool> {
        let change = Some(Change::SetWeights(Weights { weights }));
        let request = ChangeTopologyRequest { change, replace: true, reason: "chaos".to_owned(), ..Default::default() };
        Ok(!self.admin.clone().change_topology(request).await?.into_inner().moves.is_empty())
    }
}
