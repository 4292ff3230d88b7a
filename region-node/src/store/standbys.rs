//! What Postgres' standbys mean for a commit.

use homeward_proto::admin::Protection;
use tokio_postgres::Row;

use super::{Connection, StoreError, session::Session};

/// A `from` item with one row: how many standbys a commit waits for, and how many that could answer are connected.
/// It uses the function behind `pg_stat_replication`, which would also copy the state of every session.
///
/// Where no commit waits, a standby is a client that could be promoted: not a logical one, nor an archive or a backup,
/// which replay nothing. Without `pg_read_all_stats`, `state` is null, and those two cannot be told from a standby.
pub(super) const STANDBYS: &str = r"(
    select
        case when names = '' then 0 else coalesce(substring(names from '(?i)^\s*(?:any|first)?\s*(\d+)\s*\(')::int, 1) end
            as standbys_required,
        (select count(*)::int from pg_stat_get_wal_senders() where case
            when names <> '' then sync_state is distinct from 'async'
            else (state is null or replay_lsn is not null)
                and not exists (select from pg_get_replication_slots() where active_pid = pid and slot_type = 'logical')
        end) as standbys_connected
    from current_setting('synchronous_standby_names') names
) standbys";

/// It commits WAL, and so waits for a standby wherever a write would. A bare transaction id or a look at `flush_lsn`
/// would not.
const COMMIT_WAL: &str = "select pg_logical_emit_message(true, 'homeward', '')";

/// Reads the columns of [`STANDBYS`]. Fails if no commit could end: its wait would keep its backend for good.
pub(super) fn protection_in(row: &Row) -> Result<Protection, StoreError> {
    let (required, connected): (i32, i32) = (row.get("standbys_required"), row.get("standbys_connected"));
    let why = match (required, connected) {
        _ if connected >= required => return Ok(Protection { synchronous: required > 0, standbys: connected as u32 }),
        (1, _) => "its commits wait for a standby, and none is connected".to_owned(),
        _ => format!("its commits wait for a standby: {required} are needed, and {connected} connected"),
    };
    Err(StoreError::Unavailable(why))
}

/// Fails unless a primary's commits are being acknowledged.
pub(super) async fn check_can_commit(session: &Session) -> Result<(), StoreError> {
    let sql = format!(
        "select standbys.*, exists (
            select from pg_stat_activity
            where wait_event = 'SyncRep' and usename = session_user and query_start < now() - interval '2 seconds'
        ) as is_stuck from {STANDBYS}"
    );
    let row = session.query_typed_one(&sql, &[]).await?;
    if !protection_in(&row)?.synchronous {
        return Ok(());
    }
    if row.get("is_stuck") {
        return Err(StoreError::Unavailable("its commits wait for a standby that does not answer".to_owned()));
    }
    Ok(session.batch_execute(COMMIT_WAL).await?)
}

/// Succeeds once all that the connection has read is sure to outlive a failover. Only for synchronous standbys.
pub(crate) async fn await_acknowledgement(connection: &mut Connection) -> Result<(), StoreError> {
    let sql = format!("{COMMIT_WAL} from {STANDBYS} where standbys_connected >= standbys_required");
    let too_few = || StoreError::Unavailable("its commits wait for a standby, and too few are connected".to_owned());
    connection.query(&sql, &[]).await?.first().map(drop).ok_or_else(too_few)
}
