//! Gives every call a deadline, a little before the caller's own, so that the caller gets a reason and not a timeout.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use homeward_proto::{Reason, Refusal};
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, Service};

/// The most that is kept back from the caller's deadline for the answer to reach it.
const MAX_MARGIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Deadline(Instant);

/// When a handler must answer.
pub(crate) fn deadline_of<T>(request: &tonic::Request<T>) -> Instant {
    deadline_in(request.extensions())
}

pub(crate) fn deadline_in(extensions: &http::Extensions) -> Instant {
    extensions.get().map_or_else(Instant::now, |&Deadline(deadline)| deadline)
}

#[derive(Clone)]
pub(super) struct WithDeadline<S> {
    inner: S,
    max_duration: Duration,
}

impl<S> WithDeadline<S> {
    pub(super) fn new(inner: S, max_duration: Duration) -> Self {
        Self { inner, max_duration }
    }
}

impl<S, B> Service<http::Request<B>> for WithDeadline<S>
where
    S: Service<http::Request<B>, Error: Into<BoxError>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: http::Request<B>) -> Self::Future {
        let asked = request.headers().get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
        let allowed = asked.map_or(self.max_duration, |asked| asked.min(self.max_duration));
        let margin = (allowed / 10).min(MAX_MARGIN);
        let deadline = Instant::now() + (allowed - margin);
        request.extensions_mut().insert(Deadline(deadline));
        let response = self.inner.call(request);
        // The handler keeps to the deadline and knows more. This is for a request that never arrives in full.
        Box::pin(async move {
            let late = |_| Refusal::new(Reason::Processing, "the deadline passed");
            timeout_at(deadline + margin / 2, response).await.map_err(late)?.map_err(Into::into)
        })
    }
}

fn parse_timeout(header: &str) -> Option<Duration> {
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending};

    use tower::{ServiceExt, service_fn};

    use super::*;

    async fn time_to_refusal(header: &str) -> Duration {
        let stuck = service_fn(|_| pending::<Result<(), Infallible>>());
        let request = http::Request::builder().header("grpc-timeout", header).body(()).unwrap();
        let start = Instant::now();
        let error = WithDeadline::new(stuck, Duration::from_secs(10)).oneshot(request).await.unwrap_err();
        assert_eq!(error.downcast_ref::<Refusal>().unwrap().reason(), Reason::Processing);
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_call_is_answered_just_before_its_deadline() {
        assert_eq!(time_to_refusal("200m").await, Duration::from_millis(190));
        assert_eq!(time_to_refusal("2000000u").await, Duration::from_millis(1975));
        for too_long_or_malformed in ["99999999H", "", "S", "-1S", "5x"] {
            assert_eq!(time_to_refusal(too_long_or_malformed).await, Duration::from_millis(9975));
        }
    }
}
