//! All SQL, with a module per subject. Use cases write slot data only behind `fence()`, and read it with its slot's row.

pub(crate) mod admin_requests;
pub(crate) mod audit;
pub(crate) mod backfills;
pub(crate) mod backlogs;
pub(crate) mod backup;
mod batcher;
pub(crate) mod checksums;
pub(crate) mod claims;
pub(crate) mod commands;
mod connection;
mod database;
pub(crate) mod deliveries;
pub(crate) mod erasures;
mod error;
pub(crate) mod history;
pub(crate) mod inbox;
pub(crate) mod indexes;
pub(crate) mod keys;
pub(crate) mod letter_scans;
pub(crate) mod letters;
pub(crate) mod membership;
pub(crate) mod merge;
pub(crate) mod mover;
pub(crate) mod orders;
pub(crate) mod outages;
pub(crate) mod past_events;
pub(crate) mod payment_checks;
pub(crate) mod personal_data;
pub(crate) mod pools;
mod primary;
pub(crate) mod provider_events;
mod queue_head;
pub(crate) mod references;
pub(crate) mod replays;
mod replication;
pub(crate) mod retention;
pub(crate) mod save;
pub(crate) mod schema;
mod session;
pub(crate) mod setup;
pub(crate) mod slot_changes;
pub(crate) mod slot_tables;
pub(crate) mod slots;
mod snapshot;
pub(crate) mod standbys;
pub(crate) mod timeline;
pub(crate) mod topologies;

use homeward_proto::strict::decode;
use tokio_postgres::Row;
use uuid::Uuid;

pub(crate) use batcher::{Batched, Batcher};
pub(crate) use connection::Connection;
pub(crate) use database::Database;
pub(crate) use error::StoreError;
pub(crate) use primary::Trust;
pub(crate) use queue_head::Head;
pub(crate) use session::Hosts;

/// One value of each row. Batches go to Postgres as an array per column.
fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

/// The value of a protobuf enum, from a column.
fn known<E: TryFrom<i32>>(what: &str, stored: i16) -> Result<E, StoreError> {
    i32::from(stored).try_into().map_err(|_| StoreError::Newer(format!("{what} {stored}")))
}

/// For rows that a worker has leased, so that one that it cannot read holds up no other. That one comes round again.
fn readable<T>(leased: &[Row], read: impl Fn(&Row) -> Result<T, StoreError>) -> Vec<T> {
    let complain = |row: &Row, error: &StoreError| {
        tracing::error!(order = %row.get::<_, Uuid>("order_id"), %error, "an order's work is left undone");
    };
    leased.iter().filter_map(|row| read(row).inspect_err(|error| complain(row, error)).ok()).collect()
}

/// A worker's filter on the rows of `r`, so that copies of slots served elsewhere cannot fill its batch. It looks up
/// each row's slot, which costs nothing while there is no work. The fence is what decides.
const IS_WRITABLE: &str = "(select phase from slots where slot = r.slot) in ('serving', 'copying')";

/// Deletes up to `$1` rows, behind the fence. `rows` is a `from` list and a condition, in which the table is `r`.
fn delete_some(table: &str, rows: &str) -> String {
    format!(
        "with found as materialized (
            select r.ctid as place, r.slot from {rows} and {IS_WRITABLE} limit $1 for update of r skip locked
        )
        delete from {table} where {FOUND_BEHIND_FENCE} returning 1"
    )
}

/// Matches the rows that a query named `found` has locked, as far as the fence allows their slots.
const FOUND_BEHIND_FENCE: &str = "ctid = any(array(
    select place from found where slot = any((select fence(array(select distinct slot from found)))::smallint[])
))";
