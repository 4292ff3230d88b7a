//! The `replays` and `replay_items` tables.

use std::{
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use homeward_placement::{LetterId, ReplayId};
use homeward_proto::{
    admin::{Replay, ReplayItem, ReplayResult, ReplayState},
    peer::{ScanReplays, ScannedReplays},
};
use prost::Message;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Connection, FOUND_BEHIND_FENCE, Head, IS_WRITABLE, StoreError, column, decode,
    keys::id_from,
    known,
    queue_head::Queue,
    slots::{self, Fenced},
};
use crate::domain::replay::expire_time;

/// Does nothing if the batch is there. The caller's transaction must have fenced its slot.
pub(crate) async fn insert(
    connection: &mut Connection,
    id: ReplayId,
    replay: &Replay,
    letters: &[Uuid],
) -> Result<(), StoreError> {
    let sql = "with new as (
            insert into replays (slot, id, state, document, due_time) values ($1, $2, $3, $4, $5)
            on conflict do nothing returning slot, id
        )
        insert into replay_items (slot, replay_id, letter_id) select slot, id, unnest($6::uuid[]) from new";
    let (slot, state) = (i16::from(id.slot()), replay.state as i16);
    connection
        .query(sql, &[&slot, &id.uuid(), &state, &replay.encode_to_vec(), &expire_time(replay), &letters])
        .await
        .map(drop)
}

pub(crate) async fn get(connection: &mut Connection, id: ReplayId) -> Fenced<Option<Replay>> {
    let sql =
        "select h.*, document from slot_homes h left join replays r on (r.slot, r.id) = ($1, $2) where h.slot = $1";
    let row = connection.query_one(sql, &[&i16::from(id.slot()), &id.uuid()]).await?;
    let replay = row.get::<_, Option<&[u8]>>("document").map(decode::<Replay>).transpose()?;
    Ok(slots::check(&row).map(|()| replay))
}

pub(crate) struct Locked {
    pub(crate) replay: Replay,
    /// By the database's clock.
    pub(crate) now: SystemTime,
    /// Whether some node is running it.
    pub(crate) is_leased: bool,
}

/// Reads a batch, and keeps others from changing it until the transaction ends.
pub(crate) async fn lock(connection: &mut Connection, id: ReplayId) -> Result<Option<Locked>, StoreError> {
    let sql = "select document, now(), holder is not null and due_time > now() from replays where (slot, id) = ($1, $2) for update";
    let rows = connection.query(sql, &[&i16::from(id.slot()), &id.uuid()]).await?;
    rows.first().map(|row| Ok(Locked { replay: replay_in(row)?, now: row.get(1), is_leased: row.get(2) })).transpose()
}

/// Only for a batch that this transaction has fenced and locked. One that stays active keeps its lease.
pub(crate) async fn update(connection: &mut Connection, id: ReplayId, replay: &Replay) -> Result<(), StoreError> {
    let sql = "update replays set state = $3, document = $4,
            holder = case when $5 then holder end,
            due_time = case when not $5 then $6 when holder is null then now() else due_time end
        where (slot, id) = ($1, $2)";
    let (slot, state, expiry) =
        (i16::from(id.slot()), replay.state as i16, (!replay.has_ended()).then(|| expire_time(replay)));
    connection
        .query(sql, &[&slot, &id.uuid(), &state, &replay.encode_to_vec(), &replay.is_active(), &expiry])
        .await
        .map(drop)
}

/// Leases a batch that is active and has no holder, or is past its expiry.
pub(crate) async fn take_due(
    connection: &mut Connection,
    head: &mut Head,
    holder: Uuid,
    lease: Duration,
) -> Result<Option<ReplayId>, StoreError> {
    let Some(window) = head.window(connection, Queue::of("replays r where true", "due_time")).await? else {
        return Ok(None);
    };
    let sql = format!(
        "with found as materialized (
            select ctid as place, slot from replays r
            where due_time >= $3 and due_time < $4 and due_time <= now() and {IS_WRITABLE}
            order by due_time limit 1 for update skip locked
        )
        update replays set holder = $1, due_time = now() + make_interval(secs => $2) where {FOUND_BEHIND_FENCE} returning id"
    );
    let rows = connection.query(&sql, &[&holder, &lease.as_secs_f64(), &window.start, &window.end]).await?;
    rows.first().map(|row| id_from(row.get(0))).transpose()
}

