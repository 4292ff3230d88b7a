//! The order and claim services as HTTP with JSON.
//!
//! A request passes through the same stack as a gRPC call. On the way in it gets gRPC's path, and at the far end of
//! the stack `Transcode` gives it gRPC's body. So it is not read before its token is checked, and every limit holds.

mod openapi;
mod routes;
mod transcode;
mod turns;

use anyhow::Context;
use axum::{
    Router,
    extract::{RawPathParams, Request, rejection::RawPathParamsRejection},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use homeward_proto::{Reason, Refusal, http::replayed, json};
use http::{StatusCode, Uri, header::CONTENT_TYPE};
use prost_reflect::MessageDescriptor;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use self::{
    routes::{ROUTES, Route},
    transcode::JsonCall,
};
pub(crate) use self::{transcode::Transcode, turns::Turns};
use crate::stack::{Guarded, Replayed};

const JSON: &str = "application/json";

pub(crate) fn add_routes(
    mut router: Router,
    orders: Guarded,
    claims: Guarded,
    turns: &Turns,
) -> anyhow::Result<Router> {
    for route in &ROUTES {
        let service = if route.rpc.contains("ClaimService") { claims.clone() } else { orders.clone() };
        let (input, turns) = (json::rpc_named(&route.rpc[1..]).context("a route has no RPC")?.input(), turns.clone());
        let handler = move |path, request| answer((route, input), (service, turns), path, request);
        router = router.route(&route.full_path(), on(MethodFilter::try_from(route.method.clone())?, handler));
    }
    let description = async || ([(CONTENT_TYPE, JSON)], openapi::DESCRIPTION.as_str());
    Ok(router.route("/openapi.json", get(description)).method_not_allowed_fallback(wrong_method).fallback(no_route))
}

async fn answer(
    (route, input): (&'static Route, MessageDescriptor),
    (service, turns): (Guarded, Turns),
    path: Result<RawPathParams, RawPathParamsRejection>,
    request: Request,
) -> Response {
    let Ok(path) = path else { return Refusal::invalid("path", "must be UTF-8").into_problem() };
    let mut request = request.map(Body::new);
    let uri = std::mem::replace(request.uri_mut(), Uri::from_static(route.rpc));
    request.extensions_mut().insert(JsonCall { route, input, path: path.into(), uri, turns });
    let Ok(mut response) = service.oneshot(request).await;
    if let Some(status) = Status::from_header_map(response.headers()) {
        return Refusal::from_status(&status)
            .unwrap_or_else(|| Refusal::new(Reason::Internal, status.message()))
            .into_problem();
    }
    if response.extensions().get::<Replayed>().is_some() {
        response.headers_mut().extend([replayed()]);
    }
    response.into_response()
}

async fn wrong_method() -> Response {
    Refusal::new(Reason::InvalidRequest, "this path does not take that method")
        .into_problem_with(StatusCode::METHOD_NOT_ALLOWED)
}

async fn no_route(request: Request) -> Response {
    if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return Status::unimplemented("").into_http();
    }
    Refusal::new(Reason::NotFound, "there is no such path; /openapi.json lists them").into_problem()
}
