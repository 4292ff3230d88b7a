//! What every peer call has in common: who makes it, how it can fail, and the ids that it names.

use std::fmt;

use homeward_placement::{Id, IdKind};
use homeward_proto::{Reason, Refusal, Reply, peer::NotHome};
use tokio::time::Instant;

use crate::store::StoreError;

/// Who asks, and for how long they will wait.
#[derive(Clone, Copy)]
pub(crate) struct CallContext<'a> {
    pub(crate) actor: &'a str,
    pub(crate) deadline: Instant,
}

/// Why a node gave no result: the caller should hear a refusal, or the call belongs elsewhere.
#[derive(Debug)]
pub(crate) enum CallError {
    Refused(Refusal),
    NotHome(NotHome),
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::NotHome(redirect) => write!(f, "slot {} is not served here", redirect.slot),
        }
    }
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<NotHome> for CallError {
    fn from(redirect: NotHome) -> Self {
        Self::NotHome(redirect)
    }
}

impl From<StoreError> for CallError {
    fn from(error: StoreError) -> Self {
        Self::Refused(match error {
            StoreError::Unavailable(_) | StoreError::Newer(_) => {
                Refusal::new(Reason::HomeUnavailable, error.to_string())
            }
            StoreError::Busy | StoreError::Shed(_) => Refusal::new(Reason::Overloaded, error.to_string()),
            StoreError::Unstorable => Refusal::new(Reason::InvalidRequest, error.to_string()),
            StoreError::Contended => {
                Refusal::new(Reason::Processing, "another transaction is holding what this call needs")
            }
            StoreError::Rejected(_) => {
                tracing::error!(%error, "a call failed");
                Refusal::new(Reason::Internal, "the home's database refused the call; the node's log says why")
            }
        })
    }
}

impl From<CallError> for Reply {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(refusal) => refusal.into(),
            CallError::NotHome(redirect) => Self::NotHome(redirect.into()),
        }
    }
}

pub(crate) fn parse_id<K: IdKind>(text: &str) -> Result<Id<K>, Refusal> {
    text.parse::<Id<K>>().map_err(|error| Refusal::invalid("id", error.to_string()))
}

pub(crate) fn parse_optional_id<K: IdKind>(text: &str) -> Result<Option<Id<K>>, Refusal> {
    Some(text).filter(|text| !text.is_empty()).map(parse_id).transpose()
}
