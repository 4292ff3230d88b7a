//! Sorts requests into those that stream through and those that need a claim, and bounds both.

use std::{sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use homeward_proto::{
    Reason, Refusal,
    http::{IDEMPOTENT_REPLAYED, idempotency_key},
    v1::ClaimRequest,
    validation::{Faults, MAX_NAME_BYTES},
};
use homeward_runtime::{
    Caller, FairQueue, Party, Share, Stage,
    telemetry::{Trace, meter, seconds_histogram, traceparent},
};
use http::{HeaderMap, Method, StatusCode, header::ACCEPT_ENCODING};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use uuid::Uuid;

use crate::{
    attempt::Attempt, cluster::Cluster, fingerprint::fingerprint, reading::until_read, settings::KeySettings,
    upstream::Upstream,
};

/// Of requests with a key. Each counts as its body and `REQUEST_KIB` more, so there are at most 1,024.
const BUDGET_KIB: u32 = 64 << 10;
const REQUEST_KIB: u32 = 64;
const MOST_STREAMING: u32 = 4096;
const READ_BODY_WITHIN: Duration = Duration::from_secs(30);

pub(crate) struct Proxy {
    pub(crate) keys: KeySettings,
    pub(crate) upstream: Upstream,
    pub(crate) cluster: Cluster,
    attempts: Stage,
    keyed: FairQueue,
    streaming: FairQueue,
    requests: Counter<u64>,
    duration: Histogram<f64>,
}

/// A refusal, and a status for it if HTTP has a more exact one than its reason's.
struct Fault(Refusal, Option<StatusCode>);

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self(refusal, None)
    }
}

impl Proxy {
    pub(crate) fn new(keys: KeySettings, upstream: Upstream, cluster: Cluster, attempts: Stage) -> Self {
        Self {
            keys,
            upstream,
            cluster,
            attempts,
            keyed: FairQueue::new(BUDGET_KIB, 0),
            streaming: FairQueue::new(MOST_STREAMING, 0),
            requests: meter().u64_counter("homeward.proxy.requests").with_description("Requests to the proxy").build(),
            duration: seconds_histogram("homeward.proxy.duration", "From a request's arrival to its response's head"),
        }
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Request) -> Response {
        let trace = Trace::of_call(request.headers().get("traceparent").and_then(|value| value.to_str().ok()));
        let start = Instant::now();
        let (outcome, response) =
            match trace.run(|| tracing::info_span!("proxy", otel.kind = "server"), self.sort(request)).await {
                Ok(answered) => answered,
                Err(Fault(refusal, Some(status))) => (refusal.reason().name(), refusal.into_problem_with(status)),
                Err(Fault(refusal, None)) => (refusal.reason().name(), refusal.into_problem()),
            };
        let labels = [KeyValue::new("outcome", outcome)];
        self.requests.add(1, &labels);
        self.duration.record(start.elapsed().as_secs_f64(), &labels);
        response
    }

    async fn sort(self: &Arc<Self>, request: Request) -> Result<(&'static str, Response), Fault> {
        let caller = request.extensions().get::<Arc<Caller>>().cloned();
        let caller = caller.ok_or_else(|| Refusal::new(Reason::Internal, "the request has no connection"))?;
        let may_have_key = [Method::POST, Method::PATCH].contains(request.method());
        let key = if may_have_key { idempotency_key(request.headers())? } else { None };
        let (needs_key, tenant) =
            (may_have_key && self.needs_key(request.uri().path()), self.tenant_of(request.headers()));
        // Behind a gateway, many tenants share each connection.
        let party = tenant.as_ref().ok().filter(|_| self.keys.tenant.is_none()).map_or(caller.party(), Party::of);
        let request = self.upstream.address(request, caller.address)?;
        match key {
            Some(key) => {
                let response = self.forward_once(request, (tenant?, key), party, caller).await?;
                let outcome =
                    if response.headers().contains_key(IDEMPOTENT_REPLAYED) { "REPLAYED" } else { "FORWARDED" };
                Ok((outcome, response))
            }
            None if needs_key => Err(Refusal::missing_key().into()),
            None => Ok(("PASSED", self.stream_through(request, party, caller).await?)),
        }
    }

