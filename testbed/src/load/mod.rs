//! A load generator that writes down every answer, and an auditor that holds the cluster to that record.

mod answer;
mod audit;
mod caller;
mod claims;
mod entrances;
mod http_client;
mod http_orders;
mod options;
mod record;
mod run;
mod scenario;
mod stamp;
mod summary;
mod terms;

use std::sync::Arc;

use anyhow::Context;
use homeward_proto::EVERY_EVENT_TYPE;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

pub(crate) use self::summary::Second;
pub use self::{
    audit::{Check, EventLag, Verdict, Violation, audit},
    claims::{ClaimLoad, ClaimOptions, ClaimSummary},
    options::LoadOptions,
    record::{Record, Tally},
    summary::Summary,
};
use self::{caller::Caller, entrances::Entrances, http_client::HttpClient, run::Run, terms::Terms};
use crate::ClusterFile;

/// Load in progress. Dropping it abandons the calls in flight.
pub struct Load {
    run: Arc<Run>,
    tasks: JoinSet<()>,
}

impl Load {
    /// Starts new orders until `stop` is cancelled or the options' duration has passed.
    pub async fn start(cluster: &ClusterFile, options: LoadOptions, stop: &CancellationToken) -> anyhow::Result<Self> {
        let entrances = Entrances::of(cluster)?;
        entrances.check_some_router_serves(&options.tenant).await?;
        let mut event_types = Vec::new();
        if options.events {
            let consumer =
                cluster.consumer.as_ref().context("the cluster file names no consumer to audit events at")?;
            let types = Vec::from_iter(Terms::of(&options).has_sums().then(|| EVERY_EVENT_TYPE.to_owned()));
            let url = format!("{consumer}/events");
            event_types.extend(cluster.subscribe_to(types, "sample", &url, "homeward loadtest").await?.wanted_types());
        }
        let http = options.http.then(|| HttpClient::of(cluster)).transpose()?;
        let run = Arc::new(Run::new(options, entrances, http, stop.child_token())?);
        run.record.lock().event_types = event_types;
        let callers = 0..run.options.concurrency.get();
        let mut tasks: JoinSet<_> = callers.map(|_| Caller::new(run.clone()).place_orders()).collect();
        if let Some(duration) = run.options.duration {
            let stop = run.stop.clone();
            tasks.spawn(async move {
                stop.run_until_cancelled(sleep(duration)).await;
                stop.cancel();
            });
        }
        Ok(Self { run, tasks })
    }

    pub fn progress(&self) -> Tally {
        self.run.record.lock().tally.clone()
    }

    /// Waits until the load has stopped and every caller has its answer or has given up. Safe to cancel.
    pub async fn ended(&mut self) {
        while let Some(task) = self.tasks.join_next().await {
            task.expect("a caller panicked");
        }
    }

    /// Waits as [`Self::ended`] does; it does not stop the load.
    pub async fn into_record(mut self) -> Record {
        self.ended().await;
        Arc::into_inner(self.run).expect("every caller has ended").record.into_inner()
    }
}
