//! The stateless router: the public services over links to every region, with no storage of its own.
//!
//! It can be killed, copied or wrong about ownership at no cost but a retry.

use homeward_client::{ClusterSettings, Homes};
use homeward_gateway::GatewaySettings;
use homeward_runtime::{Lifecycle, PeerRole, ProcessSettings};

#[derive(Debug, clap::Args)]
pub struct Settings {
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    gateway: GatewaySettings,
    #[command(flatten)]
    pub process: ProcessSettings,
}

/// Serves until SIGINT or SIGTERM.
pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    anyhow::ensure!(!settings.cluster.addresses().is_empty(), "a router needs at least one `seed` to find its cluster");
    let mut lifecycle = Lifecycle::start(settings.process, PeerRole::Router, &settings.cluster.region).await?;
    settings.cluster.public_port = settings.gateway.listen.port();
    let homes = Homes::start(settings.cluster, lifecycle.security(), lifecycle.stage());
    let (last_words, leaving) = (lifecycle.stage(), homes.clone());
    let stopped = last_words.child_token().cancelled_owned();
    last_words.spawn(async move {
        stopped.await;
        leaving.say_goodbye().await;
    });
    homeward_gateway::serve(&settings.gateway, homes.clone(), &lifecycle.stage()).await?;
    lifecycle.run(move || homes.check_reaches_any()).await
}
