//! The `audit_log` table.

use homeward_placement::AuditId;
use homeward_proto::{
    admin::AuditEntry,
    peer::{ScanAudit, ScannedAudit},
};
use prost::Message;
use uuid::Uuid;

use super::{Connection, StoreError, column, decode, slots};

/// False if the fence refused. Storing an entry twice changes nothing.
pub(crate) async fn append(connection: &mut Connection, id: AuditId, entry: &AuditEntry) -> Result<bool, StoreError> {
    let sql = "with fenced as (select unnest(fence(array[$1::smallint])) as slot), appended as (
                   insert into audit_log (slot, id, finished, actor, entry)
                   select slot, $2, $3, $4, $5 from fenced on conflict do nothing
               )
               select from fenced";
    let (slot, finished) = (i16::from(id.slot()), !entry.result.is_empty());
    let rows =
        connection.query(sql, &[&slot, &id.uuid(), &finished, &entry.actor.as_bytes(), &entry.encode_to_vec()]).await?;
    Ok(!rows.is_empty())
}

/// Each action once, with its result if it has one.
pub(crate) async fn scan(
    connection: &mut Connection,
    scan: &ScanAudit,
    before: Option<AuditId>,
) -> Result<ScannedAudit, StoreError> {
    let sql = "select distinct on (id) entry from audit_log
               where id < $2 and $3::bytea in ('', actor)
                 and (slot in (select slot from slot_homes where is_home and slot = any($1))) is true
               order by id desc, finished desc limit $4";
    let (asked, before) = (column(&scan.slots, |&slot| slot as i16), before.map_or(Uuid::max(), AuditId::uuid));
    connection.begin_snapshot().await?;
    let rows = connection.query(sql, &[&asked, &before, &scan.actor.as_bytes(), &i64::from(scan.max_entries)]).await?;
    let missing = slots::not_home(connection, &asked).await?;
    connection.commit().await?;
    let entries = rows.iter().map(|row| decode::<AuditEntry>(row.get(0))).collect::<Result<_, _>>()?;
    Ok(ScannedAudit { entries, missing })
}
