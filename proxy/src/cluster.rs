//! Calling the claim service, at whichever of its endpoints answers.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use homeward_proto::{
    Reason, Refusal,
    v1::{claim_service_client::ClaimServiceClient, *},
};
use homeward_runtime::{Authorized, Credentials, Pass, Stage, Worker, telemetry::traceparent};
use parking_lot::RwLock;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tonic::{Request, Response, transport::Channel};

use crate::settings::ClusterSettings;

/// For one call at one endpoint.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(10);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// After so many upkeeps, the nearest endpoint is tried again.
const RETURN_EVERY: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Past these two, a claim that was made unseen becomes unknown, although its request was never sent.
const MOST_GIVING_UP: usize = 1024;
const GIVE_UP_FOR: Duration = Duration::from_secs(600);

pub(crate) trait ClaimCall: Clone + Sync {
    type Success: Send;

    fn send(
        client: ClaimServiceClient<Authorized>,
        request: Request<Self>,
    ) -> impl Future<Output = tonic::Result<Response<Self::Success>>> + Send;
}

macro_rules! claim_calls {
    ($($method:ident($request:ty) -> $response:ty;)+) => {$(
        impl ClaimCall for $request {
            type Success = $response;

            async fn send(mut client: ClaimServiceClient<Authorized>, request: Request<Self>) -> tonic::Result<Response<$response>> {
                client.$method(request).await
            }
        }
    )+};
}

claim_calls! {
    claim(ClaimRequest) -> ClaimResponse;
    renew(RenewRequest) -> RenewResponse;
    release(ReleaseRequest) -> ReleaseResponse;
    complete(CompleteRequest) -> CompleteResponse;
}

pub(crate) struct Unanswered {
    pub(crate) refusal: Refusal,
    /// It may have been committed all the same.
    pub(crate) may_have_run: bool,
}

#[derive(Clone)]
pub(crate) struct Cluster(Arc<Shared>);

struct Shared {
    settings: ClusterSettings,
    channels: Vec<Channel>,
    credentials: RwLock<Credentials>,
    /// The endpoint to try first. One that is silent loses that place.
    current: AtomicUsize,
    /// Since the last upkeep, so that an outage does not flood the log.
    has_complained: AtomicBool,
    giving_up: Arc<Semaphore>,
    stage: Stage,
}

impl Cluster {
    pub(crate) fn start(settings: ClusterSettings, stage: &Stage) -> anyhow::Result<Self> {
        let credentials = settings.read_credentials()?;
        let connect = |address: &String| {
            let endpoint = credentials.endpoint(address.trim())?.connect_timeout(ANSWER_WITHIN);
            Ok(endpoint.http2_keep_alive_interval(KEEPALIVE).connect_lazy())
        };
        let channels: Vec<_> = settings.endpoint.iter().map(connect).collect::<anyhow::Result<_>>()?;
        anyhow::ensure!(!channels.is_empty(), "the proxy needs an `endpoint`");
        let cluster = Self(Arc::new(Shared {
            settings,
            channels,
            credentials: credentials.into(),
            current: 0.into(),
            has_complained: false.into(),
            giving_up: Semaphore::new(MOST_GIVING_UP).into(),
            stage: stage.clone(),
        }));
        stage.drive(Upkeep { cluster: cluster.clone(), passes: 0 });
        Ok(cluster)
    }

