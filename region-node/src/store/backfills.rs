//! The `backfills` and `backfill_progress` tables. A batch commits together with its place in the slot.

use homeward_proto::peer::BackfillProgress;

use super::{
    Connection, IS_WRITABLE, StoreError, column,
    slot_tables::{self, SlotTable},
    slots,
};

const SLOTS_PER_BATCH: i64 = 64;

pub(crate) struct Backfill {
    pub(crate) name: String,
    table: SlotTable,
    assignments: String,
    condition: String,
}

/// The first that the level allows, and that is not done in every slot that is at home here.
pub(crate) async fn next(connection: &mut Connection) -> Result<Option<Backfill>, StoreError> {
    let sql = "select name, table_name, assignments, condition from backfills b
        where level <= (select level from membership) and exists (
            select slot from slot_homes where is_home except select slot from backfill_progress where name = b.name and done
        )
        order by level, name limit 1";
    let Some(row) = connection.query(sql, &[]).await?.pop() else { return Ok(None) };
    let table_name: &str = row.get("table_name");
    let table = slot_tables::all(connection).await?.into_iter().find(|table| table.name == table_name);
    let table = table.ok_or_else(|| StoreError::Rejected(format!("{table_name} is not a table of slot data")))?;
    Ok(Some(Backfill {
        name: row.get("name"),
        table,
        assignments: row.get("assignments"),
        condition: row.get("condition"),
    }))
}

/// Of every backfill, in the slots that are at home here.
pub(crate) async fn progress(connection: &mut Connection) -> Result<Vec<BackfillProgress>, StoreError> {
    let sql = "select name, level, coalesce(array_agg(slot) filter (where done), '{}'), coalesce(sum(rows_filled), 0)::bigint
        from backfills left join (select * from backfill_progress join slot_homes using (slot) where is_home) here using (name)
        group by name, level";
    Ok(column(&connection.query(sql, &[]).await?, |row| BackfillProgress {
        name: row.get(0),
        level: row.get::<_, i32>(1) as u32,
        slots_done: row.get::<_, Vec<i16>>(2).into_iter().map(|slot| slot as u32).collect(),
        rows_filled: row.get::<_, i64>(3) as u64,
    }))
}

/// For slots that have just been made, and so have no row that an older release wrote.
pub(super) async fn skip_in_new_slots(connection: &mut Connection) -> Result<(), StoreError> {
    let sql = "insert into backfill_progress (slot, name, done)
        select slot, name, true from slots, backfills where phase = 'serving' and level <= (select level from membership)";
    connection.query(sql, &[]).await.map(drop)
}

/// For slots that have been given rows from elsewhere. The caller holds their locks.
pub(crate) async fn start_over(connection: &mut Connection, slots: &[i16]) -> Result<(), StoreError> {
    connection.query("delete from backfill_progress where slot = any($1)", &[&slots]).await.map(drop)
}

impl Backfill {
    /// Starts it in some more slots, if any. The exclusive lock shows that no older release's write is still to commit.
    pub(crate) async fn start_slots(&self, connection: &mut Connection) -> Result<bool, StoreError> {
        let sql = "with new as materialized (
                select slot from slots s
                where phase in ('serving', 'copying') and not exists (select from backfill_progress where (slot, name) = (s.slot, $1))
                limit $2
            )
            insert into backfill_progress (slot, name)
            select unnest(fence(array(select slot from new where pg_try_advisory_xact_lock(18519, slot)))), $1
            on conflict do nothing returning 1";
        Ok(!connection.query(sql, &[&self.name, &SLOTS_PER_BATCH]).await?.is_empty())
    }

    /// Looks at up to `max_rows` rows, in one transaction. False if no started slot was free to work on.
    pub(crate) async fn fill(&self, connection: &mut Connection, max_rows: i64) -> Result<bool, StoreError> {
        let take = format!(
            "select slot, last_key::text from backfill_progress r
             where name = $1 and not done and {IS_WRITABLE} order by slot limit $2 for update skip locked"
        );
        connection.begin().await?;
        // It gives way to the writers, who would otherwise wait for all the rows that it holds.
        connection.query("set local lock_timeout = '50ms'", &[]).await?;
        let taken = connection.query(&take, &[&self.name, &SLOTS_PER_BATCH]).await?;
        let writable = slots::fence(connection, &column(&taken, |row| row.get(0))).await?;
        let mut rows_left = max_rows;
        for (slot, last_key) in taken.iter().map(|row| (row.get::<_, i16>(0), row.get::<_, Option<&str>>(1))) {
            if rows_left > 0 && writable.contains(&slot) {
                let step = self.step(last_key.is_some());
                rows_left -=
                    connection.query_one(&step, &[&slot, &self.name, &last_key, &rows_left]).await?.get::<_, i64>(0);
            }
        }
        connection.commit().await.map(|()| !writable.is_empty())
    }

    /// Fills the next range of one slot's keys, and says how many rows that range had.
    fn step(&self, has_last_key: bool) -> String {
        let Self { table, assignments, condition, .. } = self;
        let (name, key) = (&table.table, table.key_of(&table.table));
        // Two statements, because the index would not serve one with an "or".
        let is_left = match has_last_key {
            true => {
                format!("({key}) > (select {key} from jsonb_populate_record(null::{name}, $3::text::jsonb) {name})")
            }
            false => "$3::text is null".to_owned(),
        };
        format!(
            "with range as materialized (select {key} from {name} where slot = $1 and {is_left} order by {key} limit $4),
            last as materialized (select * from range {name} order by ({key}) desc limit 1),
            filled as (
                update {name} set {assignments}
                where slot = $1 and {is_left} and ({key}) <= (select * from last) and ({condition}) returning 1
            )
            update backfill_progress set
                done = (select count(*) from range) < $4,
                rows_filled = rows_filled + (select count(*) from filled),
                last_key = (select to_jsonb(last) from last)
            where (slot, name) = ($1, $2) returning (select count(*) from range)"
        )
    }
}
