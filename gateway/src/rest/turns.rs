//! Does for HTTP/1.1 what stream limits do for HTTP/2. Each of its calls also takes a whole connection.

use homeward_proto::Refusal;
use homeward_runtime::{FairQueue, Http1Wait, Party, Share};
use http::Request;

use crate::{
    access::Bearer,
    stack::{deadline_in, too_many_calls},
};

#[derive(Clone)]
pub(crate) struct Turns(FairQueue);

impl Turns {
    /// An eighth of the connections stays free for gRPC.
    pub(crate) fn among(connections: usize) -> Self {
        let connections = connections as u32;
        Self(FairQueue::new((connections * 3).div_ceil(4), connections / 8))
    }

    /// `kind` is the tenant and the RPC. The tenant is only the caller's word so far, so its subject counts too.
    pub(super) async fn take<B>(&self, request: &mut Request<B>, kind: (&str, &str)) -> Result<Option<Share>, Refusal> {
        let Some(Http1Wait(wait)) = request.extensions_mut().remove() else { return Ok(None) };
        self.0.note_run_delay(wait);
        let party = Party::of((request.extensions().get().and_then(Bearer::subject), kind));
        self.0.enter(party, 1, deadline_in(request.extensions())).await.map(Some).map_err(|_| too_many_calls())
    }
}
