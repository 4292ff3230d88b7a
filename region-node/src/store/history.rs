//! The `lives` and `receipts` tables, and whether the database has all the history that it should.

use std::time::{Duration, SystemTime};

use homeward_proto::{
    admin::Protection,
    peer::{Mark, Marks},
};
use homeward_runtime::clock_offset;
use prost::Message;
use uuid::Uuid;

use super::{
    Connection, StoreError, column, decode,
    setup::{SETUP, setup_in},
    standbys::{STANDBYS, protection_in},
};
use crate::domain::Setup;

/// A node that has not beaten for this long has stopped writing.
const LIFE_ENDS_AFTER: Duration = Duration::from_secs(10);

pub(super) const TIMELINE: &str = "select left(pg_walfile_name('0/1'), 8)";

pub(crate) struct Server {
    pub(crate) start_time: SystemTime,
    pub(crate) protection: Protection,
    pub(crate) setup: Setup,
    /// Seconds by which its clock is ahead.
    pub(crate) clock_offset: f64,
    pub(crate) era: i64,
    pub(crate) went_back: bool,
    pub(crate) has_exposed_lives: bool,
}

impl Server {
    /// Whether a standby that lacks an acknowledged commit could be promoted.
    pub(crate) fn is_exposed(&self) -> bool {
        !self.protection.synchronous && self.protection.standbys > 0
    }
}

/// Fails unless the server can expect its commits to be acknowledged.
pub(crate) async fn server(connection: &mut Connection) -> Result<Server, StoreError> {
    let sql = format!(
        "select pg_postmaster_start_time() as start_time, clock_timestamp() as clock, era, went_back,
            exists (select from lives where exposed_on is not null) as has_exposed_lives, standbys.*, {SETUP}
        from membership, {STANDBYS}"
    );
    let asked = SystemTime::now();
    let row = connection.query_one(&sql, &[]).await?;
    Ok(Server {
        start_time: row.get("start_time"),
        protection: protection_in(&row).inspect_err(|_| connection.discard())?,
        setup: setup_in(&row),
        clock_offset: clock_offset(asked, row.get("clock")),
        era: row.get("era"),
        went_back: row.get("went_back"),
        has_exposed_lives: row.get("has_exposed_lives"),
    })
}

/// It changes with each promotion. Some managed services refuse the function, so ask only where there are standbys.
pub(crate) async fn timeline(connection: &mut Connection) -> Result<String, StoreError> {
    Ok(connection.query_one(TIMELINE, &[]).await?.get(0))
}

/// Whether the database has the mark's history, or need not have it.
pub(crate) async fn remembers(connection: &mut Connection, mark: &Mark) -> Result<bool, StoreError> {
    let sql = "select remembers($1, $2, $3, $4)";
    let parameters = (id_in(&mark.incarnation), id_in(&mark.life));
    Ok(connection.query_one(sql, &[&parameters.0, &mark.era, &parameters.1, &mark.beats]).await?.get(0))
}

/// Whether the database has each of these commits of a life. An id alone proves nothing: a new timeline uses it again.
pub(crate) async fn has_receipts(connection: &mut Connection, life: &str, xids: &[u64]) -> Result<bool, StoreError> {
    let sql = "select not exists (
        select from lives, unnest($2::text[]::xid8[]) acknowledged
        where id = $1 and acknowledged >= horizon and not exists (select from receipts where (life, xid) = (id, acknowledged))
    )";
    Ok(connection.query_one(sql, &[&id_in(life), &column(xids, u64::to_string)]).await?.get(0))
}

pub(crate) async fn record_going_back(connection: &mut Connection) -> Result<(), StoreError> {
    connection.query("update membership set went_back = true", &[]).await.map(drop)
}

/// Records that `checked_life` has lost nothing to a promotion, and forgets lives that ended before any. Says whether
/// some life of an earlier timeline has yet to say the same.
pub(crate) async fn has_unconfirmed_lives(
    connection: &mut Connection,
    checked_life: Option<&str>,
    timeline: &str,
) -> Result<bool, StoreError> {
    let sql = "with cleared as (
            update lives set exposed_on = null
            where (exposed_on <> $2 and id = $1) or (exposed_on = $2 and beat_time < now() - make_interval(secs => $3))
        )
        select exists (select from lives where exposed_on <> $2 and id is distinct from $1)";
    let (life, silence) = (checked_life.map(id_in), LIFE_ENDS_AFTER.as_secs_f64());
    Ok(connection.query_one(sql, &[&life, &timeline, &silence]).await?.get(0))
}

/// Returns the life's new count. As a write, it also vouches for what the connection has read.
pub(crate) async fn beat(
    connection: &mut Connection,
    life: &str,
    witnessed: &Marks,
    exposed_on: Option<&str>,
) -> Result<i64, StoreError> {
    // A long transaction holds the horizon back. The limit lets it catch up over several beats, each of which is quick.
    let sql = "with ended as (
            select xid from receipts
            where life = $1 and xid >= (select horizon from lives where id = $1) and xid < pg_snapshot_xmin(pg_current_snapshot())
        ), next as (
            select least(pg_snapshot_xmin(pg_current_snapshot()), (select xid from ended order by xid offset 5000 limit 1)) as horizon
        ), covered as (
            delete from receipts
            where life = $1 and xid >= (select horizon from lives where id = $1) and xid < (select horizon from next)
        )
        insert into lives (id, beats, witnessed, horizon, exposed_on) values ($1, 1, $2, (select horizon from next), $3)
        on conflict (id) do update
        set (beats, beat_time, witnessed, horizon, exposed_on) = (lives.beats + 1, now(), $2, excluded.horizon, $3)
        returning beats";
    Ok(connection.query_one(sql, &[&id_in(life), &witnessed.encode_to_vec(), &exposed_on]).await?.get(0))
}

/// A node's last write. A standby that has it has all the others.
pub(crate) async fn end_life(connection: &mut Connection, life: &str) -> Result<(), StoreError> {
    let sql = "with covered as (delete from receipts where life = $1) update lives set exposed_on = null where id = $1";
    connection.query(sql, &[&id_in(life)]).await.map(drop)
}

/// The address of each running node that knows fewer levels than this one. It need not be in the topology.
pub(crate) async fn older_nodes(connection: &mut Connection) -> Result<Vec<String>, StoreError> {
    let sql = "select array(
        select coalesce(host(client_addr), 'an address that Postgres does not show')
        from lives join pg_stat_activity on pid = backend
        where newest_level < declared_level() and beat_time > now() - interval '3 seconds' order by 1
    )";
    Ok(connection.query_one(sql, &[]).await?.get(0))
}

/// What the region's nodes last heard of every region.
pub(crate) async fn witnessed(connection: &mut Connection) -> Result<Marks, StoreError> {
    let rows = connection.query("select witnessed from lives order by beat_time desc limit 1", &[]).await?;
    Ok(rows.first().map(|row| decode::<Marks>(row.get(0))).transpose()?.unwrap_or_default())
}

/// The era comes from the clock, because the database may also have lost the last era's number.
pub(crate) async fn start_new_era(connection: &mut Connection) -> Result<(), StoreError> {
    let sql = "update membership set went_back = false, era = greatest(era + 1, extract(epoch from now())::bigint)";
    connection.query(sql, &[]).await.map(drop)
}

fn id_in(text: &str) -> Uuid {
    text.parse().unwrap_or_default()
}
