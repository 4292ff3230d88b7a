//! The `commands` table: leases and progress.

use std::{sync::Arc, time::Duration};

use homeward_placement::OrderId;
use homeward_proto::{
    peer::{CommandFilter, NotHome, Progress, ScanCommands},
    v1::{KeyState, Order},
};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Batched, Connection, Database, Head, StoreError, column, decode, keys,
    queue_head::Queue,
    readable,
    slots::{self, Fenced},
};
use crate::domain::{Command, Key, Operation, Saved};

/// For one order's commands: see the index `commands_due`.
pub(super) const IS_OPEN: &str = "state in ('processing', 'waiting', 'unknown')";
/// The state of a command that is processing, and rests until the bank or the customer has acted.
pub(super) const WAITING: &str = "waiting";
/// What `command_in` reads, from commands as `c` and orders as `o`.
const COLUMNS: &str = "c.*, o.document, extract(epoch from now() - c.start_time)::float8 as age";

/// Lateral and fenced off, so that it stays a look-up by key even if it was planned while the table was empty.
const ITS_ORDER: &str = "lateral (select document from orders where (slot, id) = (c.slot, c.order_id) offset 0) o";

/// A command, and how long ago it began by the database's clock.
pub(crate) type Aged = (Command, Duration);

/// Extends a lease. Its result is false if someone else has taken the command. A frozen slot only misses a beat.
pub(crate) struct Renewal {
    pub(crate) command: Arc<Command>,
    pub(crate) lease: Duration,
}

impl Batched for Renewal {
    type Output = bool;
    const NAME: &str = "lease renewer";

    fn tenant(&self) -> &str {
        &self.command.key.tenant
    }

    fn identity(&self) -> impl Ord {
        &self.command.key
    }

    /// A row that is locked is being saved or taken, and also only misses a beat. So this never waits for a writer.
    async fn run(database: &Database, batch: &[&Self]) -> Result<Vec<bool>, StoreError> {
        let held = "commands where (slot, order_id, version) = (r.slot, r.order_id, r.version) and is_leased";
        let sql = format!(
            "with r as (
                select *, slot = any((select fence($1))::smallint[]) as is_served
                from unnest($1::smallint[], $2::uuid[], $3::bigint[]) with ordinality as r (slot, order_id, version, ordinal)
            ), renewed as (
                update commands set due_time = now() + make_interval(secs => $4) where ctid = any(array(
                    select free.ctid from r, lateral (select ctid from {held} for no key update skip locked) free where is_served
                ))
            )
            select not is_served or (select true from {held} limit 1) is true from r order by ordinal"
        );
        let slots = column(batch, |it| i16::from(it.command.order_id.slot()));
        let (orders, versions) =
            (column(batch, |it| it.command.order_id.uuid()), column(batch, |it| it.command.saved.version));
        let mut connection = database.command_connection().await?;
        let rows = connection.query(&sql, &[&slots, &orders, &versions, &batch[0].lease.as_secs_f64()]).await?;
        Ok(column(&rows, |row| row.get(0)))
    }
}

/// Leases up to `limit` commands whose lease or rest has ended.
pub(crate) async fn take_due(
    connection: &mut Connection,
    head: &mut Head,
    limit: i64,
    lease: Duration,
) -> Result<Vec<Aged>, StoreError> {
    let Some(window) = head.window(connection, Queue::of("commands r where true", "due_time")).await? else {
        return Ok(Vec::new());
    };
    let wanted = "due_time >= $3 and due_time < $4 and due_time <= now()
        and (slot in (select slot from slot_homes where is_home)) is true";
    let sql = take_sql(wanted, "order by due_time limit $2");
    Ok(readable(
        &connection.query(&sql, &[&lease.as_secs_f64(), &limit, &window.start, &window.end]).await?,
        command_in,
    ))
}

/// How long a command must have rested before it is woken.
#[derive(Clone, Copy, Default)]
pub(crate) struct LeastRest {
    pub(crate) length: Duration,
    /// For a waiting command it is also this share of its age, so that retries cannot make a long wait a busy one.
    pub(crate) share_of_wait: f64,
}

/// Leases an order's open command if its lease has ended, or if it has rested for long enough.
pub(crate) async fn take(
    connection: &mut Connection,
    order: OrderId,
    least_rest: LeastRest,
    lease: Duration,
) -> Result<Option<Aged>, StoreError> {
    let wanted = format!(
        "(slot, order_id) = ($2, $3) and {IS_OPEN}
         and (due_time <= now() or (not is_leased and update_time <= now() - greatest(
             make_interval(secs => $4), case when state = '{WAITING}' then (update_time - start_time) * $5 end
         )))"
    );
    let (slot, length) = (i16::from(order.slot()), least_rest.length.as_secs_f64());
    let rows = connection
        .query(
            &take_sql(&wanted, ""),
            &[&lease.as_secs_f64(), &slot, &order.uuid(), &length, &least_rest.share_of_wait],
        )
        .await?;
    rows.first().map(command_in).transpose()
}

