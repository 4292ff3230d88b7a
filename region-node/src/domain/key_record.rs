//! What a key that has been seen before answers.

use std::time::SystemTime;

use homeward_placement::OrderId;
use homeward_proto::{
    Reason, Refusal, Violation,
    v1::{KeyState, Order},
};

use super::{Fingerprint, command::still_open};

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
            Some(Retained { fingerprint, .. }) if fingerprint != request.bytes => {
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
