//! Reading and writing the rows of any table with a `slot` column, knowing only what the catalogue says.
//!
//! A row is opaque bytes in Postgres' binary record form. A key is such a row with only its primary key set.

use std::{error::Error, ops::Add};

use bytes::BytesMut;
use homeward_proto::peer::TableRows;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::{Connection, StoreError, column};

#[derive(Debug)]
pub(crate) struct SlotTable {
    pub(crate) name: String,
    /// The name, quoted for SQL.
    pub(super) table: String,
    /// The primary key's columns after `slot`, quoted for SQL.
    key: Vec<String>,
    /// Each column's name and type.
    columns: Vec<String>,
}

/// An estimate of what some rows amount to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) rows: i64,
    pub(crate) bytes: i64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

/// The rows that a read covers.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Slot(i16),
    Keys(&'a [Vec<u8>]),
}

/// Fails if any table could not be moved whole.
pub(crate) async fn all(connection: &mut Connection) -> Result<Vec<SlotTable>, StoreError> {
    let rows =
        connection.query("select name, key_columns, columns, logs_changes from slot_tables order by name", &[]).await?;
    let table_in = |row: tokio_postgres::Row| {
        let (name, key): (String, Vec<&str>) = (row.get("name"), row.get("key_columns"));
        match key.split_first() {
            Some((&"slot", key @ [_, ..])) if row.get("logs_changes") => Ok(SlotTable {
                table: escape_identifier(&name),
                key: key.iter().map(|column| escape_identifier(column)).collect(),
                columns: row.get("columns"),
                name,
            }),
            _ => Err(StoreError::Rejected(format!(
                "table {name} has a slot column, but lacks make_slot_table() or a primary key of slot and more"
            ))),
        }
    };
    rows.into_iter().map(table_in).collect()
}

/// Equal for two databases exactly when rows can travel between them.
pub(crate) fn schema(tables: &[SlotTable]) -> String {
    column(tables, |table| format!("{}({})", table.name, table.columns.join(", "))).join("; ")
}

impl SlotTable {
    /// The key columns of the row `alias`, without `slot`.
    pub(super) fn key_of(&self, alias: &str) -> String {
        column(&self.key, |name| format!("{alias}.{name}")).join(", ")
    }

    /// A `from` item `t` with the rows whose keys are in the array `keys`, in key order. The lateral look-up leaves no
    /// choice to a plan that was made while the table was empty.
    pub(super) fn rows_with(&self, keys: &str, select: &str) -> String {
        let (Self { table, .. }, own, asked) = (self, self.key_of("t"), self.key_of("k"));
        format!(
            "(select distinct k.slot, {asked} from unnest({keys}) k order by k.slot, {asked}) k,
             lateral (select {select} from {table} t where (t.slot, {own}) = (k.slot, {asked}) offset 0) t"
        )
    }

    /// For each slot, its size as far as `max_rows`. The bytes are reckoned from its first few rows.
    pub(crate) async fn measure(
        &self,
        connection: &mut Connection,
        slots: &[i16],
        max_rows: i64,
    ) -> Result<Vec<Size>, StoreError> {
        let Self { table, .. } = self;
        let key = self.key_of("t");
        // Unlike a whole row's length, this fetches no large value.
        let lengths = self.columns.iter().filter_map(|column| column.strip_suffix(" bytea"));
        let lengths: String =
            lengths.map(|name| format!(" + coalesce(octet_length({}), 0)", escape_identifier(name))).collect();
        let sql = format!(
            "select (select count(*) from (select from {table} t where slot = asked order by {key} limit $2) found),
                    (select coalesce(avg(bytes), 0)::bigint
                     from (select 100 {lengths} as bytes from {table} t where slot = asked order by {key} limit 16) sample)
             from unnest($1::smallint[]) asked"
        );
        let found = connection.query_each(slots.len(), &sql, &[&slots, &max_rows]).await?;
        Ok(column(&found, |row| Size { rows: row.get(0), bytes: row.get::<_, i64>(0) * row.get::<_, i64>(1) }))
    }