/// Taking raises the version, which shuts out the last holder. It matches the version that it found, so that the
/// order beside it is from the same moment.
fn take_sql(wanted: &str, choice: &str) -> String {
    format!(
        "with found as materialized (select slot, order_id, operation, key, version from commands where {wanted} {choice}),
         c as (
             update commands set (version, is_leased, due_time) = (version + 1, true, now() + make_interval(secs => $1))
             where ctid = any(array(
                 select unchanged.ctid from found f, lateral (
                     select ctid from commands
                     where (slot, order_id, operation, key, version) = (f.slot, f.order_id, f.operation, f.key, f.version)
                     for update skip locked
                 ) unchanged
                 where f.slot = any((select fence(array(select distinct slot from found)))::smallint[])
             ))
             returning *
         )
         select {COLUMNS} from c, {ITS_ORDER}"
    )
}

/// An order's open command, without its lease. An order has one at most.
pub(crate) async fn open_for(connection: &mut Connection, order: OrderId) -> Fenced<Option<Aged>> {
    let sql = format!(
        "select h.is_home, h.epoch, h.owner, h.slot, found.* from slot_homes h left join (
             select {COLUMNS} from commands c, {ITS_ORDER}
             where (c.slot, c.order_id) = ($1, $2) and {IS_OPEN}
         ) found on true
         where h.slot = $1"
    );
    let row = connection.query_one(&sql, &[&i16::from(order.slot()), &order.uuid()]).await?;
    let found = row.get::<_, Option<i64>>("version").map(|_| command_in(&row)).transpose()?;
    Ok(slots::check(&row).map(|()| found))
}

pub(crate) async fn scan(
    connection: &mut Connection,
    scan: &ScanCommands,
    before: Option<OrderId>,
) -> Result<(Vec<Aged>, Vec<NotHome>), StoreError> {
    let wanted = match scan.filter() {
        CommandFilter::Placed => "operation = 'create' and state = 'succeeded'",
        CommandFilter::Open => "due_time is not null",
        CommandFilter::Unknown | CommandFilter::Unspecified => "due_time is not null and state = 'unknown'",
    };
    let sql = format!(
        "select {COLUMNS} from (
             select * from commands
             where order_id < $2 and {wanted} and (slot in (select slot from slot_homes where is_home and slot = any($1))) is true
             order by order_id desc limit $3
         ) c, {ITS_ORDER}"
    );
    let (asked, before) = (column(&scan.slots, |&slot| slot as i16), before.map_or(Uuid::max(), OrderId::uuid));
    connection.begin_snapshot().await?;
    let rows = connection.query(&sql, &[&asked, &before, &i64::from(scan.max_commands)]).await?;
    let missing = slots::not_home(connection, &asked).await?;
    connection.commit().await?;
    Ok((rows.iter().map(command_in).collect::<Result<_, _>>()?, missing))
}

pub(crate) struct Backlog {
    pub(crate) stuck: u64,
    pub(crate) unknown: u64,
    pub(crate) oldest_unknown: Duration,
}

pub(crate) async fn backlog(connection: &mut Connection, stuck_after: Duration) -> Result<Backlog, StoreError> {
    let sql = "select count(*) filter (where state = 'processing' and start_time < now() - make_interval(secs => $1)),
                      count(*) filter (where state = 'unknown'),
                      coalesce(extract(epoch from now() - min(start_time) filter (where state = 'unknown')), 0)::float8
               from commands where due_time is not null and slot in (select slot from slot_homes where is_home)";
    let row = connection.query_one(sql, &[&stuck_after.as_secs_f64()]).await?;
    Ok(Backlog {
        stuck: row.get::<_, i64>(0) as u64,
        unknown: row.get::<_, i64>(1) as u64,
        oldest_unknown: seconds(row.get(2)),
    })
}

/// Zero if a move has put the start in this database's future.
fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn command_in(row: &Row) -> Result<Aged, StoreError> {
    let (order, order_id) = (decode::<Order>(row.get("document"))?, keys::id_from(row.get("order_id"))?);
    let stored: &str = row.get("operation");
    let operation = Operation::parse(stored, order_id);
    let operation = operation.ok_or_else(|| StoreError::Newer(format!("a command with the operation {stored}")))?;
    let key = Key { tenant: order.tenant_id.clone(), operation, text: row.get("key") };
    let state = match row.get("state") {
        WAITING => KeyState::Processing,
        name => keys::state_named(name)?,
    };
    let saved = Saved { version: row.get("version"), order_version: order.version, state };
    let command = Command::resume(key, order_id, order, decode::<Progress>(row.get("progress"))?, saved);
    Ok((command, seconds(row.get("age"))))
}
