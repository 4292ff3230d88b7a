//! The tower stack in front of each public service.

mod deadline;
mod observe;
mod open;
mod receive_budget;
mod rescue;

use std::{convert::Infallible, sync::Arc, time::Duration};

use homeward_client::Homes;
use homeward_proto::levels;
use http::{Request, Response};
use tonic::{
    body::Body,
    service::{LayerExt, Layered},
};
use tower::{BoxError, Service, ServiceBuilder, limit::GlobalConcurrencyLimitLayer, util::BoxCloneSyncService};

use self::{
    deadline::WithDeadline,
    observe::{CallMetrics, Observe},
    receive_budget::ReceiveBudget,
    rescue::Rescue,
};
pub(crate) use self::{
    deadline::deadline_of,
    observe::Replayed,
    open::{MAX_OPEN_REQUEST_BYTES, with_an_end},
};
use crate::access::Bearer;

type Guarded = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

pub(crate) struct Stack {
    homes: Homes,
    metrics: Arc<CallMetrics>,
}

impl Stack {
    pub(crate) fn new(homes: &Homes) -> anyhow::Result<Self> {
        Ok(Self { homes: homes.clone(), metrics: Arc::new(CallMetrics::new(homes.clone())?) })
    }

    pub(crate) fn around<S>(&self, service: S, max_in_flight: usize, max_duration: Duration) -> Layered<Guarded, S>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        let (homes, budget) = (self.homes.clone(), ReceiveBudget::default());
        let gate = homes.clone();
        let admit = move |request| {
            let request: Request<Body> = Bearer::attach(request, homes.security())?;
            levels::admit_rpc(request.uri().path(), homes.level())?;
            Ok::<_, BoxError>(request)
        };
        ServiceBuilder::new()
            .layer_fn(BoxCloneSyncService::new)
            // Outermost, so that it sees each call's outcome as the caller does.
            .layer_fn(|inner| Observe::new(inner, self.metrics.clone()))
            // Every failure below leaves as a status with a reason.
            .layer_fn(Rescue)
            // Above the limit, so that a stranger takes no place from a caller, and is never read.
            .filter(admit)
            // Directly above the limit: a full server refuses at once, before it reads the request.
            .load_shed()
            .layer(GlobalConcurrencyLimitLayer::new(max_in_flight))
            // Inside the limit, so that a caller who never finishes sending gives its place back.
            .layer_fn(move |inner| WithDeadline::new(inner, max_duration))
            .map_request(move |request: Request<Body>| request.map(|body| budget.meter(body)))
            .map_future(move |call| levels::OF_THIS_CALL.scope(gate.level(), call))
            .named_layer(service)
    }
}
