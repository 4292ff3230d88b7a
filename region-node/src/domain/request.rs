//! What a caller or a queue asks for.

use std::{mem::take, time::SystemTime};

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    peer::{MessageName, run_message::Command as Request},
    v1::{AmendOrderRequest, CreateOrderRequest, ImportOrderRequest, Order, OrderStatus, Payment},
};

use super::{Fingerprint, Key, KeyRecord, Operation, lifecycle::import};

pub(crate) struct CommandRequest {
    pub(crate) key: Key,
    /// For a create, the id that its order gets if the key turns out to be new.
    pub(crate) order_id: OrderId,
    /// The queue's message that carried it.
    pub(crate) message: Option<MessageName>,
    pub(super) fingerprint: Fingerprint,
    pub(super) action: Action,
}

pub(super) enum Action {
    Create(Box<Order>, Option<Payment>),
    /// The order as it was placed, and what has become of it.
    Import(Box<Order>, Box<Order>),
    Cancel {
        reason: String,
    },
    SetStatus {
        wanted: OrderStatus,
        tracking: String,
    },
    Refund {
        amount_minor: i64,
        reason: String,
    },
    Capture {
        amount_minor: Option<i64>,
    },
    Amend(Box<AmendOrderRequest>),
}

/// What the database has for a request.
#[derive(Default)]
pub(crate) struct Stored {
    pub(crate) record: Option<KeyRecord>,
    /// The order that it would change. It is read only if the key is new.
    pub(crate) order: Option<Order>,
}

impl CommandRequest {
    pub(crate) fn new(mut request: Request, now: SystemTime) -> Result<Self, Refusal> {
        let (tenant, text) = request.names_mut();
        let (tenant, text) = (take(tenant), take(text));
        let (operation, fingerprint, id, action): (fn(_) -> _, _, _, _) = match request {
            Request::Create(it) => {
                return Self::create(Key { tenant, operation: Operation::Create, text }, it, now, Action::Create);
            }
            Request::Cancel(it) => {
                (Operation::Cancel, Fingerprint::of_cancel(&it), it.order_id, Action::Cancel { reason: it.reason })
            }
            Request::SetStatus(it) => {
                let (fingerprint, wanted) = (Fingerprint::of_status(&it), it.status());
                (Operation::SetStatus, fingerprint, it.order_id, Action::SetStatus { wanted, tracking: it.tracking })
            }
            Request::Refund(it) => {
                let (fingerprint, amount_minor) = (Fingerprint::of_refund(&it), it.amount_minor);
                (Operation::Refund, fingerprint, it.order_id, Action::Refund { amount_minor, reason: it.reason })
            }
            Request::Capture(it) => {
                let action = Action::Capture { amount_minor: it.amount_minor };
                (Operation::Capture, Fingerprint::of_capture(&it), it.order_id, action)
            }
            Request::Amend(it) => {
                (Operation::Amend, Fingerprint::of_amend(&it), it.order_id.clone(), Action::Amend(it.into()))
            }
        };
        let order_id = id.parse::<OrderId>().map_err(|error| Refusal::invalid("order_id", error.to_string()))?;
        let key = Key { tenant, operation: operation(order_id), text };
        Ok(Self { key, order_id, message: None, fingerprint, action })
    }

    pub(crate) fn of_import(request: &ImportOrderRequest) -> Result<Self, Refusal> {
        let (tenant, text) = (request.tenant_id.clone(), request.idempotency_key.clone());
        let time = request.create_time.and_then(|time| time.try_into().ok());
        let time = time.ok_or_else(|| Refusal::invalid("create_time", "is required"))?;
        let action = |order: Box<Order>, _| {
            let outcome = import::outcome_of(request, order.total_minor);
            Action::Import(order, outcome.into())
        };
        let mut import =
            Self::create(Key { tenant, operation: Operation::Create, text }, request.original(), time, action)?;
        if request.payment.is_none() && !request.provider_reference.is_empty() {
            import.fingerprint = import.fingerprint.with_any_payment();
        }
        Ok(import)
    }

    pub(crate) fn client_reference(&self) -> Option<&str> {
        let (Action::Create(order, _) | Action::Import(order, _)) = &self.action else { return None };
        Some(&*order.client_reference).filter(|reference| !reference.is_empty())
    }

    /// Whether its caller may be waiting for a customer to pass 3-D Secure.
    pub(crate) fn has_customer(&self) -> bool {
        matches!(&self.action, Action::Create(_, Some(payment)) if payment.customer_present)
    }

    fn create(
        key: Key,
        request: CreateOrderRequest,
        time: SystemTime,
        action: impl FnOnce(Box<Order>, Option<Payment>) -> Action,
    ) -> Result<Self, Refusal> {
        let fingerprint = Fingerprint::of_create(&request);
        let total_minor =
            request.total_minor().ok_or_else(|| Refusal::invalid("items", "have a total that overflows"))?;
        let order_id = OrderId::generate(key.slot(), time);
        let order = Order {
            id: order_id.to_string(),
            tenant_id: key.tenant.clone(),
            customer_id: request.customer_id,
            currency: request.currency.to_ascii_uppercase(),
            items: request.items,
            total_minor,
            metadata: request.metadata,
            client_reference: request.client_reference,
            adjustments: request.adjustments,
            shipping_address: request.shipping_address,
            create_time: Some(order_id.create_time().into()),
            ..Order::default()
        };
        Ok(Self { key, order_id, message: None, fingerprint, action: action(order.into(), request.payment) })
    }
}

pub(crate) fn no_such_order(id: OrderId) -> Refusal {
    Refusal::new(Reason::OrderNotFound, format!("this tenant has no order {id}")).with("order_id", id)
}
