//! The `client_references` table.

use homeward_placement::{OrderId, Slot};
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Batched, Connection, Database, StoreError, column,
    keys::id_from,
    slots::{self, Fenced},
};

/// Claims a reference if it is free or held by `replaces`, and the fence allows. Its result is who holds it now.
pub(crate) struct Claim {
    pub(crate) tenant: String,
    pub(crate) reference: String,
    pub(crate) order: OrderId,
    pub(crate) replaces: Option<OrderId>,
}

impl Batched for Claim {
    type Output = Fenced<Option<OrderId>>;
    const NAME: &str = "reference writer";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn identity(&self) -> impl Ord {
        (&self.tenant, &self.reference)
    }

    async fn run(database: &Database, batch: &[&Self]) -> Result<Vec<Self::Output>, StoreError> {
        let mut connection = database.batch_connection().await?;
        let rows = connection
            .query_each(
                batch.len(),
                "select * from claim_references($1, $2, $3, $4, $5)",
                &[
                    &column(batch, |claim| i16::from(Slot::of_key(&claim.tenant, &claim.reference))),
                    &column(batch, |claim| &claim.tenant),
                    &column(batch, |claim| &claim.reference),
                    &column(batch, |claim| claim.order.uuid()),
                    &column(batch, |claim| claim.replaces.map(OrderId::uuid)),
                ],
            )
            .await?;
        Ok(column(&rows, holder_in))
    }
}

/// The caller's transaction must have fenced the reference's slot.
pub(crate) async fn release(
    connection: &mut Connection,
    tenant: &str,
    reference: &str,
    holder: OrderId,
) -> Result<(), StoreError> {
    let sql = "delete from client_references where (slot, tenant_id, reference, order_id) = ($1, $2, $3, $4)";
    connection
        .query(sql, &[&i16::from(Slot::of_key(tenant, reference)), &tenant, &reference, &holder.uuid()])
        .await
        .map(drop)
}

pub(crate) async fn holder(connection: &mut Connection, tenant: &str, reference: &str) -> Fenced<Option<OrderId>> {
    let sql = "select h.*, r.order_id
               from slot_homes h left join client_references r on (r.slot, r.tenant_id, r.reference) = ($1, $2, $3)
               where h.slot = $1";
    holder_in(&connection.query_one(sql, &[&i16::from(Slot::of_key(tenant, reference)), &tenant, &reference]).await?)
}

fn holder_in(row: &Row) -> Fenced<Option<OrderId>> {
    let holder = row.get::<_, Option<Uuid>>("order_id").map(id_from).transpose()?;
    Ok(slots::check(row).map(|()| holder))
}
