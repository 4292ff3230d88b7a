//! How a Postgres is set up. Nothing here needs Homeward's tables.

use std::time::SystemTime;

use homeward_proto::admin::Protection;
use homeward_runtime::clock_offset;
use tokio_postgres::Row;

use super::{
    StoreError,
    history::TIMELINE,
    primary,
    session::Hosts,
    standbys::{STANDBYS, protection_in},
};
use crate::domain::Setup;

/// Columns for [`setup_in`].
pub(super) const SETUP: &str =
    "current_setting('server_encoding') as encoding, current_setting('fsync')::bool as fsync,
    current_setting('full_page_writes')::bool as full_page_writes";

pub(super) fn setup_in(row: &Row) -> Setup {
    Setup { encoding: row.get("encoding"), fsync: row.get("fsync"), full_page_writes: row.get("full_page_writes") }
}

/// All that `homeward doctor` judges.
pub(crate) struct Examination {
    pub(crate) major_version: i32,
    pub(crate) setup: Setup,
    pub(crate) protection: Protection,
    pub(crate) clock_offset: f64,
    pub(crate) may_create_tables: bool,
    pub(crate) sees_standby_states: bool,
    pub(crate) may_read_timeline: bool,
    pub(crate) may_emit_message: bool,
    /// For this role, in this database.
    pub(crate) max_connections: i32,
    /// A publication for all tables has one whose rows could not be deleted.
    pub(crate) publication_blocks_moves: bool,
}

/// Connects as a node does, so it fails for the same reasons.
pub(crate) async fn examine(hosts: &Hosts) -> Result<Examination, StoreError> {
    let session = primary::connect(hosts, &[]).await?;
    let sql = format!(
        "select current_setting('server_version_num')::int / 10000 as major_version, {SETUP}, standbys.*,
            clock_timestamp() as clock,
            coalesce(has_schema_privilege(current_schema(), 'create'), false) as may_create_tables,
            pg_has_role('pg_read_all_stats', 'usage') as sees_standby_states,
            (select bool_or(has_function_privilege(oid, 'execute')) from pg_proc where proname = 'pg_logical_emit_message')
                is true as may_emit_message,
            least(
                current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int,
                (select nullif(rolconnlimit, -1) from pg_roles where rolname = session_user),
                (select nullif(datconnlimit, -1) from pg_database where datname = current_database())
            ) as max_connections,
            exists (select from pg_publication, pg_class
                    where puballtables and pg_class.oid = to_regclass('slot_changes') and relreplident <> 'f')
                as publication_blocks_moves
        from {STANDBYS}"
    );
    let asked = SystemTime::now();
    let row = session.query_typed_one(&sql, &[]).await?;
    Ok(Examination {
        major_version: row.get("major_version"),
        setup: setup_in(&row),
        protection: protection_in(&row)?,
        clock_offset: clock_offset(asked, row.get("clock")),
        may_create_tables: row.get("may_create_tables"),
        sees_standby_states: row.get("sees_standby_states"),
        // By trying, because a managed service refuses it whatever the privileges say.
        may_read_timeline: session.batch_execute(TIMELINE).await.is_ok(),
        may_emit_message: row.get("may_emit_message"),
        max_connections: row.get("max_connections"),
        publication_blocks_moves: row.get("publication_blocks_moves"),
    })
}
