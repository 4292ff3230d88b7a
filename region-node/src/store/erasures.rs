//! The `erasures` table: this region's own record of each.

use std::time::{Duration, SystemTime};

use homeward_proto::{admin::Erasure, peer::ScanErasures};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{Connection, StoreError, column};

/// Whose data must go.
pub(crate) struct Subject {
    pub(crate) erasure: Uuid,
    pub(crate) tenant: String,
    pub(crate) customer_digest: Vec<u8>,
    pub(crate) request_time: SystemTime,
}

/// One try at an erasure.
pub(crate) struct Taken {
    pub(crate) erasure: Erasure,
    /// How many tries in a row have had to wait.
    pub(crate) waits: u32,
    id: Uuid,
    claim: i32,
}

pub(crate) async fn remember(connection: &mut Connection, it: &Subject) -> Result<(), StoreError> {
    let sql = "insert into erasures (id, tenant_id, customer_digest, request_time) values ($1, $2, $3, $4) on conflict do nothing";
    connection.query(sql, &[&it.erasure, &it.tenant, &it.customer_digest, &it.request_time]).await.map(drop)
}

pub(super) async fn count(
    connection: &mut Connection,
    of: &Subject,
    orders: i64,
    letters: i64,
) -> Result<(), StoreError> {
    let sql = "update erasures set (orders, dead_letters) = (orders + $2, dead_letters + $3) where id = $1";
    connection.query(sql, &[&of.erasure, &orders, &letters]).await.map(drop)
}

pub(crate) async fn take_due(connection: &mut Connection, lease: Duration) -> Result<Option<Taken>, StoreError> {
    let sql = "update erasures set (claim, due_time) = (claim + 1, now() + make_interval(secs => $1))
        where id = (select id from erasures where due_time <= now() order by due_time limit 1 for update skip locked)
        returning *";
    Ok(connection.query(sql, &[&lease.as_secs_f64()]).await?.first().map(|row| Taken {
        erasure: erasure_in(row),
        waits: row.get::<_, i32>("waits") as u32,
        id: row.get("id"),
        claim: row.get("claim"),
    }))
}

/// With no time to go on in, it has finished.
pub(crate) async fn end_try(
    connection: &mut Connection,
    taken: &Taken,
    go_on_in: Option<Duration>,
    blockers: &[String],
) -> Result<(), StoreError> {
    let sql = "update erasures set
            due_time = now() + make_interval(secs => $3),
            finish_time = case when $3 is null then now() end,
            blockers = $4::bytea[],
            waits = case when cardinality($4::bytea[]) > 0 then waits + 1 else 0 end
        where (id, claim) = ($1, $2)";
    let (seconds, blockers) = (go_on_in.map(|rest| rest.as_secs_f64()), column(blockers, String::as_bytes));
    connection.query(sql, &[&taken.id, &taken.claim, &seconds, &blockers]).await.map(drop)
}

/// Starts those again that are unfinished, or finished from `since` on. Says how many.
pub(crate) async fn reopen(connection: &mut Connection, since: SystemTime) -> Result<u64, StoreError> {
    let sql = "with reopened as (
            update erasures set (due_time, finish_time, claim, waits) = (now(), null, claim + 1, 0)
            where finish_time is null or finish_time >= $1 returning 1
        )
        select count(*) from reopened";
    Ok(connection.query_one(sql, &[&since]).await?.get::<_, i64>(0) as u64)
}

pub(crate) async fn scan(connection: &mut Connection, scan: ScanErasures) -> Result<Vec<Erasure>, StoreError> {
    let filter = scan.filter.unwrap_or_default();
    let only = filter.id.parse::<Uuid>().ok();
    let (first, last) = (only.unwrap_or(Uuid::nil()), only.unwrap_or(Uuid::max()));
    let before = filter.page_token.parse().unwrap_or(Uuid::max());
    let sql = "select * from erasures
        where id between $1 and $2 and id < $3 and $4 in ('', tenant_id) and (finish_time is null or not $5)
        order by id desc limit $6";
    let limit = i64::from(scan.max_erasures);
    let rows =
        connection.query(sql, &[&first, &last, &before, &filter.tenant_id, &filter.only_unfinished, &limit]).await?;
    Ok(column(&rows, erasure_in))
}

fn erasure_in(row: &Row) -> Erasure {
    Erasure {
        id: row.get::<_, Uuid>("id").to_string(),
        tenant_id: row.get("tenant_id"),
        customer_digest: hex::encode(row.get::<_, &[u8]>("customer_digest")),
        request_time: Some(row.get::<_, SystemTime>("request_time").into()),
        finish_time: row.get::<_, Option<SystemTime>>("finish_time").map(Into::into),
        orders: row.get::<_, i64>("orders") as u64,
        dead_letters: row.get::<_, i64>("dead_letters") as u64,
        blockers: column(&row.get::<_, Vec<&[u8]>>("blockers"), |text| String::from_utf8_lossy(text).into_owned()),
    }
}
