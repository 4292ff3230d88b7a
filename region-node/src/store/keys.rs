//! The `idempotency_keys` table.

use homeward_placement::{Id, IdKind, OrderId};
use homeward_proto::{
    Refusal,
    peer::{ScanCommandKeys, ScannedCommandKeys},
    v1::KeyState,
};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Batched, Connection, Database, Head, StoreError, column, decode,
    orders::{ORDERS_BY_ID, slots_of},
    queue_head::Queue,
    slots::{self, Fenced},
    snapshot,
};
use crate::domain::{Key, KeyRecord, Operation, Retained, Stored};

/// Reads what a request with this key is decided on. A row that cannot be read fails only its own request.
pub(crate) struct Lookup(pub(crate) Key);

impl Batched for Lookup {
    type Output = Fenced<Stored>;
    const NAME: &str = "key reader";

    fn tenant(&self) -> &str {
        &self.0.tenant
    }

    fn identity(&self) -> impl Ord {
        &self.0
    }

    async fn run(database: &Database, batch: &[&Self]) -> Result<Vec<Fenced<Stored>>, StoreError> {
        read(&mut database.command_connection().await?, &column(batch, |lookup| &lookup.0)).await
    }
}

pub(crate) async fn look_up(connection: &mut Connection, key: &Key) -> Fenced<Stored> {
    read(connection, &[key]).await?.remove(0)
}

/// The records of those keys that have one. They must be of one slot.
pub(crate) async fn look_up_any(connection: &mut Connection, keys: &[Key]) -> Fenced<Vec<(Operation, KeyRecord)>> {
    let mut records = Vec::new();
    for (key, found) in keys.iter().zip(read(connection, &column(keys, |key| key)).await?) {
        match found? {
            Ok(stored) => records.extend(stored.record.map(|record| (key.operation, record))),
            Err(elsewhere) => return Ok(Err(elsewhere)),
        }
    }
    Ok(Ok(records))
}

/// One statement, so that a key, its order and its slot's home are from one moment.
async fn read(connection: &mut Connection, keys: &[&Key]) -> Result<Vec<Fenced<Stored>>, StoreError> {
    let sql = "select h.*, k.*, (
            select case when k.state is null then document else coalesce(unamended, document) end as document from orders
            where (slot, id, tenant_id) = (wanted.slot, coalesce(k.order_id, wanted.order_id), wanted.tenant_id)
        )
        from unnest($1::smallint[], $2::text[], $3::text[], $4::text[], $5::uuid[])
            with ordinality as wanted (slot, tenant_id, operation, key, order_id, ordinal)
        cross join lateral (select * from slot_homes where slot = wanted.slot offset 0) h
        left join lateral (
            select state, reason, order_id, expire_time, expire_time <= now() as expired, fingerprint, answer
            from idempotency_keys
            where (slot, tenant_id, operation, key) = (wanted.slot, wanted.tenant_id, wanted.operation, wanted.key) offset 0
        ) k on true
        order by ordinal";
    let rows = connection
        .query_each(
            keys.len(),
            sql,
            &[
                &column(keys, |key| i16::from(key.slot())),
                &column(keys, |key| &key.tenant),
                &column(keys, |key| key.operation.to_string()),
                &column(keys, |key| &key.text),
                &column(keys, |key| key.operation.order().map(OrderId::uuid)),
            ],
        )
        .await?;
    Ok(column(&rows, |row| match slots::check(row) {
        Ok(()) => stored_in(row).map(Ok),
        Err(elsewhere) => Ok(Err(elsewhere)),
    }))
}

fn stored_in(row: &Row) -> Result<Stored, StoreError> {
    let document = row.get::<_, Option<&[u8]>>("document");
    let Some(state) = row.get::<_, Option<&str>>("state").map(state_named).transpose()? else {
        return Ok(Stored { record: None, order: document.map(decode).transpose()? });
    };
    let is_expired = row.get::<_, Option<bool>>("expired").unwrap_or(false);
    let answer_in = |answer: &[u8]| match state {
        KeyState::Succeeded => snapshot::read(answer, document).map(Ok),
        _ => Ok(Err(decode::<Refusal>(answer)?)),
    };
    let answer = row.get::<_, Option<&[u8]>>("answer").map(answer_in).transpose()?;
    let fingerprint = row.get::<_, Option<Vec<u8>>>("fingerprint").filter(|_| !is_expired);
    let record = KeyRecord {
        state,
        reason: row.get::<_, Option<String>>("reason").unwrap_or_default(),
        order_id: row.get::<_, Option<Uuid>>("order_id").map(id_from).transpose()?,
        expire_time: row.get("expire_time"),
        retained: fingerprint.map(|fingerprint| Retained { fingerprint, answer }),
    };
    Ok(Stored { record: Some(record), order: None })
}

