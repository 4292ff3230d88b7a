//! The routers and nodes at which a call can enter, and the contract's rules for trying again.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::{FutureExt, future::select_ok};
use homeward_proto::{
    Reason, Refusal,
    v1::{LookupKeyRequest, claim_service_client::ClaimServiceClient, order_service_client::OrderServiceClient},
};
use homeward_runtime::Authorized;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Response, Status};

use super::answer::Failure;
use crate::ClusterFile;

/// Above the servers' own limit, so that their reason arrives first.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(12);
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);
const PAUSE_AFTER_SILENCE: Duration = Duration::from_millis(250);

/// An index into [`Entrances`].
pub(super) type Entrance = usize;

pub(super) struct Entrances {
    /// The routers, then the nodes.
    channels: Vec<Authorized>,
    pub(super) addresses: Vec<String>,
    pub(super) names: Vec<String>,
    routers: usize,
}

impl Entrances {
    pub(super) fn of(cluster: &ClusterFile) -> anyhow::Result<Self> {
        ensure!(!cluster.regions.is_empty(), "the cluster has no region");
        let routers = cluster.regions.iter().map(|region| (format!("{}-router", region.name), &region.router));
        let nodes = cluster.regions.iter().flat_map(|region| {
            region.nodes.iter().enumerate().map(|(index, node)| (format!("{}-node-{index}", region.name), node))
        });
        let credentials = cluster.credentials("caller")?;
        // One HTTP/2 connection each, made at the first call and again after a break.
        let open = |(name, address): (String, &String)| {
            let channel = credentials.endpoint(address)?.connect_timeout(CONNECT_WITHIN).connect_lazy();
            Ok((name, address.clone(), credentials.authorize(channel)))
        };
        let (names, addresses, channels) = routers.chain(nodes).map(open).collect::<anyhow::Result<_>>()?;
        Ok(Self { channels, addresses, names, routers: cluster.regions.len() })
    }

    pub(super) fn len(&self) -> usize {
        self.channels.len()
    }

    pub(super) fn client(&self, entrance: Entrance) -> OrderServiceClient<Authorized> {
        OrderServiceClient::new(self.channels[entrance].clone())
    }

    pub(super) fn claims(&self, entrance: Entrance) -> ClaimServiceClient<Authorized> {
        ClaimServiceClient::new(self.channels[entrance].clone())
    }

    /// Takes the routers in turn.
    pub(super) fn router(&self, turn: usize) -> Entrance {
        turn % self.routers
    }

    /// Spares the user a whole run against a stopped cluster, or with a tenant or a token that it refuses.
    pub(super) async fn check_some_router_serves(&self, tenant: &str) -> anyhow::Result<()> {
        let probe = async |router: Entrance| {
            let request = LookupKeyRequest {
                tenant_id: tenant.to_owned(),
                idempotency_key: "loadtest-probe".into(),
                ..Default::default()
            };
            let Err(status) = answer_within(ANSWER_WITHIN, self.client(router).lookup_key(request)).await else {
                return Ok(());
            };
            match Refusal::from_status(&status) {
                // The probe's home may be down while the other regions serve.
                Some(refusal) if refusal.reason().retry_after().is_some() => Ok(()),
                Some(refusal) => Err(refusal.into()),
                None => Err(anyhow!("no router answers ({}); is the cluster running?", status.message())),
            }
        };
        select_ok((0..self.routers).map(|router| Box::pin(probe(router)))).await.map(drop)
    }

    /// Repeats `attempt`, each time at the next router, until its answer is final or the time is up.
    pub(super) async fn retrying<T, Attempt>(
        &self,
        first: Entrance,
        attempt: impl Fn(Entrance) -> Attempt,
    ) -> Result<T, Failure>
    where
        Attempt: Future<Output = Result<T, Failure>>,
    {
        let give_up = Instant::now() + GIVE_UP_AFTER;
        let (mut entrance, mut attempts) = (first, 0);
        loop {
            attempts += 1;
            let failure = match attempt(entrance).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let pause = match failure {
                // The attempt has answered the challenge.
                Failure::Refused(Reason::ActionRequired) => Some(Duration::ZERO),
                Failure::Refused(reason) => reason.retry_after(),
                // One silent router says nothing about the others.
                Failure::NoAnswer if attempts < self.routers => Some(Duration::ZERO),
                Failure::NoAnswer => Some(PAUSE_AFTER_SILENCE),
            };
            sleep(pause.filter(|_| Instant::now() < give_up).ok_or(failure)?).await;
            entrance = self.router(entrance + 1);
        }
    }
}

/// tonic's own timer would not cover connecting and queueing.
pub(super) fn answer_within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> impl Future<Output = Result<T, Status>> {
    let late = |_| Status::deadline_exceeded("no answer in time");
    timeout(limit, call).map(move |answer| answer.map_err(late)?.map(Response::into_inner))
}
