//! The `membership` row: which cluster this database is part of, and its copy of the topology.

use homeward_proto::peer::Topology;
use prost::Message;
use uuid::Uuid;

use super::{Connection, StoreError};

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
}

/// What `earlier` could not see was written at or after its horizon, so a change that commits late is not missed.
/// An id that this server has not reached came with a dump, and is no change.
pub(crate) async fn read(
    connection: &mut Connection,
    earlier: Option<&MembershipRow>,
) -> Result<MembershipRow, StoreError> {
    let sql = "select incarnation, active, topology, pg_snapshot_xmin(pg_current_snapshot())::text,
                      exists (select from slots
                              where changed_by >= $1::text::xid8 and changed_by < pg_snapshot_xmax(pg_current_snapshot()))
               from membership";
    let row = connection.query_one(sql, &[&earlier.map_or("0", |earlier| &earlier.horizon)]).await?;
    let topology = row.get::<_, Option<&[u8]>>(2).map(Topology::decode).transpose()?;
    let incarnation = row.get(0);
    let slots_changed = row.get(4) || earlier.is_none_or(|earlier| earlier.incarnation != incarnation);
    Ok(MembershipRow { incarnation, active: row.get(1), topology, horizon: row.get(3), slots_changed })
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
        "update membership set (cluster_id, topology_version, topology, subscription_ids, subscribed_types)
            = ($1::text::uuid, $2, $3, $4, $5)
        where {condition} returning 1"
    );
    let subscriptions = topology.subscriptions.iter();
    let (ids, types): (Vec<_>, Vec<_>) =
        subscriptions.flat_map(|each| each.event_types.iter().map(|kind| (each.id as i64, kind))).unzip();
    let (version, encoded) = (topology.version as i64, topology.encode_to_vec());
    Ok(!connection.query(&sql, &[&topology.cluster_id, &version, &encoded, &ids, &types]).await?.is_empty())
}

pub(crate) async fn topology_version(connection: &mut Connection) -> Result<u64, StoreError> {
    Ok(connection.query_one("select topology_version from membership", &[]).await?.get::<_, i64>(0) as u64)
}

/// The version cannot change until the transaction ends. So whoever sees a newer one also sees what this began.
pub(crate) async fn hold_topology_version(connection: &mut Connection) -> Result<u64, StoreError> {
    Ok(connection.query_one("select topology_version from membership for share", &[]).await?.get::<_, i64>(0) as u64)
}
