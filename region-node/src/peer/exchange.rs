//! One peer's stream of calls. Each call runs in its own tracked task, so it finishes even if the peer leaves.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use homeward_proto::{
    Call, Reason, Refusal, Reply, levels,
    peer::{
        ExchangeRequest, ExchangeResponse,
        peer_service_server::{PeerService, PeerServiceServer},
    },
    weights::{LARGE_MESSAGES_HEADER, LINK_HEADER, SMALL_MESSAGE_BYTES, weight_of},
};
use homeward_runtime::{FairQueue, Lane, Party, PeerRole, Security, Stage, Stalls, telemetry::Trace};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::{Request, Response, Result, Streaming, codegen::BoxStream, service::Routes};

use super::Dispatcher;
use crate::call::CallContext;

/// Of all peers' calls and unsent replies, in units of `Call::weight`.
const CAPACITY: u32 = 6144;
/// A few replies of such a size do the small ones no harm, and should not wait behind a flood of large ones.
const MODEST_BYTES: usize = 32 << 10;
const MODEST_CALLS: u32 = 4;

type Replies = Arc<Lane<ExchangeResponse>>;

pub(crate) fn routes(dispatcher: Dispatcher, security: Security, stage: Stage) -> Routes {
    let (calls, large_replies) = (FairQueue::new(CAPACITY, 0), Mutex::default());
    let node = Node { dispatcher, security, stalls: Stalls::start(&stage), stage, calls, large_replies };
    Routes::new(PeerServiceServer::new(Peers(Arc::new(node))))
}

struct Peers(Arc<Node>);

struct Node {
    dispatcher: Dispatcher,
    security: Security,
    stage: Stage,
    stalls: Stalls,
    calls: FairQueue,
    /// By the id of their link.
    large_replies: Mutex<HashMap<u64, Replies>>,
}

struct Exchange {
    node: Arc<Node>,
    link: u64,
    replies: Replies,
}

#[tonic::async_trait]
impl PeerService for Peers {
    type ExchangeStream = BoxStream<ExchangeResponse>;

    async fn exchange(&self, request: Request<Streaming<ExchangeRequest>>) -> Result<Response<Self::ExchangeStream>> {
        let (node, metadata) = (self.0.clone(), request.metadata());
        let stranger = || Refusal::new(Reason::PermissionDenied, "the certificate is not a router's or a node's");
        let role = node.security.peer_role(&request).ok_or_else(stranger)?;
        let address = request.remote_addr().map(|address| address.ip()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let link = metadata.get(LINK_HEADER).and_then(|id| id.to_str().ok()?.parse().ok()).unwrap_or_else(rand::random);
        let is_large = metadata.contains_key(LARGE_MESSAGES_HEADER);
        let (replies, unsent) = Lane::new(is_large);
        let replies = Arc::new(replies);
        node.large_replies.lock().extend(is_large.then(|| (link, replies.clone())));
        let (exchange, stop) = (Arc::new(Exchange { node, link, replies }), self.0.stage.child_token());
        // At shutdown the reading stops. The stream ends when the last running call has replied, and the peer sends
        // what was not read to another node.
        self.0.stage.spawn(async move {
            stop.run_until_cancelled(exchange.accept(role, address, request.into_inner())).await;
            if is_large {
                exchange.node.large_replies.lock().remove(&link);
            }
        });
        Ok(Response::new(unsent.map(Ok).boxed()))
    }
}

impl Exchange {
    async fn accept(self: &Arc<Self>, role: PeerRole, address: IpAddr, mut requests: Streaming<ExchangeRequest>) {
        let mut router = None;
        while let Ok(Some(request)) = requests.message().await {
            if let Some(Call::Describe(probe)) = &request.call {
                self.node.dispatcher.routers.hear(probe, (address, request.newest_level), &mut router);
            }
            let id = request.id;
            if let Err(refusal) = self.start(role, request) {
                let response = ExchangeResponse { id, reply: Some(refusal.into()), ..Default::default() };
                self.replies.send(Party::of(()), response).await;
            }
        }
    }

    fn start(self: &Arc<Self>, role: PeerRole, request: ExchangeRequest) -> Result<(), Refusal> {
        let ExchangeRequest { id, timeout_ms, cluster_id, traceparent, actor, sender, newest_level, call } = request;
        // Release 1 would turn any newer reason into INTERNAL, which callers do not retry.
        let unavailable = |why| Refusal::new(Reason::HomeUnavailable, why);
        levels::admit_server(newest_level, self.node.dispatcher.membership.cluster_level()).map_err(unavailable)?;
        let call = call.ok_or_else(|| unavailable("this node's version does not know the call".to_owned()))?;
        if call.moves_slots() && role != PeerRole::Node {
            return Err(Refusal::new(Reason::PermissionDenied, "only a node may move slots"));
        }
        // Shares are for each link and tenant, so a stalled peer cannot use up a tenant's share on other links.
        let (party, has_effect) = (Party::of((self.link, call.owner())), call.is_command());
        let share = (!call.is_urgent()).then(|| self.node.calls.try_enter(party, call.weight(call.encoded_len())));
        let full = |_| Refusal::new(Reason::Overloaded, "too many calls are in progress at the home");
        let mut share = share.transpose().map_err(full)?;

        let (exchange, read) = (self.clone(), Instant::now());
        self.node.stage.spawn(async move {
            // Probes come all the time, and must not keep the meter of an idle node awake.
            let stall = share.as_ref().map(|_| exchange.node.stalls.recent()).unwrap_or_default();
            let [run_delay_micros, stall_micros] =
                [read.elapsed(), stall].map(|wait| wait.as_micros().try_into().unwrap_or(u32::MAX));
            let context = CallContext { actor: &actor, deadline: read + Duration::from_millis(timeout_ms.into()) };
            // Boxed, or it would be copied by each wrapper, and several times more by the spawn.
            let work = Box::pin(exchange.node.dispatcher.dispatch(call, &cluster_id, sender, context));
            let reply =
                Trace::continuing(&traceparent).run(|| tracing::info_span!("home", otel.kind = "server"), work).await;
            let mut reply = reply.unwrap_or_else(Reply::from);
            // The level may have risen since the call was let in, and an older server would drop a part of the order.
            if let Err(why) = levels::admit_server(newest_level, levels::of_reply(&reply)) {
                reply = unavailable(why).into();
            }
            let (bytes, mut large_replies) = (reply.encoded_len(), None);
            if let Some(share) = share.as_mut().filter(|_| bytes > SMALL_MESSAGE_BYTES) {
                match share.grow_to(weight_of(bytes)) {
                    Ok(()) if bytes <= MODEST_BYTES && share.calls_of_party() <= MODEST_CALLS => {}
                    Ok(()) => large_replies = exchange.node.large_replies.lock().get(&exchange.link).cloned(),
                    Err(_) => reply = Refusal::answer_dropped(has_effect).into(),
                }
            }
            let response = ExchangeResponse { id, run_delay_micros, stall_micros, reply: Some(reply) };
            // If the peer has gone, its caller will retry and find the result.
            large_replies.as_ref().unwrap_or(&exchange.replies).send(party, response).await;
        });
        Ok(())
    }
}
