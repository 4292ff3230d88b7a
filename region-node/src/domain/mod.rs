//! The rules, with no I/O.
//!
//! Start with `lifecycle`, which has an order's whole life, with a module for each part. Its functions take a `Command` and one `Observation`, and
//! return a `Decision`. The node carries decisions out, and so does the model in `model`, which checks that no order of
//! events can charge twice.

pub(crate) mod claim;
mod command;
mod decision;
pub(crate) mod erasure;
mod event;
mod failure;
mod fingerprint;
pub(crate) mod health;
mod key;
pub(crate) mod lifecycle;
#[cfg(test)]
mod model;
pub(crate) mod money;
pub(crate) mod payment;
mod queued;
pub(crate) mod replay;
mod request;
mod setup;
pub(crate) mod sighting;

pub(crate) use command::{Command, Saved};
pub(crate) use decision::{Commit, Decision, Effect, Observation};
pub(crate) use event::{Event, trace_id_in};
pub(crate) use failure::{Failure, Retries, Sent};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use key::{Key, KeyRecord, Operation, Retained};
pub(crate) use queued::Queued;
pub(crate) use request::{CommandRequest, Stored, no_such_order};
pub(crate) use setup::Setup;
