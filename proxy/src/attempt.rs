//! One request with a key: claim, forward, and tell the claim what came of it.
//!
//! The request is sent only with a token in hand, and never a second time. If the proxy dies at any point, the lease
//! ends and the claim is unknown, which is safe.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use homeward_proto::{
    Reason, Refusal,
    claims::{LEASES, MAX_RESULT_BYTES},
    v1::{ClaimRequest, CompleteRequest, CompleteResponse, ReleaseRequest, RenewRequest},
};
use homeward_runtime::{Share, error_chain};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::{
    cluster::{ClaimCall, Unanswered},
    requests::Proxy,
    stored,
    upstream::Failure,
};

const RENEWALS_PER_LEASE: u32 = 4;
/// How long a caller waits for its claim to hear the outcome. After that it is answered, and the proxy goes on trying.
const REPORT_FIRST_FOR: Duration = Duration::from_secs(3);
const REPORT_FOR: Duration = Duration::from_secs(600);

type Answer = Result<Response, Refusal>;

pub(crate) struct Attempt {
    proxy: Arc<Proxy>,
    claim: ClaimRequest,
    _share: Arc<Share>,
    caller: Option<oneshot::Sender<Answer>>,
}

/// What came of forwarding.
enum Outcome {
    /// The response, and what to store of it.
    Done(Response, Vec<u8>),
    NothingHappened(Answer),
    Silence(String),
}

impl Attempt {
    pub(crate) fn new(
        proxy: Arc<Proxy>,
        claim: ClaimRequest,
        share: Arc<Share>,
        caller: oneshot::Sender<Answer>,
    ) -> Self {
        Self { proxy, claim, _share: share, caller: Some(caller) }
    }

    pub(crate) async fn run(mut self, request: Request) {
        let token = match self.proxy.cluster.call(&self.claim).await {
            Ok(claimed) if claimed.replayed => return self.answer(stored::replay(claimed.result.into())),
            Ok(claimed) => claimed.token,
            Err(unanswered) => return self.refuse(unanswered).await,
        };
        let outcome = tokio::select! {
            outcome = timeout(self.proxy.upstream.timeout, self.forward(request)) => {
                outcome.unwrap_or_else(|_| Outcome::Silence("no answer in time".to_owned()))
            }
            never = self.keep_lease(token) => match never {},
        };
        let ClaimRequest { tenant_id, scope, idempotency_key, .. } = self.claim.clone();
        match outcome {
            Outcome::Done(response, result) => {
                let complete = CompleteRequest { tenant_id, scope, idempotency_key, token, result };
                // An operator's result may have come first, and every caller must get the same.
                let choose = |first: CompleteResponse| {
                    (first.result != complete.result).then(|| stored::replay(first.result.into()))
                };
                self.report(&complete, Ok(response), choose).await;
            }
            Outcome::NothingHappened(answer) => {
                let release = ReleaseRequest { tenant_id, scope, idempotency_key, token, ..Default::default() };
                self.report(&release, answer, |_| None).await;
            }
            Outcome::Silence(cause) => {
                tracing::warn!(cause, "the upstream fell silent; `homeward claim list` has the request");
                // So that retries and operators need not wait for the lease to end.
                let _ = self.proxy.cluster.call(&self.renewal(token, Some(*LEASES.start()))).await;
                self.answer(Err(outcome_unknown()));
            }
        }
    }

