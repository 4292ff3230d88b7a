//! The region node: the only writer of a region's Postgres.
//!
//! It executes calls that arrive on its peer port, and only for slots that its database serves. Its public port is a
//! gateway like the router's. Nothing that matters is kept in memory, so a region may run any number of nodes.
//!
//! Dependencies point one way: `peer` and the workers, then the use cases, then `store`, `provider` and `transports`, then `domain`.

mod audit;
mod commands;
mod declined;
mod domain;
mod fenced;
mod ids;
mod inspection;
mod intake;
mod letters;
mod membership;
mod messaging;
mod metrics;
mod moves;
mod orders;
mod outbox;
mod peer;
mod provider;
mod recent_calls;
mod replays;
mod settings;
mod store;
mod traffic;
mod transports;
mod upgrade;

use std::sync::Arc;

use homeward_client::Homes;
use homeward_runtime::{Lifecycle, Listener, PeerRole, Port};

use crate::{
    commands::Commands,
    membership::{Membership, Monitor, SelfCheck},
    messaging::Messaging,
    moves::Moves,
    orders::{Orders, Sweeper},
    peer::Dispatcher,
    recent_calls::CallLog,
    store::Database,
    upgrade::Upgrade,
};
pub use crate::{
    inspection::{Finding, Severity, examine_database, verify_backup},
    settings::Settings,
    upgrade::migrate,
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
    let orders = Orders::start(membership.region(), database.clone(), settings.key_retention, &background);
    let moves = Moves::start(database.clone(), homes.clone(), membership.clone(), settings.freeze_timeout, &background);
    let commands = Commands::start(
        &settings.payments,
        settings.key_retention,
        database.clone(),
        homes.clone(),
        membership.clone(),
        drivers,
    )?;
    let messaging = Messaging::start(settings.messages, database.clone(), homes.clone(), membership.clone(), &public)?;
    background.drive(Monitor(membership.clone()));
    background.drive(SelfCheck::new(membership.clone()));
    let (all_else_has_stopped, leaving) = (last.child_token(), membership.clone());
    last.spawn(async move {
        all_else_has_stopped.cancelled().await;
        leaving.end_life().await;
    });
    background.drive(Sweeper::new(database.clone(), membership.clone(), settings.key_retention));
    metrics::start(database.clone(), membership.clone());

    let routes = peer::routes(
        Dispatcher {
            database,
            membership: membership.clone(),
            orders,
            commands,
            moves,
            messaging,
            calls: CallLog::default(),
            upgrade,
        },
        security.clone(),
        peers.clone(),
    );
    Listener::bind(Port::Peer, settings.peer_listen, &security).await?.serve(routes, &peers);
    homeward_gateway::serve(&settings.gateway, homes, &public).await?;
    lifecycle.run(move || membership.check_ready()).await
}
