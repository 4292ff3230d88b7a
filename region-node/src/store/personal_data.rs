//! Finding a customer's personal data, and rewriting the rows that hold it. Each change needs its slot's fence first.

use std::time::{Duration, SystemTime};

use homeward_placement::{LetterId, OrderId, Slot};
use homeward_proto::{
    admin::{DeadLetter, Transition},
    peer::{NotHome, Progress},
    personal_data::{customer_digest, remove_reason},
    v1::Order,
};
use prost::Message;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Connection, FOUND_BEHIND_FENCE, StoreError, column,
    commands::IS_OPEN,
    decode,
    erasures::{self, Subject},
    keys::{self, id_from},
    orders::ARE_SEARCHABLE,
    slots, snapshot,
};
use crate::domain::{Event, Queued, erasure};

const FOUND_AT_ONCE: i64 = 100;
const BUSY_ORDERS_NAMED: i64 = 3;
/// Each may take a slot lock, and may have 256 KiB.
const ROWS_AT_ONCE: i64 = 200;
/// A message from a queue may have 1 MiB.
const MESSAGES_AT_ONCE: i64 = 50;
const IS_ASKED_HOME: &str = "(slot in (select slot from slot_homes where is_home and slot = any($1))) is true";
/// As in the index `replay_items_with_answers`.
const ANSWER_START: &str = "position(': the webhook answered ' in detail)";

/// What some slots held at one moment.
pub(crate) struct Found {
    pub(crate) orders: Vec<OrderId>,
    /// Some of those with an open command.
    pub(crate) busy_orders: Vec<OrderId>,
    /// Of commands that name the customer.
    pub(crate) letters: Vec<LetterId>,
    /// Whether `label_letters` has more to do, and whether `cut_replay_answers` has.
    pub(crate) has_unlabelled_letters: bool,
    pub(crate) has_replay_answers: bool,
    pub(crate) missing: Vec<NotHome>,
}

pub(crate) async fn can_be_found(connection: &mut Connection) -> Result<bool, StoreError> {
    Ok(connection.query_one(&format!("select {ARE_SEARCHABLE}"), &[]).await?.get(0))
}

/// `None` while a backfill or an index is not done.
pub(crate) async fn find(
    connection: &mut Connection,
    of: &Subject,
    asked: &[i16],
) -> Result<Option<Found>, StoreError> {
    let has_command =
        format!("(select true from commands where (slot, order_id) = (o.slot, o.id) and {IS_OPEN} limit 1)");
    let orders = format!(
        "select id from orders o where customer_digest = $2 and tenant_id || '' = $3 and id < $4 and {IS_ASKED_HOME}"
    );
    let commands = format!("dead_letters where subscription_id = 0 and {IS_ASKED_HOME}");
    // A message that could not be read has no tenant, but its text may show that it is another's.
    let is_tenants = "(tenant_id = $3 or tenant_id = '' and (
        position(convert_to($3, 'UTF8') in payload) > 0 or encode(payload, 'escape') !~* 'tenant'
    ))";
    let sql = format!(
        "select {ARE_SEARCHABLE},
            array({orders} and {has_command} is null limit {FOUND_AT_ONCE}),
            array({orders} and {has_command} limit {BUSY_ORDERS_NAMED}),
            array(select id from {commands} and customer_digest = $2 and {is_tenants} and id < $4 limit {FOUND_AT_ONCE}),
            exists (select from {commands} and customer_digest is null and id < $4),
            exists (select from replay_items where {ANSWER_START} > 0 and {IS_ASKED_HOME})"
    );
    connection.begin_snapshot().await?;
    let row = connection.query_one(&sql, &[&asked, &of.customer_digest, &of.tenant, &first_id_after(of)]).await?;
    let missing = slots::not_home(connection, asked).await?;
    connection.commit().await?;
    let ids = |index: usize| row.get::<_, Vec<Uuid>>(index).into_iter();
    let found = Found {
        orders: ids(1).map(id_from).collect::<Result<_, _>>()?,
        busy_orders: ids(2).map(id_from).collect::<Result<_, _>>()?,
        letters: ids(3).map(id_from).collect::<Result<_, _>>()?,
        has_unlabelled_letters: row.get(4),
        has_replay_answers: row.get(5),
        missing,
    };
    Ok(row.get::<_, bool>(0).then_some(found))
}

/// Every kind of id sorts by its millisecond.
fn first_id_after(subject: &Subject) -> Uuid {
    OrderId::in_sequence(Slot::FIRST, subject.request_time + Duration::from_millis(1), 0).uuid()
}

