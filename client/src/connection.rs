//! One connection to one node, shared by any number of calls. Probes, small messages and large ones have a stream each,
//! so that none waits behind another kind.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Poll,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{poll_fn, select_all},
    try_join,
};
use homeward_proto::{
    Call, PeerCall, Reason, Refusal, Reply, levels,
    peer::{ExchangeRequest, ExchangeResponse, peer_service_client::PeerServiceClient},
    weights::{LARGE_MESSAGES_HEADER, LINK_HEADER, SMALL_MESSAGE_BYTES},
};
use homeward_runtime::{CpuWait, Lane, Party, Security, error_chain, telemetry::traceparent, timeout_while_running};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Request, Streaming, transport::Channel};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Connection {
    urgent: Lane<ExchangeRequest>,
    small: Lane<ExchangeRequest>,
    large: Lane<ExchangeRequest>,
    next_id: AtomicU64,
    quickest_micros: AtomicU64,
    waiting: Arc<Waiting>,
    _reader: AbortOnDropHandle<()>,
}

pub(crate) type Answer = (Reply, CpuWait);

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
    calls: Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>,
    replies: AtomicU64,
    /// One of its streams has ended.
    ending: CancellationToken,
    closed: CancellationToken,
}

impl Connection {
    /// The error says in words why the node cannot be reached.
    pub async fn open(address: &str, security: &Security) -> Result<Self, String> {
        let link = uuid::Uuid::new_v4().as_u64_pair().1;
        let connect = async {
            let endpoint = security.peer_endpoint(address).map_err(|error| error_chain(&error))?;
            let channel = endpoint.connect().await.map_err(|error| root_cause(&error))?;
            let open = |is_for_large| open_stream(channel.clone(), link, is_for_large);
            try_join!(open(false), open(false), open(true))
        };
        let ((urgent, first), (small, second), (large, third)) =
            timeout_while_running(CONNECT_TIMEOUT, connect).await.map_err(|_| NoReply::Late.to_string())??;
        let calls = Mutex::new(Some(HashMap::new()));
        let (replies, ending, closed) = Default::default();
        let waiting = Arc::new(Waiting { calls, replies, ending, closed });
        let reader = AbortOnDropHandle::new(tokio::spawn(waiting.clone().hand_out([first, second, third])));
        Ok(Self { urgent, small, large, next_id: 0.into(), quickest_micros: u64::MAX.into(), waiting, _reader: reader })
    }

    /// Makes a call that needs no cluster id.
    pub async fn introduce<C: PeerCall>(&self, call: C, deadline: Instant) -> Result<C::Success, Refusal> {
        let request = ExchangeRequest { call: Some(call.into()), ..ExchangeRequest::default() };
        let answer = self.send(request, (Party::of(()), 0), deadline).await;
        C::outcome(answer.map_err(|error| Refusal::new(Reason::HomeUnavailable, error.to_string()))?.0)
    }

    /// `bytes` is the size of the call.
    pub(crate) async fn send(
        &self,
        request: ExchangeRequest,
        (party, bytes): (Party, usize),
        deadline: Instant,
    ) -> Result<Answer, NoReply> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, mut reply) = oneshot::channel();
        self.waiting.calls.lock().as_mut().ok_or(NoReply::Broken)?.insert(id, sender);
        let _forget = Forget { waiting: &self.waiting, id };

        let lane = match bytes {
            _ if request.call.as_ref().is_some_and(Call::is_urgent) => &self.urgent,
            ..=SMALL_MESSAGE_BYTES => &self.small,
            _ => &self.large,
        };
        let timeout_ms = deadline.saturating_duration_since(Instant::now()).as_millis().try_into().unwrap_or(u32::MAX);
        let request =
            ExchangeRequest { id, timeout_ms, traceparent: traceparent(), newest_level: levels::NEWEST, ..request };
        let exchange = async {
            tokio::select! {
                biased;
                is_sent = lane.send(party, request) => is_sent.then_some(()).ok_or(NoReply::Broken)?,
                // A hung node stops reading, and the lane fills. Closing must free those who wait for room.
                _ = &mut reply => return Err(NoReply::Broken),
            }
            reply.await.map_err(|_| NoReply::Broken)
        };
        timeout_at(deadline, exchange).await.map_err(|_| NoReply::Late)?
    }

    /// What a call took beyond the quickest one on this connection. The distance to the node is then left out.
    pub(crate) fn less_travel(&self, took: Duration) -> Duration {
        let quickest = self.quickest_micros.fetch_min(took.as_micros() as u64, Ordering::Relaxed);
        took.saturating_sub(Duration::from_micros(quickest))
    }

    /// How many have come so far.
    pub(crate) fn replies(&self) -> u64 {
        self.waiting.replies.load(Ordering::Relaxed)
    }

    /// Fails every call that is waiting, so that each can try another node.
    pub(crate) fn close(&self) {
        self.waiting.close();
    }

    /// From now on it must get no new calls, though it may still answer some.
    pub(crate) async fn ending(&self) {
        self.waiting.ending.cancelled().await;
    }

    pub(crate) async fn closed(&self) {
        self.waiting.closed.cancelled().await;
    }
}

async fn open_stream(
    channel: Channel,
    link: u64,
    is_for_large: bool,
) -> Result<(Lane<ExchangeRequest>, Streaming<ExchangeResponse>), String> {
    let (lane, calls) = Lane::new(is_for_large);
    let mut request = Request::new(calls);
    request.metadata_mut().insert(LINK_HEADER, link.into());
    if is_for_large {
        request.metadata_mut().insert(LARGE_MESSAGES_HEADER, 1.into());
    }
    let replies = PeerServiceClient::new(channel).exchange(request).await;
    Ok((
        lane,
        replies.map_err(|status| format!("the peer service cannot be used: {}", root_cause(&status)))?.into_inner(),
    ))
}

impl Waiting {
    /// A node that drains ends each stream once that stream's calls are answered.
    async fn hand_out(self: Arc<Self>, streams: [Streaming<ExchangeResponse>; 3]) {
        let note_end = || {
            poll_fn(|_| {
                self.ending.cancel();
                Poll::Ready(None)
            })
        };
        let mut replies = select_all(streams.map(|replies| replies.chain(note_end())));
        while let Some(Ok(ExchangeResponse { id, run_delay_micros, stall_micros, reply })) = replies.next().await {
            self.replies.fetch_add(1, Ordering::Relaxed);
            if let (Some(caller), Some(reply)) = (self.take(id), reply) {
                let [run_delay, stall] = [run_delay_micros, stall_micros].map(|it| Duration::from_micros(it.into()));
                // The caller may have left.
                let _ = caller.send((reply, CpuWait { run_delay, stall }));
            }
        }
        self.close();
    }

    fn take(&self, id: u64) -> Option<oneshot::Sender<Answer>> {
        self.calls.lock().as_mut()?.remove(&id)
    }

    fn close(&self) {
        self.calls.lock().take();
        self.ending.cancel();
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
