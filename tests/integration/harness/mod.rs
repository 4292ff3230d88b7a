//! A real cluster for each test, and short ways to call it and to look into it.

mod broker;
mod calls;
mod cli;
mod cluster;
mod console;
mod dynamic;
mod fake_sqs;
mod holds;
mod letters;
mod load;
mod metrics;
mod moves;
mod payments;
mod peer;
mod pgbouncer;
mod sandbox;
mod secure;
mod stray_router;
mod wait;

pub(crate) use broker::{Broker, create_command, envelope};
pub(crate) use calls::{TENANT, channel, create, create_with_retries, fresh_key, order_request, refusal, with_retries};
pub(crate) use cli::{findings, homeward, homeward_command, json_output, tool};
use cluster::ENTRANCE;
pub(crate) use cluster::TestCluster;
pub(crate) use dynamic::call_by_name;
pub(crate) use holds::Gate;
pub(crate) use letters::text;
pub(crate) use load::{assert_passes_audit, retrying_load, run_until, wait_for_more_orders};
pub(crate) use moves::keys_in;
pub(crate) use payments::paid_request;
pub(crate) use peer::peer_call;
pub(crate) use pgbouncer::PgBouncer;
pub(crate) use sandbox::Sandbox;
pub(crate) use stray_router::StrayRouter;
pub(crate) use wait::eventually;
