//! One call and what came of it, small enough to keep millions.

use std::{
    fmt,
    hash::{DefaultHasher, Hasher},
};

use homeward_proto::{Reason, Refusal, v1::CreateOrderResponse};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Status;
use uuid::Uuid;

use super::{entrances::Entrance, record::KeyNumber};

#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    pub(super) key: KeyNumber,
    pub(super) intent: Intent,
    pub(super) entrance: Entrance,
    /// Since the start of the run.
    pub(super) sent_ms: u32,
    pub(super) answered_ms: u32,
    pub(super) outcome: Result<Success, Failure>,
}

/// Why a call was made. All but the last four are `CreateOrder`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    Plain,
    /// Another call with this key may be running.
    Racing,
    /// The caller will act as if no answer had come.
    AnswerLost,
    EarlyDeadline,
    /// Sent only after the key's order was acknowledged.
    ChangedPayload,
    LateReplay,
    /// `GetOrder` of an acknowledged order.
    Read,
    /// `CancelOrder`, `UpdateOrderStatus` or `CapturePayment`.
    Change,
    /// `RefundOrder`, of this amount.
    Refund(u16),
    Mint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Success {
    /// `digest` covers every byte of the order.
    Order {
        id: Uuid,
        digest: u64,
        replayed: bool,
    },
    /// A final refusal, whose order exists and has failed.
    Failed {
        id: Uuid,
        reason: Reason,
    },
    /// `KEY_EXPIRED`, which vouches for an order as firmly as a replay does.
    Expired {
        id: Uuid,
    },
    Found {
        id: Uuid,
    },
    Changed {
        id: Uuid,
        version: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Refused(Reason),
    /// A deadline or a broken connection.
    NoAnswer,
}

impl Intent {
    /// Whether the test asked for this failure.
    pub(super) fn provokes(self, failure: Failure) -> bool {
        use Failure::{NoAnswer, Refused};
        matches!(
            (self, failure),
            (Self::Racing, Refused(Reason::Processing))
                | (Self::EarlyDeadline, NoAnswer | Refused(Reason::Processing | Reason::Overloaded))
                | (Self::Refund(_), Refused(Reason::RefundFailed))
                | (_, Refused(Reason::ActionRequired))
                | (Self::ChangedPayload, Refused(Reason::ParameterMismatch))
        )
    }
}

impl Success {
    pub(super) fn of_create(answer: Result<Self, Status>) -> Result<Self, Failure> {
        answer.or_else(|status| Self::of_final_refusal(&status).ok_or_else(|| status.into()))
    }

    pub(super) fn of_message(response: CreateOrderResponse) -> Self {
        let order = response.order.unwrap_or_default();
        Self::of_order(&order.id, &order.encode_to_vec(), response.replayed)
    }

    pub(super) fn of_json(response: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Created<'a> {
            #[serde(borrow)]
            order: &'a RawValue,
            replayed: bool,
        }
        #[derive(Deserialize)]
        struct Order<'a> {
            id: &'a str,
        }
        let Created { order, replayed } = serde_json::from_slice(response)?;
        Ok(Self::of_order(serde_json::from_str::<Order>(order.get())?.id, order.get().as_bytes(), replayed))
    }

    /// A malformed id reads as the nil UUID, which the audit will not find.
    fn of_order(id: &str, whole: &[u8], replayed: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(whole);
        Self::Order { id: id.parse().unwrap_or_default(), digest: hasher.finish(), replayed }
    }

    fn of_final_refusal(status: &Status) -> Option<Self> {
        let refusal = Refusal::from_status(status)?;
        let id = |name| refusal.details.get(name).and_then(|id| id.parse().ok()).unwrap_or_default();
        match refusal.reason() {
            Reason::KeyExpired => Some(Self::Expired { id: id("order_id") }),
            reason @ (Reason::PaymentDeclined | Reason::NotAttempted) => {
                Some(Self::Failed { id: id("order_id"), reason })
            }
            reason @ Reason::DuplicateReference => Some(Self::Failed { id: id("failed_order_id"), reason }),
            _ => None,
        }
    }

    pub(super) fn order_id(self) -> Uuid {
        let (Self::Order { id, .. }
        | Self::Failed { id, .. }
        | Self::Expired { id }
        | Self::Found { id }
        | Self::Changed { id, .. }) = self;
        id
    }
}

impl fmt::Display for Success {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Order { id, digest, replayed: false } => write!(f, "created order {id}, digest {digest:016x}"),
            Self::Order { id, digest, replayed: true } => write!(f, "replayed order {id}, digest {digest:016x}"),
            Self::Failed { id, reason } => write!(f, "{} with order {id}", reason.name()),
            Self::Expired { id } => write!(f, "KEY_EXPIRED with order {id}"),
            Self::Found { id } => write!(f, "found order {id}"),
            Self::Changed { id, version } => write!(f, "changed order {id} to version {version}"),
        }
    }
}

impl Failure {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Refused(reason) => reason.name(),
            Self::NoAnswer => "NO_ANSWER",
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Refusal::from_status(&status).map_or(Self::NoAnswer, |refusal| Self::Refused(refusal.reason()))
    }
}