    fn needs_key(&self, path: &str) -> bool {
        let is_above =
            |start: &String| path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        self.keys.require_key.iter().any(is_above)
    }

    fn tenant_of(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        let Some(name) = &self.keys.tenant_header else { return Ok(self.keys.tenant.clone().unwrap_or_default()) };
        let (mut faults, mut values, field) =
            (Faults::default(), headers.get_all(name).iter(), format!("the {name} header"));
        let tenant = values.next().and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default();
        faults.identifier(&field, tenant);
        // A gateway that appends to a caller's own header would otherwise let the caller choose.
        faults.unless(values.next().is_none(), &field, "must not be given twice");
        faults.finish().map(|()| tenant.to_owned())
    }

    async fn stream_through(&self, request: Request, party: Party, caller: Arc<Caller>) -> Result<Response, Fault> {
        let share = self.streaming.try_enter(party, 1).map_err(|_| too_many_requests())?;
        let response = self.upstream.send(request).await;
        let response = response.map_err(|failure| Fault(failure.into(), Some(StatusCode::BAD_GATEWAY)))?;
        Ok(until_read(response, Arc::new(share), caller))
    }

    /// The attempt runs in a task of its own, so that it finishes if the caller leaves.
    async fn forward_once(
        self: &Arc<Self>,
        request: Request,
        (tenant_id, idempotency_key): (String, String),
        party: Party,
        caller: Arc<Caller>,
    ) -> Result<Response, Fault> {
        let mut share = self.keyed.try_enter(party, REQUEST_KIB).map_err(|_| too_many_requests())?;
        let (mut head, body) = request.into_parts();
        let too_slow = |_| Fault(Refusal::invalid("body", "did not arrive in time"), Some(StatusCode::REQUEST_TIMEOUT));
        let body = timeout(READ_BODY_WITHIN, self.read(body, &mut share)).await.map_err(too_slow)??;
        // A retry may accept other encodings than the first request did.
        head.headers.remove(ACCEPT_ENCODING);

        let note = format!("{} {}", head.method, head.uri.path());
        let claim = ClaimRequest {
            tenant_id,
            scope: self.keys.scope.clone(),
            idempotency_key,
            fingerprint: fingerprint(&head, &self.keys.identity_header, &body),
            attempt_id: Uuid::new_v4().to_string(),
            lease: self.keys.lease.try_into().ok(),
            rerun_after_silence: false,
            note: note[..note.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
        };
        let (share, (tell, answer)) = (Arc::new(share), oneshot::channel());
        let attempt =
            Attempt::new(self.clone(), claim, share.clone(), tell).run(Request::from_parts(head, body.into()));
        self.attempts.spawn(Trace::continuing(&traceparent()).run(|| tracing::info_span!("attempt"), attempt));
        let response =
            answer.await.map_err(|_| Refusal::new(Reason::Internal, "the attempt ended without an answer"))??;
        Ok(until_read(response, share, caller))
    }

    async fn read(&self, body: Body, share: &mut Share) -> Result<Bytes, Fault> {
        let (mut chunks, mut whole, most_kib) = (body.into_data_stream(), BytesMut::new(), self.keys.max_request_kib);
        while let Some(chunk) = chunks.next().await {
            whole.extend_from_slice(&chunk.map_err(|_| Refusal::invalid("body", "was cut short"))?);
            let kib = whole.len().div_ceil(1024) as u32;
            if kib > most_kib {
                let refusal =
                    Refusal::invalid("body", format!("must be at most {most_kib} KiB in a request with a key"));
                return Err(Fault(refusal, Some(StatusCode::PAYLOAD_TOO_LARGE)));
            }
            share.grow_to(REQUEST_KIB + kib).map_err(|_| too_many_requests())?;
        }
        Ok(whole.freeze())
    }
}

fn too_many_requests() -> Refusal {
    Refusal::new(Reason::Overloaded, "too many requests are in progress")
}
