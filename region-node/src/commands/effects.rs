//! A command's steps outside its database. Each is one call, whose answer goes back to the rules unjudged.

use std::time::Duration;

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::ClaimReference,
    v1::{GetOrderRequest, OrderStatus},
};
use tokio::time::{Instant, sleep};

use super::{driver::Driver, stripe::Stripe};
use crate::domain::{Command, Effect, Observation, payment::ProviderError};

const ASK_A_HOME_WITHIN: Duration = Duration::from_secs(5);

impl Driver {
    pub(super) async fn perform(&self, effect: Effect) -> Observation {
        let Command { order, progress, .. } = &*self.command;
        match effect {
            Effect::ClaimReference { replaces } => Observation::ReferenceClaimed(self.claim_reference(replaces).await),
            Effect::ReadHolder(holder) => Observation::HolderRead(holder, self.status_of(holder).await),
            Effect::CreateIntent => {
                let payment = progress.payment.clone().unwrap_or_default();
                let create = async { self.provider()?.create_intent(order, &payment, progress.create_attempt).await };
                Observation::IntentCreated(create.await.map(Into::into))
            }
            // This node may have stood still since it decided.
            Effect::ConfirmIntent if self.is_late() => Observation::ConfirmWithheld,
            Effect::ConfirmIntent => {
                let confirm = async { self.provider()?.confirm_intent(order, progress.confirm_attempts).await };
                Observation::ConfirmAnswered(confirm.await.map(Into::into))
            }
            Effect::CancelIntent => {
                let cancel = async { self.provider()?.cancel_intent(order, progress.cancel_attempts).await };
                Observation::CancelAnswered(cancel.await.map(Into::into))
            }
            Effect::ReadIntent => {
                let read = async { self.provider()?.get_intent(&order.provider_reference).await };
                Observation::IntentRead(read.await.map(Into::into))
            }
            Effect::SendRefund => {
                let send =
                    async { self.provider()?.refund(order, progress.cancel_version, progress.refund_attempts).await };
                Observation::RefundAnswered(send.await.map(drop))
            }
            Effect::ListRefunds => {
                let list = async { self.provider()?.list_refunds(order, progress.cancel_version).await };
                Observation::RefundsListed(list.await)
            }
            Effect::Pause(length) => {
                sleep(length).await;
                Observation::NewTry
            }
        }
    }

    fn provider(&self) -> Result<&Stripe, ProviderError> {
        let unconfigured = || ProviderError::NotRun("this node has no `payments_secret`".to_owned());
        self.commands.provider.as_ref().ok_or_else(unconfigured)
    }

    async fn claim_reference(&self, replaces: Option<OrderId>) -> Result<OrderId, Refusal> {
        let order = &self.command.order;
        let claim = ClaimReference {
            tenant_id: order.tenant_id.clone(),
            client_reference: order.client_reference.clone(),
            order_id: order.id.clone(),
            replaces: replaces.map(|id| id.to_string()).unwrap_or_default(),
        };
        let slot = Slot::of_key(&order.tenant_id, &order.client_reference);
        let holder = self.commands.homes.call(slot, claim, Instant::now() + ASK_A_HOME_WITHIN).await?;
        holder.order_id.parse().map_err(|_| Refusal::new(Reason::Internal, "its home named no holder"))
    }

    async fn status_of(&self, other: OrderId) -> Result<OrderStatus, Refusal> {
        let (tenant_id, order_id) = (self.command.order.tenant_id.clone(), other.to_string());
        let get = GetOrderRequest { tenant_id, order_id, ..GetOrderRequest::default() };
        let found = self.commands.homes.call(other.slot(), get, Instant::now() + ASK_A_HOME_WITHIN).await?;
        Ok(found.order.unwrap_or_default().status())
    }
}