    /// Tries each endpoint once, until the claim's home has answered.
    pub(crate) async fn call<C: ClaimCall>(&self, call: &C) -> Result<C::Success, Unanswered> {
        let (first, count) = (self.0.current.load(Relaxed), self.0.channels.len());
        let (mut refusal, mut may_have_run) = (Refusal::default(), false);
        for index in (first..count).chain(0..first) {
            let status = match self.call_at(index, call).await {
                Ok(success) => return Ok(success.into_inner()),
                Err(status) => status,
            };
            let Some(refused) = Refusal::from_status(&status) else {
                let _ = self.0.current.compare_exchange(index, (index + 1) % count, Relaxed, Relaxed);
                let why = format!("no answer from {}: {}", self.0.settings.endpoint[index], status.message());
                (refusal, may_have_run) = (Refusal::new(Reason::HomeUnavailable, why), true);
                continue;
            };
            if refused.is_from_claims_home() {
                // A late copy of the call could still find the key free.
                return Err(Unanswered { refusal: refused, may_have_run });
            }
            may_have_run |= matches!(refused.reason(), Reason::Processing | Reason::HomeUnavailable | Reason::Internal);
            refusal = match refused.reason() {
                Reason::RateLimited | Reason::Overloaded => return Err(Unanswered { refusal: refused, may_have_run }),
                // Callers would take it for another request with their key.
                Reason::Processing => Refusal::new(Reason::HomeUnavailable, refused.message),
                _ => refused,
            };
        }
        self.complain(&refusal);
        Err(Unanswered { refusal, may_have_run })
    }

    fn complain(&self, cause: impl Display) {
        if !self.0.has_complained.swap(true, Relaxed) {
            tracing::warn!(%cause, "a call to the cluster failed");
        }
    }

    async fn call_at<C: ClaimCall>(&self, index: usize, call: &C) -> tonic::Result<Response<C::Success>> {
        let channel = self.0.credentials.read().authorize(self.0.channels[index].clone());
        let mut request = Request::new(call.clone());
        request.set_timeout(ANSWER_WITHIN);
        if let Ok(trace) = traceparent().parse() {
            request.metadata_mut().insert("traceparent", trace);
        }
        // tonic's own timer would not cover connecting.
        let answer = timeout(ANSWER_WITHIN, C::send(ClaimServiceClient::new(channel), request)).await;
        answer.unwrap_or_else(|_| Err(tonic::Status::deadline_exceeded("no answer in time")))
    }

    /// Repeats the call until the claim's home has answered. Even a refused token may be replaced meanwhile.
    pub(crate) async fn insist<C: ClaimCall>(&self, call: &C, patience: Duration) -> Result<C::Success, Refusal> {
        let (give_up, mut pause) = (Instant::now() + patience, Duration::from_millis(100));
        loop {
            match self.call(call).await {
                Err(failed) if !failed.refusal.is_from_claims_home() && Instant::now() < give_up => sleep(pause).await,
                answer => return answer.map_err(|failed| failed.refusal),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// After one try it goes on in the background, and only until shutdown, which an outage should not hold up.
    pub(crate) async fn give_up(&self, release: ReleaseRequest) {
        if !self.call(&release).await.is_err_and(|failed| !failed.refusal.is_from_claims_home()) {
            return;
        }
        let Ok(permit) = self.0.giving_up.clone().try_acquire_owned() else {
            return self.complain("too many claims wait to be given up, so some may become unknown");
        };
        let (cluster, stop) = (self.clone(), self.0.stage.child_token());
        self.0.stage.spawn(async move {
            stop.run_until_cancelled(cluster.insist(&release, GIVE_UP_FOR)).await;
            drop(permit);
        });
    }
}

impl ClusterSettings {
    fn read_credentials(&self) -> anyhow::Result<Credentials> {
        Credentials::read(self.ca.as_deref(), self.token_file.as_deref())
    }
}

struct Upkeep {
    cluster: Cluster,
    passes: u32,
}

impl Worker for Upkeep {
    const NAME: &str = "upkeep of the links to the cluster";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let shared = &self.cluster.0;
        shared.has_complained.store(false, Relaxed);
        self.passes = (self.passes + 1) % RETURN_EVERY;
        if self.passes == 0 {
            shared.current.store(0, Relaxed);
        }
        *shared.credentials.write() = shared.settings.read_credentials()?;
        Ok(Pass::IdleFor(UPKEEP_EVERY))
    }
}
