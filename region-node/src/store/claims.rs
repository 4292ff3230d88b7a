//! The `claims` table.

use std::time::{Duration, SystemTime};

use homeward_placement::AttemptId;
use homeward_proto::{
    admin::UnknownClaim,
    peer::{ClaimRecord, ScannedClaims},
    v1::ClaimState,
};
use prost::Message;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Batched, Connection, Database, FOUND_BEHIND_FENCE, Head, IS_WRITABLE, StoreError, column, decode,
    keys::id_from,
    queue_head::Queue,
    save::Outcome,
    slots::{self, Fenced},
};
use crate::domain::claim::{Claim, ClaimName, NextState, Write};

const IS_UNKNOWN: &str = "watched_attempt is not null and lease_end <= now()";

/// A full batch of these has a megabyte.
pub(crate) const USUAL_RESULT_BYTES: usize = 4 << 10;

pub(crate) struct ReadClaim {
    pub(crate) name: ClaimName,
    /// The largest result that this read has room for.
    pub(crate) result_bytes: usize,
}

pub(crate) enum Found {
    /// With the version of its row, if it has one.
    Claim(Claim, Option<i64>),
    NeedsRoom {
        result_bytes: usize,
    },
}

pub(crate) struct SaveClaim {
    pub(crate) name: ClaimName,
    pub(crate) write: Write,
    /// What the row had when it was read.
    pub(crate) old_version: Option<i64>,
    pub(crate) retention: Duration,
}

impl Batched for ReadClaim {
    type Output = Fenced<Found>;
    const NAME: &str = "claim reader";

    fn tenant(&self) -> &str {
        &self.name.tenant
    }

    fn identity(&self) -> impl Ord {
        &self.name
    }

    fn bytes(&self) -> usize {
        if self.result_bytes > USUAL_RESULT_BYTES { self.result_bytes } else { 0 }
    }

    async fn run(database: &Database, batch: &[&Self]) -> Result<Vec<Self::Output>, StoreError> {
        let sql = "select h.*, c.*, now()
            from unnest($1::smallint[], $2::text[], $3::text[], $4::text[], $5::integer[])
                with ordinality as wanted (slot, tenant_id, scope, key, room, ordinal)
            cross join lateral (select * from slot_homes where slot = wanted.slot offset 0) h
            left join lateral (
                select version, state, token, lease_end, expire_time, record, length(result) as result_bytes,
                    case when length(result) <= room then result end as result
                from claims
                where (slot, tenant_id, scope, key) = (wanted.slot, wanted.tenant_id, wanted.scope, wanted.key) offset 0
            ) c on true
            order by ordinal";
        let (mut connection, names) = (database.command_connection().await?, column(batch, |read| &read.name));
        let rows = connection
            .query_each(
                batch.len(),
                sql,
                &[
                    &column(&names, |name| i16::from(name.slot())),
                    &column(&names, |name| &name.tenant),
                    &column(&names, |name| &name.scope),
                    &column(&names, |name| &name.key),
                    &column(batch, |read| read.result_bytes as i32),
                ],
            )
            .await?;
        Ok(column(&rows, |row| match slots::check(row) {
            Ok(()) => Ok(Ok(found_in(row)?)),
            Err(elsewhere) => Ok(Err(elsewhere)),
        }))
    }
}

fn found_in(row: &Row) -> Result<Found, StoreError> {
    Ok(match (row.get::<_, Option<i32>>("result_bytes"), row.get::<_, Option<&[u8]>>("result")) {
        (Some(bytes), None) => Found::NeedsRoom { result_bytes: bytes as usize },
        _ => Found::Claim(claim_in(row)?, row.get("version")),
    })
}

fn claim_in(row: &Row) -> Result<Claim, StoreError> {
    let (now, expire_time): (SystemTime, Option<SystemTime>) = (row.get("now"), row.get("expire_time"));
    let lease_left = row.get::<_, Option<SystemTime>>("lease_end").and_then(|end| end.duration_since(now).ok());
    let (lease_left, record) = (lease_left.unwrap_or_default(), row.get::<_, Option<&[u8]>>("record"));
    let state = match row.get("state") {
        None => return Ok(Claim::not_seen()),
        Some("held") if lease_left.is_zero() => ClaimState::Unknown,
        Some("held") => ClaimState::Processing,
        Some("released") => ClaimState::Released,
        Some("completed") if record.is_none() || expire_time <= Some(now) => ClaimState::Expired,
        Some("completed") => ClaimState::Completed,
        Some(other) => return Err(StoreError::Newer(format!("a claim in the state {other}"))),
    };
    let (record, result) = (decode(record.unwrap_or_default())?, row.get::<_, Option<Vec<u8>>>("result"));
    Ok(Claim { state, token: row.get("token"), record, result: result.unwrap_or_default(), lease_left, expire_time })
}

impl SaveClaim {
    /// The state's name, how long it lasts, and its result.
    fn state(&self) -> (&str, Option<Duration>, Option<&[u8]>) {
        match &self.write.state {
            NextState::Held { lease } => ("held", Some(*lease), None),
            NextState::StillHeld => ("held", None, None),
            NextState::Released => ("released", None, None),
            NextState::Completed { result } => ("completed", Some(self.retention), Some(result)),
        }
    }
}

