//! The `commands` table: leases and progress.

use std::time::Duration;

use homeward_placement::OrderId;
use homeward_proto::{
    admin::Transition,
    peer::{CommandFilter, NotHome, Progress, ScanCommands},
    v1::Order,
};
use prost::Message;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Connection, StoreError, column, decode, keys, readable,
    slots::{self, Fenced},
};
use crate::domain::{Command, Key, Operation};

/// For one order's commands: see the index `commands_due`.
const IS_OPEN: &str = "state in ('processing', 'unknown')";
/// What `command_in` reads, from commands as `c` and orders as `o`.
const COLUMNS: &str = "c.*, o.document, extract(epoch from now() - c.start_time)::float8 as age";

/// Lateral and fenced off, so that it stays a look-up by key even if it was planned while the table was empty.
const ITS_ORDER: &str = "lateral (select document from orders where (slot, id) = (c.slot, c.order_id) offset 0) o";

/// A command, and how long ago it began by the database's clock.
pub(crate) type Aged = (Command, Duration);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Saved {
    Yes,
    /// Someone else has changed the command or its order, or has used its key.
    Stale,
    FencedOut,
}

/// Who has an open command after it is saved.
#[derive(Clone, Copy)]
pub(crate) enum Then {
    LeasedFor(Duration),
    RestsFor(Duration),
}

pub(crate) async fn save(
    connection: &mut Connection,
    command: &Command,
    transition: Option<&Transition>,
    then: Then,
    retention: Duration,
) -> Result<Saved, StoreError> {
    let Command { key, order, progress, refusal, .. } = command;
    let document = order.encode_to_vec();
    let answer =
        (!command.is_open()).then(|| refusal.as_ref().map_or_else(|| document.clone(), Message::encode_to_vec));
    // A finished command is kept for good, and has no more use for the payment method.
    let kept = Progress { payment: progress.payment.clone().filter(|_| command.is_open()), ..progress.clone() };
    let (Then::LeasedFor(due_in) | Then::RestsFor(due_in)) = then;
    let sql = "select save_command($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12,
                                   $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23)";
    let row = connection
        .query_one(
            sql,
            &[
                &i16::from(key.slot()),
                &command.order_id.uuid(),
                &key.tenant,
                &key.operation.to_string(),
                &key.text,
                &command.saved_version,
                &command.saved_order_version,
                &keys::state_name(command.state),
                &refusal.as_ref().map(|refusal| refusal.reason().name()),
                &command.fingerprint.as_ref().map(|fingerprint| &fingerprint.bytes),
                &answer,
                &(retention.as_millis() as i64),
                &order.version,
                &(order.status as i16),
                &document,
                &command.event,
                &progress.traceparent,
                &kept.encode_to_vec(),
                &(due_in.as_millis() as i64),
                &matches!(then, Then::LeasedFor(_)),
                &transition.map(Message::encode_to_vec),
                &progress.message.as_ref().map(|message| &message.source),
                &progress.message.as_ref().map(|message| &message.id),
            ],
        )
        .await?;
    Ok(match row.get(0) {
        "saved" => Saved::Yes,
        "stale" => Saved::Stale,
        _ => Saved::FencedOut,
    })
}

/// False if the command has been taken by someone else. A frozen slot only misses a beat.
pub(crate) async fn renew_lease(
    connection: &mut Connection,
    command: &Command,
    lease: Duration,
) -> Result<bool, StoreError> {
    let sql = "with fenced as (select unnest(fence(array[$1::smallint])) as slot), renewed as (
                   update commands set due_time = now() + make_interval(secs => $4)
                   where slot = (select slot from fenced) and order_id = $2 and version = $3 and is_leased
                   returning 1
               )
               select exists (select from renewed) or not exists (select from fenced)";
    let slot = i16::from(command.order_id.slot());
    Ok(connection
        .query_one(sql, &[&slot, &command.order_id.uuid(), &command.saved_version, &lease.as_secs_f64()])
        .await?
        .get(0))
}

/// Leases up to `limit` commands whose lease or rest has ended.
pub(crate) async fn take_due(
    connection: &mut Connection,
    limit: i64,
    lease: Duration,
) -> Result<Vec<Aged>, StoreError> {
    let wanted = "due_time <= now() and (slot in (select slot from slot_homes where is_home)) is true";
    let sql = take_sql(wanted, "order by due_time limit $2");
    Ok(readable(&connection.query(&sql, &[&lease.as_secs_f64(), &limit]).await?, command_in))
}

/// Leases an order's open command if its lease has ended, or if it has rested for `least_rest`.
pub(crate) async fn take(
    connection: &mut Connection,
    order: OrderId,
    least_rest: Duration,
    lease: Duration,
) -> Result<Option<Aged>, StoreError> {
    let wanted = format!(
        "(slot, order_id) = ($2, $3) and {IS_OPEN}
         and (due_time <= now() or (not is_leased and update_time <= now() - make_interval(secs => $4)))"
    );
    let slot = i16::from(order.slot());
    let rows = connection
        .query(&take_sql(&wanted, ""), &[&lease.as_secs_f64(), &slot, &order.uuid(), &least_rest.as_secs_f64()])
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
    let (order, order_id) = (decode::<Order>(row.get("document"))?, keys::order_id_from(row.get("order_id"))?);
    // A change of status is never open, so it has no row here.
    let stored: &str = row.get("operation");
    let operation = [Operation::Create, Operation::Cancel(order_id)].into_iter().find(|it| it.to_string() == stored);
    let operation = operation.ok_or_else(|| StoreError::Newer(format!("a command with the operation {stored}")))?;
    let command = Command {
        key: Key { tenant: order.tenant_id.clone(), operation, text: row.get("key") },
        order_id,
        state: keys::state_named(row.get("state"))?,
        progress: decode::<Progress>(row.get("progress"))?,
        refusal: None,
        fingerprint: None,
        event: None,
        saved_version: row.get("version"),
        saved_order_version: order.version,
        order,
    };
    Ok((command, seconds(row.get("age"))))
}
