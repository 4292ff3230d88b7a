//! The `timeline` table. `save_command()` writes it.

use homeward_placement::OrderId;
use homeward_proto::{
    admin::{GetTimelineResponse, Transition},
    v1::Order,
};

use super::{
    Connection, decode,
    slots::{self, Fenced},
};

pub(crate) async fn read(connection: &mut Connection, id: OrderId) -> Fenced<Option<GetTimelineResponse>> {
    let sql = "select h.*, o.document, o.origin,
                      array(select transition from timeline where (slot, order_id) = ($1, $2) order by step desc limit 1000) as steps
               from slot_homes h left join orders o on (o.slot, o.id) = ($1, $2)
               where h.slot = $1";
    let row = connection.query_one(sql, &[&i16::from(id.slot()), &id.uuid()]).await?;
    let order = row.get::<_, Option<&[u8]>>("document").map(decode::<Order>).transpose()?;
    let origin = row.get::<_, Option<&[u8]>>("origin").map(decode::<Transition>).transpose()?;
    // The origin leaves out what the id already says.
    let origin = origin.map(|origin| Ok(Transition { time: Some(id.create_time().into()), ..origin }));
    let steps = row.get::<_, Vec<&[u8]>>("steps").into_iter().rev().map(decode::<Transition>);
    let transitions = origin.into_iter().chain(steps).collect::<Result<_, _>>()?;
    Ok(slots::check(&row).map(|()| order.map(|order| GetTimelineResponse { order: Some(order), transitions })))
}
