//! Calling a node's peer port directly, as a confused or half-finished peer would.

use std::net::SocketAddr;

use homeward_proto::{
    Call, Reply, levels,
    peer::{ExchangeRequest, peer_service_client::PeerServiceClient},
};

use super::channel;

pub(crate) async fn peer_call(node: SocketAddr, cluster_id: &str, call: impl Into<Call>) -> Reply {
    let request = ExchangeRequest {
        id: 1,
        timeout_ms: 30_000,
        cluster_id: cluster_id.into(),
        newest_level: levels::NEWEST,
        call: Some(call.into()),
        ..ExchangeRequest::default()
    };
    let mut client = PeerServiceClient::new(channel(node));
    let mut responses = client.exchange(tokio_stream::once(request)).await.unwrap().into_inner();
    responses.message().await.unwrap().and_then(|response| response.reply).expect("a reply")
}
