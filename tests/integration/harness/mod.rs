//! A real cluster for each test, and short ways to call it and to look into it.

mod broker;
mod calls;
mod claims;
mod cli;
mod cluster;
mod console;
mod dev;
mod dynamic;
mod examples;
mod fake_sqs;
mod holds;
mod letters;
mod load;
mod metrics;
mod money;
mod moves;
mod nginx;
mod payments;
mod peer;
mod pgbouncer;
mod proxies;
mod sandbox;
mod secure;
mod stray_router;
mod wait;

pub(crate) use broker::{Broker, create_command, envelope};
pub(crate) use calls::{
    TENANT, channel, create, create_in_burst, create_with_retries, fresh_key, in_burst, order_request, refusal,
    with_retries,
};
pub(crate) use claims::{claim_request, complete_request};
pub(crate) use cli::{binary, findings, homeward, homeward_command, json_output, tool};
use cluster::ENTRANCE;
pub(crate) use cluster::TestCluster;
pub(crate) use console::Browser;
pub(crate) use dev::Dev;
pub(crate) use dynamic::call_by_name;
pub(crate) use examples::{examples, last_words};
pub(crate) use holds::Gate;
pub(crate) use letters::text;
pub(crate) use load::{assert_passes_audit, retrying_load, run_until, wait_for_more_orders};
pub(crate) use money::{challenged_request, held_request};
pub(crate) use moves::keys_in;
pub(crate) use nginx::Nginx;
pub(crate) use payments::paid_request;
pub(crate) use peer::peer_call;
pub(crate) use pgbouncer::PgBouncer;
pub(crate) use proxies::{Service, http_client, problem_in};
pub(crate) use sandbox::Sandbox;
pub(crate) use stray_router::StrayRouter;
pub(crate) use wait::eventually;
