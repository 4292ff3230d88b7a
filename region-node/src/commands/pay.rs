//! Placing an order: its reference, then its payment.
//!
//! An order has one intent, whose id is stored before it is ever confirmed. So any doubt is settled by asking for
//! that id, and never depends on the provider's search or on its memory of keys.

use homeward_proto::{Reason, v1::Payment};

use super::driver::{Driver, Halt};
use crate::{
    domain::payment::{NextForIntent, next_for_intent, not_charged},
    metrics::METRICS,
    provider::{Intent, ProviderError},
};

impl Driver {
    pub(super) async fn place_order(&mut self) -> Result<(), Halt> {
        if !self.command.order.provider_reference.is_empty() {
            let intent = self.get_intent().await?;
            return self.settle_intent(intent).await;
        }
        if let Some(refusal) = self.keeping_lease(self.claim_reference()).await?? {
            let (evidence, is_duplicate) = (refusal.message.clone(), refusal.reason() == Reason::DuplicateReference);
            self.command.fail_order(refusal.with("failed_order_id", self.command.order_id));
            self.save(evidence).await?;
            METRICS.duplicate_references.add(is_duplicate.into(), &[]);
            return Ok(());
        }
        match self.command.progress.payment.clone() {
            // Only now, because "start anew" would be the wrong advice while another order may have the reference.
            Some(_) if !self.may_confirm() => {
                self.command.fail_order(not_charged(""));
                self.save("too late to pay; no confirm was sent").await
            }
            Some(payment) => self.start_paying(&payment).await,
            None => {
                self.command.confirm_order();
                self.save("claimed the reference").await
            }
        }
    }

    async fn start_paying(&mut self, payment: &Payment) -> Result<(), Halt> {
        let (provider, attempt) = (self.provider()?, self.command.progress.create_attempt);
        match self.keeping_lease(provider.create_intent(&self.command.order, payment, attempt)).await? {
            Ok(intent) => {
                // Stored by the save that comes before the first confirm or cancel.
                self.command.note_intent(intent.id.clone());
                self.settle_intent(intent).await
            }
            Err(ProviderError::Refused(code)) => {
                self.command.fail_order(not_charged(&code));
                self.save(format!("the provider refused to create an intent: {code}")).await
            }
            Err(doubt) => {
                self.command.progress.create_attempt += 1;
                self.save_attempt(attempt + 1, doubt.to_string()).await?;
                Err(doubt.into())
            }
        }
    }

    /// Acts on what the intent is seen to be, until it is final or a request has not had its effect.
    async fn settle_intent(&mut self, mut intent: Intent) -> Result<(), Halt> {
        let provider = self.provider()?;
        let (mut has_confirmed, mut has_cancelled) = (false, false);
        let mut refusal = Some(self.command.progress.decline_code.clone()).filter(|code| !code.is_empty());
        loop {
            let seen = format!("intent {} is {}", intent.id, intent.status);
            let decline_code = refusal.clone().or_else(|| intent.decline_code());
            let answer = match next_for_intent(&intent.status, decline_code.as_deref(), self.may_confirm()) {
                NextForIntent::RecordCharge => return self.record_charge(seen).await,
                NextForIntent::RecordFailure => return self.record_no_charge(decline_code.as_deref(), seen).await,
                NextForIntent::Confirm if !has_confirmed => {
                    has_confirmed = true;
                    self.command.progress.confirm_attempts += 1;
                    self.save_attempt(self.command.progress.confirm_attempts, format!("{seen}; confirming it")).await?;
                    // This node may have stood still since it last looked.
                    if !self.may_confirm() {
                        continue;
                    }
                    self.keeping_lease(
                        provider.confirm_intent(&self.command.order, self.command.progress.confirm_attempts),
                    )
                    .await?
                }
                NextForIntent::Cancel(code) if !has_cancelled => {
                    has_cancelled = true;
                    self.command.progress.cancel_attempts += 1;
                    self.command.progress.decline_code.clone_from(&code);
                    let why = if code.is_empty() { "too late" } else { &code };
                    self.save_attempt(self.command.progress.cancel_attempts, format!("{seen} ({why}); cancelling it"))
                        .await?;
                    refusal = Some(code).filter(|code| !code.is_empty());
                    self.keeping_lease(
                        provider.cancel_intent(&self.command.order, self.command.progress.cancel_attempts),
                    )
                    .await?
                }
                _ => return Err(Halt::InDoubt(seen)),
            };
            intent = match answer {
                Ok(intent) => intent,
                Err(error) => {
                    if let (ProviderError::Refused(code), false) = (error, has_cancelled) {
                        refusal = Some(code);
                    }
                    self.get_intent().await?
                }
            };
        }
    }

    pub(super) async fn get_intent(&self) -> Result<Intent, Halt> {
        Ok(self.keeping_lease(self.provider()?.get_intent(&self.command.order.provider_reference)).await??)
    }

    pub(super) async fn record_charge(&mut self, evidence: String) -> Result<(), Halt> {
        self.command.confirm_order();
        self.save(evidence).await
    }

    /// Only for an intent that has been seen cancelled.
    pub(super) async fn record_no_charge(&mut self, decline_code: Option<&str>, evidence: String) -> Result<(), Halt> {
        let refusal = not_charged(decline_code.unwrap_or(&self.command.progress.decline_code));
        self.command.fail_order(refusal);
        self.save(evidence).await
    }

    fn may_confirm(&self) -> bool {
        self.age() < self.commands.confirm_within && self.command.progress.cancel_attempts == 0
    }
}
