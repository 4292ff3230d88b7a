//! Every task belongs to a stage. Stages stop one after another, so a call in flight keeps what it depends on.

use std::{net::SocketAddr, time::Duration};

use anyhow::bail;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Listener, PeerRole, Port, ProcessSettings, Security, TlsSettings,
    telemetry::{self, Telemetry},
};

pub struct Lifecycle {
    drain_timeout: Duration,
    metrics_listen: Option<SocketAddr>,
    telemetry: Telemetry,
    security: Security,
    /// The first one has this crate's own tasks.
    stages: Vec<Stage>,
    interrupt: Signal,
    terminate: Signal,
}

impl Lifecycle {
    /// Sets up telemetry, security and signals. Call it once, first.
    pub async fn start(settings: ProcessSettings, role: PeerRole, region: &str) -> anyhow::Result<Self> {
        let secure = async |settings: &_, base: &_| Security::start(settings, role, base).await;
        Self::start_as(role.name(), region, settings, secure).await
    }

    /// The same for a server that is no member of a cluster, and so has no peers and checks no tokens.
    pub async fn start_outside(
        settings: ProcessSettings<TlsSettings>,
        name: &'static str,
        region: &str,
    ) -> anyhow::Result<Self> {
        Self::start_as(name, region, settings, async |settings, base| Security::with_only_tls(settings, base)).await
    }

    async fn start_as<S: clap::Args>(
        name: &'static str,
        region: &str,
        ProcessSettings { drain_timeout, security, telemetry, .. }: ProcessSettings<S>,
        secure: impl AsyncFnOnce(&S, &Stage) -> anyhow::Result<Security>,
    ) -> anyhow::Result<Self> {
        let (interrupt, terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (metrics_listen, telemetry) = (telemetry.metrics_listen, Telemetry::start(&telemetry, name, region)?);
        let base = Stage::new(CancellationToken::new());
        let security = secure(&security, &base).await?;
        Ok(Self { drain_timeout, metrics_listen, telemetry, security, stages: vec![base], interrupt, terminate })
    }

    pub fn security(&self) -> Security {
        self.security.clone()
    }

    /// A stage that stops before all earlier ones.
    pub fn stage(&mut self) -> Stage {
        let stage = Stage::new(self.stages[0].failed.clone());
        self.stages.push(stage.clone());
        stage
    }

    /// Waits for SIGINT, SIGTERM or the death of an essential task, then stops every stage within the drain timeout.
    /// `readiness` says in words why the server should get no calls.
    pub async fn run(
        mut self,
        readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let (failed, draining) = (self.stages[0].failed.clone(), self.stage().stop);
        if let Some(address) = self.metrics_listen {
            let readiness = move || if draining.is_cancelled() { Err("draining".to_owned()) } else { readiness() };
            let routes = telemetry::routes(self.telemetry.registry.clone(), readiness);
            Listener::bind(Port::Metrics, address, &self.security).await?.serve(routes, &self.stages[0]);
        }
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            () = failed.cancelled() => {}
        }
        tracing::info!("draining");
        let drain = async {
            for stage in self.stages.iter().rev() {
                stage.stop.cancel();
                stage.tasks.close();
                stage.tasks.wait().await;
            }
        };
        if tokio::time::timeout(self.drain_timeout, drain).await.is_err() {
            tracing::warn!("stopping with work unfinished; callers will retry it");
        }
        self.telemetry.flush().await;
        if failed.is_cancelled() {
            bail!("an essential task ended; the log says which");
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Stage {
    stop: CancellationToken,
    tasks: TaskTracker,
    failed: CancellationToken,
}

impl Stage {
    fn new(failed: CancellationToken) -> Self {
        Self { stop: CancellationToken::new(), tasks: TaskTracker::new(), failed }
    }

    /// Runs work that outlives whoever asked for it. Shutdown waits for it.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work);
    }

    /// Runs a task that should last until the stage stops. If it ends or panics sooner, the process exits.
    pub fn spawn_essential(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_until(self.stop.clone(), name, task);
    }

    pub(crate) fn spawn_until(
        &self,
        stop: CancellationToken,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let (task, stage) = (tokio::spawn(task), self.clone());
        self.spawn(async move {
            if task.await.is_err() || !stop.is_cancelled() {
                tracing::error!(task = name, "an essential task ended");
                stage.failed.cancel();
            }
        });
    }

    /// A token that is cancelled when the stage stops, and may be cancelled sooner.
    pub fn child_token(&self) -> CancellationToken {
        self.stop.child_token()
    }
}
