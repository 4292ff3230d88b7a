//! Reading the `orders` table. `save` writes it.

use homeward_placement::OrderId;
use homeward_proto::{
    peer::{NotHome, ScanOrders, ScannedOrders},
    personal_data::customer_digest,
    v1::{Order, OrderStatus},
};
use uuid::Uuid;

use super::{
    Connection, StoreError, decode, known,
    slots::{self, Fenced},
};

/// A `from` list with the orders, as `o`, whose slots are in `$1` and whose ids are in `$2`.
pub(super) const ORDERS_BY_ID: &str = "unnest($1::smallint[], $2::uuid[]) asked (slot, id),
    lateral (select * from orders where (slot, id) = (asked.slot, asked.id) offset 0) o";

pub(super) fn slots_of(orders: &[OrderId]) -> Vec<i16> {
    orders.iter().map(|id| id.slot().into()).collect()
}

/// Of any tenant, if none is given.
pub(crate) async fn get(connection: &mut Connection, tenant: Option<&str>, id: OrderId) -> Fenced<Option<Order>> {
    let sql = "select h.*, o.document
               from slot_homes h left join orders o on (o.slot, o.id) = ($1, $2) and o.tenant_id = coalesce($3, o.tenant_id)
               where h.slot = $1";
    let row = connection.query_one(sql, &[&i16::from(id.slot()), &id.uuid(), &tenant]).await?;
    let order = row.get::<_, Option<&[u8]>>("document").map(decode::<Order>).transpose()?;
    Ok(slots::check(&row).map(|()| order))
}

/// The last status of an order that retention has deleted.
pub(crate) async fn final_status(
    connection: &mut Connection,
    tenant: &str,
    id: OrderId,
) -> Fenced<Option<OrderStatus>> {
    let sql = "select h.*, (select status from deleted_orders where (slot, id, tenant_id) = ($1, $2, $3))
               from slot_homes h where slot = $1";
    let row = connection.query_one(sql, &[&i16::from(id.slot()), &id.uuid(), &tenant]).await?;
    let status = row.get::<_, Option<i16>>("status").map(|status| known("the order status", status)).transpose()?;
    Ok(slots::check(&row).map(|()| status))
}

/// Whether orders can be found by their customer and their provider reference, in every slot that is at home here.
pub(super) const ARE_SEARCHABLE: &str = "(
    not exists (select from missing_indexes where name in ('orders_by_customer', 'orders_by_provider_reference'))
    and not exists (
        select slot from slot_homes where is_home except select slot from backfill_progress where name = 'order columns' and done
    )
)";

/// One statement, so that the orders and the slots that they cover come from one snapshot.
/// `None` if a filter needs a backfill or an index that is not done.
pub(crate) async fn scan(
    connection: &mut Connection,
    scan: &ScanOrders,
    (from, before): (Option<OrderId>, Option<OrderId>),
    has_every_index: bool,
) -> Result<Option<ScannedOrders>, StoreError> {
    let (customer, reference) = (&scan.customer_id, &scan.provider_reference);
    let needs_columns = !(customer.is_empty() && reference.is_empty());
    let sql = include_str!("scan_orders.sql")
        .replace(":matching_orders", &matching_orders(scan, has_every_index))
        .replace(":is_ready", if needs_columns { ARE_SEARCHABLE } else { "true" });
    let slots: Vec<_> = scan.slots.iter().map(|&slot| slot as i16).collect();
    let (from, before) = (from.map_or(Uuid::nil(), OrderId::uuid), before.map_or(Uuid::max(), OrderId::uuid));
    let limits = (i64::from(scan.max_orders), i64::from(scan.max_bytes));
    let digest = (!customer.is_empty()).then(|| customer_digest(customer));
    let row = connection
        .query_one(
            &sql,
            &[&scan.tenant_id, &slots, &before, &limits.0, &limits.1, &from, &digest, &reference.as_bytes()],
        )
        .await?;
    if !row.get::<_, bool>("is_ready") {
        return Ok(None);
    }

    let orders: Vec<_> =
        row.get::<_, Vec<&[u8]>>("documents").into_iter().map(decode::<Order>).collect::<Result<_, _>>()?;
    let missing = row.get::<_, Vec<i16>>("missing_slots").into_iter();
    let missing =
        missing.zip(row.get::<_, Vec<i64>>("missing_epochs")).zip(row.get::<_, Vec<String>>("missing_owners"));
    Ok(Some(ScannedOrders {
        more: row.get::<_, i64>("found") as usize > orders.len(),
        orders,
        missing: missing
            .map(|((slot, epoch), owner)| NotHome { slot: slot as u32, epoch: epoch as u64, owner })
            .collect(),
    }))
}

/// A `from` item and its condition, written so that a plan cannot take the tenant's whole history for a single filter.
fn matching_orders(scan: &ScanOrders, has_every_index: bool) -> String {
    // A literal, so that the planner can see when a partial index applies.
    let status = scan.status() as i16;
    let (has_customer, is_customers) = (!scan.customer_id.is_empty(), "customer_digest = $7 and tenant_id || '' = $1");
    match scan.status() {
        _ if !scan.provider_reference.is_empty() => format!(
            "(select * from orders where provider_reference = storable_text($8) offset 0) o
             where $1 in ('', tenant_id) and ($7 is null or customer_digest = $7) and {status} in (0, status)"
        ),
        OrderStatus::Unspecified if has_customer => format!("orders where {is_customers}"),
        // Either index may be the better one here, and only the statistics can tell.
        OrderStatus::Confirmed if has_customer => format!("orders where {is_customers} and status = {status}"),
        _ if has_customer => format!("orders where {is_customers} and tenant_id = $1 and status = {status}"),
        OrderStatus::Unspecified => "orders where tenant_id = $1".to_owned(),
        OrderStatus::Confirmed if has_every_index => format!("orders where tenant_id || '' = $1 and status = {status}"),
        _ => format!("orders where tenant_id = $1 and status = {status}"),
    }
}
