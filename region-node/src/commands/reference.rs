//! A `client_reference` is claimed for an order at the reference's own home, before the order is paid or confirmed.
//!
//! A claim is taken over, by compare-and-set, once its order's home says that the order failed. An order is stored before
//! its claim, so one that its home does not have was lost. It may have been charged, so only an operator frees its claim.

use std::time::Duration;

use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    peer::{ClaimReference, Done, ReferenceHolder, ReleaseReference},
    v1::{GetOrderRequest, OrderStatus},
};
use tokio::time::Instant;

use super::{
    Commands,
    driver::{Driver, Halt},
};
use crate::{
    declined::Declined,
    fenced::SlotWait,
    ids::{parse_id, parse_optional_id},
    store,
};

const ASK_WITHIN: Duration = Duration::from_secs(5);
/// Each lost race means that another contender got on, so waiting is as good as trying again.
const TAKEOVERS_PER_TRY: usize = 4;

impl Driver {
    /// `None` if this order has its reference, or needs none. Otherwise why it can never have it.
    pub(super) async fn claim_reference(&self) -> Result<Option<Refusal>, Halt> {
        let (homes, order) = (&self.commands.homes, &self.command.order);
        if order.client_reference.is_empty() {
            return Ok(None);
        }
        let waiting = |refusal: Refusal| Halt::Waiting(format!("cannot settle the reference: {}", refusal.message));
        let (slot, deadline) = (Slot::of_key(&order.tenant_id, &order.client_reference), Instant::now() + ASK_WITHIN);
        let mut claim = ClaimReference {
            tenant_id: order.tenant_id.clone(),
            client_reference: order.client_reference.clone(),
            order_id: order.id.clone(),
            replaces: String::new(),
        };
        for _ in 0..TAKEOVERS_PER_TRY {
            let holder = match homes.call(slot, claim.clone(), deadline).await {
                Err(why) if why.reason() == Reason::InvalidRequest => return Ok(Some(why)),
                held => held.and_then(|held| parse_id(&held.order_id)).map_err(waiting)?,
            };
            let duplicate = |why| Ok(Some(Refusal::new(Reason::DuplicateReference, why).with("order_id", holder)));
            if holder == self.command.order_id {
                return Ok(None);
            }
            let get = GetOrderRequest {
                tenant_id: order.tenant_id.clone(),
                order_id: holder.to_string(),
                ..Default::default()
            };
            let found = match homes.call(holder.slot(), get, deadline).await {
                Err(why) if why.reason() == Reason::OrderNotFound => {
                    return duplicate(format!(
                        "order {holder} has this client_reference, and was lost; it may have been charged"
                    ));
                }
                found => found.map_err(waiting)?,
            };
            match found.order.unwrap_or_default().status() {
                OrderStatus::Failed => claim.replaces = holder.to_string(),
                OrderStatus::Pending => {
                    return Err(Halt::Waiting(format!("order {holder} has the reference, and is pending")));
                }
                _ => return duplicate(format!("order {holder} has this client_reference")),
            }
        }
        Err(Halt::Waiting("other orders keep taking the reference".to_owned()))
    }
}

impl Commands {
    /// The reference's side of a claim.
    pub(crate) async fn hold_reference(
        &self,
        claim: ClaimReference,
        deadline: Instant,
    ) -> Result<ReferenceHolder, Declined> {
        let (tenant, reference) = (&claim.tenant_id, &claim.client_reference);
        let (contender, replaces) = (parse_optional_id(&claim.order_id)?, parse_optional_id(&claim.replaces)?);
        let wait = SlotWait::new(&self.database, Slot::of_key(tenant, reference), deadline);
        loop {
            let mut connection = self.database.command_connection().await?;
            if let Some(contender) = contender {
                store::references::claim(&mut connection, tenant, reference, contender, replaces).await?;
            }
            let holder = store::references::holder(&mut connection, tenant, reference).await??;
            drop(connection);
            let was_fenced_out = contender.is_some() && (holder.is_none() || holder == replaces);
            if !was_fenced_out {
                return Ok(ReferenceHolder { order_id: holder.map(|id| id.to_string()).unwrap_or_default() });
            }
            wait.until_worth_retrying().await?;
        }
    }

    pub(crate) async fn release_reference(
        &self,
        release: ReleaseReference,
        deadline: Instant,
    ) -> Result<Done, Declined> {
        let (tenant, reference, holder) = (&release.tenant_id, &release.client_reference, parse_id(&release.order_id)?);
        let mut connection = SlotWait::new(&self.database, Slot::of_key(tenant, reference), deadline).begin().await?;
        store::references::release(&mut connection, tenant, reference, holder).await?;
        connection.commit().await?;
        Ok(Done {})
    }
}
