//! `homeward.v1.OrderService`.

pub(crate) mod list;
mod mint;

use std::time::{Duration, SystemTime};

use homeward_client::Homes;
use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::ClaimReference,
    v1::{
        AbandonKeyRequest, AbandonKeyResponse, AmendOrderRequest, AmendOrderResponse, CancelOrderRequest,
        CancelOrderResponse, CapturePaymentRequest, CapturePaymentResponse, CreateOrderRequest, CreateOrderResponse,
        GetOrderRequest, GetOrderResponse, ImportOrderRequest, ImportOrderResponse, ListOrdersRequest,
        ListOrdersResponse, LookupKeyRequest, LookupKeyResponse, MintKeysRequest, MintKeysResponse, RefundOrderRequest,
        RefundOrderResponse, UpdateOrderStatusRequest, UpdateOrderStatusResponse, order_service_server::OrderService,
    },
    validation::Faults,
    weights::weight_of,
};
use homeward_runtime::Identity;
use prost::Message;
use prost_types::Timestamp;
use tokio::time::Instant;
use tonic::{Request, Response, Result};

use crate::{
    access::Action::{ChangeOrders, ImportOrders, ReadOrders},
    admission::{Admission, check_key},
};

/// How far ahead the clock of another system may be.
const MOST_CLOCK_ERROR: Duration = Duration::from_secs(60);

pub(crate) struct Orders(pub(crate) Admission);

#[tonic::async_trait]
impl OrderService for Orders {
    async fn create_order(&self, request: Request<CreateOrderRequest>) -> Result<Response<CreateOrderResponse>> {
        let admitted = self.0.admit(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.create(&request);
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn import_order(&self, request: Request<ImportOrderRequest>) -> Result<Response<ImportOrderResponse>> {
        let admitted = self.0.admit_change(&request, &request.get_ref().tenant_id, ImportOrders).await?;
        // Tenants can share a provider account, and whoever names an intent can then refund it.
        if !request.get_ref().provider_reference.is_empty() {
            admitted.bearer.may(ImportOrders(Identity::EVERY_TENANT))?;
        }
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.import(&request);
        let latest = Timestamp::from(SystemTime::now() + MOST_CLOCK_ERROR).seconds;
        faults.unless(
            request.create_time.is_none_or(|time| time.seconds <= latest),
            "create_time",
            "must not be in the future",
        );
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn cancel_order(&self, request: Request<CancelOrderRequest>) -> Result<Response<CancelOrderResponse>> {
        let admitted = self.0.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.cancel(&request);
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn update_order_status(
        &self,
        request: Request<UpdateOrderStatusRequest>,
    ) -> Result<Response<UpdateOrderStatusResponse>> {
        let admitted = self.0.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.set_status(&request);
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn refund_order(&self, request: Request<RefundOrderRequest>) -> Result<Response<RefundOrderResponse>> {
        let admitted = self.0.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.refund(&request);
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn capture_payment(
        &self,
        request: Request<CapturePaymentRequest>,
    ) -> Result<Response<CapturePaymentResponse>> {
        let admitted = self.0.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.capture(&request);
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn amend_order(&self, request: Request<AmendOrderRequest>) -> Result<Response<AmendOrderResponse>> {
        let admitted = self.0.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.amend(&request);
        self.0.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn abandon_key(&self, request: Request<AbandonKeyRequest>) -> Result<Response<AbandonKeyResponse>> {
        let admitted = self.0.admit(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        check_key(&metadata, &request.tenant_id, &mut request.idempotency_key).finish()?;
        self.0.send(admitted, Slot::of_key(&request.tenant_id, &request.idempotency_key), request).await
    }

    async fn lookup_key(&self, request: Request<LookupKeyRequest>) -> Result<Response<LookupKeyResponse>> {
        let admitted = self.0.admit(&request, &request.get_ref().tenant_id, ReadOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = if request.order_id.is_empty() {
            faults.unless(request.command.is_empty(), "command", "needs order_id");
            Some(Slot::of_key(&request.tenant_id, &request.idempotency_key))
        } else {
            faults.order_id("order_id", &request.order_id).map(OrderId::slot)
        };
        self.0.send(admitted, faults.finish_with(slot)?, request).await
    }

    async fn get_order(&self, request: Request<GetOrderRequest>) -> Result<Response<GetOrderResponse>> {
        let admitted = self.0.admit(&request, &request.get_ref().tenant_id, ReadOrders).await?;
        let GetOrderRequest { tenant_id, order_id, client_reference } = request.into_inner();
        let mut faults = Faults::default();
        faults.identifier("tenant_id", &tenant_id);
        let id = if client_reference.is_empty() {
            let id = faults.order_id("order_id", &order_id);
            faults.finish_with(id)?
        } else {
            faults.identifier("client_reference", &client_reference);
            faults.unless(order_id.is_empty(), "client_reference", "cannot be combined with order_id");
            faults.finish()?;
            holder_of(&self.0.homes, &tenant_id, client_reference, admitted.deadline).await?
        };
        self.0
            .send(admitted, id.slot(), GetOrderRequest { tenant_id, order_id: id.to_string(), ..Default::default() })
            .await
    }

    async fn list_orders(&self, request: Request<ListOrdersRequest>) -> Result<Response<ListOrdersResponse>> {
        let admitted = self.0.admit(&request, &request.get_ref().tenant_id, ReadOrders).await?;
        let page = list::list_orders(&self.0.homes, request.get_ref(), admitted.deadline).await?;
        // Each region sends as much as a whole page.
        admitted.share.expect_next(weight_of(self.0.homes.regions().len() * page.encoded_len()));
        Ok(Response::new(page))
    }

    async fn mint_keys(&self, request: Request<MintKeysRequest>) -> Result<Response<MintKeysResponse>> {
        let admitted = self.0.admit(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        Ok(Response::new(mint::mint_keys(&self.0.homes, request.get_ref(), admitted.deadline).await?))
    }
}

/// The order that last claimed a reference.
pub(crate) async fn holder_of(
    homes: &Homes,
    tenant: &str,
    client_reference: String,
    deadline: Instant,
) -> Result<OrderId, Refusal> {
    let slot = Slot::of_key(tenant, &client_reference);
    let holder = homes
        .call(slot, ClaimReference { tenant_id: tenant.to_owned(), client_reference, ..Default::default() }, deadline)
        .await?;
    holder
        .order_id
        .parse()
        .map_err(|_| Refusal::new(Reason::OrderNotFound, "no order of this tenant has that reference"))
}
