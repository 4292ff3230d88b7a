//! The `topologies` table: every version of the topology, kept at slot 0's home.

use homeward_proto::peer::Topology;
use prost::Message;

use super::{
    Connection, StoreError, decode,
    slots::{self, Fenced},
};

/// The given version, or else the newest.
pub(crate) async fn read(connection: &mut Connection, version: Option<u64>) -> Fenced<Option<Topology>> {
    let sql = "select h.*, (select topology from topologies where version = coalesce($1, version) order by version desc limit 1)
               from slot_homes h where slot = 0";
    let row = connection.query_one(sql, &[&version.map(|version| version as i64)]).await?;
    let topology = row.get::<_, Option<&[u8]>>("topology").map(decode::<Topology>).transpose()?;
    Ok(slots::check(&row).map(|()| topology))
}

/// Stores the topology if it follows the newest and the fence allows. `read` tells who won.
///
/// Its level takes effect in the same commit, or release 1 could be started again and drop it.
pub(crate) async fn append(connection: &mut Connection, topology: &Topology) -> Result<(), StoreError> {
    let sql = "with stored as (
                   insert into topologies (version, topology)
                   select $1::bigint, $2
                   where $1 <= 1 + (select coalesce(max(version), 0) from topologies) and fence('{0}') = '{0}'
                   on conflict do nothing returning 1
               )
               update membership set level = $3 where level < $3 and exists (select from stored)";
    let (version, level) = (topology.version as i64, topology.level as i32);
    connection.query(sql, &[&version, &topology.encode_to_vec(), &level]).await.map(drop)
}

/// For a region that gets slot 0 after a loss, without the versions before this one. It must hold the slot's lock.
pub(crate) async fn restore(connection: &mut Connection, topology: &Topology) -> Result<(), StoreError> {
    let sql = "insert into topologies (version, topology) values ($1, $2) on conflict do nothing";
    connection.query(sql, &[&(topology.version as i64), &topology.encode_to_vec()]).await.map(drop)
}
