//! `homeward.v1.OrderService`.

pub(crate) mod list;
mod mint;

use std::time::{Duration, SystemTime};

use homeward_client::Homes;
use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    PeerCall, Reason, Refusal,
    peer::ClaimReference,
    v1::{
        AbandonKeyRequest, AbandonKeyResponse, AmendOrderRequest, AmendOrderResponse, CancelOrderRequest,
        CancelOrderResponse, CapturePaymentRequest, CapturePaymentResponse, CreateOrderRequest, CreateOrderResponse,
        GetOrderRequest, GetOrderResponse, ImportOrderRequest, ImportOrderResponse, ListOrdersRequest,
        ListOrdersResponse, LookupKeyRequest, LookupKeyResponse, MintKeysRequest, MintKeysResponse, RefundOrderRequest,
        RefundOrderResponse, UpdateOrderStatusRequest, UpdateOrderStatusResponse, order_service_server::OrderService,
    },
    validation::{Faults, MAX_NAME_BYTES},
    weights::weight_of,
};
use homeward_runtime::{FairQueue, Identity, Party, Share, telemetry::counter};
use opentelemetry::metrics::Counter;
use prost::{Message, Name};
use prost_types::Timestamp;
use tokio::time::Instant;
use tonic::{Request, Response, Result, metadata::MetadataMap};

use crate::{
    access::{
        Action::{self, ChangeOrders, ImportOrders, ReadOrders},
        Bearer, claimed_actor,
    },
    rate_limit::RateLimits,
    stack::{Replayed, deadline_of, too_many_calls},
};

/// How far ahead the clock of another system may be.
const MOST_CLOCK_ERROR: Duration = Duration::from_secs(60);
const USUAL_LISTING_BYTES: usize = 512 << 10;

pub(crate) struct Orders {
    homes: Homes,
    limits: RateLimits,
    calls: FairQueue,
    replays: Counter<u64>,
}

/// A call that may go on.
struct Admitted {
    bearer: Bearer,
    /// For the timeline, if there is no token.
    claimed_actor: String,
    deadline: Instant,
    share: Share,
}

impl Orders {
    pub(crate) fn new(homes: Homes, limits: RateLimits, max_in_flight: u32) -> Self {
        let replays = counter("homeward.replays", "Commands answered from their key's record");
        Self { homes, limits, calls: FairQueue::new(max_in_flight, max_in_flight / 4), replays }
    }

    /// Permission comes first, so that a stranger cannot spend a tenant's rate or its share.
    async fn admit<'a, T: Name>(
        &self,
        request: &Request<T>,
        tenant: &'a String,
        action: fn(&'a str) -> Action<'a>,
    ) -> Result<Admitted, Refusal> {
        let (bearer, deadline) = (Bearer::of(request)?.clone(), deadline_of(request));
        bearer.may(action(tenant))?;
        self.limits.spend(tenant)?;
        let bytes =
            if T::NAME == ListOrdersRequest::NAME { USUAL_LISTING_BYTES } else { request.get_ref().encoded_len() };
        let share = self.calls.enter(Party::of((tenant, T::NAME)), weight_of(bytes), deadline).await;
        Ok(Admitted { bearer, claimed_actor: String::new(), deadline, share: share.map_err(|_| too_many_calls())? })
    }

    /// For a command that a person may be making.
    async fn admit_change<'a, T: Name>(
        &self,
        request: &Request<T>,
        tenant: &'a String,
        action: fn(&'a str) -> Action<'a>,
    ) -> Result<Admitted, Refusal> {
        let mut claimed_actor = claimed_actor(request).unwrap_or_default();
        claimed_actor.truncate(claimed_actor.floor_char_boundary(MAX_NAME_BYTES));
        Ok(Admitted { claimed_actor, ..self.admit(request, tenant, action).await? })
    }

    async fn send<C: PeerCall>(
        &self,
        Admitted { bearer, deadline, share: _share, .. }: Admitted,
        slot: Slot,
        call: C,
    ) -> Result<Response<C::Success>> {
        Ok(Response::new(self.homes.call_as(bearer.subject().unwrap_or_default(), slot, call, deadline).await?))
    }

    /// As `send`, for a command whose answer, good or bad, may be a replay.
    async fn send_command<C: PeerCall>(
        &self,
        Admitted { bearer, claimed_actor, deadline, share: _share }: Admitted,
        slot: Slot,
        call: C,
        is_replay: fn(&C::Success) -> bool,
    ) -> Result<Response<C::Success>> {
        let answer = self.homes.call_as(bearer.subject().unwrap_or(&claimed_actor), slot, call, deadline).await;
        if !answer.as_ref().map_or_else(Refusal::is_replayed, is_replay) {
            return Ok(Response::new(answer?));
        }
        self.replays.add(1, &[]);
        let mut response = Response::new(answer?);
        response.extensions_mut().insert(Replayed);
        Ok(response)
    }
}

