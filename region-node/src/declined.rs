use std::fmt;

use homeward_proto::{Reason, Refusal, Reply, peer::NotHome};

use crate::store::StoreError;

/// Why a node gave no result: the caller should hear a refusal, or the call belongs elsewhere.
#[derive(Debug)]
pub(crate) enum Declined {
    Refused(Refusal),
    NotHome(NotHome),
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::NotHome(redirect) => write!(f, "slot {} is not served here", redirect.slot),
        }
    }
}

impl From<Refusal> for Declined {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<NotHome> for Declined {
    fn from(redirect: NotHome) -> Self {
        Self::NotHome(redirect)
    }
}

impl From<StoreError> for Declined {
    fn from(error: StoreError) -> Self {
        Self::Refused(match error {
            StoreError::Unavailable(_) | StoreError::Newer(_) => {
                Refusal::new(Reason::HomeUnavailable, error.to_string())
            }
            StoreError::Busy => Refusal::new(Reason::Overloaded, error.to_string()),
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

impl From<Declined> for Reply {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Refused(refusal) => refusal.into(),
            Declined::NotHome(redirect) => Self::NotHome(redirect.into()),
        }
    }
}
