//! Load on claims and on the proxy. It is audited where the work is done, and trusts nothing that the cluster stores.

mod audit;
mod callers;
mod ledger;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use futures::future::join_all;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{net::TcpListener, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use uuid::Uuid;

use self::ledger::{Ledger, Way};
use super::{entrances::Entrances, http_client::HttpClient};
use crate::{ClusterFile, Proxies};

/// Short, so that a suspension outlasts it.
const LEASE: Duration = Duration::from_secs(2);
const REQUESTS_FOR_BASELINE: usize = 500;

#[derive(Clone, Debug)]
pub struct ClaimOptions {
    pub tenant: String,
    /// Callers that claim, work and complete by themselves.
    pub direct_callers: u16,
    /// Callers of a service behind a proxy in each region.
    pub proxy_callers: u16,
    /// Mix in races, releases and silences.
    pub retries: bool,
    /// The `homeward` program, and where the proxies' logs go.
    pub binary: PathBuf,
    pub logs: PathBuf,
}

pub struct ClaimLoad {
    options: ClaimOptions,
    cluster: ClusterFile,
    /// This run's own.
    scope: String,
    entrances: Entrances,
    http: HttpClient,
    ledger: Arc<Ledger>,
    service_url: String,
    proxies: Option<Arc<Proxies>>,
    latency_micros: Mutex<Histogram<u64>>,
    _service: AbortOnDropHandle<io::Result<()>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ClaimSummary {
    /// Keys whose caller got a result, and how many of those came through the proxy.
    pub claims: u64,
    pub proxied: u64,
    pub claims_per_second: f64,
    pub claim_p50_ms: f64,
    pub claim_p99_ms: f64,
    /// Of one caller who asks the service itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_p50_ms: Option<f64>,
    /// Those that the audit had to settle, as an operator would.
    pub unknown_claims: u64,
}

impl ClaimLoad {
    pub async fn prepare(cluster: &ClusterFile, options: ClaimOptions) -> anyhow::Result<Self> {
        let (entrances, scope, ledger) =
            (Entrances::of(cluster)?, format!("loadtest-{}", Uuid::new_v4()), Arc::<Ledger>::default());
        entrances.check_some_router_serves(&options.tenant).await?;
        let port = TcpListener::bind("127.0.0.1:0").await?;
        let service_url = format!("http://{}", port.local_addr()?);
        let _service = AbortOnDropHandle::new(tokio::spawn(axum::serve(port, ledger.service()).into_future()));
        let lease = humantime::format_duration(LEASE).to_string();
        let flags = [("upstream", &service_url), ("tenant", &options.tenant), ("scope", &scope), ("lease", &lease)];
        let flags = flags.map(|(flag, value)| format!("--{flag}={value}"));
        let proxies = match options.proxy_callers {
            0 => None,
            _ => Some(Arc::new(Proxies::start(&options.binary, cluster, &options.logs, &flags).await?)),
        };
        let (http, latency_micros) = (HttpClient::of(cluster)?, Histogram::new(3)?.into());
        Ok(Self {
            options,
            cluster: cluster.clone(),
            scope,
            entrances,
            http,
            ledger,
            service_url,
            proxies,
            latency_micros,
            _service,
        })
    }

    pub fn proxies(&self) -> Option<Arc<Proxies>> {
        self.proxies.clone()
    }

    /// Starts new claims until `stop`, and returns when every caller has its answer or has given up.
    pub async fn run(&self, stop: &CancellationToken) -> ClaimSummary {
        let (start, ClaimOptions { direct_callers, proxy_callers, .. }) = (Instant::now(), &self.options);
        let ways = (0..*direct_callers).map(|_| Way::Direct).chain((0..*proxy_callers).map(|_| Way::Proxy));
        let results =
            join_all(ways.enumerate().map(async |(number, way)| (way, self.make_claims(way, number, stop).await)))
                .await;
        let count = |way| results.iter().filter(|(its_way, _)| *its_way == way).map(|(_, count)| count).sum::<u64>();
        let (claims, seconds) = (count(Way::Direct) + count(Way::Proxy), start.elapsed().as_secs_f64());
        let [claim_p50_ms, claim_p99_ms] =
            [0.5, 0.99].map(|at| self.latency_micros.lock().value_at_quantile(at) as f64 / 1000.0);
        ClaimSummary {
            claims,
            proxied: count(Way::Proxy),
            claims_per_second: (claims as f64 / seconds).round(),
            claim_p50_ms,
            claim_p99_ms,
            upstream_p50_ms: if *proxy_callers > 0 { Some(self.upstream_p50_ms().await) } else { None },
            unknown_claims: 0,
        }
    }

    async fn upstream_p50_ms(&self) -> f64 {
        let mut micros = Vec::new();
        for _ in 0..REQUESTS_FOR_BASELINE {
            let (key, start) = (Uuid::new_v4(), Instant::now());
            let _ = self.post(&self.service_url, key).await;
            micros.push(start.elapsed().as_micros());
        }
        micros.sort_unstable();
        micros[micros.len() / 2] as f64 / 1000.0
    }
}
