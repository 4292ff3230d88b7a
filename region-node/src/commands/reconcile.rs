//! What operators may do with open commands. Their word goes through the same saves as the provider's.

use std::time::Duration;

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal,
    admin::{ReconcileRequest, ReconcileResponse, Seen, Sighting},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Asker, Commands,
    driver::{Driver, Halt},
    listing::view,
    refund::refunds_in_words,
};
use crate::{
    declined::Declined,
    domain::{
        Operation,
        payment::{NextForRefund, RefundAttempts},
    },
    ids::parse_id,
    store::{self, commands::Aged},
};

const TRY_TO_TAKE_EVERY: Duration = Duration::from_millis(100);

impl Commands {
    pub(crate) async fn reconcile(
        &self,
        request: ReconcileRequest,
        asker: Asker<'_>,
    ) -> Result<ReconcileResponse, Declined> {
        let room = self.room_for_driver()?;
        let mut driver =
            Driver::new(self, self.take_open(parse_id(&request.order_id)?, asker.deadline).await?, asker.actor);
        let taken_over = || Refusal::new(Reason::Processing, "the command is being settled; look again");
        match request.sighting {
            None => {
                driver = timeout_at(asker.deadline, driver.spawn(room))
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .ok_or_else(taken_over)?
            }
            Some(sighting) => match driver.believe(&sighting).await {
                Ok(()) => {}
                Err(Halt::Waiting(why)) => {
                    // If this fails, the lease runs out instead.
                    let _ = driver.rest(Halt::Waiting(driver.command.progress.evidence.clone())).await;
                    return Err(Refusal::conflict(format!("nothing was changed: {why}")).into());
                }
                Err(Halt::Unsaved(why)) => return Err(why),
                Err(_) => return Err(taken_over().into()),
            },
        }
        let age = driver.age();
        Ok(ReconcileResponse { command: Some(view(driver.command, age)) })
    }

    async fn take_open(&self, order: OrderId, deadline: Instant) -> Result<Aged, Declined> {
        while Instant::now() < deadline {
            let mut connection = self.database.command_connection().await?;
            if let Some(taken) = store::commands::take(&mut connection, order, Duration::ZERO, self.lease).await? {
                return Ok(taken);
            }
            let nothing_open = || Refusal::conflict(format!("order {order} has no open command"));
            store::commands::open_for(&mut connection, order).await??.ok_or_else(nothing_open)?;
            drop(connection);
            sleep(TRY_TO_TAKE_EVERY).await;
        }
        Err(Refusal::new(Reason::Processing, "a node is working on the command now").into())
    }
}

impl Driver {
    /// Takes an operator's word where the provider gives none. `Halt::Waiting` says why it is not taken.
    async fn believe(
        &mut self,
        Sighting { intent_id, seen, evidence, without_provider }: &Sighting,
    ) -> Result<(), Halt> {
        if *intent_id != self.command.order.provider_reference {
            return Err(Halt::Waiting("that is not this order's intent".to_owned()));
        }
        let (seen, is_payment) =
            (Seen::try_from(*seen).unwrap_or_default(), self.command.key.operation == Operation::Create);
        let status = seen.name().to_lowercase();
        let contradiction = match (seen, is_payment) {
            (Seen::Succeeded, true) if !self.command.may_have_moved_money() => {
                Ok(Some("no confirm was ever sent".to_owned()))
            }
            (Seen::Succeeded | Seen::Canceled, true) => self.get_intent().await.map(|intent| {
                (intent.status != status).then(|| format!("the provider says that it is {}", intent.status))
            }),
            (Seen::Refunded | Seen::Unrefundable, false) => self.list_refunds().await.map(|refunds| {
                let claimed =
                    if seen == Seen::Refunded { NextForRefund::RecordRefund } else { NextForRefund::RecordFailure };
                // The operator answers for the attempts that are in doubt.
                let settled = RefundAttempts { was_refused: true, ..RefundAttempts::default() };
                (self.next_for(&refunds, settled) != claimed)
                    .then(|| format!("the provider says that {}", refunds_in_words(&refunds)))
            }),
            (_, true) => Ok(Some("the open command is a payment, so its intent is succeeded or canceled".to_owned())),
            (_, false) => {
                Ok(Some("the open command is a refund, so its intent is refunded or unrefundable".to_owned()))
            }
        };
        match contradiction {
            Ok(Some(why)) => return Err(Halt::Waiting(why)),
            Err(Halt::InDoubt(why)) if matches!(seen, Seen::Canceled | Seen::Unrefundable) && !without_provider => {
                return Err(Halt::Waiting(format!(
                    "it cannot be checked ({why}); try again, or pass --without-provider"
                )));
            }
            Ok(None) | Err(Halt::InDoubt(_)) => {}
            Err(lost) => return Err(lost),
        }
        let note = format!("an operator saw that intent {intent_id} is {status}: {evidence}");
        match seen {
            Seen::Succeeded => self.record_charge(note).await,
            Seen::Canceled => self.record_no_charge(None, note).await,
            Seen::Refunded => self.record_refund(note).await,
            Seen::Unrefundable | Seen::Unspecified => {
                self.command.give_up_refund("as an operator saw");
                self.save(note).await
            }
        }
    }
}