    /// For each slot, its number of rows, counting no further than `limit`.
    pub(crate) async fn count(
        &self,
        connection: &mut Connection,
        slots: &[i16],
        limit: i64,
    ) -> Result<Vec<i64>, StoreError> {
        let Self { table, .. } = self;
        let key = self.key_of("t");
        let sql = format!(
            "select array(select (select count(*) from (select from {table} t where slot = asked order by {key} limit $2) found)
                          from unnest($1::smallint[]) asked)"
        );
        Ok(connection.query_one(&sql, &[&slots, &limit]).await?.get(0))
    }

    /// Those of `slots` that have a row. It skips through the index, so a slot without rows costs nothing.
    pub(crate) async fn used_among(&self, connection: &mut Connection, slots: &[i16]) -> Result<Vec<i16>, StoreError> {
        let Self { table, .. } = self;
        let first = format!("select slot from {table} t where slot > used.slot order by {} limit 1", self.key_of("t"));
        let sql = format!(
            "with recursive used (slot) as (select (-1)::smallint union all select ({first}) from used where slot is not null)
             select array(select slot from used where slot = any($1))"
        );
        Ok(connection.query_one(&sql, &[&slots]).await?.get(0))
    }

    /// The next rows in key order: at most `max_rows`, and none after the one that passes `max_bytes`.
    pub(crate) async fn read(
        &self,
        connection: &mut Connection,
        scope: Scope<'_>,
        after: Option<&[u8]>,
        (max_rows, max_bytes): (usize, usize),
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let Self { table, .. } = self;
        let (key, cursor) = (self.key_of("t"), self.key_of(&format!("($2::{table})")));
        let (slot, keys);
        // Statements of their own for the first page, because the index would not serve one with an "or".
        let past = |condition: String| if after.is_some() { condition } else { format!("$2::{table} is null") };
        let (in_order, scope): (_, &(dyn ToSql + Sync)) = match scope {
            Scope::Slot(number) => {
                slot = number;
                let past_cursor = past(format!("({key}) > ({cursor})"));
                let rows = format!("{table} t where t.slot = $1 and {past_cursor} order by {key}");
                (format!("select record_send(t) as bytes from {rows}"), &slot)
            }
            Scope::Keys(wanted) => {
                keys = column(wanted, |key| Record(key));
                let past_cursor = past(format!("(k.slot, {}) > (($2::{table}).slot, {cursor})", self.key_of("k")));
                let rows = self.rows_with(&format!("$1::{table}[]"), "record_send(t) as bytes");
                (format!("select t.bytes from {rows} where {past_cursor}"), &keys)
            }
        };
        let sql = format!(
            "select bytes from (
                 select bytes, sum(length(bytes)) over (rows unbounded preceding) - length(bytes) as bytes_before
                 from ({in_order} limit $3) sorted
             ) measured where bytes_before < $4"
        );
        let rows =
            connection.query(&sql, &[scope, &after.map(Record), &(max_rows as i64), &(max_bytes as i64)]).await?;
        Ok(column(&rows, |row| row.get(0)))
    }

    /// Touches no row outside `slots`, whatever it is sent.
    pub(crate) async fn apply(
        &self,
        connection: &mut Connection,
        slots: &[i16],
        part: &TableRows,
    ) -> Result<(), StoreError> {
        let Self { table, .. } = self;
        let found = self.rows_with(&format!("$1::{table}[]"), "ctid as place");
        let delete =
            format!("delete from {table} where ctid = any(array(select place from {found} where k.slot = any($2)))");
        let insert = format!("insert into {table} select * from unnest($1::{table}[]) where slot = any($2)");
        for (sql, rows) in [(delete, &part.deleted), (insert, &part.inserted)] {
            if !rows.is_empty() {
                connection.query(&sql, &[&column(rows, |row| Record(row)), &slots]).await?;
            }
        }
        Ok(())
    }

    /// Deletes up to `limit` rows of the slots, and says how many.
    pub(crate) async fn delete(
        &self,
        connection: &mut Connection,
        slots: &[i16],
        limit: i64,
    ) -> Result<i64, StoreError> {
        let Self { table, .. } = self;
        let key = self.key_of("t");
        let sql = format!(
            "with deleted as (
                 delete from {table} where ctid = any(array(
                     select found.ctid from unnest($1::smallint[]) asked,
                         lateral (select ctid from {table} t where slot = asked order by {key} limit $2) found
                     limit $2
                 )) returning 1
             )
             select count(*) from deleted"
        );
        Ok(connection.query_one(&sql, &[&slots, &limit]).await?.get(0))
    }
}

pub(crate) async fn approximate_rows(connection: &mut Connection) -> Result<u64, StoreError> {
    // The live count is the fresher one, but a crash resets it.
    let sql =
        "select coalesce(sum(coalesce(nullif(pg_stat_get_live_tuples(oid), 0), greatest(reltuples, 0))), 0)::bigint
               from pg_class where oid in (select id from slot_tables)";
    Ok(connection.query_one(sql, &[]).await?.get::<_, i64>(0) as u64)
}

/// A parameter of a table's row type, already in binary form.
#[derive(Debug)]
pub(super) struct Record<'a>(pub(super) &'a [u8]);

impl ToSql for Record<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
