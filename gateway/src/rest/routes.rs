//! Which RPC each HTTP route is. The router and the OpenAPI description are both made from this table.

use homeward_proto::v1::*;
use http::Method;
use prost::Message;
use serde::Serialize;

pub(super) const PREFIX: &str = "/v1/tenants/{tenant_id}";

pub(super) struct Route {
    pub(super) method: Method,
    /// After the prefix. A name in braces is a field of the request.
    pub(super) path: &'static str,
    /// gRPC's path.
    pub(super) rpc: &'static str,
    /// What OpenAPI calls it.
    pub(super) name: &'static str,
    /// Fields of the request that this route does not take.
    pub(super) without: &'static [&'static str],
    /// A valid body, or query, as JSON.
    pub(super) example: &'static str,
    /// Turns the RPC's encoded answer into JSON.
    pub(super) write_answer: fn(&[u8]) -> anyhow::Result<Vec<u8>>,
}

impl Route {
    pub(super) fn full_path(&self) -> String {
        format!("{PREFIX}{}", self.path)
    }

    pub(super) fn has_in_path(&self, field: &str) -> bool {
        self.full_path().contains(&format!("{{{field}}}"))
    }

    /// A POST has its key in the header, and a GET in the query.
    pub(super) fn needs_key_header(&self) -> bool {
        self.method == Method::POST && self.name != "MintKeys"
    }
}

fn write_answer<T: Message + Default + Serialize>(encoded: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, &T::decode(encoded)?)?;
    Ok(json)
}

macro_rules! route {
    ($method:ident $path:literal, $service:literal $rpc:literal -> $answer:ident, $example:expr) => {
        route!($method $path, $service $rpc -> $answer as $rpc without &[], $example)
    };
    ($method:ident $path:literal, $service:literal $rpc:literal -> $answer:ident as $name:literal without $without:expr, $example:expr) => {
        Route {
            method: Method::$method,
            path: $path,
            rpc: concat!("/homeward.v1.", $service, "Service/", $rpc),
            name: $name,
            without: $without,
            example: $example,
            write_answer: write_answer::<$answer>,
        }
    };
}

const ORDER: &str =
    r#"{"customer_id": "c-1", "currency": "USD", "items": [{"sku": "tea", "quantity": 2, "unit_price_minor": 450}]}"#;
const OLD_ORDER: &str = r#"{"customer_id": "c-1", "currency": "USD", "items": [{"sku": "tea", "quantity": 2, "unit_price_minor": 450}],
    "create_time": "2026-01-31T09:00:00Z"}"#;

/// Keys, scopes and references stay out of paths, because clients and proxies rewrite a segment such as `..`.
#[rustfmt::skip]
pub(super) static ROUTES: [Route; 18] = [
    route!(POST "/orders", "Order" "CreateOrder" -> CreateOrderResponse, ORDER),
    route!(GET "/orders", "Order" "ListOrders" -> ListOrdersResponse, "{}"),
    route!(GET "/orders/{order_id}", "Order" "GetOrder" -> GetOrderResponse as "GetOrder" without &["client_reference"], "{}"),
    route!(POST "/orders/{order_id}/cancel", "Order" "CancelOrder" -> CancelOrderResponse, r#"{"reason": "out of stock"}"#),
    route!(POST "/orders/{order_id}/status", "Order" "UpdateOrderStatus" -> UpdateOrderStatusResponse, r#"{"status": "ORDER_STATUS_SHIPPED"}"#),
    route!(POST "/orders/{order_id}/refunds", "Order" "RefundOrder" -> RefundOrderResponse, r#"{"amount_minor": 450}"#),
    route!(POST "/orders/{order_id}/capture", "Order" "CapturePayment" -> CapturePaymentResponse, "{}"),
    route!(POST "/orders/{order_id}/amend", "Order" "AmendOrder" -> AmendOrderResponse, r#"{"metadata": {"gift": "yes"}}"#),
    route!(GET "/references", "Order" "GetOrder" -> GetOrderResponse as "GetOrderByReference" without &["order_id"], r#"{"client_reference": "cart-1"}"#),
    route!(POST "/imports", "Order" "ImportOrder" -> ImportOrderResponse, OLD_ORDER),
    route!(POST "/keys", "Order" "MintKeys" -> MintKeysResponse, r#"{"count": 1}"#),
    route!(GET "/keys", "Order" "LookupKey" -> LookupKeyResponse, r#"{"idempotency_key": "order-1"}"#),
    route!(POST "/keys/abandon", "Order" "AbandonKey" -> AbandonKeyResponse, "{}"),
    route!(POST "/claims", "Claim" "Claim" -> ClaimResponse, r#"{"scope": "payout", "attempt_id": "8c6f0d2e", "lease": "30s"}"#),
    route!(GET "/claims", "Claim" "GetClaim" -> GetClaimResponse, r#"{"scope": "payout", "idempotency_key": "payout-1"}"#),
    route!(POST "/claims/renew", "Claim" "Renew" -> RenewResponse, r#"{"scope": "payout", "token": "7"}"#),
    route!(POST "/claims/release", "Claim" "Release" -> ReleaseResponse, r#"{"scope": "payout", "token": "7"}"#),
    route!(POST "/claims/complete", "Claim" "Complete" -> CompleteResponse, r#"{"scope": "payout", "token": "7", "result": "cGFpZA=="}"#),
];
