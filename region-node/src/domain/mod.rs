//! The rules, with no I/O.

mod command;
mod event;
mod failure;
mod fingerprint;
mod key_record;
mod new_order;
pub(crate) mod payment;
mod queued;
pub(crate) mod replay;
mod setup;

pub(crate) use command::{Command, Key, Operation};
pub(crate) use event::Event;
pub(crate) use failure::{Failure, Retries};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use key_record::{KeyRecord, Retained};
pub(crate) use new_order::NewOrder;
pub(crate) use queued::Queued;
pub(crate) use setup::Setup;
