//! One stream to one node, shared by any number of calls.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use homeward_proto::{
    PeerCall, Reason, Refusal, Reply, Waits, levels,
    peer::{ExchangeRequest, ExchangeResponse, peer_service_client::PeerServiceClient},
};
use homeward_runtime::{Security, error_chain, in_bursts, telemetry::traceparent};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};

use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::Streaming;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A call's part of its region's capacity. The queue holds it too, because a call that gives up may still be in there.
type Share = Arc<OwnedSemaphorePermit>;

pub struct Connection {
    requests: mpsc::Sender<(ExchangeRequest, Option<Share>)>,
    next_id: AtomicU64,
    waiting: Arc<Waiting>,
    _reader: AbortOnDropHandle<()>,
}

/// Why a call has no reply. Either way, the node may have acted on it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoReply {
    #[error("the connection broke")]
    Broken,
    #[error("no answer in time")]
    Late,
}

struct Waiting {
    /// `None` once the connection is closed.
    calls: Mutex<Option<HashMap<u64, oneshot::Sender<Reply>>>>,
    closed: CancellationToken,
}

impl Connection {
    /// The error says in words why the node cannot be reached.
    pub async fn open(address: &str, security: &Security) -> Result<Self, String> {
        let (requests, outgoing) = mpsc::channel(Waits::TOTAL_CAPACITY);
        let connect = async {
            let endpoint = security.peer_endpoint(address).map_err(|error| error_chain(&error))?;
            let channel = endpoint.connect().await.map_err(|error| root_cause(&error))?;
            let replies =
                PeerServiceClient::new(channel).exchange(in_bursts(outgoing).map(|(request, _share)| request)).await;
            replies.map_err(|status| format!("the peer service cannot be used: {}", root_cause(&status)))
        };
        let replies = timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| NoReply::Late.to_string())??.into_inner();
        let waiting = Arc::new(Waiting { calls: Mutex::new(Some(HashMap::new())), closed: CancellationToken::new() });
        let reader = AbortOnDropHandle::new(tokio::spawn(waiting.clone().hand_out(replies)));
        Ok(Self { requests, next_id: AtomicU64::new(0), waiting, _reader: reader })
    }

    /// Makes a call that needs no cluster id.
    pub async fn introduce<C: PeerCall>(&self, call: C, deadline: Instant) -> Result<C::Success, Refusal> {
        let reply =
            self.send(ExchangeRequest { call: Some(call.into()), ..ExchangeRequest::default() }, None, deadline).await;
        C::outcome(reply.map_err(|error| Refusal::new(Reason::HomeUnavailable, error.to_string()))?)
    }

    pub(crate) async fn send(
        &self,
        request: ExchangeRequest,
        share: Option<Share>,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, mut reply) = oneshot::channel();
        self.waiting.calls.lock().as_mut().ok_or(NoReply::Broken)?.insert(id, sender);
        let _forget = Forget { waiting: &self.waiting, id };

        let timeout_ms = deadline.saturating_duration_since(Instant::now()).as_millis().try_into().unwrap_or(u32::MAX);
        let request =
            ExchangeRequest { id, timeout_ms, traceparent: traceparent(), newest_level: levels::NEWEST, ..request };
        let exchange = async {
            tokio::select! {
                biased;
                sent = self.requests.send((request, share.clone())) => sent.map_err(|_| NoReply::Broken)?,
                // A hung node stops reading, and the queue fills. Closing must free those who wait for room.
                _ = &mut reply => return Err(NoReply::Broken),
            }
            reply.await.map_err(|_| NoReply::Broken)
        };
        timeout_at(deadline, exchange).await.map_err(|_| NoReply::Late)?
    }

    /// Fails every call that is waiting, so that each can try another node.
    pub(crate) fn close(&self) {
        self.waiting.close();
    }

    pub(crate) async fn closed(&self) {
        self.waiting.closed.cancelled().await;
    }
}

impl Waiting {
    async fn hand_out(self: Arc<Self>, mut replies: Streaming<ExchangeResponse>) {
        while let Ok(Some(ExchangeResponse { id, reply })) = replies.message().await {
            if let (Some(caller), Some(reply)) = (self.take(id), reply) {
                // The caller may have left.
                let _ = caller.send(reply);
            }
        }
        self.close();
    }

    fn take(&self, id: u64) -> Option<oneshot::Sender<Reply>> {
        self.calls.lock().as_mut()?.remove(&id)
    }

    fn close(&self) {
        self.calls.lock().take();
        self.closed.cancel();
    }
}

/// Removes a call's entry however the call ends, also when its future is dropped.
struct Forget<'a> {
    waiting: &'a Waiting,
    id: u64,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.waiting.take(self.id);
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
