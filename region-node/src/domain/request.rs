//! What a caller or a queue asks for.

use std::time::SystemTime;

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::{MessageName, run_message::Command as Request},
    v1::{CreateOrderRequest, Order, OrderStatus, Payment},
};

use super::{Fingerprint, Key, KeyRecord, Operation};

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
    Cancel { reason: String },
    SetStatus(OrderStatus),
}

/// What the database has for a request.
#[derive(Default)]
pub(crate) struct Stored {
    pub(crate) record: Option<KeyRecord>,
    /// The order that it would change. It is read only if the key is new.
    pub(crate) order: Option<Order>,
}

impl CommandRequest {
    pub(crate) fn new(request: Request, now: SystemTime) -> Result<Self, Refusal> {
        let parse = |id: &str| id.parse::<OrderId>().map_err(|error| Refusal::invalid("order_id", error.to_string()));
        let (order_id, fingerprint, key, action) = match request {
            Request::Create(request) => return Self::create(request, now),
            Request::Cancel(it) => {
                let (id, fingerprint) = (parse(&it.order_id)?, Fingerprint::of_cancel(&it));
                let key = Key { tenant: it.tenant_id, operation: Operation::Cancel(id), text: it.idempotency_key };
                (id, fingerprint, key, Action::Cancel { reason: it.reason })
            }
            Request::SetStatus(it) => {
                let (id, fingerprint, wanted) = (parse(&it.order_id)?, Fingerprint::of_status(&it), it.status());
                let key = Key { tenant: it.tenant_id, operation: Operation::SetStatus(id), text: it.idempotency_key };
                (id, fingerprint, key, Action::SetStatus(wanted))
            }
        };
        Ok(Self { key, order_id, message: None, fingerprint, action })
    }

    fn create(request: CreateOrderRequest, now: SystemTime) -> Result<Self, Refusal> {
        let fingerprint = Fingerprint::of_create(&request);
        let total_minor =
            request.total_minor().ok_or_else(|| Refusal::invalid("items", "have a total that overflows"))?;
        let order_id = OrderId::generate(Slot::of_key(&request.tenant_id, &request.idempotency_key), now);
        let order = Order {
            id: order_id.to_string(),
            tenant_id: request.tenant_id.clone(),
            customer_id: request.customer_id,
            currency: request.currency.to_ascii_uppercase(),
            items: request.items,
            total_minor,
            metadata: request.metadata,
            client_reference: request.client_reference,
            create_time: Some(order_id.create_time().into()),
            ..Order::default()
        };
        let key = Key { tenant: request.tenant_id, operation: Operation::Create, text: request.idempotency_key };
        Ok(Self { key, order_id, message: None, fingerprint, action: Action::Create(order.into(), request.payment) })
    }
}

pub(crate) fn no_such_order(id: OrderId) -> Refusal {
    Refusal::new(Reason::OrderNotFound, format!("this tenant has no order {id}")).with("order_id", id)
}
