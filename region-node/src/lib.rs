//! The region node: the only writer of a region's Postgres.
//!
//! It executes calls that arrive on its peer port, and only for slots that its database serves. Its public port is a
//! gateway like the router's. Nothing that matters is kept in memory, so a region may run any number of nodes.
//!
//! Dependencies point one way, from the top of this list to its end:
//!
//! - `peer` takes each call to its use case.
//! - `commands` runs orders, payments and claims, and `messaging` sends events and takes commands from a queue.
//! - `removal` erases customers, and deletes what is past its retention.
//! - `ownership` knows which slots are served here, and moves them.
//! - `store` has all the SQL.
//! - `domain` has the rules, and does no I/O.

mod call;
mod commands;
mod domain;
mod inspection;
mod messaging;
mod metrics;
mod ownership;
mod peer;
mod removal;
mod settings;
mod store;

use std::sync::Arc;

use anyhow::anyhow;
use homeward_client::Homes;
use homeward_runtime::{Lifecycle, Listener, PeerRole, Port};

use crate::{
    commands::{Claims, Commands, Queries},
    ownership::{
        membership::{Membership, Monitor, SelfCheck, WriteCheck},
        moves::Moves,
        upgrade::Upgrade,
    },
    peer::{CallLog, Dispatcher, Routers},
    settings::CommandSettings,
    store::Database,
};
pub use crate::{
    inspection::{Finding, Severity, examine_database, verify_backup},
    ownership::upgrade::migrate,
    settings::Settings,
};

/// Serves until SIGINT or SIGTERM. It starts even while Postgres is down, and says so to whoever asks.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let mut lifecycle = Lifecycle::start(settings.process, PeerRole::Node, &settings.cluster.region).await?;
    let security = lifecycle.security();
    let [last, background, drivers, peers, public] = [(); 5].map(|()| lifecycle.stage());

    let database = Database::new(&settings.database)?;
    let homes = Homes::start(settings.cluster, security.clone(), background.clone());
    let may_migrate = !settings.database.skip_migrations;
    let membership = Arc::new(Membership::new(database.clone(), homes.clone(), settings.spare, may_migrate));
    let upgrade = Upgrade::start(database.clone(), membership.clone(), may_migrate, &background);
    let moves = Moves::start(database.clone(), homes.clone(), membership.clone(), settings.freeze_timeout, &background);
    let engine = CommandSettings { payments: &settings.payments, key_retention: settings.key_retention };
    let commands = Commands::start(engine, database.clone(), homes.clone(), membership.clone(), drivers, &background)?;
    let claims = Claims::start(engine.key_retention, database.clone(), membership.clone(), &background);
    if let Some(url) = &settings.messages.command_queue {
        homeward_gateway::check_queue_url(url).map_err(|fault| anyhow!("`command_queue` {fault}"))?;
    }
    let (outbox, letters, replays) = messaging::start(&settings.messages, &database, &homes, &membership, &public)?;
    let erasures = removal::start(&settings.retention, &database, &homes, &membership, &background);
    commands.serve_provider_webhook(&settings.payments, &security, &public).await?;
    background.drive(Monitor(membership.clone()));
    background.drive(SelfCheck::new(membership.clone()));
    background.drive(WriteCheck(membership.clone()));
    let (all_else_has_stopped, leaving) = (last.child_token(), membership.clone());
    last.spawn(async move {
        all_else_has_stopped.cancelled().await;
        leaving.end_life().await;
    });
    metrics::start(database.clone(), membership.clone());

    let routes = peer::routes(
        Dispatcher {
            queries: Queries { membership: membership.clone(), database: database.clone() },
            database,
            membership: membership.clone(),
            commands,
            claims,
            outbox,
            letters,
            replays,
            erasures,
            moves,
            calls: CallLog::default(),
            routers: Routers::default(),
            upgrade,
        },
        security.clone(),
        peers.clone(),
    );
    Listener::bind(Port::Peer, settings.peer_listen, &security).await?.serve(routes, &peers);
    homeward_gateway::serve(&settings.gateway, homes, &public).await?;
    lifecycle.run(move || membership.check_ready().and_then(|()| membership.write_problem().map_or(Ok(()), Err))).await
}
