//! The refund of a cancelled order. Any doubt is settled by listing the intent's refunds.

use super::driver::{Driver, Halt};
use crate::{
    domain::payment::{NextForRefund, RefundAttempts, next_for_refund},
    provider::{ProviderError, Refund},
};

impl Driver {
    pub(super) async fn refund(&mut self) -> Result<(), Halt> {
        let provider = self.provider()?;
        let mut has_sent = false;
        loop {
            let refunds = self.list_refunds().await?;
            let seen = refunds_in_words(&refunds);
            let refusal = Some(self.command.progress.decline_code.clone()).filter(|code| !code.is_empty());
            let attempts = RefundAttempts::of(&self.command.progress);
            match self.next_for(&refunds, attempts) {
                NextForRefund::RecordRefund => return self.record_refund(seen).await,
                NextForRefund::RecordFailure => {
                    let why = refusal.as_deref().unwrap_or("the refund failed");
                    self.command.give_up_refund(why);
                    return self.save(format!("{seen}; {why}")).await;
                }
                NextForRefund::Wait => {
                    // The refund that is pending may be why, so it is worth asking again if that one fails.
                    self.command.progress.decline_code.clear();
                    return Err(Halt::Waiting(seen));
                }
                NextForRefund::Doubt => return Err(Halt::InDoubt(format!("{seen}, but an earlier one is in doubt"))),
                NextForRefund::Send if has_sent => {
                    return Err(Halt::InDoubt(refusal.map_or(seen, |code| {
                        format!("a refund was refused ({code}), but an earlier one is in doubt")
                    })));
                }
                NextForRefund::Send => has_sent = true,
            }
            let progress = &mut self.command.progress;
            (progress.refund_attempts, progress.refunds_not_made) = (attempts.sent + 1, attempts.not_made);
            self.save_attempt(attempts.sent + 1, format!("{seen}; refunding")).await?;
            let sent = provider.refund(&self.command.order, self.command.progress.cancel_version, attempts.sent + 1);
            match self.keeping_lease(sent).await? {
                // Kept, because the listing that must follow may fail.
                Err(ProviderError::Refused(code)) => {
                    self.command.progress.refunds_not_made += 1;
                    self.command.progress.decline_code = code;
                }
                Err(error @ ProviderError::NotRun(_)) => {
                    self.command.progress.refunds_not_made += 1;
                    return Err(error.into());
                }
                Ok(_) | Err(ProviderError::InDoubt(_)) => {}
            }
        }
    }

    pub(super) async fn list_refunds(&self) -> Result<Vec<Refund>, Halt> {
        Ok(self.keeping_lease(self.provider()?.list_refunds(&self.command.order)).await??)
    }

    pub(super) fn next_for(&self, refunds: &[Refund], attempts: RefundAttempts) -> NextForRefund {
        let facts: Vec<_> = refunds.iter().map(|refund| refund.facts(self.command.progress.cancel_version)).collect();
        next_for_refund(&facts, self.command.order.total_minor, attempts)
    }

    pub(super) async fn record_refund(&mut self, evidence: String) -> Result<(), Halt> {
        self.command.finish_refund();
        self.save(evidence).await
    }
}

pub(super) fn refunds_in_words(refunds: &[Refund]) -> String {
    let each =
        |refund: &Refund| format!("refund {} is {}", refund.id, refund.status.as_deref().unwrap_or("without a status"));
    if refunds.is_empty() {
        "there is no refund".to_owned()
    } else {
        refunds.iter().take(5).map(each).collect::<Vec<_>>().join(", ")
    }
}
