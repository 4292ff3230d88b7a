//! The peer port, where every call that this node executes arrives, even from its own gateway.

mod admin_requests;
mod audit;
mod dispatch;
mod exchange;
mod recent_calls;
mod routers;

pub(crate) use self::{dispatch::Dispatcher, exchange::routes, recent_calls::CallLog, routers::Routers};
