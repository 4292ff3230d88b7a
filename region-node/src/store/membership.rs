//! The `membership` row: which cluster this database is part of, its level, and its copy of the topology.

use std::time::SystemTime;

use homeward_proto::peer::Topology;
use prost::Message;
use serde_json::Value;
use uuid::Uuid;

use super::{Connection, StoreError, column, decode};

#[derive(Debug)]
pub(crate) struct MembershipRow {
    pub(crate) incarnation: Uuid,
    pub(crate) active: bool,
    /// The plan, while not active.
    pub(crate) topology: Option<Topology>,
    /// The oldest transaction that was still open, as text.
    pub(crate) horizon: String,
    /// Whether a slot may have changed since the earlier reading.
    pub(crate) slots_changed: bool,
    pub(crate) level: u32,
    /// The number of the last migration.
    pub(crate) schema_version: u32,
    /// How many backfills the level allows, finished or not.
    pub(crate) backfills: i64,
    pub(crate) lacks_indexes: bool,
}

/// What `earlier` could not see was written at or after its horizon, so a change that commits late is not missed.
/// An id that this server has not reached came with a dump, and is no change.
pub(crate) async fn read(
    connection: &mut Connection,
    earlier: Option<&MembershipRow>,
) -> Result<MembershipRow, StoreError> {
    let sql = "select incarnation, active, topology, pg_snapshot_xmin(pg_current_snapshot())::text,
                      exists (select from slots
                              where changed_by >= $1::text::xid8 and changed_by < pg_snapshot_xmax(pg_current_snapshot())),
                      level, (select max(version) from refinery_schema_history),
                      (select count(*) from backfills where level <= membership.level), exists (select from missing_indexes)
               from membership";
    let row = connection.query_one(sql, &[&earlier.map_or("0", |earlier| &earlier.horizon)]).await?;
    let topology = row.get::<_, Option<&[u8]>>(2).map(decode::<Topology>).transpose()?;
    let incarnation = row.get(0);
    let slots_changed = row.get(4) || earlier.is_none_or(|earlier| earlier.incarnation != incarnation);
    Ok(MembershipRow {
        incarnation,
        active: row.get(1),
        topology,
        horizon: row.get(3),
        slots_changed,
        level: row.get::<_, i32>(5) as u32,
        schema_version: row.get::<_, i32>(6) as u32,
        backfills: row.get(7),
        lacks_indexes: row.get(8),
    })
}

/// False, and no change, if there is a plan already.
pub(crate) async fn store_plan(connection: &mut Connection, plan: &Topology) -> Result<bool, StoreError> {
    write(connection, plan, "cluster_id is null").await
}

/// True for the one transaction that activates the region, which must also create its slots.
pub(crate) async fn activate(connection: &mut Connection) -> Result<bool, StoreError> {
    Ok(!connection.query("update membership set active = true where not active returning 1", &[]).await?.is_empty())
}

/// Does nothing unless the topology is newer than the region's copy.
pub(crate) async fn store_topology(connection: &mut Connection, topology: &Topology) -> Result<(), StoreError> {
    write(connection, topology, "active and cluster_id = $1::text::uuid and topology_version < $2").await.map(drop)
}

async fn write(connection: &mut Connection, topology: &Topology, condition: &str) -> Result<bool, StoreError> {
    let sql = format!(
        "update membership set (cluster_id, topology_version, topology, subscription_ids, subscribed_types, level, chosen_tenants)
            = ($1::text::uuid, $2, $3, $4, $5, $6, $7::text::jsonb)
        where {condition} returning 1"
    );
    let subscriptions = topology.subscriptions.iter();
    let (ids, types): (Vec<_>, Vec<_>) =
        subscriptions.flat_map(|each| each.wanted_types().map(|kind| (each.id as i64, kind))).unzip();
    let (version, encoded, level) = (topology.version as i64, topology.encode_to_vec(), topology.level as i32);
    let choosy = topology.subscriptions.iter().filter(|each| !each.tenant_ids.is_empty());
    let chosen =
        Value::from_iter(choosy.map(|each| (each.id.to_string(), column(&each.tenant_ids, hex::encode)))).to_string();
    Ok(!connection
        .query(&sql, &[&topology.cluster_id, &version, &encoded, &ids, &types, &level, &chosen])
        .await?
        .is_empty())
}

/// A trigger keeps it from falling, here and in `write`.
pub(crate) async fn raise_level(connection: &mut Connection, level: u32) -> Result<(), StoreError> {
    connection.query("update membership set level = $1", &[&(level as i32)]).await.map(drop)
}

pub(crate) async fn level(connection: &mut Connection) -> Result<u32, StoreError> {
    Ok(connection.query_one("select level from membership", &[]).await?.get::<_, i32>(0) as u32)
}

/// It differs after a failover.
pub(crate) async fn server_start_time(connection: &mut Connection) -> Result<SystemTime, StoreError> {
    Ok(connection.query_one("select pg_postmaster_start_time()", &[]).await?.get(0))
}

pub(crate) async fn topology_version(connection: &mut Connection) -> Result<u64, StoreError> {
    Ok(connection.query_one("select topology_version from membership", &[]).await?.get::<_, i64>(0) as u64)
}

/// The version cannot change until the transaction ends. So whoever sees a newer one also sees what this began.
pub(crate) async fn hold_topology_version(connection: &mut Connection) -> Result<u64, StoreError> {
    Ok(connection.query_one("select topology_version from membership for share", &[]).await?.get::<_, i64>(0) as u64)
}
