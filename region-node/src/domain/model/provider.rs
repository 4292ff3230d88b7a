//! The provider, as far as money goes. Its memory of idempotency keys is used only for a copy of a request to refund.

use crate::domain::payment::{Intent, IntentState, ProviderError, Refund, RefundState};

pub(super) const TOTAL: i64 = 900;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct Provider {
    pub(super) intents: Vec<IntentState>,
    pub(super) refunds: Vec<RefundState>,
    /// Sent, and still on their way, whatever their senders think. Sorted.
    pub(super) late: Vec<Request>,
}

/// An intent is named by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Request {
    Confirm(usize),
    Cancel(usize),
    /// Of all that is left.
    Refund,
    /// Of a stated amount, which nothing keeps from being made twice.
    RefundAmount,
}

/// What the card or the bank makes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Yes,
    No,
    Later,
    /// Only for a confirm: the card's holder is asked, and may yet agree.
    Challenge,
}

pub(super) const VERDICTS: [Verdict; 4] = [Verdict::Yes, Verdict::No, Verdict::Later, Verdict::Challenge];

impl Provider {
    pub(super) fn create(&mut self) -> Intent {
        self.intents.push(IntentState::Unconfirmed);
        self.intent(self.intents.len() - 1)
    }

    pub(super) fn intent(&self, index: usize) -> Intent {
        Intent { id: index.to_string(), state: self.intents[index], label: String::new(), decline_code: None }
    }

    pub(super) fn list_refunds(&self) -> Vec<Refund> {
        let listed =
            |&state| Refund { id: String::new(), state, label: String::new(), amount_minor: TOTAL, is_ours: true };
        self.refunds.iter().map(listed).collect()
    }

    pub(super) fn run(&mut self, request: Request, verdict: Verdict) -> Result<(), ProviderError> {
        use IntentState::*;
        let refused = || Err(ProviderError::Refused("no".to_owned()));
        match (request, verdict) {
            // A card that was declined may be accepted at the next confirm.
            (Request::Confirm(index), _) if matches!(self.intents[index], Unconfirmed | Declined) => {
                self.intents[index] = match verdict {
                    Verdict::Yes => Charged,
                    Verdict::No => Declined,
                    Verdict::Later => InDoubt,
                    Verdict::Challenge => NeedsCustomer,
                };
                if verdict == Verdict::No {
                    return refused();
                }
            }
            (Request::Cancel(index), _) if matches!(self.intents[index], Unconfirmed | Declined | NeedsCustomer) => {
                self.intents[index] = Cancelled;
            }
            (Request::Confirm(_) | Request::Cancel(_), _) | (_, Verdict::No) => return refused(),
            (Request::Refund, _) if self.refunds.iter().any(|&state| state != RefundState::Failed) => return refused(),
            (_, Verdict::Yes) => self.refunds.push(RefundState::Made),
            (_, Verdict::Later | Verdict::Challenge) => self.refunds.push(RefundState::Pending),
        }
        Ok(())
    }

    /// Ends the first thing that the bank or the customer had put off. False if there is none.
    pub(super) fn settle(&mut self, succeeds: bool) -> bool {
        if let Some(intent) =
            self.intents.iter_mut().find(|state| matches!(state, IntentState::InDoubt | IntentState::NeedsCustomer))
        {
            *intent = if succeeds { IntentState::Charged } else { IntentState::Declined };
        } else if let Some(refund) = self.refunds.iter_mut().find(|state| **state == RefundState::Pending) {
            *refund = if succeeds { RefundState::Made } else { RefundState::Failed };
        } else {
            return false;
        }
        true
    }

    pub(super) fn charges(&self) -> usize {
        self.intents.iter().filter(|&&state| state == IntentState::Charged).count()
    }

    pub(super) fn refunds_in(&self, wanted: RefundState) -> usize {
        self.refunds.iter().filter(|&&state| state == wanted).count()
    }

    /// Whether it has charged, or can without another word from Homeward.
    pub(super) fn may_charge(&self) -> bool {
        self.intents.iter().enumerate().any(|(index, state)| match state {
            IntentState::Cancelled => false,
            IntentState::Unconfirmed | IntentState::Declined => self.late.contains(&Request::Confirm(index)),
            _ => true,
        })
    }

    /// As `may_charge`.
    pub(super) fn may_refund(&self) -> bool {
        self.refunds_in(RefundState::Failed) < self.refunds.len() || self.late.contains(&Request::Refund)
    }
}
