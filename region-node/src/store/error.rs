use deadpool::managed::{PoolError, TimeoutType};
use homeward_proto::{levels::RELEASE, strict::Unreadable};
use homeward_runtime::error_chain;
use tokio::time::error::Elapsed;
use tokio_postgres::error::SqlState;

/// Sorted by what to do next.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    /// Retry later. A write may or may not have committed.
    #[error("its database cannot be used: {0}")]
    Unavailable(String),
    /// Nothing ran.
    #[error("every database connection is in use")]
    Busy,
    /// Nothing ran, because a queue is full or too slow.
    #[error("{0}")]
    Shed(&'static str),
    /// Another transaction held a lock for too long. Nothing committed.
    #[error("a lock was held for too long")]
    Contended,
    /// The data or the statement is at fault. Nothing committed.
    #[error("the database refused a statement: {0}")]
    Rejected(String),
    /// Nothing committed.
    #[error("the request has text that the home's database cannot store, because its encoding is not UTF8")]
    Unstorable,
    /// Nothing is done with the row, and a node of a later release can take the call.
    #[error("its database holds {0}, which release {RELEASE} does not know")]
    Newer(String),
}

impl StoreError {
    /// For someone who has named the database, and need not hear whose it is.
    pub(crate) fn cause(self) -> String {
        match self {
            Self::Unavailable(why) | Self::Rejected(why) => why,
            other => other.to_string(),
        }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&tokio_postgres::Error> for StoreError {
    fn from(error: &tokio_postgres::Error) -> Self {
        let Some(cause) = error.as_db_error() else { return Self::Unavailable(error_chain(error)) };
        let code = cause.code();
        // The message alone: the detail can quote a caller's data.
        let text = format!("{} ({})", cause.message(), code.code());
        if [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(code) {
            Self::Contended
        } else if *code == SqlState::UNTRANSLATABLE_CHARACTER {
            Self::Unstorable
        } else if ["22", "23", "54", "P0"].iter().any(|class| code.code().starts_with(class)) {
            // Bad data, a broken constraint, a limit, or an error raised by a function.
            Self::Rejected(text)
        } else {
            Self::Unavailable(text)
        }
    }
}

impl From<PoolError<StoreError>> for StoreError {
    fn from(error: PoolError<StoreError>) -> Self {
        match error {
            PoolError::Timeout(TimeoutType::Wait) => Self::Busy,
            PoolError::Backend(error) => error,
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<Elapsed> for StoreError {
    fn from(_: Elapsed) -> Self {
        Self::Unavailable("no answer in time".to_owned())
    }
}

impl From<Unreadable> for StoreError {
    fn from(error: Unreadable) -> Self {
        match error {
            Unreadable::Damaged(error) => Self::Rejected(format!("a stored message is damaged: {error}")),
            Unreadable::Unknown(unknown) => Self::Newer(format!("a message with {unknown}")),
        }
    }
}