impl Batched for SaveClaim {
    type Output = Outcome;
    const NAME: &str = "claim writer";

    fn tenant(&self) -> &str {
        &self.name.tenant
    }

    fn identity(&self) -> impl Ord {
        &self.name
    }

    fn bytes(&self) -> usize {
        self.state().2.map_or(0, <[u8]>::len)
    }

    async fn run(database: &Database, batch: &[&Self]) -> Result<Vec<Outcome>, StoreError> {
        let writes = column(batch, |&save| (save, i16::from(save.name.slot()), rand::random::<i64>()));
        let mut sorted = writes.clone();
        sorted.sort_by_key(|&(save, ..)| &save.name);
        let saves = column(&sorted, |&(save, ..)| save);
        let mut connection = database.batch_connection().await?;
        let row = connection
            .query_one(
                "select * from save_claims($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
                &[
                    &column(&sorted, |&(_, slot, _)| slot),
                    &column(&saves, |it| &it.name.tenant),
                    &column(&saves, |it| &it.name.scope),
                    &column(&saves, |it| &it.name.key),
                    &column(&saves, |it| it.old_version),
                    &column(&sorted, |&(.., version)| version),
                    &column(&saves, |it| it.state().0),
                    &column(&saves, |it| it.write.token),
                    &column(&saves, |it| it.write.watched_attempt().and_then(|it| Uuid::from_slice(&it.id).ok())),
                    &column(&saves, |it| it.state().1.map(|length| length.as_secs_f64())),
                    &column(&saves, |it| it.write.record.as_ref().map(Message::encode_to_vec)),
                    &column(&saves, |it| it.state().2),
                ],
            )
            .await
            .inspect_err(|_| database.note_failed_write())?;
        let (served, saved): (Vec<i16>, Vec<i64>) = (row.get("served"), row.get("saved"));
        Ok(column(&writes, |(_, slot, version)| match saved.contains(version) {
            true => Outcome::Saved,
            false if served.contains(slot) => Outcome::Stale,
            false => Outcome::Fenced,
        }))
    }
}

/// Newest first, among the attempts from `first` and before `end`. `tenant` may be empty.
pub(crate) async fn scan_unknown(
    connection: &mut Connection,
    (slots, tenant): (&[u32], &str),
    (first, end): (Uuid, Uuid),
    limit: u32,
) -> Result<ScannedClaims, StoreError> {
    let sql = format!(
        "select watched_attempt, tenant_id, scope, key, record, lease_end from claims
         where {IS_UNKNOWN} and watched_attempt >= $3 and watched_attempt < $4 and $2 in ('', tenant_id)
           and (slot in (select slot from slot_homes where is_home and slot = any($1))) is true
         order by watched_attempt desc limit $5"
    );
    let slots = column(slots, |&slot| slot as i16);
    connection.begin_snapshot().await?;
    let rows = connection.query(&sql, &[&slots, &tenant, &first, &end, &i64::from(limit)]).await?;
    let missing = slots::not_home(connection, &slots).await?;
    connection.commit().await?;
    let claim_in = |row: &Row| {
        let id: AttemptId = id_from(row.get("watched_attempt"))?;
        Ok::<_, StoreError>(UnknownClaim {
            id: id.to_string(),
            tenant_id: row.get("tenant_id"),
            scope: row.get("scope"),
            idempotency_key: row.get("key"),
            note: decode::<ClaimRecord>(row.get("record"))?.note,
            claim_time: Some(id.create_time().into()),
            lease_end_time: Some(row.get::<_, SystemTime>("lease_end").into()),
        })
    };
    Ok(ScannedClaims { claims: rows.iter().map(claim_in).collect::<Result<_, _>>()?, missing })
}

/// Up to 100,000.
pub(crate) async fn count_unknown(connection: &mut Connection) -> Result<u64, StoreError> {
    let sql = format!(
        "select count(*) from (
             select from claims r where {IS_UNKNOWN} and (select is_home from slot_homes where slot = r.slot)
             order by watched_attempt limit 100000
         ) unknown"
    );
    Ok(connection.query_one(&sql, &[]).await?.get::<_, i64>(0) as u64)
}

/// Compacts up to `limit` expired claims to tombstones, and says how many.
pub(crate) async fn sweep(connection: &mut Connection, head: &mut Head, limit: i64) -> Result<i64, StoreError> {
    let queue = Queue::of("claims r where record is not null", "expire_time");
    let Some(window) = head.window(connection, queue).await? else { return Ok(0) };
    let sql = format!(
        "with found as materialized (
            select r.ctid as place, r.slot from claims r
            where record is not null and expire_time >= $2 and expire_time < $3 and expire_time <= now() and {IS_WRITABLE}
            order by expire_time limit $1 for update of r skip locked
        )
        update claims set (record, result) = (null, null) where {FOUND_BEHIND_FENCE} returning 1"
    );
    Ok(connection.query(&sql, &[&limit, &window.start, &window.end]).await?.len() as i64)
}
