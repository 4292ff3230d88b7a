//! A span, a count and a latency for every call. No label holds a caller's text, so their number is bounded.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use homeward_client::Homes;
use homeward_proto::{PUBLIC_DESCRIPTORS, Reason, Refusal};
use homeward_runtime::telemetry::{Trace, counter, meter, seconds_histogram};
use http::{Request, Response};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};
use prost::Message;
use prost_types::FileDescriptorSet;
use tokio::time::Instant;
use tonic::Status;
use tower::Service;
use tracing::{Span, field::Empty};

/// Marks a response that came from its key's record.
#[derive(Clone)]
pub(crate) struct Replayed;

pub(super) struct CallMetrics {
    homes: Homes,
    rpc_by_path: HashMap<String, Arc<str>>,
    calls: Counter<u64>,
    duration: Histogram<f64>,
    by_reason: HashMap<Reason, Counter<u64>>,
}

impl CallMetrics {
    pub(super) fn new(homes: Homes) -> anyhow::Result<Self> {
        let mut rpc_by_path = HashMap::new();
        for file in FileDescriptorSet::decode(PUBLIC_DESCRIPTORS)?.file {
            for service in &file.service {
                let path = |rpc: &str| format!("/{}.{}/{rpc}", file.package(), service.name());
                rpc_by_path.extend(service.method.iter().map(|method| (path(method.name()), method.name().into())));
            }
        }
        let by_reason = [
            (
                Reason::ParameterMismatch,
                counter("homeward.parameter_mismatches", "Keys used again for a different request"),
            ),
            (Reason::Processing, counter("homeward.processing_timeouts", "Calls that ended before their command did")),
            (Reason::KeyExpired, counter("homeward.expired_keys", "Calls with a key past its retention")),
            (Reason::Overloaded, counter("homeward.shed_calls", "Calls refused because some bound was reached")),
            (Reason::RateLimited, counter("homeward.rate_limited_calls", "Calls refused for their tenant's rate")),
        ];
        Ok(Self {
            homes,
            rpc_by_path,
            calls: meter().u64_counter("homeward.calls").with_description("Calls on the public port").build(),
            duration: seconds_histogram("homeward.call.duration", "From a call's arrival to its answer"),
            by_reason: by_reason.into(),
        })
    }
}

#[derive(Clone)]
pub(super) struct Observe<S> {
    inner: S,
    metrics: Arc<CallMetrics>,
}

impl<S> Observe<S> {
    pub(super) fn new(inner: S, metrics: Arc<CallMetrics>) -> Self {
        Self { inner, metrics }
    }
}

impl<S, B> Service<Request<B>> for Observe<S>
where
    S: Service<Request<B>, Response = Response<B>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let rpc = self.metrics.rpc_by_path.get(request.uri().path()).cloned().unwrap_or_else(|| "unknown".into());
        let trace = Trace::of_call(request.headers().get("traceparent").and_then(|value| value.to_str().ok()));
        let mut call = Observed {
            metrics: self.metrics.clone(),
            rpc: rpc.clone(),
            start: Instant::now(),
            outcome: "CANCELLED",
            is_from_caller: request.uri().path().starts_with("/homeward.v1."),
            is_replay: false,
        };
        let response = self.inner.call(request);
        let observed = async move {
            let response = response.await?;
            call.finish(&response);
            Ok(response)
        };
        Box::pin(
            trace.run(
                || tracing::info_span!("call", otel.name = &*rpc, otel.kind = "server", outcome = Empty),
                observed,
            ),
        )
    }
}

/// Records on drop, because a call's future is dropped when its caller leaves.
struct Observed {
    metrics: Arc<CallMetrics>,
    rpc: Arc<str>,
    start: Instant,
    outcome: &'static str,
    is_from_caller: bool,
    is_replay: bool,
}

impl Observed {
    fn finish<B>(&mut self, response: &Response<B>) {
        // Errors are trailers-only, so a response with no status in its headers is a success.
        self.outcome = match Status::from_header_map(response.headers()).map(|status| Refusal::from_status(&status)) {
            None => "OK",
            Some(None) => "UNIMPLEMENTED",
            Some(Some(refusal)) => {
                self.metrics.by_reason.get(&refusal.reason()).inspect(|counter| counter.add(1, &[]));
                refusal.reason().name()
            }
        };
        self.is_replay = response.extensions().get::<Replayed>().is_some();
        Span::current().record("outcome", self.outcome);
        tracing::debug!(rpc = &*self.rpc, outcome = self.outcome, "answered");
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        if self.is_from_caller {
            self.metrics.homes.tally().count(if self.is_replay { "REPLAYED" } else { self.outcome });
        }
        let labels = [KeyValue::new("outcome", self.outcome), KeyValue::new("rpc", self.rpc.clone())];
        self.metrics.calls.add(1, &labels);
        self.metrics.duration.record(self.start.elapsed().as_secs_f64(), &labels);
    }
}
