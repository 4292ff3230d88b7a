//! What a call costs while it is in progress, and whose share that comes out of.

use std::{hash::Hash, mem::discriminant};

use crate::{Call, peer::run_message::Command};

/// A unit of weight stands for about this much memory.
const BYTES_PER_UNIT: usize = 8 << 10;
/// A message above this travels on its link's stream for large ones.
pub const SMALL_MESSAGE_BYTES: usize = 2 << 10;
/// Metadata of each of a link's streams: a random id, which tells the node that they belong together.
pub const LINK_HEADER: &str = "homeward-link";
/// Marks the stream for large messages.
pub const LARGE_MESSAGES_HEADER: &str = "homeward-large-messages";

/// Of a call with this many bytes.
pub fn weight_of(bytes: usize) -> u32 {
    1 + (bytes / BYTES_PER_UNIT) as u32
}

impl Call {
    /// These wait in no queue, so that an overload is not taken for a dead node, and cannot hold a slot between two
    /// homes. A server has only a few in flight.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Self::Describe(_) | Self::CompareSlots(_) | Self::ConfirmMark(_))
    }

    /// As far as its request of so many `bytes` tells.
    pub fn weight(&self, bytes: usize) -> u32 {
        weight_of(bytes.max(match self {
            Self::ScanOrders(_) | Self::ScanLetters(_) | Self::GetLetter(_) | Self::GetReplay(_) => 512 << 10,
            Self::ScanAudit(_) | Self::ScanCommands(_) | Self::ScanReplays(_) | Self::ReportSlots(_) => 128 << 10,
            Self::ScanErasures(_) | Self::EraseInSlots(_) | Self::ScanClaims(_) => 128 << 10,
            // Its task, and its connection to the provider.
            Self::CreateOrder(request) if request.payment.is_some() => 16 << 10,
            _ => 0,
        }))
    }

    /// Each tenant has a share for each kind of call, so that a kind that is stuck cannot starve its others.
    pub fn owner(&self) -> impl Hash {
        let variety = match self {
            Self::CreateOrder(request) => i32::from(request.payment.is_some()) + i32::from(request.has_outside_steps()),
            Self::UpdateOrderStatus(request) => request.status,
            Self::RunMessage(run) => run.mode,
            _ => 0,
        };
        (self.tenant(), discriminant(self), variety)
    }

    /// Empty for the cluster's own work.
    fn tenant(&self) -> &str {
        match self {
            Self::CreateOrder(it) => &it.tenant_id,
            Self::GetOrder(it) => &it.tenant_id,
            Self::LookupKey(it) => &it.tenant_id,
            Self::ScanCommandKeys(it) => &it.tenant_id,
            Self::AbandonKey(it) => &it.tenant_id,
            Self::CancelOrder(it) => &it.tenant_id,
            Self::UpdateOrderStatus(it) => &it.tenant_id,
            Self::RefundOrder(it) => &it.tenant_id,
            Self::CapturePayment(it) => &it.tenant_id,
            Self::AmendOrder(it) => &it.tenant_id,
            Self::ImportOrder(it) => &it.tenant_id,
            Self::ScanOrders(it) => &it.tenant_id,
            Self::ClaimReference(it) => &it.tenant_id,
            Self::ReadTimeline(it) => &it.tenant_id,
            Self::ConfirmHome(it) => &it.tenant_id,
            Self::Claim(it) => &it.tenant_id,
            Self::RenewClaim(it) => &it.tenant_id,
            Self::ReleaseClaim(it) => &it.tenant_id,
            Self::CompleteClaim(it) => &it.tenant_id,
            Self::GetClaim(it) => &it.tenant_id,
            Self::RunMessage(run) => match &run.command {
                Some(Command::Create(it)) => &it.tenant_id,
                Some(Command::Cancel(it)) => &it.tenant_id,
                Some(Command::SetStatus(it)) => &it.tenant_id,
                Some(Command::Refund(it)) => &it.tenant_id,
                Some(Command::Capture(it)) => &it.tenant_id,
                Some(Command::Amend(it)) => &it.tenant_id,
                None => "",
            },
            _ => "",
        }
    }
}