#[tonic::async_trait]
impl OrderService for Orders {
    async fn create_order(&self, request: Request<CreateOrderRequest>) -> Result<Response<CreateOrderResponse>> {
        let admitted = self.admit(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.create(&request);
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn import_order(&self, request: Request<ImportOrderRequest>) -> Result<Response<ImportOrderResponse>> {
        let admitted = self.admit_change(&request, &request.get_ref().tenant_id, ImportOrders).await?;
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
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn cancel_order(&self, request: Request<CancelOrderRequest>) -> Result<Response<CancelOrderResponse>> {
        let admitted = self.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.cancel(&request);
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn update_order_status(
        &self,
        request: Request<UpdateOrderStatusRequest>,
    ) -> Result<Response<UpdateOrderStatusResponse>> {
        let admitted = self.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.set_status(&request);
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn refund_order(&self, request: Request<RefundOrderRequest>) -> Result<Response<RefundOrderResponse>> {
        let admitted = self.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.refund(&request);
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn capture_payment(
        &self,
        request: Request<CapturePaymentRequest>,
    ) -> Result<Response<CapturePaymentResponse>> {
        let admitted = self.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.capture(&request);
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn amend_order(&self, request: Request<AmendOrderRequest>) -> Result<Response<AmendOrderResponse>> {
        let admitted = self.admit_change(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = faults.amend(&request);
        self.send_command(admitted, faults.finish_with(slot)?, request, |answer| answer.replayed).await
    }

    async fn abandon_key(&self, request: Request<AbandonKeyRequest>) -> Result<Response<AbandonKeyResponse>> {
        let admitted = self.admit(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        check_key(&metadata, &request.tenant_id, &mut request.idempotency_key).finish()?;
        self.send(admitted, Slot::of_key(&request.tenant_id, &request.idempotency_key), request).await
    }

    async fn lookup_key(&self, request: Request<LookupKeyRequest>) -> Result<Response<LookupKeyResponse>> {
        let admitted = self.admit(&request, &request.get_ref().tenant_id, ReadOrders).await?;
        let (metadata, _, mut request) = request.into_parts();
        let mut faults = check_key(&metadata, &request.tenant_id, &mut request.idempotency_key);
        let slot = if request.order_id.is_empty() {
            faults.unless(request.command.is_empty(), "command", "needs order_id");
            Some(Slot::of_key(&request.tenant_id, &request.idempotency_key))
        } else {
            faults.order_id("order_id", &request.order_id).map(OrderId::slot)
        };
        self.send(admitted, faults.finish_with(slot)?, request).await
    }

    async fn get_order(&self, request: Request<GetOrderRequest>) -> Result<Response<GetOrderResponse>> {
        let admitted = self.admit(&request, &request.get_ref().tenant_id, ReadOrders).await?;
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
            holder_of(&self.homes, &tenant_id, client_reference, admitted.deadline).await?
        };
        self.send(admitted, id.slot(), GetOrderRequest { tenant_id, order_id: id.to_string(), ..Default::default() })
            .await
    }

    async fn list_orders(&self, request: Request<ListOrdersRequest>) -> Result<Response<ListOrdersResponse>> {
        let admitted = self.admit(&request, &request.get_ref().tenant_id, ReadOrders).await?;
        let page = list::list_orders(&self.homes, request.get_ref(), admitted.deadline).await?;
        // Each region sends as much as a whole page.
        admitted.share.expect_next(weight_of(self.homes.regions().len() * page.encoded_len()));
        Ok(Response::new(page))
    }

    async fn mint_keys(&self, request: Request<MintKeysRequest>) -> Result<Response<MintKeysResponse>> {
        let admitted = self.admit(&request, &request.get_ref().tenant_id, ChangeOrders).await?;
        Ok(Response::new(mint::mint_keys(&self.homes, request.get_ref(), admitted.deadline).await?))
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

/// The key may come as metadata instead of in the message. Wherever it appears, it must be the same.
fn check_key(metadata: &MetadataMap, tenant: &str, key: &mut String) -> Faults {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", tenant);
    for value in metadata.get_all("idempotency-key") {
        match str::from_utf8(value.as_encoded_bytes()) {
            Ok(value) if key.is_empty() => value.clone_into(key),
            Ok(value) => faults.unless(value == key, "idempotency_key", "differs from the idempotency-key metadata"),
            Err(_) => faults.add("idempotency_key", "is not UTF-8 in the idempotency-key metadata"),
        }
    }
    faults.identifier("idempotency_key", key);
    faults
}
