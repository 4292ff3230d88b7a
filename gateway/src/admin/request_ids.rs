//! Makes an operator's change idempotent by its request id, which the home of that id's slot remembers.
//!
//! Every change is safe to run again straight after a failure. So the record only has to keep two attempts apart, and
//! to keep one that comes late from undoing what others have done since.

use std::time::Duration;

use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    admin::*,
    peer::{AdminAttempt, AdminRequestClaim, ClaimAdminRequest, FinishAdminRequest},
};
use prost::Name;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::outcomes::Outcome;

const RECHECK_EVERY: Duration = Duration::from_millis(100);
const FINISH_WITHIN: Duration = Duration::from_secs(4);

/// A request that changes something.
pub(super) trait Change: Name + Clone {
    fn request_id(&self) -> &str {
        ""
    }

    /// Clears what a caller works out from the time, and so may differ in a retry.
    fn clear_times(&mut self) {}
}

macro_rules! changes {
    ($($request:ty $({ $more:item })?),+) => {$(
        impl Change for $request {
            fn request_id(&self) -> &str {
                &self.request_id
            }

            $($more)?
        }
    )+};
}

impl Change for InitClusterRequest {}
impl Change for FinishUpgradeRequest {}
changes!(
    AcceptLossRequest, ChangeReplayRequest, ChangeSubscriptionRequest, ChangeTopologyRequest, DiscardDeadLettersRequest,
    ReconcileRequest, RefreshPaymentRequest, ReleaseReferenceRequest, RepairDeadLetterRequest, RepairSlotsRequest,
    EraseCustomerRequest, ResolveClaimRequest,
    ReapplyErasuresRequest {
        fn clear_times(&mut self) {
            self.since = None;
        }
    },
    CreateReplayRequest {
        fn clear_times(&mut self) {
            // Its other half, the digest of what was selected, stays.
            self.selection.drain(..self.selection.find('-').unwrap_or(0));
            if let Some(plan) = &mut self.plan {
                plan.expire_time = None;
                plan.filter.iter_mut().for_each(|filter| (filter.since, filter.until) = (None, None));
            }
        }
    }
);

pub(super) struct Attempt {
    slot: Slot,
    name: AdminAttempt,
    fingerprint: Vec<u8>,
    deadline: Instant,
}

impl Attempt {
    /// `None` if the change has no request id.
    pub(super) fn of<C: Change>(change: &C, actor: &str, deadline: Instant) -> Option<Self> {
        let id = Some(change.request_id()).filter(|id| !id.is_empty())?;
        // No tenant's name is empty.
        let slot = Slot::of_key("", id);
        let name = Sha256::new().chain_update(Sha256::digest(actor)).chain_update(id).finalize().to_vec();
        let mut change = change.clone();
        change.clear_times();
        let fingerprint = Sha256::new().chain_update(C::NAME).chain_update(change.encode_to_vec()).finalize().to_vec();
        let name = AdminAttempt { slot: slot.into(), name, attempt: Uuid::new_v4().to_string() };
        Some(Self { slot, name, fingerprint, deadline })
    }

    /// Waits while another attempt is under way, as after a double click.
    pub(super) async fn claim(&self, homes: &Homes, detail: &str) -> Result<AdminRequestClaim, Refusal> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let claim = ClaimAdminRequest {
            attempt: Some(self.name.clone()),
            fingerprint: self.fingerprint.clone(),
            detail: detail.to_owned(),
            lease_ms: (time_left + FINISH_WITHIN).as_millis() as u32,
        };
        let give_up = self.deadline - time_left / 2;
        loop {
            match homes.call(self.slot, claim.clone(), self.deadline).await {
                Err(busy) if busy.reason() == Reason::Processing && Instant::now() < give_up => {
                    sleep(RECHECK_EVERY).await
                }
                Err(why) if why.reason() == Reason::HomeUnavailable => {
                    let message =
                        format!("nothing was changed, because this request_id cannot be looked up: {}", why.message);
                    return Err(Refusal { message, ..why });
                }
                answer => return answer,
            }
        }
    }

    pub(super) async fn finish(&self, homes: &Homes, result: &Result<impl Outcome, Refusal>) {
        let is_certain = |why: &Refusal| why.reason().retry_after().is_none() && why.reason() != Reason::Internal;
        let finish = FinishAdminRequest {
            attempt: Some(self.name.clone()),
            response: result.as_ref().ok().map(Outcome::to_keep),
            was_refused: result.as_ref().is_err_and(is_certain),
        };
        if let Err(error) = homes.call(self.slot, finish, Instant::now() + FINISH_WITHIN).await {
            tracing::warn!(%error, "a change would run again under its request id");
        }
    }
}
