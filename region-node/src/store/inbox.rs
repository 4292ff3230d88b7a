//! The `inbox` table. `save` writes the row of the message that has the effect.

use std::time::Duration;

use homeward_proto::peer::MessageName;

use super::{Connection, StoreError, delete_some};
use crate::domain::Key;

/// For a message whose key was already final. Says whether the message is new, or `None` if the fence refused.
pub(crate) async fn add(
    connection: &mut Connection,
    key: &Key,
    message: &MessageName,
    retention: Duration,
) -> Result<Option<bool>, StoreError> {
    let sql = "with fenced as (select unnest(fence(array[$1::smallint])) as slot), added as (
            insert into inbox (slot, tenant_id, source, id, operation, key, expire_time)
            select slot, $2, $3, $4, $5, $6, now() + make_interval(secs => $7) from fenced
            on conflict do nothing returning 1
        )
        select exists (select from added) from fenced";
    let (slot, operation, seconds) = (i16::from(key.slot()), key.operation.to_string(), retention.as_secs_f64());
    let rows = connection
        .query(sql, &[&slot, &key.tenant, &message.source, &message.id, &operation, &key.text, &seconds])
        .await?;
    Ok(rows.first().map(|row| row.get(0)))
}

pub(crate) async fn prune(connection: &mut Connection, limit: i64) -> Result<usize, StoreError> {
    Ok(connection.query(&delete_some("inbox", "inbox r where expire_time <= now()"), &[&limit]).await?.len())
}