/// Does nothing if a command is open on the order, or it has been erased meanwhile.
pub(crate) async fn erase_order(
    connection: &mut Connection,
    subject: &Subject,
    id: OrderId,
    cluster_id: &str,
) -> Result<(), StoreError> {
    let (slot, uuid) = (i16::from(id.slot()), id.uuid());
    // Every command's first commit takes this lock, so the next statement sees whichever came first.
    let lock = "select document from orders where (slot, id) = ($1, $2) and customer_digest is not null for update";
    let Some(row) = connection.query(lock, &[&slot, &uuid]).await?.pop() else { return Ok(()) };
    let open = format!("select from commands where (slot, order_id) = ($1, $2) and {IS_OPEN}");
    if !connection.query(&open, &[&slot, &uuid]).await?.is_empty() {
        return Ok(());
    }
    let mut order = decode::<Order>(row.get(0))?;
    erasure::erase_order(&mut order, SystemTime::now());
    let document = order.encode_to_vec();
    let update =
        "update orders set (version, document, customer_id, customer_digest, unamended) = ($3, $4, null, null, null)
                  where (slot, id) = ($1, $2)";
    connection.query(update, &[&slot, &uuid, &order.version, &document]).await?;
    keys::expire_all_of(connection, &[id]).await?;
    rewrite(connection, id, ("events", "document"), |stored| snapshot::erase(stored, &order)).await?;
    rewrite(connection, id, ("commands", "progress"), |stored| edit::<Progress>(stored, erasure::erase_progress))
        .await?;
    let erase_step = |step: &mut Transition| remove_reason(&mut step.note);
    rewrite(connection, id, ("timeline", "transition"), |stored| edit(stored, erase_step)).await?;

    // Whoever is sending an event from before could otherwise still store it as a dead letter.
    let take_over = "update deliveries set claim = claim + 1 where (slot, order_id) = ($1, $2)";
    connection.query(take_over, &[&slot, &uuid]).await?;
    // A create is found by the customer that it names itself, who may be another.
    let letters = "select id from dead_letters
        where slot = $1 and order_id = $2 and tenant_id in ($3, '') and type <> 'homeward.command.create_order'";
    let letters = connection.query(letters, &[&slot, &uuid, &subject.tenant]).await?;
    for letter in &letters {
        rewrite_letter(connection, id_from(letter.get(0))?, |event| event_in(event, &document, cluster_id)).await?;
    }
    erasures::count(connection, subject, 1, letters.len() as i64).await
}

/// For a command that names the customer. It does nothing if that has been erased meanwhile.
pub(crate) async fn erase_letter(
    connection: &mut Connection,
    subject: &Subject,
    id: LetterId,
) -> Result<(), StoreError> {
    let lock = "select from dead_letters where (slot, id) = ($1, $2) and customer_digest <> '' for update";
    if connection.query(lock, &[&i16::from(id.slot()), &id.uuid()]).await?.is_empty() {
        return Ok(());
    }
    rewrite_letter(connection, id, |_| Ok(String::new())).await?;
    erasures::count(connection, subject, 0, 1).await
}

/// For a new dead letter of an amendment. It has come too late for an erasure of its order, which is not found again.
pub(crate) async fn erase_late_amendment(
    connection: &mut Connection,
    id: LetterId,
    order: OrderId,
) -> Result<(), StoreError> {
    // An erasure that is under way either ends first, or sees the letter.
    let lock = "select document from orders where (slot, id) = ($1, $2) for share";
    let found = connection.query(lock, &[&i16::from(id.slot()), &order.uuid()]).await?.pop();
    match found.map(|row| decode::<Order>(row.get(0))).transpose()? {
        Some(Order { erase_time: Some(_), .. }) => rewrite_letter(connection, id, |_| Ok(String::new())).await,
        _ => Ok(()),
    }
}

/// Notes whom some more commands name, so that each payload is read only once.
pub(crate) async fn label_letters(connection: &mut Connection, asked: &[i16]) -> Result<(), StoreError> {
    let read = format!(
        "select slot, id, payload from dead_letters
         where subscription_id = 0 and customer_digest is null and {IS_ASKED_HOME} limit {MESSAGES_AT_ONCE}"
    );
    let rows = connection.query(&read, &[&asked]).await?;
    let label = |row: &Row| Queued::customer_in(&String::from_utf8_lossy(row.get(2))).map(|id| customer_digest(&id));
    let write = "update dead_letters set customer_digest = coalesce(new.digest, '')
        from unnest($1::smallint[], $2::uuid[], $3::bytea[]) new (slot, id, digest),
            lateral (select ctid as place from dead_letters where (slot, id) = (new.slot, new.id) offset 0) its_row
        where dead_letters.ctid = place and customer_digest is null and new.slot = any((select fence($1))::smallint[])";
    let (slots, ids) = (column(&rows, |row| row.get::<_, i16>(0)), column(&rows, |row| row.get::<_, Uuid>(1)));
    connection.query(write, &[&slots, &ids, &column(&rows, label)]).await.map(drop)
}

