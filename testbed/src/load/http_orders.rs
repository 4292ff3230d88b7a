//! Creating orders by HTTP and JSON.

use std::time::Duration;

use axum::http::Uri;
use homeward_proto::v1::{CreateOrderRequest, LineItem, Payment};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tonic::Status;

use super::{
    answer::Success,
    entrances::{Entrance, Entrances},
    http_client::HttpClient,
};

pub(super) struct HttpOrders {
    client: HttpClient,
    /// One for each entrance.
    urls: Vec<Uri>,
}

/// An order as an HTTP caller writes it. The tenant is in the path, and the key in a header.
#[derive(Serialize)]
struct OrderBody<'a> {
    customer_id: &'a str,
    currency: &'a str,
    client_reference: &'a str,
    items: &'a [LineItem],
    #[serde(skip_serializing_if = "Option::is_none")]
    payment: Option<&'a Payment>,
}

impl HttpOrders {
    pub(super) fn new(client: HttpClient, entrances: &Entrances, tenant: &str) -> anyhow::Result<Self> {
        let tenant = utf8_percent_encode(tenant, NON_ALPHANUMERIC);
        let url_at = |address| format!("{}://{address}/v1/tenants/{tenant}/orders", client.scheme).parse();
        Ok(Self { urls: entrances.addresses.iter().map(url_at).collect::<Result<_, _>>()?, client })
    }

    pub(super) async fn create(
        &self,
        request: CreateOrderRequest,
        entrance: Entrance,
        limit: Duration,
    ) -> Result<Success, Status> {
        let unreadable = |error: serde_json::Error| Status::unknown(error.to_string());
        let body = serde_json::to_string(&OrderBody {
            customer_id: &request.customer_id,
            currency: &request.currency,
            client_reference: &request.client_reference,
            items: &request.items,
            payment: request.payment.as_ref(),
        });
        let (url, body) = (&self.urls[entrance], body.map_err(unreadable)?);
        let response = self.client.post(url, &request.idempotency_key, body, limit).await?;
        Success::of_json(response.body()).map_err(unreadable)
    }
}
