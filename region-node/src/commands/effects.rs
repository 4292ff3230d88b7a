//! A command's steps outside its database. Each is one call, whose answer goes back to the rules unjudged.

use std::time::Duration;

use homeward_placement::{OrderId, Slot};
use homeward_proto::{Reason, Refusal, peer::ClaimReference};
use tokio::time::{Instant, sleep};

use super::{driver::Driver, stripe::Account};
use crate::domain::{Effect, Observation, payment::ProviderError};

const ASK_A_HOME_WITHIN: Duration = Duration::from_secs(5);

impl Driver {
    pub(super) async fn perform(&self, effect: Effect) -> Observation {
        let command = &*self.command;
        // This node may stand still, or wait its turn, after it has decided.
        let is_late = || self.is_late();
        match effect {
            Effect::ClaimReference { replaces } => Observation::ReferenceClaimed(self.claim_reference(replaces).await),
            Effect::ReadHolder(holder) => {
                let deadline = Instant::now() + ASK_A_HOME_WITHIN;
                Observation::HolderRead(
                    holder,
                    self.commands.status_of(&command.order.tenant_id, holder, deadline).await,
                )
            }
            Effect::CreateIntent => {
                Observation::IntentCreated(self.ask(async |it| it.create_intent(command).await).await)
            }
            Effect::ConfirmIntent if is_late() => Observation::ConfirmWithheld,
            Effect::ConfirmIntent => {
                Observation::ConfirmAnswered(self.ask(async |it| it.confirm_intent(command, &is_late).await).await)
            }
            Effect::CancelIntent => {
                Observation::CancelAnswered(self.ask(async |it| it.cancel_intent(command).await).await)
            }
            Effect::CaptureIntent => Observation::CaptureAnswered(self.ask(async |it| it.capture(command).await).await),
            Effect::ReadIntent => Observation::IntentRead(self.ask(async |it| it.read_intent(command).await).await),
            Effect::SendRefund => {
                Observation::RefundAnswered(self.ask(async |it| it.refund(command, &is_late).await).await)
            }
            Effect::ListRefunds => Observation::RefundsListed(self.ask(async |it| it.refunds_of(command).await).await),
            Effect::Pause(length) => {
                sleep(length).await;
                Observation::NewTry
            }
        }
    }

    async fn ask<T>(&self, call: impl AsyncFnOnce(&Account) -> Result<T, ProviderError>) -> Result<T, ProviderError> {
        call(&*self.commands.account(&self.command.order.provider_account)?).await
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
}
