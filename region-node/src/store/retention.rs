//! Deleting what is past its retention. Each kind is walked by slot and order id, so none needs an index by time.

use std::time::SystemTime;

use homeward_placement::{OrderId, Slot};
use homeward_proto::{admin::Transition, v1::Order};
use uuid::Uuid;

use super::{
    Connection, StoreError, column,
    commands::IS_OPEN,
    decode,
    keys::{self, id_from},
    orders::{ORDERS_BY_ID, slots_of},
    slots,
};

/// Each may take a slot lock, so this is no larger than a batch of orders.
const ORDERS_AT_ONCE: i64 = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Events,
    Commands,
    Timelines,
    Orders,
}

/// The next orders from before `cutoff` that have rows of this kind, in the slots that are served here.
/// A slot waits for its backfill, which takes each order's key from its events and commands.
pub(crate) async fn next_orders(
    connection: &mut Connection,
    kind: Kind,
    cutoff: SystemTime,
    after: Option<OrderId>,
) -> Result<Vec<OrderId>, StoreError> {
    // Sorting by the whole primary key leaves a plan no other index.
    let (table, id, key) = match kind {
        Kind::Events => ("events", "order_id", "order_id, order_version"),
        Kind::Commands => ("commands", "order_id", "order_id, operation, key"),
        Kind::Timelines => ("timeline", "order_id", "order_id, step"),
        Kind::Orders => ("orders", "id", "id"),
    };
    let sql = format!(
        "select found.id from (
                select slot from slots join backfill_progress using (slot)
                where slot >= $1 and phase in ('serving', 'copying') and name = 'order columns' and done order by slot offset 0
            ) s,
            lateral (
                select {id} as id from {table} r
                where r.slot = s.slot and {id} < $3
                    and {id} > case when s.slot = $1 then $2 else '{}'::uuid end
                order by {key} limit {ORDERS_AT_ONCE}
            ) found
        limit {ORDERS_AT_ONCE}",
        Uuid::nil()
    );
    let (slot, after) = after.map_or((0, Uuid::nil()), |id| (i16::from(id.slot()), id.uuid()));
    let rows = connection.query(&sql, &[&slot, &after, &OrderId::in_sequence(Slot::FIRST, cutoff, 0).uuid()]).await?;
    let mut ids = rows.iter().map(|row| id_from(row.get(0))).collect::<Result<Vec<_>, _>>()?;
    ids.dedup();
    Ok(ids)
}

/// Deletes what these orders have of one kind from before `cutoff`, and says how many rows that was. An order that is
/// in use, or whose slot is closed, is left for the next round.
pub(crate) async fn delete(
    connection: &mut Connection,
    kind: Kind,
    cutoff: SystemTime,
    orders: &[OrderId],
) -> Result<usize, StoreError> {
    let due = find_due(connection, kind, cutoff, orders).await?;
    if due.is_empty() {
        return Ok(0);
    }
    connection.begin().await?;
    let served = slots::fence(connection, &slots_of(&due)).await?;
    // It keeps out commands, and a backfill that would put one of the events into the outbox.
    let lock = "select o.id from unnest($1::smallint[], $2::uuid[]) asked (slot, id),
        lateral (select id from orders where (slot, id) = (asked.slot, asked.id) and slot = any($3) for update skip locked) o";
    let locked = connection.query(lock, &[&slots_of(&due), &column(&due, |id| id.uuid()), &served]).await?;
    let locked = locked.iter().map(|row| id_from(row.get(0))).collect::<Result<Vec<_>, _>>()?;
    let due = find_due(connection, kind, cutoff, &locked).await?;
    let deleted = match kind {
        Kind::Events => delete_rows(connection, "events", OLD_EVENT, cutoff, &due).await?,
        Kind::Commands => delete_rows(connection, "commands", OLD_COMMAND, cutoff, &due).await?,
        Kind::Timelines => delete_rows(connection, "timeline", ANY_ROW, cutoff, &due).await?,
        Kind::Orders => delete_orders(connection, cutoff, &due).await?,
    };
    connection.commit().await.map(|()| deleted)
}

