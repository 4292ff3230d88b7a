//! Pairs each peer call with the reply that means success.

use crate::{Call, Reason, Refusal, Reply, admin, peer, v1};

pub trait PeerCall: Clone + Into<Call> {
    type Success: Into<Reply>;

    fn outcome(reply: Reply) -> Result<Self::Success, Refusal>;
}

macro_rules! peer_calls {
    ($($reply_variant:ident($reply:ty) answers $($call_variant:ident($call:ty)),+;)+) => {$(
        impl From<$reply> for Reply {
            fn from(reply: $reply) -> Self {
                Reply::$reply_variant(Box::new(reply))
            }
        }
        $(
            impl From<$call> for Call {
                fn from(call: $call) -> Self {
                    Call::$call_variant(Box::new(call))
                }
            }

            impl PeerCall for $call {
                type Success = $reply;

                fn outcome(reply: Reply) -> Result<$reply, Refusal> {
                    match reply {
                        Reply::$reply_variant(reply) => Ok(*reply),
                        Reply::Refusal(refusal) => Err(*refusal),
                        _ => Err(Refusal::new(Reason::Internal, "a node gave the wrong kind of reply")),
                    }
                }
            }
        )+
    )+};
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::Refusal(Box::new(refusal))
    }
}

peer_calls! {
    Done(peer::Done) answers Activate(peer::Activate), ConfirmHome(peer::ConfirmHome), Join(peer::Join),
        CommitTopology(peer::CommitTopology), AnnounceTopology(peer::AnnounceTopology), BeginMove(peer::BeginMove),
        AppendAudit(peer::AppendAudit), StoreLetter(peer::StoreLetter), StoreReplay(peer::StoreReplay),
        ConfirmMark(peer::ConfirmMark), ReleaseReference(peer::ReleaseReference),
        FinishAdminRequest(peer::FinishAdminRequest), StoreErasure(peer::StoreErasure), ResolveClaim(peer::ResolveClaim);
    AdminRequestClaim(peer::AdminRequestClaim) answers ClaimAdminRequest(peer::ClaimAdminRequest);
    Merged(peer::Merged) answers YieldSlots(peer::YieldSlots), MergeRows(peer::MergeRows);
    ScannedAudit(peer::ScannedAudit) answers ScanAudit(peer::ScanAudit);
    Topology(peer::Topology) answers ReadTopology(peer::ReadTopology);
    SlotStates(peer::SlotStates) answers CompareSlots(peer::CompareSlots), Chunk(peer::Chunk);
    SlotReport(peer::SlotReport) answers ReportSlots(peer::ReportSlots), SettleLoss(peer::SettleLoss);
    Description(peer::Description) answers Describe(peer::Describe), StorePlan(peer::StorePlan);
    CreateOrder(v1::CreateOrderResponse) answers CreateOrder(v1::CreateOrderRequest);
    GetOrder(v1::GetOrderResponse) answers GetOrder(v1::GetOrderRequest);
    LookupKey(v1::LookupKeyResponse) answers LookupKey(v1::LookupKeyRequest);
    AbandonKey(v1::AbandonKeyResponse) answers AbandonKey(v1::AbandonKeyRequest);
    CancelOrder(v1::CancelOrderResponse) answers CancelOrder(v1::CancelOrderRequest);
    UpdateOrderStatus(v1::UpdateOrderStatusResponse) answers UpdateOrderStatus(v1::UpdateOrderStatusRequest);
    RefundOrder(v1::RefundOrderResponse) answers RefundOrder(v1::RefundOrderRequest);
    CapturePayment(v1::CapturePaymentResponse) answers CapturePayment(v1::CapturePaymentRequest);
    AmendOrder(v1::AmendOrderResponse) answers AmendOrder(v1::AmendOrderRequest);
    ImportOrder(v1::ImportOrderResponse) answers ImportOrder(v1::ImportOrderRequest);
    Claim(v1::ClaimResponse) answers Claim(v1::ClaimRequest);
    RenewClaim(v1::RenewResponse) answers RenewClaim(v1::RenewRequest);
    ReleaseClaim(v1::ReleaseResponse) answers ReleaseClaim(v1::ReleaseRequest);
    CompleteClaim(v1::CompleteResponse) answers CompleteClaim(v1::CompleteRequest);
    GetClaim(v1::GetClaimResponse) answers GetClaim(v1::GetClaimRequest);
    ScannedCommandKeys(peer::ScannedCommandKeys) answers ScanCommandKeys(peer::ScanCommandKeys);
    ScannedClaims(peer::ScannedClaims) answers ScanClaims(peer::ScanClaims);
    ErasedInSlots(peer::ErasedInSlots) answers EraseInSlots(peer::EraseInSlots);
    ScannedErasures(peer::ScannedErasures) answers ScanErasures(peer::ScanErasures);
    ReopenedErasures(admin::ReapplyErasuresResponse) answers ReopenErasures(peer::ReopenErasures);
    Refreshed(peer::Refreshed) answers RefreshOrder(peer::RefreshOrder);
    ReferenceHolder(peer::ReferenceHolder) answers ClaimReference(peer::ClaimReference);
    Timeline(admin::GetTimelineResponse) answers ReadTimeline(peer::ReadTimeline);
    ScannedCommands(peer::ScannedCommands) answers ScanCommands(peer::ScanCommands);
    Reconcile(admin::ReconcileResponse) answers Reconcile(admin::ReconcileRequest);
    Intents(peer::Intents) answers ReadIntents(peer::ReadIntents);
    ScannedOrders(peer::ScannedOrders) answers ScanOrders(peer::ScanOrders);
    MessageRun(peer::MessageRun) answers RunMessage(peer::RunMessage);
    OutboxReport(peer::OutboxReport) answers ReadOutbox(peer::ReadOutbox);
    ScannedLetters(peer::ScannedLetters) answers ScanLetters(peer::ScanLetters);
    GetLetter(admin::GetDeadLetterResponse) answers GetLetter(admin::GetDeadLetterRequest);
    RepairLetter(admin::RepairDeadLetterResponse) answers RepairLetter(admin::RepairDeadLetterRequest);
    DiscardedLetters(peer::DiscardedLetters) answers DiscardLetters(peer::DiscardLetters);
    LetterReplayed(peer::LetterReplayed) answers ReplayLetter(peer::ReplayLetter);
    ChangeReplay(admin::ChangeReplayResponse) answers ChangeReplay(admin::ChangeReplayRequest);
    GetReplay(admin::GetReplayResponse) answers GetReplay(admin::GetReplayRequest);
    ScannedReplays(peer::ScannedReplays) answers ScanReplays(peer::ScanReplays);
    RecentCalls(peer::RecentCalls) answers ReadRecentCalls(peer::ReadRecentCalls);
    UpgradeReport(peer::UpgradeReport) answers ReadUpgrade(peer::ReadUpgrade);
}

impl Call {
    /// Whether the call is a step of a move, which only nodes make.
    pub fn moves_slots(&self) -> bool {
        matches!(self, Self::BeginMove(_) | Self::Chunk(_) | Self::CompareSlots(_) | Self::MergeRows(_))
    }

    /// Whether it is a command about an order or a claim. Those count as traffic, and answer `PROCESSING` when they are late.
    pub fn is_command(&self) -> bool {
        matches!(
            self,
            Self::CreateOrder(_)
                | Self::AbandonKey(_)
                | Self::CancelOrder(_)
                | Self::UpdateOrderStatus(_)
                | Self::RefundOrder(_)
                | Self::CapturePayment(_)
                | Self::AmendOrder(_)
                | Self::ImportOrder(_)
                | Self::Reconcile(_)
                | Self::RunMessage(_)
                | Self::Claim(_)
                | Self::RenewClaim(_)
                | Self::ReleaseClaim(_)
                | Self::CompleteClaim(_)
                | Self::ResolveClaim(_)
        )
    }
}