/// A batch's record of a failure may quote the event, and outlives the dead letter that would tell whose that was.
/// So some more of all those records are cut down to their cause.
pub(crate) async fn cut_replay_answers(connection: &mut Connection, asked: &[i16]) -> Result<(), StoreError> {
    let sql = format!(
        "with found as materialized (
            select ctid as place, slot from replay_items
            where {ANSWER_START} > 0 and {IS_ASKED_HOME} limit 10 * {ROWS_AT_ONCE} for update
        )
        update replay_items set detail = substr(detail, 1, {ANSWER_START} - 1) where {FOUND_BEHIND_FENCE}"
    );
    connection.query(&sql, &[&asked]).await.map(drop)
}

/// Changes one column in each of an order's rows of a table. The order's lock keeps other writers out.
async fn rewrite(
    connection: &mut Connection,
    order: OrderId,
    (table, name): (&str, &str),
    change: impl Fn(&[u8]) -> Result<Vec<u8>, StoreError>,
) -> Result<(), StoreError> {
    // A page at a time, because an order may have been amended any number of times.
    let read = format!(
        "select ctid::text, {name} from {table} where (slot, order_id) = ($1, $2) and ctid::text <> all($3) limit {FOUND_AT_ONCE}"
    );
    let write = format!(
        "update {table} set {name} = ($2::bytea[])[array_position($1::text[], ctid::text)]
         where ctid = any($1::text[]::tid[]) returning ctid::text"
    );
    let mut done = Vec::<String>::new();
    loop {
        let rows = connection.query(&read, &[&i16::from(order.slot()), &order.uuid(), &done]).await?;
        if !rows.is_empty() {
            let changed = rows.iter().map(|row| change(row.get(1))).collect::<Result<Vec<_>, _>>()?;
            let places = column(&rows, |row| row.get::<_, &str>(0));
            done.extend(connection.query(&write, &[&places, &changed]).await?.iter().map(|row| row.get(0)));
        }
        if rows.len() < FOUND_AT_ONCE as usize {
            return Ok(());
        }
    }
}

fn edit<M: prost::Name + Default>(stored: &[u8], change: impl Fn(&mut M)) -> Result<Vec<u8>, StoreError> {
    let mut message = decode::<M>(stored)?;
    change(&mut message);
    Ok(message.encode_to_vec())
}

/// An event that is still to be replayed gets its payload anew from its row. Any other is left with none.
async fn rewrite_letter(
    connection: &mut Connection,
    id: LetterId,
    payload_of: impl Fn(&Row) -> Result<String, StoreError>,
) -> Result<(), StoreError> {
    let read = "select r.document || changes as letter, is_open and e.slot is not null as has_event, e.*
        from dead_letters r left join events e using (slot, order_id, order_version)
        where (r.slot, r.id) = ($1, $2) for update of r";
    let (slot, id) = (i16::from(id.slot()), id.uuid());
    let Some(row) = connection.query(read, &[&slot, &id]).await?.pop() else { return Ok(()) };
    let mut letter = decode::<DeadLetter>(row.get("letter"))?;
    erasure::erase_letter(&mut letter);
    let payload = if row.get("has_event") { payload_of(&row)? } else { String::new() };
    // The new claim keeps a replay that is under way from adding the consumer's answer.
    let write = "update dead_letters set
            document = $3, changes = '', payload = $4, customer_digest = '', claim = claim + 1,
            state = $5, is_open = $6, state_time = case when is_open = $6 then state_time else now() end
        where (slot, id) = ($1, $2)";
    let (document, state) = (letter.encode_to_vec(), letter.state as i16);
    connection.query(write, &[&slot, &id, &document, &payload.as_bytes(), &state, &letter.is_open()]).await.map(drop)
}

fn event_in(row: &Row, order_document: &[u8], cluster_id: &str) -> Result<String, StoreError> {
    let event = Event {
        kind: row.get("type"),
        time: row.get("create_time"),
        idempotency_key: row.get("idempotency_key"),
        traceparent: row.get("traceparent"),
        order: snapshot::read(row.get("document"), Some(order_document))?,
    };
    event.payload(cluster_id).map_err(|error| StoreError::Rejected(error.to_string()))
}
