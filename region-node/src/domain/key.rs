//! Idempotency keys, and what one that has been seen before answers.

use std::{fmt, time::SystemTime};

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal, Violation,
    v1::{KeyState, Order},
};
use sha2::{Digest, Sha256};

use super::Fingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    Create,
    Cancel(OrderId),
    SetStatus(OrderId),
    Refund(OrderId),
    Capture(OrderId),
    Amend(OrderId),
    /// Applies the provider's news. It is safe to repeat, so it has no key and no record.
    Refresh(OrderId),
}

impl Operation {
    /// Those that a caller may ask for on an order that exists.
    pub(crate) fn all_on(order: OrderId) -> [Self; 5] {
        [Self::Cancel, Self::SetStatus, Self::Refund, Self::Capture, Self::Amend].map(|operation| operation(order))
    }

    /// Reads the stored form of an operation on `order`, or of its create.
    pub(crate) fn parse(stored: &str, order: OrderId) -> Option<Self> {
        [Self::Create].into_iter().chain(Self::all_on(order)).find(|it| it.to_string() == stored)
    }

    /// The order that it changes, which is not known beforehand for a create.
    pub(crate) fn order(self) -> Option<OrderId> {
        use Operation::*;
        match self {
            Create => None,
            Cancel(order) | SetStatus(order) | Refund(order) | Capture(order) | Amend(order) | Refresh(order) => {
                Some(order)
            }
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Cancel(_) => "cancel",
            Self::SetStatus(_) => "status",
            Self::Refund(_) => "refund",
            Self::Capture(_) => "capture",
            Self::Amend(_) => "amend",
            Self::Refresh(_) => "refresh",
        }
    }
}

/// As stored. The order's id scopes the key to that order.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.order().map_or(Ok(()), |order| write!(f, ":{order}"))
    }
}

/// The name of one logical command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) tenant: String,
    pub(crate) operation: Operation,
    pub(crate) text: String,
}

/// As stored. No part of a key has a control character.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\t{}\t{}", self.tenant, self.operation, self.text)
    }
}

impl Key {
    pub(crate) fn slot(&self) -> Slot {
        self.operation.order().map_or_else(|| Slot::of_key(&self.tenant, &self.text), OrderId::slot)
    }

    /// Names the command to the provider, without the caller's text. This is a stored format.
    pub(crate) fn digest(&self) -> String {
        hex::encode(&Sha256::digest(self.to_string())[..12])
    }

    /// Of the one refund that this key can make.
    pub(crate) fn refund_id(&self) -> String {
        format!("rf_{}", self.digest())
    }
}

#[derive(Debug)]
pub(crate) struct KeyRecord {
    pub(crate) state: KeyState,
    /// Why it failed; empty otherwise.
    pub(crate) reason: String,
    /// `None` for a key that was abandoned before it was used.
    pub(crate) order_id: Option<OrderId>,
    pub(crate) expire_time: Option<SystemTime>,
    /// `None` past retention, whether or not the sweep has come by.
    pub(crate) retained: Option<Retained>,
}

#[derive(Debug)]
pub(crate) struct Retained {
    pub(crate) fingerprint: Vec<u8>,
    /// `None` while the command is open.
    pub(crate) answer: Option<Result<Order, Refusal>>,
}

impl KeyRecord {
    pub(crate) fn abandoned() -> Refusal {
        Refusal::new(Reason::KeyAbandoned, "this key was abandoned, and will never make an order")
    }

    /// As `LookupKey` shows it.
    pub(crate) fn shown_state(&self) -> KeyState {
        if self.retained.is_none() && self.state != KeyState::Abandoned { KeyState::Expired } else { self.state }
    }

    /// Abandonment and expiry come before a mismatch, because such a record may have no fingerprint.
    pub(crate) fn replay(self, request: &Fingerprint) -> Result<Order, Refusal> {
        let refusal = match self.retained {
            _ if self.state == KeyState::Abandoned => Self::abandoned().with("replayed", true),
            None => {
                let final_state = self.state.name();
                Refusal::new(
                    Reason::KeyExpired,
                    format!("this key is past its retention; its command {}", final_state.to_lowercase()),
                )
                .with("final_state", final_state)
                .with("final_reason", self.reason)
            }
            Some(Retained { fingerprint, .. }) if !request.matches(&fingerprint) => {
                let newer = || Refusal::new(Reason::HomeUnavailable, "this key was used through a later release");
                request.fields_differing_from(&fingerprint).map_or_else(newer, |fields| mismatch(&fields))
            }
            Some(Retained { answer: Some(answer), .. }) => {
                return answer.map_err(|refusal| refusal.with("replayed", true));
            }
            Some(Retained { answer: None, .. }) => still_open(self.state),
        };
        Err(self.order_id.into_iter().fold(refusal, |refusal, id| refusal.with("order_id", id)))
    }
}

fn mismatch(fields: &[&str]) -> Refusal {
    let differs =
        |&field: &&str| Violation { field: field.into(), description: "differs from this key's first request".into() };
    Refusal::violations(Reason::ParameterMismatch, fields.iter().map(differs).collect())
        .with("fields", fields.join(","))
}

pub(super) fn still_open(state: KeyState) -> Refusal {
    if state == KeyState::Unknown {
        Refusal::new(
            Reason::OutcomeUnknown,
            "money may have moved, and Homeward is finding out; ask again with this key",
        )
    } else {
        Refusal::new(Reason::Processing, "the command is still running; ask again with this key")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_name_of_a_command_never_changes() {
        let order = "01900000-0000-7af5-8000-000000000000".parse().unwrap();
        let stored = |operation| Key { tenant: "acme".into(), operation, text: "k".into() }.to_string();
        assert_eq!(stored(Operation::Create), "acme\tcreate\tk");
        assert_eq!(stored(Operation::Cancel(order)), "acme\tcancel:01900000-0000-7af5-8000-000000000000\tk");
        assert_eq!(stored(Operation::SetStatus(order)), "acme\tstatus:01900000-0000-7af5-8000-000000000000\tk");
        let names = Operation::all_on(order).map(Operation::name);
        assert_eq!(names, ["cancel", "status", "refund", "capture", "amend"]);
        // From `sha256sum`.
        let refund = Key { tenant: "acme".into(), operation: Operation::Refund(order), text: "k".into() };
        assert_eq!(refund.refund_id(), "rf_431dfd8f582b70182d911bdb");
    }
}