/// False if the lease is not, or may no longer be, this holder's.
pub(crate) async fn renew_lease(
    connection: &mut Connection,
    id: ReplayId,
    holder: Uuid,
    lease: Duration,
) -> Result<bool, StoreError> {
    let sql = "update replays set due_time = now() + make_interval(secs => $4)
        where (slot, id, holder) = ((select unnest(fence(array[$1::smallint]))), $2, $3) returning 1";
    Ok(!connection.query(sql, &[&i16::from(id.slot()), &id.uuid(), &holder, &lease.as_secs_f64()]).await?.is_empty())
}

/// Oldest first: the items after `after` with one of these results.
pub(crate) async fn items(
    connection: &mut Connection,
    id: ReplayId,
    after: Option<LetterId>,
    results: RangeInclusive<ReplayResult>,
    limit: usize,
) -> Result<Vec<ReplayItem>, StoreError> {
    let sql = "select letter_id, result, detail from replay_items
        where (slot, replay_id) = ($1, $2) and letter_id > $3 and result between $4 and $5 order by letter_id limit $6";
    let (slot, after) = (i16::from(id.slot()), after.map_or(Uuid::nil(), LetterId::uuid));
    let [first, last] = [results.start(), results.end()].map(|&result| result as i16);
    let rows = connection.query(sql, &[&slot, &id.uuid(), &after, &first, &last, &(limit as i64)]).await?;
    Ok(column(&rows, |row| ReplayItem {
        dead_letter_id: row.get::<_, Uuid>(0).to_string(),
        result: row.get::<_, i16>(1).into(),
        detail: String::from_utf8_lossy(row.get(2)).into_owned(),
    }))
}

/// Stores the results that are news, and returns them. Only for a batch that this transaction has fenced and locked.
pub(crate) async fn record(
    connection: &mut Connection,
    id: ReplayId,
    items: &[ReplayItem],
) -> Result<Vec<ReplayResult>, StoreError> {
    let sql = "update replay_items old set result = new.result, detail = new.detail
        from unnest($3::uuid[], $4::smallint[], $5::bytea[]) as new (letter_id, result, detail)
        where (slot, replay_id) = ($1, $2) and old.letter_id = any($3) and old.letter_id = new.letter_id
            and old.result <= $6 and old.result < new.result
        returning new.result";
    let rows = connection
        .query(
            sql,
            &[
                &i16::from(id.slot()),
                &id.uuid(),
                &column(items, |item| item.dead_letter_id.parse::<Uuid>().ok()),
                &column(items, |item| item.result as i16),
                &column(items, |item| item.detail.as_bytes()),
                &(ReplayResult::Rehearsed as i16),
            ],
        )
        .await?;
    rows.iter().map(|row| known("the replay result", row.get(0))).collect()
}

pub(crate) async fn scan(
    connection: &mut Connection,
    scan: &ScanReplays,
    before: Option<ReplayId>,
) -> Result<ScannedReplays, StoreError> {
    let sql = "select document from replays
        where id < $2 and (slot in (select slot from slot_homes where is_home and slot = any($1))) is true
        order by id desc limit $3";
    let (asked, before) = (column(&scan.slots, |&slot| slot as i16), before.map_or(Uuid::max(), ReplayId::uuid));
    connection.begin_snapshot().await?;
    let rows = connection.query(sql, &[&asked, &before, &i64::from(scan.max_replays)]).await?;
    let missing = slots::not_home(connection, &asked).await?;
    connection.commit().await?;
    Ok(ScannedReplays { replays: rows.iter().map(replay_in).collect::<Result<_, _>>()?, missing })
}

/// How many batches are in each state, among those that have not ended.
pub(crate) async fn unfinished(connection: &mut Connection) -> Result<Vec<(ReplayState, u64)>, StoreError> {
    let sql = "select state, count(*) from replays r
        where due_time is not null and (select is_home from slot_homes where slot = r.slot) group by 1";
    let count_in = |row: &Row| Ok((known("the replay state", row.get(0))?, row.get::<_, i64>(1) as u64));
    connection.query(sql, &[]).await?.iter().map(count_in).collect()
}

fn replay_in(row: &Row) -> Result<Replay, StoreError> {
    Ok(decode::<Replay>(row.get("document"))?)
}