    async fn forward(&self, request: Request) -> Outcome {
        let response = match self.proxy.upstream.send_on_new_connection(request).await {
            Ok(response) => response,
            Err(failure @ Failure::NotSent) => return Outcome::NothingHappened(Err(failure.into())),
            Err(Failure::Silence(cause)) => return Outcome::Silence(cause),
        };
        if self.proxy.keys.release_status.contains(&response.status()) {
            return Outcome::NothingHappened(Ok(response));
        }
        let (head, body) = response.into_parts();
        let (mut result, mut chunks) =
            (BytesMut::from(&stored::head(head.status, &head.headers)[..]), body.into_data_stream());
        let head_bytes = result.len();
        while result.len() <= MAX_RESULT_BYTES {
            match chunks.next().await {
                Some(Ok(chunk)) => result.extend_from_slice(&chunk),
                Some(Err(error)) => return Outcome::Silence(error_chain(&error)),
                None => {
                    let body = Bytes::copy_from_slice(&result[head_bytes..]);
                    return Outcome::Done(Response::from_parts(head, body.into()), result.into());
                }
            }
        }
        let (marker, so_far) = (stored::too_large(head.status), result.freeze().split_off(head_bytes));
        Outcome::Done(Response::from_parts(head, Body::from_stream(stream::iter([Ok(so_far)]).chain(chunks))), marker)
    }

    /// A renewal that fails changes nothing: the request is on its way, and its result will count however late it is.
    async fn keep_lease(&self, token: i64) -> Infallible {
        loop {
            sleep(self.proxy.keys.lease / RENEWALS_PER_LEASE).await;
            let _ = self.proxy.cluster.call(&self.renewal(token, None)).await;
        }
    }

    fn renewal(&self, token: i64, lease: Option<Duration>) -> RenewRequest {
        let ClaimRequest { tenant_id, scope, idempotency_key, .. } = self.claim.clone();
        RenewRequest { tenant_id, scope, idempotency_key, token, lease: lease.and_then(|lease| lease.try_into().ok()) }
    }

    /// Tells the claim before the caller if it can, so that an immediate retry finds the outcome.
    async fn report<C: ClaimCall>(
        &mut self,
        call: &C,
        answer: Answer,
        instead: impl FnOnce(C::Success) -> Option<Answer>,
    ) {
        let proxy = self.proxy.clone();
        let mut told = Box::pin(proxy.cluster.insist(call, REPORT_FOR));
        let told = match timeout(REPORT_FIRST_FOR, &mut told).await {
            Ok(told) => {
                let mut other = None;
                let told = told.map(|success| other = instead(success));
                self.answer(other.unwrap_or(answer));
                told
            }
            Err(_) => {
                self.answer(answer);
                told.await.map(drop)
            }
        };
        if let Err(refusal) = told {
            tracing::error!(%refusal, "the cluster was not told a request's outcome");
        }
    }

    async fn refuse(mut self, Unanswered { refusal, may_have_run }: Unanswered) {
        self.answer(Err(for_caller(&refusal)));
        if may_have_run {
            let ClaimRequest { tenant_id, scope, idempotency_key, attempt_id, .. } = self.claim;
            self.proxy
                .cluster
                .give_up(ReleaseRequest { tenant_id, scope, idempotency_key, token: 0, attempt_id })
                .await;
        }
    }

    fn answer(&mut self, answer: Answer) {
        // The caller may have left.
        let _ = self.caller.take().map(|caller| caller.send(answer));
    }
}

/// The upstream's callers may be strangers, who should learn nothing of the cluster, and cannot mend the proxy's token.
fn for_caller(refusal: &Refusal) -> Refusal {
    let (reason, message) = match refusal.reason() {
        Reason::OutcomeUnknown => return outcome_unknown(),
        reason @ Reason::Processing => (reason, "a request with this key is in progress; send it again later"),
        reason @ Reason::ParameterMismatch => {
            (reason, "this key was used for a different request, or with other credentials")
        }
        reason @ Reason::KeyExpired => {
            (reason, "a request with this key was done too long ago for its response to be kept")
        }
        reason @ (Reason::RateLimited | Reason::Overloaded) => (reason, "too many requests; this one was not sent on"),
        _ => (Reason::HomeUnavailable, "the key cannot be checked now, so the request was not sent on"),
    };
    Refusal::new(reason, message)
}

fn outcome_unknown() -> Refusal {
    let message = "the service got a request with this key and did not answer, so it may have acted; ask again later";
    Refusal::new(Reason::OutcomeUnknown, message)
}
