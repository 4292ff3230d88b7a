//! Calling the order service as its contract says to.

use std::fmt::{Debug, Display};

use homeward_proto::{
    Reason, Refusal,
    v1::{CreateOrderRequest, CreateOrderResponse, LineItem, order_service_client::OrderServiceClient},
};
use tokio::time::{Instant, sleep};
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};
use uuid::Uuid;

use super::wait::{PATIENCE, eventually};

pub(crate) const TENANT: &str = "acme";

/// Connects at the first call, and again after a break.
pub(crate) fn channel(address: impl Display) -> Channel {
    Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

pub(crate) fn fresh_key() -> String {
    Uuid::new_v4().to_string()
}

/// A valid request of [`TENANT`], whose total is 900.
pub(crate) fn order_request(key: &str) -> CreateOrderRequest {
    CreateOrderRequest {
        tenant_id: TENANT.into(),
        idempotency_key: key.into(),
        customer_id: "c-1".into(),
        currency: "USD".into(),
        items: vec![LineItem { sku: "tea".into(), quantity: 2, unit_price_minor: 450 }],
        ..CreateOrderRequest::default()
    }
}

/// One attempt at [`order_request`].
pub(crate) async fn create(client: &OrderServiceClient<Channel>, key: &str) -> Result<CreateOrderResponse, Status> {
    client.clone().create_order(order_request(key)).await.map(Response::into_inner)
}

pub(crate) async fn create_in_burst(
    client: &OrderServiceClient<Channel>,
    key: &str,
) -> Result<CreateOrderResponse, Status> {
    in_burst(|| create(client, key)).await
}

/// One attempt that reaches its home. On a busy machine, a router may shed part of a burst before it sends that on.
pub(crate) async fn in_burst<T, Call: Future<Output = Result<T, Status>>>(
    call: impl Fn() -> Call,
) -> Result<T, Status> {
    let mut answer = Err(Status::unknown("not sent"));
    eventually("the router sends the call on", async || {
        answer = call().await;
        !answer.as_ref().is_err_and(|status| status.message().starts_with("too many calls are waiting for region"))
    })
    .await;
    answer
}

pub(crate) async fn create_with_retries(
    client: &OrderServiceClient<Channel>,
    request: CreateOrderRequest,
) -> Result<CreateOrderResponse, Status> {
    with_retries(|| {
        let (mut client, request) = (client.clone(), request.clone());
        async move { client.create_order(request).await.map(Response::into_inner) }
    })
    .await
}

/// Makes the call again after every retryable refusal or broken connection. Any other answer is returned.
pub(crate) async fn with_retries<T, Call: Future<Output = Result<T, Status>>>(
    call: impl Fn() -> Call,
) -> Result<T, Status> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let status = match call().await {
            Ok(response) => return Ok(response),
            Err(status) => status,
        };
        let reason = Refusal::from_status(&status).map_or(Reason::HomeUnavailable, |known| known.reason());
        match reason.retry_after() {
            Some(delay) if Instant::now() < deadline => sleep(delay).await,
            _ => return Err(status),
        }
    }
}

/// Panics unless the answer is an error that Homeward made.
#[track_caller]
pub(crate) fn refusal<T: Debug>(answer: Result<T, Status>) -> Refusal {
    let status = answer.expect_err("the call should be refused");
    Refusal::from_status(&status).unwrap_or_else(|| panic!("not one of Homeward's errors: {status:?}"))
}
