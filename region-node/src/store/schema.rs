//! Bringing the schema up to date.

use deadpool::managed::Object;
use homeward_runtime::error_chain;

use super::{Database, StoreError, column};

refinery::embed_migrations!("migrations");

/// The version and checksum of each migration of this release.
pub(crate) fn known_migrations() -> Vec<(i32, String)> {
    column(migrations::runner().get_migrations(), |each| (each.version(), each.checksum().to_string()))
}

impl Database {
    /// Safe when several nodes start at once, and on a schema that a later release has extended.
    pub(crate) async fn migrate(&self) -> Result<(), StoreError> {
        let runner = migrations::runner().set_abort_missing(false);
        if self.is_migrated(runner.get_migrations()).await? {
            return Ok(());
        }
        // Taken out of the pool: closing it frees the lock, however this ends. Postgres closes it if this node hangs.
        let mut client = Object::take(self.monitor.get().await?);
        let lock = "set lock_timeout = 0; set statement_timeout = 0; set idle_session_timeout = '10s';
                    select pg_advisory_lock(18519, -1)";
        client.batch_execute(lock).await?;
        let report =
            runner.run_async(&mut **client).await.map_err(|error| StoreError::Unavailable(error_chain(&error)))?;
        for migration in report.applied_migrations() {
            tracing::info!(%migration, "migrated");
        }
        Ok(())
    }

    /// Takes no lock, so that after an outage no node waits for another.
    async fn is_migrated(&self, migrations: &[refinery::Migration]) -> Result<bool, StoreError> {
        let mut connection = self.monitor_connection().await?;
        if connection.query("select where to_regclass('refinery_schema_history') is not null", &[]).await?.is_empty() {
            return Ok(false);
        }
        let checksums = column(migrations, |migration| migration.checksum().to_string());
        let sql = "select where $1 <@ array(select checksum::text from refinery_schema_history)";
        Ok(!connection.query(sql, &[&checksums]).await?.is_empty())
    }
}
