//! Gives a reason to failures that arise outside the handlers.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures::{FutureExt, future::Map};
use homeward_proto::{Reason, Refusal};
use http::Response;
use tonic::{Code, Status, body::Body};
use tower::{BoxError, Service, ServiceExt, util::Oneshot};

use crate::MAX_REQUEST_BYTES;

type Failing = Result<Response<Body>, BoxError>;
type Rescued = Result<Response<Body>, Infallible>;

#[derive(Clone)]
pub(super) struct Rescue<S>(pub(super) S);

impl<S: Service<R, Response = Response<Body>, Error = BoxError> + Clone, R> Service<R> for Rescue<S> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Map<Oneshot<S, R>, fn(Failing) -> Rescued>;

    /// The inner service is made ready inside the call, where its failure can become a response.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        self.0.clone().oneshot(request).map(rescue)
    }
}

fn rescue(result: Failing) -> Rescued {
    let refusal = match result {
        Ok(response) => match unreadable_request(&response) {
            Some(refusal) => refusal,
            None => return Ok(response),
        },
        Err(error) => match error.downcast::<Refusal>() {
            Ok(refusal) => *refusal,
            Err(error) => Refusal::new(Reason::Internal, error.to_string()),
        },
    };
    Ok(Status::from(refusal).into_http())
}

/// tonic refuses a message that it cannot read with a bare status; all of Homeward's own have details.
fn unreadable_request(response: &Response<Body>) -> Option<Refusal> {
    if response.headers().contains_key("grpc-status-details-bin") {
        return None;
    }
    let status = Status::from_header_map(response.headers())?;
    let fault = match status.code() {
        // The second is for one that grows too large as it is inflated.
        Code::OutOfRange | Code::ResourceExhausted => format!("must be at most {} KiB", MAX_REQUEST_BYTES / 1024),
        Code::Internal => format!("cannot be decoded: {}", status.message()),
        _ => return None,
    };
    Some(Refusal::invalid("request", fault))
}
