//! `ImportOrder`. It runs as any create does, unless it is a dry run.

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::ClaimReference,
    v1::{ImportOrderRequest, ImportOrderResponse, Order, OrderStatus},
};
use tokio::time::Instant;

use super::Commands;
use crate::{
    call::{CallContext, CallError, parse_optional_id},
    domain::{
        CommandRequest,
        lifecycle::{Received, receive},
    },
    store::keys::Lookup,
};

impl Commands {
    pub(crate) async fn import(
        &self,
        call: ImportOrderRequest,
        context: CallContext<'_>,
    ) -> Result<ImportOrderResponse, CallError> {
        let request = CommandRequest::of_import(&call)?;
        let (order, replayed) = match call.dry_run {
            true => self.rehearse_import(&request, context.deadline).await?,
            false => self.execute(&request, context).await?,
        };
        // No fingerprint covers it, and another intent may mean that both systems have charged for this key.
        if order.provider_reference != call.provider_reference {
            let why = format!(
                "provider_reference differs: this key has made order {}, whose payment is {:?}",
                order.id, order.provider_reference
            );
            let mismatch = Refusal::new(Reason::ParameterMismatch, why).with("fields", "provider_reference");
            return Err(mismatch.with("order_id", order.id).into());
        }
        Ok(ImportOrderResponse { order: Some(order), replayed, home_region: self.membership.region().to_owned() })
    }

    async fn rehearse_import(&self, request: &CommandRequest, deadline: Instant) -> Result<(Order, bool), CallError> {
        let stored = self.lookups.call(Lookup(request.key.clone()), Some(deadline)).await???;
        let order = match receive(request, stored, |tenant| self.account_of(tenant))? {
            Received::New(command, _) => command.into_rehearsed_import(),
            Received::Replay(answer) => return Ok((answer?, true)),
            Received::Open(_, for_now) => return Err(for_now.into()),
            Received::Busy => return Err(Refusal::new(Reason::Processing, "another command is running").into()),
        };
        if let Some(holder) = self.holder_of_reference(&order, deadline).await? {
            match self.status_of(&order.tenant_id, holder, deadline).await {
                Ok(OrderStatus::Failed) => {}
                Err(why) if why.reason() != Reason::OrderNotFound => return Err(why.into()),
                _ => {
                    let why = format!("order {holder} has this client_reference");
                    return Err(Refusal::new(Reason::DuplicateReference, why).with("order_id", holder).into());
                }
            }
        }
        Ok((order, false))
    }

    async fn holder_of_reference(&self, order: &Order, deadline: Instant) -> Result<Option<OrderId>, Refusal> {
        let (tenant_id, client_reference) = (order.tenant_id.clone(), order.client_reference.clone());
        if client_reference.is_empty() {
            return Ok(None);
        }
        let slot = Slot::of_key(&tenant_id, &client_reference);
        let look = ClaimReference { tenant_id, client_reference, ..ClaimReference::default() };
        parse_optional_id(&self.homes.call(slot, look, deadline).await?.order_id)
    }
}
