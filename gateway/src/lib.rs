//! The public services, as gRPC and as HTTP. Routers and region nodes serve the same ones: each checks a call, takes it to its home
//! and turns the reply into a status. Nothing here executes a command or touches a database.

mod access;
mod admin;
mod admission;
mod claims;
mod health;
mod orders;
mod rate_limit;
mod rest;
mod stack;

use std::{
    net::SocketAddr,
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use homeward_client::Homes;
use homeward_proto::{
    PUBLIC_DESCRIPTORS,
    admin::admin_service_server::AdminServiceServer,
    claims::MAX_RESULT_BYTES,
    v1::{claim_service_server::ClaimServiceServer, order_service_server::OrderServiceServer},
};
use homeward_runtime::{FairQueue, Listener, Port, Stage};
use tonic::{
    codec::CompressionEncoding::{Deflate, Gzip},
    service::Routes,
};

pub use crate::admin::{Comparer, check_queue_url};
use crate::{
    admin::Admin,
    admission::Admission,
    claims::Claims,
    orders::Orders,
    rate_limit::{RateLimits, TenantRate},
    stack::{Guarded, MAX_OPEN_REQUEST_BYTES, Stack, with_an_end},
};

const MAX_REQUEST_BYTES: usize = 256 * 1024;
/// For a request that may hold the largest result of a claim.
const MAX_BYTES_WITH_RESULT: usize = MAX_RESULT_BYTES + 4096;
/// Longer deadlines are cut to these.
const MAX_ORDER_CALL: Duration = Duration::from_secs(10);
const MAX_ADMIN_CALL: Duration = Duration::from_secs(30);
/// Operators have their own allowance, so that they get in while callers are shed.
const MAX_ADMIN_IN_FLIGHT: u32 = 64;

#[derive(Clone, Debug, clap::Args)]
pub struct GatewaySettings {
    /// Where to serve callers and operators
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7100")]
    pub listen: SocketAddr,

    /// Connections at once; when there is no room for a new one, an idle one is closed
    #[arg(long, value_name = "COUNT", default_value = "2048")]
    max_connections: NonZeroU16,

    /// After about this long a client is asked to connect again, so that new servers get callers; 0s for never
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    max_connection_age: Duration,

    /// Order and claim calls in progress at once, shared fairly between tenants
    #[arg(long, value_name = "CALLS", default_value = "4096")]
    max_in_flight: NonZeroU16,

    /// Order and claim calls a second that one tenant may make at this server
    #[arg(long, value_name = "CALLS", default_value = "10000")]
    tenant_rate: NonZeroU32,

    /// Another rate for one tenant; repeat for more
    #[arg(long, value_name = "TENANT=CALLS", value_delimiter = ',')]
    tenant_rate_for: Vec<TenantRate>,
}

/// Has a service take requests of up to so many bytes, also after inflating. tonic's servers share no trait for this.
macro_rules! reading {
    ($service:expr, $max_bytes:expr) => {
        $service.accept_compressed(Gzip).accept_compressed(Deflate).max_decoding_message_size($max_bytes)
    };
}

/// Serves the public port until the stage stops.
pub async fn serve(settings: &GatewaySettings, homes: Homes, stage: &Stage) -> anyhow::Result<()> {
    let (security, limits) = (homes.security().clone(), RateLimits::start(settings, stage));
    let stack = Stack::new(&homes, settings.listen.ip().is_loopback())?;
    let admission = Admission::new(homes.clone(), limits, settings.max_in_flight.get().into());
    let orders = reading!(OrderServiceServer::new(Orders(admission.clone())), MAX_REQUEST_BYTES);
    let claims = reading!(ClaimServiceServer::new(Claims(admission)), MAX_BYTES_WITH_RESULT);
    let (orders, claims) = (stack.around(orders, None, MAX_ORDER_CALL), stack.around(claims, None, MAX_ORDER_CALL));
    let admin = reading!(AdminServiceServer::new(Admin::new(homes.clone(), stage.clone())), MAX_BYTES_WITH_RESULT);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(PUBLIC_DESCRIPTORS)
            // So that a client can read an error's details.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(orders.clone())
        .add_service(claims.clone())
        .add_service(stack.with_own_buffers().around(
            admin,
            Some(FairQueue::new(MAX_ADMIN_IN_FLIGHT, 0)),
            MAX_ADMIN_CALL,
        ))
        .add_service(with_an_end(reading!(health::service(homes, stage).await, MAX_OPEN_REQUEST_BYTES), stage))
        .add_service(with_an_end(reading!(reflection().build_v1()?, MAX_OPEN_REQUEST_BYTES), stage))
        .add_service(with_an_end(reading!(reflection().build_v1alpha()?, MAX_OPEN_REQUEST_BYTES), stage));
    let listener = Listener::bind(Port::Public, settings.listen, &security).await?;
    let listener = listener.with_limits(settings.max_connections.get().into(), settings.max_connection_age);
    let turns = rest::Turns::among(listener.max_connections());
    let routes = rest::add_routes(routes.into_axum_router(), Guarded::new(orders), Guarded::new(claims), &turns)?;
    listener.serve(routes.into(), stage);
    Ok(())
}
