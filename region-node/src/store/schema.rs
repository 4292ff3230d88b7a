//! Bringing the schema up to date, without holding up the nodes that are serving.
//!
//! While a migration waits for a table's lock, everyone else who needs that table waits behind it. So it waits only
//! briefly, and is tried again later.

use std::time::Duration;

use homeward_runtime::error_chain;
use tokio::time::sleep;
use tokio_postgres::types::Type;

use super::{
    Connection, Hosts, StoreError, column, primary,
    session::{Session, Settings},
};

refinery::embed_migrations!("migrations");

/// Below the 100 ms for which a batch of orders waits. The second is for a region whose commits take longer than that.
const LOCK_TIMEOUTS: [&str; 2] = ["80ms", "250ms"];
/// A migrator that hangs loses its session, and with it the locks.
const MIGRATOR_SESSION: Settings<'_> =
    &[("idle_in_transaction_session_timeout", "1s"), ("idle_session_timeout", "10s"), ("lock_timeout", "4s")];
const LOOK_FOR_HOLDER_EVERY: Duration = Duration::from_millis(20);

/// The version and checksum of each migration of this release.
pub(crate) fn known_migrations() -> Vec<(i32, String)> {
    column(migrations::runner().get_migrations(), |each| (each.version(), each.checksum().to_string()))
}

/// Whether it has every migration of this release. It takes no lock, so that after an outage no node waits for another.
pub(crate) async fn is_migrated(connection: &mut Connection) -> Result<bool, StoreError> {
    if connection.query("select where to_regclass('refinery_schema_history') is not null", &[]).await?.is_empty() {
        return Ok(false);
    }
    let checksums: Vec<_> = known_migrations().into_iter().map(|(_, checksum)| checksum).collect();
    let sql = "select where $1 <@ array(select checksum::text from refinery_schema_history)";
    Ok(!connection.query(sql, &[&checksums]).await?.is_empty())
}

pub(crate) enum Attempt {
    /// The schema's version.
    Done(u32),
    /// Why, in words. Each migration has been applied whole, or not at all.
    MustWait(String),
}

/// A session that acts as the tables' owner, so that the nodes can use what it makes, whoever runs it.
pub(super) async fn connect_as_owner(hosts: &Hosts, settings: Settings<'_>) -> Result<Session, StoreError> {
    let session = primary::connect(hosts, settings).await?;
    let sql = "select set_config('role', pg_get_userbyid(relowner), false) from pg_class where oid = to_regclass('membership')";
    session.batch_execute(sql).await?;
    Ok(session)
}

/// Safe when several run at once, and on a schema that a later release has extended.
pub(crate) async fn migrate(hosts: &Hosts) -> Result<Attempt, StoreError> {
    let mut session = connect_as_owner(hosts, MIGRATOR_SESSION).await?;
    let lock = session.query_typed_one("select pg_backend_pid(), pg_advisory_lock(18519, -1)", &[]).await;
    let migrator = match lock.map_err(StoreError::from) {
        Err(StoreError::Contended) => return Ok(Attempt::MustWait("another migration is running".to_owned())),
        locked => locked?.get(0),
    };
    let observer = primary::connect(hosts, &[]).await?;
    for lock_timeout in LOCK_TIMEOUTS {
        session.batch_execute(&format!("set lock_timeout = '{lock_timeout}'")).await?;
        let mut holder = None;
        let applied = tokio::select! {
            applied = apply_missing(&mut session) => applied,
            Err(error) = watch_for_long_holder(&observer, migrator, &mut holder) => Err(error),
        };
        match (applied, holder) {
            (Err(StoreError::Contended), None) => {}
            (Err(StoreError::Contended), Some(holder)) => {
                return Ok(Attempt::MustWait(format!(
                    "a migration needs a lock, and {holder}; end it, or let it finish"
                )));
            }
            (applied, _) => return applied.map(Attempt::Done),
        }
    }
    Ok(Attempt::MustWait("a migration needs a lock on a table that is never free".to_owned()))
}

async fn apply_missing(session: &mut Session) -> Result<u32, StoreError> {
    let outcome = migrations::runner().set_abort_missing(false).run_async(&mut ***session).await;
    let report = outcome.as_ref().map_or_else(refinery::Error::report, Some);
    for migration in report.iter().flat_map(|report| report.applied_migrations()) {
        tracing::info!(%migration, "migrated");
    }
    if let Err(error) = outcome {
        let cause = anyhow::Chain::new(&error).find_map(|cause| cause.downcast_ref::<tokio_postgres::Error>());
        let is_contended = cause.is_some_and(|cause| matches!(StoreError::from(cause), StoreError::Contended));
        return Err(if is_contended { StoreError::Contended } else { StoreError::Unavailable(error_chain(&error)) });
    }
    Ok(session.query_typed_one("select max(version) from refinery_schema_history", &[]).await?.get::<_, i32>(0) as u32)
}

/// Ends once it has seen the migrator wait for a transaction that is over a second old. Another role's age is hidden.
async fn watch_for_long_holder(
    observer: &Session,
    migrator: i32,
    holder: &mut Option<String>,
) -> Result<(), StoreError> {
    let sql = "select format('the transaction of Postgres process %s (%s) holds %s', holder.pid, application_name,
                             coalesce(relation::regclass::text, 'it'))
        from pg_locks wanted, pg_stat_activity holder
        where wanted.pid = $1 and not granted and holder.pid = any(pg_blocking_pids($1))
            and coalesce(xact_start < now() - interval '1 second', state is null)
        order by xact_start limit 1";
    while holder.is_none() {
        sleep(LOOK_FOR_HOLDER_EVERY).await;
        *holder = observer.query_typed(sql, &[(&migrator, Type::INT4)]).await?.first().map(|row| row.get(0));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_migration_never_changes() {
        let mut known = known_migrations();
        known.sort();
        assert_eq!(
            column(&known[..5], |(_, checksum)| &**checksum),
            [
                "13525354266866188635",
                "7765543228648891445",
                "16455141144947791578",
                "9934011542425019297",
                "6259473002083959180"
            ]
        );
    }
}
