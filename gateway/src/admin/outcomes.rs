//! What is recorded of a change's response.

use homeward_proto::{admin::*, personal_data::remove_reason, v1::Order};
use prost::Message;

/// The response to a change.
pub(super) trait Outcome: Message + Default + Clone {
    /// False if it found nothing to do, so that the audit log does not claim more.
    fn has_changed(&self) -> bool {
        true
    }

    fn remove_personal_data(&mut self) {}

    /// For a request id, whose record no erasure reaches.
    fn to_keep(&self) -> Vec<u8> {
        let mut kept = self.clone();
        kept.remove_personal_data();
        kept.encode_to_vec()
    }
}

impl Outcome for () {}
impl Outcome for AcceptLossResponse {}
impl Outcome for CreateReplayResponse {}
impl Outcome for EraseCustomerResponse {}
impl Outcome for FinishUpgradeResponse {}
impl Outcome for InitClusterResponse {}
impl Outcome for ReapplyErasuresResponse {}
impl Outcome for ReleaseReferenceResponse {}
impl Outcome for RepairSlotsResponse {}

impl Outcome for ReconcileResponse {
    fn remove_personal_data(&mut self) {
        if let Some(command) = &mut self.command {
            command.order.iter_mut().for_each(Order::remove_personal_data);
            remove_reason(&mut command.evidence);
        }
    }
}

impl Outcome for RefreshPaymentResponse {
    fn remove_personal_data(&mut self) {
        self.order.iter_mut().for_each(Order::remove_personal_data);
    }
}

impl Outcome for ResolveClaimResponse {
    fn remove_personal_data(&mut self) {
        self.claim.iter_mut().for_each(|claim| claim.note.clear());
    }
}

impl Outcome for RepairDeadLetterResponse {
    fn remove_personal_data(&mut self) {
        self.dead_letter.iter_mut().for_each(DeadLetter::remove_personal_data);
    }
}

impl Outcome for ChangeReplayResponse {
    fn has_changed(&self) -> bool {
        !self.was_already_so
    }
}

impl Outcome for ChangeSubscriptionResponse {
    fn has_changed(&self) -> bool {
        self.changed
    }
}

impl Outcome for ChangeTopologyResponse {
    fn has_changed(&self) -> bool {
        self.changed
    }
}

impl Outcome for DiscardDeadLettersResponse {
    fn has_changed(&self) -> bool {
        self.discarded > 0
    }
}
