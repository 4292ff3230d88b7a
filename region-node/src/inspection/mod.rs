//! Looking at a database without running a node on it. Nothing here stores anything or calls a peer.

mod backup;
mod doctor;

use serde::Serialize;

pub use self::{backup::verify_backup, doctor::examine_database};
use crate::store::StoreError;

/// The result of one check.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Failure,
}

impl Finding {
    fn new(check: &'static str, (severity, message): (Severity, impl Into<String>)) -> Self {
        Self { check, severity, message: message.into() }
    }

    fn of_error(check: &'static str, error: StoreError) -> Self {
        Self::new(check, (Severity::Failure, error.cause()))
    }
}
