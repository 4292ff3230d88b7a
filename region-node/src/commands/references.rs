//! A `client_reference`'s own home, where orders claim it. `domain::lifecycle` has the claimant's side.

use std::sync::Arc;

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Refusal,
    peer::{ClaimReference, Done, ReferenceHolder, ReleaseReference},
    v1::{GetOrderRequest, OrderStatus},
};
use tokio::time::Instant;

use super::Commands;
use crate::{
    call::{CallError, parse_id, parse_optional_id},
    domain::CommandRequest,
    ownership::slot_wait::SlotWait,
    store::{self, references::Claim},
};

impl Commands {
    pub(crate) async fn hold_reference(
        &self,
        claim: ClaimReference,
        deadline: Instant,
    ) -> Result<ReferenceHolder, CallError> {
        let (tenant, reference) = (&claim.tenant_id, &claim.client_reference);
        let (contender, replaces) = (parse_optional_id(&claim.order_id)?, parse_optional_id(&claim.replaces)?);
        let wait = SlotWait::new(&self.database, Slot::of_key(tenant, reference), deadline);
        loop {
            let holder = match contender {
                None => {
                    store::references::holder(&mut self.database.read_connection(tenant).await?, tenant, reference)
                        .await??
                }
                Some(order) => {
                    let claim = Claim { tenant: tenant.clone(), reference: reference.clone(), order, replaces };
                    self.references.call(claim, Some(deadline)).await???
                }
            };
            let was_fenced_out = contender.is_some() && (holder.is_none() || holder == replaces);
            if !was_fenced_out {
                return Ok(ReferenceHolder { order_id: holder.map(|id| id.to_string()).unwrap_or_default() });
            }
            wait.until_worth_retrying().await?;
        }
    }

    /// Adds to an order's `PROCESSING` that its reference's home is out of service, if it is.
    pub(super) fn name_awaited_region(&self, request: &CommandRequest, mut open: Refusal) -> Refusal {
        let home = request.client_reference().and_then(|it| self.homes.owner(Slot::of_key(&request.key.tenant, it)));
        let is_out = |home: &Arc<str>| self.homes.regions().iter().any(|it| it.name == *home && !it.takes_orders());
        let Some(home) = home.filter(is_out) else { return open };
        open.message += &format!("; the order waits for region {home}, which is the home of its client_reference");
        open.with("awaited_region", home)
    }

    /// Of a reference's holder, even if retention has deleted it.
    pub(super) async fn status_of(
        &self,
        tenant: &str,
        holder: OrderId,
        deadline: Instant,
    ) -> Result<OrderStatus, Refusal> {
        let get = GetOrderRequest { tenant_id: tenant.to_owned(), order_id: holder.to_string(), ..Default::default() };
        match self.homes.call(holder.slot(), get, deadline).await {
            Ok(found) => Ok(found.order.unwrap_or_default().status()),
            Err(why) => why.status_of_deleted_order().ok_or(why),
        }
    }

    pub(crate) async fn release_reference(
        &self,
        release: ReleaseReference,
        deadline: Instant,
    ) -> Result<Done, CallError> {
        let (tenant, reference, holder) = (&release.tenant_id, &release.client_reference, parse_id(&release.order_id)?);
        let mut connection = SlotWait::new(&self.database, Slot::of_key(tenant, reference), deadline).begin().await?;
        store::references::release(&mut connection, tenant, reference, holder).await?;
        connection.commit().await?;
        Ok(Done {})
    }
}
