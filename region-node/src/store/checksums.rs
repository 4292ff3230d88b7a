//! Counts and checksums of rows, by which the two ends of a move compare what they hold.

use homeward_proto::peer::{RowCheck, TableSum};
use postgres_protocol::escape::escape_literal;

use super::{
    Connection, StoreError, column,
    slot_tables::{Record, SlotTable},
};

const HASH: &str = "hash_record_extended(t, 0) as hash, t.ctid as place";

/// Fills in the `sum` of `check`, and adds to its `changed` what waits in the change log at that same moment.
/// Returns the last row that it covers.
pub(crate) async fn fill_in(
    connection: &mut Connection,
    of_table: &SlotTable,
    check: &mut RowCheck,
) -> Result<Option<Vec<u8>>, StoreError> {
    let SlotTable { name, table, .. } = of_table;
    let range = check.range.clone().unwrap_or_default();
    let after = (!range.after.is_empty()).then_some(Record(&range.after));
    let is_unchanged = |row| {
        format!(
            "({row}.slot, {}) not in (select c.slot, {} from changed c)",
            of_table.key_of(row),
            of_table.key_of("c")
        )
    };
    let (rows, is_covered) = if check.keys.is_empty() {
        let (key, cursor) = (of_table.key_of("t"), of_table.key_of("($4)"));
        let past_cursor = if after.is_some() { format!("({key}) > ({cursor})") } else { "true".to_owned() };
        let rows = format!(
            "unnest($1) asked, lateral (
                 select {HASH} from {table} t where slot = asked and {past_cursor} and {} order by {key} limit $5
             ) t",
            is_unchanged("t")
        );
        (rows, "true".to_owned())
    } else {
        // The log may be far longer than a message.
        let as_logged =
            format!("select to_jsonb(k) from (select k.slot, {} from unnest($3) k) k", of_table.key_of("k"));
        (format!("{} where {}", of_table.rows_with("$3", HASH), is_unchanged("k")), format!("key in ({as_logged})"))
    };
    let sql = format!(
        "with parameters as (select $1::smallint[], $2::{table}[], $3::{table}[], $4::{table}, $5::bigint),
         changed as materialized (
             select * from unnest($2)
             union all
             select logged.* from
                 (select distinct key from slot_changes where slot = any($1) and table_name = {} and ({is_covered}) is true) entries,
                 jsonb_populate_record(null::{table}, key) logged
         )
         select rows, checksum, (select record_send(t) from {table} t where ctid = places[rows]),
             array(select record_send(c) from changed c)
         from (select count(*) as rows, coalesce(bit_xor(hash), 0) as checksum, array_agg(place) as places from {rows}) summed",
        escape_literal(name)
    );
    let slots = column(&range.slots, |&slot| slot as i16);
    let (changed, keys) = (column(&check.changed, |key| Record(key)), column(&check.keys, |key| Record(key)));
    let row = connection.query_one(&sql, &[&slots, &changed, &keys, &after, &range.max_rows]).await?;
    check.sum = Some(TableSum { table: name.clone(), rows: row.get(0), checksum: row.get(1) });
    check.changed = row.get(3);
    Ok(row.get(2))
}

/// Of all the slots' rows in each table, as release 1 checks a copy. One statement, because a freeze waits for it.
pub(crate) async fn of_whole_slots(
    connection: &mut Connection,
    tables: &[SlotTable],
    slots: &[i16],
) -> Result<Vec<TableSum>, StoreError> {
    let sum_of = |SlotTable { name, table, .. }: &SlotTable| {
        format!(
            "select {}, count(*), coalesce(bit_xor(hash), 0)
             from unnest($1::smallint[]) asked, lateral (select {HASH} from {table} t where slot = asked offset 0) hashes",
            escape_literal(name)
        )
    };
    let rows = connection.query(&column(tables, sum_of).join(" union all "), &[&slots]).await?;
    Ok(column(&rows, |row| TableSum { table: row.get(0), rows: row.get(1), checksum: row.get(2) }))
}
