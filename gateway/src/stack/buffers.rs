//! Bounds the memory of requests that have partly arrived, and of answers that are not read yet. Only a connection's
//! own client can speed those up, so connections are what share it.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    StreamExt,
    future::{BoxFuture, ready},
    stream,
};
use homeward_proto::{Reason, Refusal};
use homeward_runtime::{Caller, FairQueue, Page, Share, Unsent};
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tower::{BoxError, Service};

const BUDGET_KIB: u32 = 24 << 10;
/// What a stream costs beside its bytes.
const STREAM_KIB: u32 = 4;
/// How long a listing waits for its connection to read earlier pages.
const BEGIN_PAGE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct WithinBuffers<S> {
    inner: S,
    budget: FairQueue,
}

/// An answer's bytes, which the connection drops once it has written them.
struct Charged {
    bytes: Bytes,
    _held: (Share, Unsent, Option<Page>),
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) fn buffer_budget() -> FairQueue {
    FairQueue::new(BUDGET_KIB, 0)
}

impl<S> WithinBuffers<S> {
    pub(super) fn new(inner: S, budget: FairQueue) -> Self {
        Self { inner, budget }
    }
}

impl<S> Service<Request<Body>> for WithinBuffers<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error: Into<BoxError>, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let caller = request.extensions().get::<Arc<Caller>>().cloned();
        let Some((Some(share), caller)) = caller.map(|it| (room_in(&self.budget, &it, STREAM_KIB), it)) else {
            return Box::pin(ready(Err(full().into())));
        };
        let rpc = request.uri().path().rsplit('/').next().unwrap_or_default();
        let is_read = ["Get", "List", "Mint", "Lookup", "Locate", "Find", "Group", "Compare", "Verify"]
            .iter()
            .any(|verb| rpc.starts_with(verb));
        let is_listing = rpc.starts_with("List");
        let (response, budget) = (self.inner.call(request.map(|body| metered(body, share))), self.budget.clone());
        Box::pin(async move {
            let page = match is_listing {
                true => Some(
                    Box::pin(timeout(BEGIN_PAGE_WITHIN, caller.read_ahead.begin_page())).await.map_err(|_| full())?,
                ),
                false => None,
            };
            let (head, mut body) = response.await.map_err(Into::into)?.into_parts();
            // An error has no body, and any other answer is one frame and its trailers.
            let Some(mut first) = body.frame().await.transpose()? else {
                return Ok(Response::from_parts(head, Body::empty()));
            };
            if let Some(bytes) = first.data_mut() {
                let share = room_in(&budget, &caller, kib_of(bytes.len()));
                let share = share.ok_or_else(|| Refusal::answer_dropped(!is_read))?;
                let _held = (share, caller.await_reading(kib_of(bytes.len())), page.map(|page| page.made(bytes.len())));
                *bytes = Bytes::from_owner(Charged { bytes: std::mem::take(bytes), _held });
            }
            let frames = stream::iter([Ok(first)]).chain(BodyStream::new(body));
            Ok(Response::from_parts(head, Body::new(StreamBody::new(frames))))
        })
    }
}

fn room_in(budget: &FairQueue, caller: &Caller, kib: u32) -> Option<Share> {
    budget.try_enter(caller.party(), kib).inspect_err(|_| caller.make_room()).ok()
}

/// Charges the body's bytes as they arrive, until it is dropped.
fn metered(body: Body, mut share: Share) -> Body {
    let mut received = 0;
    Body::new(StreamBody::new(BodyStream::new(body).map(move |frame| {
        let frame = frame?;
        received += frame.data_ref().map_or(0, Bytes::len);
        share.grow_to(kib_of(received)).map_err(|_| full())?;
        Ok::<_, Status>(frame)
    })))
}

fn kib_of(bytes: usize) -> u32 {
    STREAM_KIB + (bytes >> 10) as u32
}

fn full() -> Refusal {
    Refusal::new(Reason::Overloaded, "this connection has too many unfinished requests or unread answers")
}
