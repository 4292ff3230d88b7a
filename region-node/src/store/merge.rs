//! Adding the rows of a slot's second home to those of the home that keeps it. The caller holds the slots' locks.

use homeward_proto::{
    admin::{ConflictKind, MergeConflict},
    v1::OrderStatus::{Cancelled, Cancelling, Confirmed, Delivered, Failed, Shipped},
};
use uuid::Uuid;

use super::{
    Connection, StoreError, column,
    slot_tables::{Record, SlotTable},
};

/// Orders and events come first and deliveries last, so that no row arrives before one that it names.
pub(crate) fn turn_of(table: &SlotTable) -> u8 {
    match &*table.name {
        "orders" => 0,
        "events" => 1,
        "deliveries" => 3,
        _ => 2,
    }
}

pub(crate) async fn with_open_commands(connection: &mut Connection, slots: &[i16]) -> Result<Vec<i16>, StoreError> {
    let sql = "select array(select distinct slot from commands where due_time is not null and slot = any($1))";
    Ok(connection.query_one(sql, &[&slots]).await?.get(0))
}

/// Adds the rows that are missing here. Of a row that both have, this one stays, except for an order's newer version,
/// and for a claim that knows less than the other.
/// `Contended` if a command is open here on one of the orders.
pub(crate) async fn add_missing(
    connection: &mut Connection,
    table: &SlotTable,
    slots: &[i16],
    rows: &[Vec<u8>],
) -> Result<Vec<MergeConflict>, StoreError> {
    let (records, name) = (column(rows, |row| Record(row)), &table.table);
    let sent = format!("(select * from unnest($1::{name}[]) where slot = any($2)) sent");
    let mut run = async |sql: String| connection.query(&sql, &[&records, &slots]).await;

    let mut conflicts = Vec::new();
    if let Some((kind, select)) = conflicts_in(&table.name) {
        conflicts = column(&run(select.replace("{sent}", &sent)).await?, |row| MergeConflict {
            kind: kind.into(),
            tenant_id: row.get(0),
            order_id: row.get(1),
            other_order_id: row.get(2),
            claim: row.try_get("claim").unwrap_or_default(),
        });
    }
    let mut half_erased = Vec::new();
    if table.name == "orders" {
        let open = format!(
            "select from {sent} join commands c on (c.slot, c.order_id) = (sent.slot, sent.id)
             where c.state in ('processing', 'waiting', 'unknown')"
        );
        if !run(open).await?.is_empty() {
            return Err(StoreError::Contended);
        }
        half_erased = run(format!(
            "select slot, id, coalesce(t.customer_digest, sent.customer_digest) from {sent} join orders t using (slot, id)
             where (t.customer_digest is null) <> (sent.customer_digest is null)"
        ))
        .await?;
        run(format!(
            "delete from orders t using {sent} where (t.slot, t.id) = (sent.slot, sent.id) and t.version < sent.version"
        ))
        .await?;
    }
    if table.name == "claims" {
        // Of two holders, one that may not be run again stays, so that its silence frees nothing.
        let rank = |row: &str| {
            format!(
                "(array_position('{{released,held,completed}}', {row}.state), {row}.watched_attempt is not null, {row}.token)"
            )
        };
        let is_same = "(t.slot, t.tenant_id, t.scope, t.key) = (sent.slot, sent.tenant_id, sent.scope, sent.key)";
        run(format!("delete from claims t using {sent} where {is_same} and {} < {}", rank("t"), rank("sent"))).await?;
    }
    run(format!("insert into {name} select * from {sent} on conflict do nothing")).await?;
    if table.name == "deliveries" {
        // What held one back there may be over here.
        run(format!(
            "update deliveries d set due_time = now() from {sent}
             where (d.slot, d.order_id, d.subscription, d.order_version) = (sent.slot, sent.order_id, sent.subscription, sent.order_version)
               and d.due_time is null
               and not exists (select from deliveries e where (e.slot, e.order_id, e.subscription) = (d.slot, d.order_id, d.subscription)
                               and e.order_version < d.order_version)
               and not exists (select from dead_letters l where l.is_open and l.slot = d.slot
                               and (l.order_id, l.subscription_id, l.order_version) = (d.order_id, d.subscription, d.order_version))"
        ))
        .await?;
    }
    // One home's rows of such an order still have the customer's data, so an erasure must be able to find it again.
    for row in half_erased {
        let (slot, id, digest): (i16, Uuid, &[u8]) = (row.get(0), row.get(1), row.get(2));
        connection
            .query("update orders set customer_digest = $3 where (slot, id) = ($1, $2)", &[&slot, &id, &digest])
            .await?;
    }
    Ok(conflicts)
}

/// A query for the tenant, the order here and the order there.
fn conflicts_in(table: &str) -> Option<(ConflictKind, String)> {
    let two_orders = |key: &str| {
        format!(
            "select t.tenant_id, coalesce(t.order_id::text, ''), sent.order_id::text from {{sent}} join {table} t using ({key})
             where t.order_id is distinct from sent.order_id and sent.order_id is not null"
        )
    };
    // Statuses that no order can pass through one after the other.
    let forks = [Shipped, Delivered].into_iter().flat_map(|sent| [(sent, Cancelling), (sent, Cancelled)]);
    let forks = forks.chain([Confirmed, Shipped, Delivered, Cancelling, Cancelled].map(|placed| (placed, Failed)));
    let forks: Vec<_> = forks.map(|(a, b)| format!("({0}, {1}), ({1}, {0})", a as i32, b as i32)).collect();
    Some(match table {
        "idempotency_keys" => (ConflictKind::KeyRanTwice, two_orders("slot, tenant_id, operation, key")),
        "client_references" => (ConflictKind::ReferenceUsedTwice, two_orders("slot, tenant_id, reference")),
        "claims" => (
            ConflictKind::ClaimHeldInBoth,
            "select tenant_id, '', '', scope || ' ' || key as claim from {sent} join claims t using (slot, tenant_id, scope, key)
             where (t.token <> sent.token or t.result <> sent.result) and 'released' not in (t.state, sent.state)"
                .to_owned(),
        ),
        "orders" => (
            ConflictKind::OrderChangedInBoth,
            format!(
                "select t.tenant_id, id::text, '' from {{sent}} join orders t using (slot, id)
                 where (t.status, sent.status) in ({})
                    or (t.status <> sent.status and {} = case when t.version < sent.version then t.status else sent.status end)
                    or (t.status <> sent.status and t.version = sent.version)",
                forks.join(", "),
                Cancelled as i32
            ),
        ),
        _ => return None,
    })
}
