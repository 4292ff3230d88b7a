//! The tower stack in front of each public service.

mod buffers;
mod deadline;
mod observe;
mod open;
mod rescue;
mod web_pages;

use std::{convert::Infallible, sync::Arc, time::Duration};

use homeward_client::Homes;
use homeward_proto::{Reason, Refusal, levels};
use homeward_runtime::{Caller, FairQueue};
use http::{Request, Response};
use tonic::{
    body::Body,
    service::{LayerExt, Layered},
};
use tower::{BoxError, Service, ServiceBuilder, service_fn, util::BoxCloneSyncService};

use self::{
    buffers::{WithinBuffers, buffer_budget},
    deadline::WithDeadline,
    observe::{CallMetrics, Observe},
    rescue::Rescue,
};
pub(crate) use self::{
    deadline::{deadline_in, deadline_of},
    observe::Replayed,
    open::{MAX_OPEN_REQUEST_BYTES, with_an_end},
};
use crate::{access::Bearer, rest::Transcode};

pub(crate) type Guarded = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// The services of one stack share its buffers.
#[derive(Clone)]
pub(crate) struct Stack {
    homes: Homes,
    is_on_loopback: bool,
    buffers: FairQueue,
    metrics: Arc<CallMetrics>,
}

impl Stack {
    pub(crate) fn new(homes: &Homes, is_on_loopback: bool) -> anyhow::Result<Self> {
        Ok(Self {
            homes: homes.clone(),
            is_on_loopback,
            buffers: buffer_budget(),
            metrics: Arc::new(CallMetrics::new(homes.clone())?),
        })
    }

    pub(crate) fn with_own_buffers(&self) -> Self {
        Self { buffers: buffer_budget(), ..self.clone() }
    }

    /// `places` is for a service whose handlers take none themselves. Connections share it.
    pub(crate) fn around<S>(&self, service: S, places: Option<FairQueue>, max_duration: Duration) -> Layered<Guarded, S>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        let (homes, gate, is_on_loopback) = (self.homes.clone(), self.homes.clone(), self.is_on_loopback);
        let admit = move |request| {
            let request: Request<Body> = Bearer::attach(request, homes.security())?;
            if !homes.security().uses_tokens() {
                web_pages::refuse(&request, is_on_loopback)?;
            }
            levels::admit_rpc(request.uri().path(), homes.level())?;
            Ok::<_, BoxError>(request)
        };
        let in_a_place = move |mut service: Transcode<S>| {
            let places = places.clone();
            service_fn(move |request: Request<Body>| {
                let caller = request.extensions().get::<Arc<Caller>>();
                let place = places.as_ref().zip(caller).map(|(places, caller)| places.try_enter(caller.party(), 1));
                let call = service.call(request);
                async move {
                    let _place = place.transpose().map_err(|_| too_many_calls())?;
                    call.await
                }
            })
        };
        ServiceBuilder::new()
            .layer_fn(BoxCloneSyncService::new)
            // Outermost, so that it sees each call's outcome as the caller does.
            .layer_fn(|inner| Observe::new(inner, self.metrics.clone()))
            // Every failure below leaves as a status with a reason.
            .layer_fn(Rescue)
            // Above the limits, so that a stranger takes no place from a caller, and is never read.
            .filter(admit)
            // Above the buffers, so that a caller who never finishes sending gives its part back.
            .layer_fn(move |inner| WithDeadline::new(inner, max_duration))
            .layer_fn(|inner| WithinBuffers::new(inner, self.buffers.clone()))
            .map_future(move |call| levels::OF_THIS_CALL.scope(gate.level(), call))
            .layer_fn(in_a_place)
            // Innermost, so that JSON is read and written within every limit.
            .layer_fn(Transcode)
            .named_layer(service)
    }
}

pub(crate) fn too_many_calls() -> Refusal {
    Refusal::new(Reason::Overloaded, "too many calls are in progress")
}
