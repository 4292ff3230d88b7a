//! The `idempotency_keys` table.

use homeward_placement::OrderId;
use homeward_proto::{
    Refusal,
    v1::{KeyState, Order},
};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Connection, StoreError, decode,
    slots::{self, Fenced},
};
use crate::domain::{Key, KeyRecord, Retained};

/// `None` if the row's outer join found no record.
pub(super) fn record_in(row: &Row) -> Result<Option<KeyRecord>, StoreError> {
    let Some(state) = row.get::<_, Option<&str>>("state").map(state_named).transpose()? else { return Ok(None) };
    let is_expired = row.get::<_, Option<bool>>("expired").unwrap_or(false);
    let answer_in = |answer: &[u8]| {
        if state == KeyState::Succeeded { decode::<Order>(answer).map(Ok) } else { decode::<Refusal>(answer).map(Err) }
    };
    let answer = row.get::<_, Option<&[u8]>>("answer").map(answer_in).transpose()?;
    let fingerprint = row.get::<_, Option<Vec<u8>>>("fingerprint").filter(|_| !is_expired);
    Ok(Some(KeyRecord {
        state,
        reason: row.get::<_, Option<String>>("reason").unwrap_or_default(),
        order_id: row.get::<_, Option<Uuid>>("order_id").map(order_id_from).transpose()?,
        expire_time: row.get("expire_time"),
        retained: fingerprint.map(|fingerprint| Retained { fingerprint, answer }),
    }))
}

pub(crate) async fn look_up(connection: &mut Connection, key: &Key) -> Fenced<Option<KeyRecord>> {
    let sql = "select h.*, state, reason, order_id, expire_time, expire_time <= now() as expired, fingerprint, answer
               from slot_homes h
               left join idempotency_keys k on (k.slot, k.tenant_id, k.operation, k.key) = ($1, $2, $3, $4)
               where h.slot = $1";
    let row = connection
        .query_one(sql, &[&i16::from(key.slot()), &key.tenant, &key.operation.to_string(), &key.text])
        .await?;
    let record = record_in(&row)?;
    Ok(slots::check(&row).map(|()| record))
}

/// Records an unseen key as abandoned, if the fence allows. `look_up` tells whether it or a command came first.
pub(crate) async fn seal(connection: &mut Connection, key: &Key) -> Result<(), StoreError> {
    let sql = "insert into idempotency_keys (slot, tenant_id, operation, key, state)
               select unnest(fence(array[$1::smallint])), $2, $3, $4, 'abandoned' on conflict do nothing";
    connection.query(sql, &[&i16::from(key.slot()), &key.tenant, &key.operation.to_string(), &key.text]).await.map(drop)
}

/// Compacts up to `limit` expired records to tombstones, and says how many.
pub(crate) async fn sweep(connection: &mut Connection, limit: i64) -> Result<i64, StoreError> {
    Ok(connection.query_one(include_str!("sweep.sql"), &[&limit]).await?.get(0))
}

pub(super) fn state_name(state: KeyState) -> String {
    state.name().to_ascii_lowercase()
}

pub(super) fn state_named(name: &str) -> Result<KeyState, StoreError> {
    KeyState::from_name(name).ok_or_else(|| StoreError::Newer(format!("a key in the state {name}")))
}

pub(super) fn order_id_from(stored: Uuid) -> Result<OrderId, StoreError> {
    stored.try_into().map_err(|error| StoreError::Rejected(format!("{stored} {error}")))
}
