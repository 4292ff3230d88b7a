//! The change log: the keys of the rows that were written while their slot was being copied.

use std::collections::BTreeMap;

use homeward_proto::peer::SlotState;
use postgres_protocol::escape::escape_literal;

use super::{Connection, StoreError, column, slot_tables::SlotTable};

/// Takes up to `limit` entries out of the log, and returns their keys by the name of their table.
///
/// It takes only those of this very move. A sender that has been replaced would otherwise hide changes from the next.
pub(crate) async fn take(
    connection: &mut Connection,
    tables: &[SlotTable],
    copying: &[SlotState],
    limit: usize,
) -> Result<BTreeMap<String, Vec<Vec<u8>>>, StoreError> {
    let as_record = column(tables, |SlotTable { name, table, .. }| {
        format!("when {} then record_send(jsonb_populate_record(null::{table}, key))", escape_literal(name))
    });
    let sql = format!(
        "with taken as (
             delete from slot_changes where ctid = any(array(
                 select place from unnest($1::smallint[], $2::bigint[]) moving (slot, epoch),
                     lateral (select ctid as place from slot_changes where slot = moving.slot offset 0) entries
                 where epoch = (select epoch from slots where slot = moving.slot and phase in ('copying', 'frozen'))
                 limit $3
             ))
             returning table_name, key
         )
         select table_name, case table_name {} end from taken",
        as_record.join(" ")
    );
    let (slots, epochs) = (column(copying, |state| state.slot as i16), column(copying, |state| state.epoch as i64));
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for row in connection.query(&sql, &[&slots, &epochs, &(limit as i64)]).await? {
        let table: String = row.get(0);
        let is_new = || StoreError::Rejected(format!("table {table} was added during the move"));
        let key = row.get::<_, Option<_>>(1).ok_or_else(is_new)?;
        keys.entry(table).or_default().push(key);
    }
    Ok(keys)
}

pub(crate) async fn forget(connection: &mut Connection, slots: &[i16]) -> Result<(), StoreError> {
    connection.query("delete from slot_changes where slot = any($1)", &[&slots]).await.map(drop)
}
