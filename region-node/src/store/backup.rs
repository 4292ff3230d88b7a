//! Reading a restored copy, in one read-only snapshot. It works on a standby too, and on the schema of any release.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use futures::TryStreamExt;
use homeward_proto::{peer::Topology, strict::Unreadable, v1::Order};
use prost::Message;
use tokio::time::timeout;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::{Hosts, StoreError, column, session::Session};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// Rows that name another, as what they are, and a `from` list of those whose other row is missing.
const LINKS: [(&str, &str); 3] = [
    (
        "keys have no order",
        "idempotency_keys r left join {orders} other on (other.slot, other.id) = (r.slot, r.order_id) where r.order_id is not null",
    ),
    (
        "commands have no order",
        "commands r left join orders other on (other.slot, other.id) = (r.slot, r.order_id) where true",
    ),
    (
        "deliveries have no event",
        "deliveries r left join events other using (slot, order_id, order_version) where true",
    ),
];

pub(crate) struct Backup(Session);

/// Whose database it is, and of when.
pub(crate) struct Origin {
    pub(crate) incarnation: Uuid,
    /// `None` unless it was active in a cluster.
    pub(crate) topology: Option<Topology>,
    pub(crate) went_back: bool,
    pub(crate) last_beat: Option<SystemTime>,
    pub(crate) slot_rows: i64,
    pub(crate) slots_served: i64,
}

impl Backup {
    pub(crate) async fn open(hosts: &Hosts) -> Result<Self, StoreError> {
        if hosts.count() > 1 {
            return Err(StoreError::Unavailable("its URL must name one host".to_owned()));
        }
        let silent = |_| StoreError::Unavailable("no answer in time".to_owned());
        let session = timeout(CONNECT_WITHIN, hosts.open(0)).await.map_err(silent)??;
        session
            .batch_execute("begin isolation level repeatable read read only; set local statement_timeout = 0")
            .await?;
        Ok(Self(session))
    }

    /// The version and checksum of each that was applied.
    pub(crate) async fn migrations(&self) -> Result<Vec<(i32, String)>, StoreError> {
        if self.0.query_typed("select where to_regclass('refinery_schema_history') is not null", &[]).await?.is_empty()
        {
            return Ok(Vec::new());
        }
        let rows = self.0.query_typed("select version, checksum from refinery_schema_history order by 1", &[]).await?;
        Ok(column(&rows, |row| (row.get(0), row.get(1))))
    }

    pub(crate) async fn origin(&self) -> Result<Origin, StoreError> {
        let sql =
            "select incarnation, case when active then topology end, went_back, (select max(beat_time) from lives),
                (select count(*) from slots), (select count(*) from slot_homes where is_home)
            from membership";
        let row = self.0.query_typed_one(sql, &[]).await?;
        Ok(Origin {
            incarnation: row.get(0),
            topology: row.get::<_, Option<&[u8]>>(1).map(Topology::decode).transpose().map_err(Unreadable::Damaged)?,
            went_back: row.get(2),
            last_beat: row.get(3),
            slot_rows: row.get(4),
            slots_served: row.get(5),
        })
    }

    /// Reads every byte of every row of slot data, so that a damaged page fails it. Returns each table's count.
    pub(crate) async fn read_all_rows(&self) -> Result<Vec<(String, i64)>, StoreError> {
        let mut counts = Vec::new();
        for table in self.0.query_typed("select name, id::text from slot_tables order by name", &[]).await? {
            let sql = format!("select count(hash_record_extended(t, 0)) from {} t", table.get::<_, &str>(1));
            counts.push((table.get(0), self.0.query_typed_one(&sql, &[]).await?.get(0)));
        }
        Ok(counts)
    }

    /// In the slots that it serves, how many rows of each kind name one that is missing.
    pub(crate) async fn broken_links(&self) -> Result<Vec<(i64, &'static str)>, StoreError> {
        let mut counts = Vec::new();
        let orders = match self.0.query_typed("select where to_regclass('deleted_orders') is null", &[]).await?.len() {
            0 => "(select slot, id from orders union all select slot, id from deleted_orders)",
            _ => "orders",
        };
        for (what, rows) in LINKS {
            let rows = rows.replace("{orders}", orders);
            let sql = format!(
                "select count(*) from {rows} and other.slot is null and r.slot in (select slot from slot_homes where is_home)"
            );
            counts.push((self.0.query_typed_one(&sql, &[]).await?.get(0), what));
        }
        Ok(counts)
    }

    /// How many orders cannot be decoded, or are not the one that their row names.
    pub(crate) async fn damaged_orders(&self) -> Result<i64, StoreError> {
        let no_parameters: [(i32, Type); 0] = [];
        let rows = self.0.query_typed_raw("select id, version, document from orders", no_parameters).await?;
        let (mut rows, mut damaged) = (pin!(rows), 0);
        while let Some(row) = rows.try_next().await? {
            let is_its_own =
                |order: Order| order.id.parse() == Ok(row.get::<_, Uuid>(0)) && order.version == row.get::<_, i64>(1);
            damaged += i64::from(!Order::decode(row.get::<_, &[u8]>(2)).is_ok_and(is_its_own));
        }
        Ok(damaged)
    }
}
