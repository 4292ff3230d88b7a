//! The `orders` table, and the write that fills it.

use std::time::Duration;

use homeward_placement::OrderId;
use homeward_proto::{
    peer::{NotHome, ScanOrders, ScannedOrders},
    v1::{Order, OrderStatus},
};
use prost::Message;
use uuid::Uuid;

use super::{
    Connection, StoreError, column, decode, keys,
    slots::{self, Fenced},
};
use crate::domain::{KeyRecord, NewOrder};

#[derive(Debug)]
pub(crate) enum Written {
    Created,
    /// A record that cannot be read is its own command's trouble: the rest of the batch has committed.
    KeyExists(Result<Box<KeyRecord>, StoreError>),
    /// The slot is not served here, or its row is being changed.
    FencedOut,
}

/// Commits the new orders in one transaction. The results are in the order of `batch`.
pub(crate) async fn create(
    connection: &mut Connection,
    batch: &[&NewOrder],
    retention: Duration,
    expects_replays: bool,
) -> Result<Vec<Written>, StoreError> {
    let rows = connection
        .query(
            "select * from create_orders($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
            &[
                &column(batch, |new| i16::from(new.id.slot())),
                &column(batch, |new| &new.order.tenant_id),
                &column(batch, |new| &new.key),
                &column(batch, |new| &new.fingerprint.bytes),
                &column(batch, |new| new.id.uuid()),
                &column(batch, |new| new.order.encode_to_vec()),
                &column(batch, |new| &new.traceparent),
                &column(batch, |new| &new.origin),
                &(retention.as_millis() as i64),
                &expects_replays,
            ],
        )
        .await?;
    let mut results = column(batch, |_| Written::Created);
    for row in rows {
        let record = keys::record_in(&row).map(|record| record.map(Box::new)).transpose();
        results[row.get::<_, i32>("ordinal") as usize - 1] = record.map_or(Written::FencedOut, Written::KeyExists);
    }
    Ok(results)
}

pub(crate) async fn get(connection: &mut Connection, tenant: &str, id: OrderId) -> Fenced<Option<Order>> {
    let sql = "select h.*, o.document
               from slot_homes h left join orders o on (o.slot, o.id) = ($1, $2) and o.tenant_id = $3
               where h.slot = $1";
    let row = connection.query_one(sql, &[&i16::from(id.slot()), &id.uuid(), &tenant]).await?;
    let order = row.get::<_, Option<&[u8]>>("document").map(decode::<Order>).transpose()?;
    Ok(slots::check(&row).map(|()| order))
}

/// One statement, so that the orders and the slots that they cover come from one snapshot.
pub(crate) async fn scan(
    connection: &mut Connection,
    scan: &ScanOrders,
    before: Option<OrderId>,
) -> Result<ScannedOrders, StoreError> {
    // A literal, so that the planner can see when the index of unusual statuses applies.
    let status = match scan.status() {
        OrderStatus::Unspecified => "true".to_owned(),
        status => format!("status = {}", status as i16),
    };
    let sql = include_str!("scan_orders.sql").replace(":status_matches", &status);
    let slots: Vec<_> = scan.slots.iter().map(|&slot| slot as i16).collect();
    let before = before.map_or(Uuid::max(), OrderId::uuid);
    let limits = (i64::from(scan.max_orders), i64::from(scan.max_bytes));
    let row = connection.query_one(&sql, &[&scan.tenant_id, &slots, &before, &limits.0, &limits.1]).await?;

    let orders: Vec<_> =
        row.get::<_, Vec<&[u8]>>("documents").into_iter().map(decode::<Order>).collect::<Result<_, _>>()?;
    let missing = row.get::<_, Vec<i16>>("missing_slots").into_iter();
    let missing =
        missing.zip(row.get::<_, Vec<i64>>("missing_epochs")).zip(row.get::<_, Vec<String>>("missing_owners"));
    Ok(ScannedOrders {
        more: row.get::<_, i64>("found") as usize > orders.len(),
        orders,
        missing: missing
            .map(|((slot, epoch), owner)| NotHome { slot: slot as u32, epoch: epoch as u64, owner })
            .collect(),
    })
}