/// Conditions on a row `r`, in which `$3` is the cutoff.
const OLD_EVENT: &str = "r.create_time < $3
    and (select true from deliveries where (slot, order_id) = (r.slot, r.order_id) and order_version = r.order_version limit 1) is null";
const OLD_COMMAND: &str = "r.update_time < $3 and r.state in ('succeeded', 'failed', 'abandoned')";
const ANY_ROW: &str = "$3::timestamptz is not null";

async fn find_due(
    connection: &mut Connection,
    kind: Kind,
    cutoff: SystemTime,
    orders: &[OrderId],
) -> Result<Vec<OrderId>, StoreError> {
    let has = |table: &str, condition: &str| {
        format!("(select true from {table} r where (r.slot, r.order_id) = (o.slot, o.id) and {condition} limit 1)")
    };
    let is_at_rest = format!("{} is null and {ANY_ROW}", has("commands", IS_OPEN));
    let (telling_its_age, condition) = match kind {
        Kind::Events => ("null::bytea", has("events", OLD_EVENT)),
        Kind::Commands => ("null::bytea", has("commands", OLD_COMMAND)),
        Kind::Timelines => (
            "(select transition from timeline where (slot, order_id) = (o.slot, o.id) order by step desc limit 1)",
            is_at_rest,
        ),
        // Its keys must have expired, and its dead letters must have gone, because only the order says whose they are.
        Kind::Orders => (
            "document",
            format!(
                "case when status in (3, 5, 7) and check_time is null and create_key is not null then
                    {is_at_rest} and {} is null and {} is null and {} is null
                        and not exists (select from {} where k.expire_time > now())
                 end",
                // An order of release 1 has no `update_time`.
                has("events", "r.create_time >= $3"),
                has("deliveries", "true"),
                has("dead_letters", "true"),
                keys::OF_ORDER
            ),
        ),
    };
    let sql = format!("select o.id, {telling_its_age} from {ORDERS_BY_ID} where {condition}");
    let mut due = Vec::new();
    for row in connection.query(&sql, &[&slots_of(orders), &column(orders, |id| id.uuid()), &cutoff]).await? {
        let last_change = match (kind, row.get::<_, Option<&[u8]>>(1)) {
            (Kind::Timelines, Some(step)) => decode::<Transition>(step)?.time,
            (Kind::Orders, Some(document)) => match decode::<Order>(document)? {
                order if order.is_in_dispute() => continue,
                order => order.update_time,
            },
            _ => None,
        };
        if last_change.and_then(|time| SystemTime::try_from(time).ok()).is_none_or(|time| time < cutoff) {
            due.push(id_from(row.get(0))?);
        }
    }
    Ok(due)
}

async fn delete_rows(
    connection: &mut Connection,
    table: &str,
    condition: &str,
    cutoff: SystemTime,
    orders: &[OrderId],
) -> Result<usize, StoreError> {
    let sql = format!(
        "delete from {table} where ctid = any(array(
            select place from unnest($1::smallint[], $2::uuid[]) o (slot, id),
                lateral (select ctid as place from {table} r where (r.slot, r.order_id) = (o.slot, o.id) and {condition} offset 0) found
        )) returning 1"
    );
    Ok(connection.query(&sql, &[&slots_of(orders), &column(orders, |id| id.uuid()), &cutoff]).await?.len())
}

/// Leaves their keys as tombstones, their references, and their final status.
async fn delete_orders(
    connection: &mut Connection,
    cutoff: SystemTime,
    orders: &[OrderId],
) -> Result<usize, StoreError> {
    keys::expire_all_of(connection, orders).await?;
    for table in ["events", "commands", "timeline"] {
        delete_rows(connection, table, ANY_ROW, cutoff, orders).await?;
    }
    let sql = "with deleted as (
            delete from orders where ctid = any(array(
                select place from unnest($1::smallint[], $2::uuid[]) asked (slot, id),
                    lateral (select ctid as place from orders where (slot, id) = (asked.slot, asked.id) offset 0) found
            ))
            returning slot, status, id, tenant_id
        )
        insert into deleted_orders select * from deleted on conflict (slot, id) do update set status = excluded.status returning 1";
    Ok(connection.query(sql, &[&slots_of(orders), &column(orders, |id| id.uuid())]).await?.len())
}
