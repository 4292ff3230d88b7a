//! Building the indexes that migrations ask for, while their tables are written.

use postgres_protocol::escape::escape_identifier;

use super::{Connection, Hosts, StoreError, schema::connect_as_owner, session::Settings};

/// A build waits for every older transaction, however long, and no writer waits for the build.
const BUILDER_SESSION: Settings<'_> =
    &[("statement_timeout", "0"), ("lock_timeout", "0"), ("idle_session_timeout", "10s")];

pub(crate) async fn missing(connection: &mut Connection) -> Result<Vec<String>, StoreError> {
    Ok(connection.query_one("select array(select name from missing_indexes order by name)", &[]).await?.get(0))
}

/// False if another session is building them.
pub(crate) async fn build_missing(hosts: &Hosts) -> Result<bool, StoreError> {
    let session = connect_as_owner(hosts, BUILDER_SESSION).await?;
    // A session that waited for this lock would be one of the transactions that the build waits for.
    if !session.query_typed_one("select pg_try_advisory_lock(18519, -2)", &[]).await?.get::<_, bool>(0) {
        return Ok(false);
    }
    for index in session.query_typed("select name, definition from missing_indexes order by name", &[]).await? {
        let (name, definition) = (escape_identifier(index.get(0)), index.get::<_, &str>(1));
        tracing::info!(index = name, "building an index");
        session.batch_execute(&format!("drop index concurrently if exists {name}")).await?;
        session.batch_execute(&format!("create index concurrently {name} {definition}")).await?;
    }
    Ok(true)
}
