//! Freeing a client reference whose order was lost.

use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    admin::{ReleaseReferenceRequest, ReleaseReferenceResponse},
    peer::ReleaseReference,
    v1::GetOrderRequest,
    validation::Faults,
};
use tokio::time::Instant;

use crate::orders::holder_of;

pub(crate) async fn release_reference(
    homes: &Homes,
    ReleaseReferenceRequest { tenant_id, client_reference, reason, dry_run, .. }: ReleaseReferenceRequest,
    deadline: Instant,
) -> Result<ReleaseReferenceResponse, Refusal> {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", &tenant_id);
    faults.identifier("client_reference", &client_reference);
    if !dry_run {
        faults.required_reason(&reason);
    }
    faults.finish()?;
    let holder = holder_of(homes, &tenant_id, client_reference.clone(), deadline).await?;
    let order_id = holder.to_string();
    let get = GetOrderRequest { tenant_id: tenant_id.clone(), order_id: order_id.clone(), ..Default::default() };
    match homes.call(holder.slot(), get, deadline).await {
        Ok(_) => return Err(Refusal::conflict(format!("order {holder} has the reference, and is not lost"))),
        Err(why) if why.status_of_deleted_order().is_some() => {
            return Err(Refusal::conflict(format!("order {holder} has the reference, and was deleted, not lost")));
        }
        Err(why) if why.reason() == Reason::OrderNotFound => {}
        Err(why) => return Err(why),
    }
    if !dry_run {
        let slot = Slot::of_key(&tenant_id, &client_reference);
        homes
            .call(slot, ReleaseReference { tenant_id, client_reference, order_id: order_id.clone() }, deadline)
            .await?;
    }
    Ok(ReleaseReferenceResponse { order_id })
}
