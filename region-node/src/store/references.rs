//! The `client_references` table.

use homeward_placement::{OrderId, Slot};
use uuid::Uuid;

use super::{
    Connection, StoreError,
    keys::order_id_from,
    slots::{self, Fenced},
};

/// Claims the reference if it is free or held by `replaces`, and the fence allows. `holder` tells who has it.
pub(crate) async fn claim(
    connection: &mut Connection,
    tenant: &str,
    reference: &str,
    order: OrderId,
    replaces: Option<OrderId>,
) -> Result<(), StoreError> {
    let sql = "insert into client_references as held (slot, tenant_id, reference, order_id)
               select unnest(fence(array[$1::smallint])), $2, $3, $4
               on conflict (slot, tenant_id, reference) do update set order_id = excluded.order_id where held.order_id = $5";
    let slot = i16::from(Slot::of_key(tenant, reference));
    connection.query(sql, &[&slot, &tenant, &reference, &order.uuid(), &replaces.map(OrderId::uuid)]).await.map(drop)
}

/// The caller's transaction must have fenced the reference's slot.
pub(crate) async fn release(
    connection: &mut Connection,
    tenant: &str,
    reference: &str,
    holder: OrderId,
) -> Result<(), StoreError> {
    let sql = "delete from client_references where (slot, tenant_id, reference, order_id) = ($1, $2, $3, $4)";
    connection
        .query(sql, &[&i16::from(Slot::of_key(tenant, reference)), &tenant, &reference, &holder.uuid()])
        .await
        .map(drop)
}

pub(crate) async fn holder(connection: &mut Connection, tenant: &str, reference: &str) -> Fenced<Option<OrderId>> {
    let sql = "select h.*, r.order_id
               from slot_homes h left join client_references r on (r.slot, r.tenant_id, r.reference) = ($1, $2, $3)
               where h.slot = $1";
    let row = connection.query_one(sql, &[&i16::from(Slot::of_key(tenant, reference)), &tenant, &reference]).await?;
    let holder = row.get::<_, Option<Uuid>>("order_id").map(order_id_from).transpose()?;
    Ok(slots::check(&row).map(|()| holder))
}
