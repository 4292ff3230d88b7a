//! The `timeline` table. `save` writes it.

use homeward_placement::OrderId;
use homeward_proto::{
    admin::{GetTimelineResponse, Transition},
    v1::{KeyState, Order, OrderStatus, PaymentState},
};
use tokio_postgres::Row;

use super::{
    Connection, decode,
    slots::{self, Fenced},
};
use crate::domain::{Operation, trace_id_in};

pub(crate) async fn read(connection: &mut Connection, id: OrderId) -> Fenced<Option<GetTimelineResponse>> {
    let sql = "select h.*, o.document, o.origin, coalesce(e.idempotency_key, o.create_key) as idempotency_key, e.traceparent,
                      array(select transition from timeline where (slot, order_id) = ($1, $2) order by step desc limit 1000) as steps
               from slot_homes h left join orders o on (o.slot, o.id) = ($1, $2)
                   left join events e on (e.slot, e.order_id, e.order_version) = ($1, $2, 1)
               where h.slot = $1";
    let row = connection.query_one(sql, &[&i16::from(id.slot()), &id.uuid()]).await?;
    let order = row.get::<_, Option<&[u8]>>("document").map(decode::<Order>).transpose()?;
    let origin = row.get::<_, Option<&[u8]>>("origin").map(decode::<Transition>).transpose()?;
    let origin = origin.map(|origin| Ok(first_step(origin, id, &row)));
    let steps = row.get::<_, Vec<&[u8]>>("steps").into_iter().rev().map(decode::<Transition>);
    let transitions = origin.into_iter().chain(steps).collect::<Result<_, _>>()?;
    Ok(slots::check(&row).map(|()| order.map(|order| GetTimelineResponse { order: Some(order), transitions })))
}

/// Fills in what an origin leaves to the order's id and its first event.
fn first_step(origin: Transition, id: OrderId, event: &Row) -> Transition {
    let (time, text) = (Some(id.create_time().into()), |name| event.get::<_, Option<&str>>(name).unwrap_or_default());
    Transition {
        time,
        trace_id: trace_id_in(text("traceparent")),
        command: Operation::Create.name().to_owned(),
        idempotency_key: text("idempotency_key").to_owned(),
        key_state: KeyState::Succeeded.into(),
        order_status: OrderStatus::Confirmed.into(),
        payment_state: PaymentState::None.into(),
        ..origin
    }
}