/// It reads only the index, and skips the keys of creates in it.
const SCAN_COMMANDS: &str = "select distinct split_part(k.operation, ':', 2) as order_id
    from slot_homes h, unnest('{cancel,status,refund,capture,amend}'::text[]) name, lateral (
        select operation from idempotency_keys
        where (slot, tenant_id, key) = (h.slot, $2, $3) and operation > name || ':' and operation < name || ';' offset 0
    ) k
    where h.is_home and h.slot = any($1) order by order_id desc limit $4";

/// The orders that had a command with this key.
pub(crate) async fn scan_commands(
    connection: &mut Connection,
    scan: &ScanCommandKeys,
) -> Result<ScannedCommandKeys, StoreError> {
    let asked = column(&scan.slots, |&slot| slot as i16);
    connection.begin_snapshot().await?;
    let limit = i64::from(scan.max_orders);
    let rows = connection.query(SCAN_COMMANDS, &[&asked, &scan.tenant_id, &scan.idempotency_key, &limit]).await?;
    let missing = slots::not_home(connection, &asked).await?;
    connection.commit().await?;
    Ok(ScannedCommandKeys { order_ids: column(&rows, |row| row.get(0)), missing })
}

/// Records an unseen key as abandoned, if the fence allows. `look_up` tells whether it or a command came first.
pub(crate) async fn seal(connection: &mut Connection, key: &Key) -> Result<(), StoreError> {
    let sql = "insert into idempotency_keys (slot, tenant_id, operation, key, state)
               select unnest(fence(array[$1::smallint])), $2, $3, $4, 'abandoned' on conflict do nothing";
    connection.query(sql, &[&i16::from(key.slot()), &key.tenant, &key.operation.to_string(), &key.text]).await.map(drop)
}

/// Matches the records, as `k`, of the create and of every command of the order `o`.
pub(super) const OF_ORDER: &str = "lateral (
    select ctid as place, * from idempotency_keys
    where (slot, tenant_id, operation, key) = (o.slot, o.tenant_id, 'create', o.create_key)
    union all
    select found.* from unnest('{cancel,status,refund,capture,amend}'::text[]) name, lateral (
        select ctid, * from idempotency_keys where (slot, tenant_id, operation) = (o.slot, o.tenant_id, name || ':' || o.id) offset 0
    ) found
) k";

/// Makes tombstones of all the keys of these orders. The caller has fenced their slots, and has locked them.
pub(super) async fn expire_all_of(connection: &mut Connection, orders: &[OrderId]) -> Result<(), StoreError> {
    let sql = format!(
        "update idempotency_keys set (fingerprint, answer, expire_time) = (null, null, case when expire_time > now() then now() else expire_time end)
         where ctid = any(array(select place from {ORDERS_BY_ID}, {OF_ORDER} where k.order_id = o.id and k.fingerprint is not null))"
    );
    connection.query(&sql, &[&slots_of(orders), &column(orders, |id| id.uuid())]).await.map(drop)
}

/// Compacts up to `limit` expired records to tombstones, and says how many.
pub(crate) async fn sweep(connection: &mut Connection, head: &mut Head, limit: i64) -> Result<i64, StoreError> {
    let queue = Queue::of("idempotency_keys r where fingerprint is not null", "expire_time");
    let Some(window) = head.window(connection, queue).await? else { return Ok(0) };
    Ok(connection.query_one(include_str!("sweep.sql"), &[&limit, &window.start, &window.end]).await?.get(0))
}

pub(super) fn state_name(state: KeyState) -> String {
    state.name().to_ascii_lowercase()
}

pub(super) fn state_named(name: &str) -> Result<KeyState, StoreError> {
    KeyState::from_name(name).ok_or_else(|| StoreError::Newer(format!("a key in the state {name}")))
}

pub(super) fn id_from<K: IdKind>(stored: Uuid) -> Result<Id<K>, StoreError> {
    stored.try_into().map_err(|error| StoreError::Rejected(format!("{stored} {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sql_lists_every_command_on_an_order() {
        let names = Operation::all_on(OrderId::in_sequence(homeward_placement::Slot::FIRST, std::time::UNIX_EPOCH, 0));
        let list = format!("'{{{}}}'", names.map(Operation::name).join(","));
        assert!(OF_ORDER.contains(&list) && SCAN_COMMANDS.contains(&list), "both must have {list}");
    }
}
