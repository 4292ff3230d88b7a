//! `homeward region`.

use homeward_proto::admin::{
    AcceptLossRequest, AcceptLossResponse, GetStatusRequest, RegionSpec, RegionStatus, Weights,
    change_topology_request::Change,
};

use crate::{
    input::Irreversible,
    output::table,
    rebalance::{Edit, Moving},
    remote::Remote,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a region whose nodes run on an empty database, and move its share of the slots to it
    Add {
        #[command(flatten)]
        nodes: Nodes,
        /// Its share of the slots, relative to the others
        #[arg(long, default_value_t = 1.0)]
        weight: f64,
        #[command(flatten)]
        moving: Moving,
    },
    /// Set a region's weight to zero, and move all its slots to the others
    Drain {
        /// The region's name
        name: String,
        #[command(flatten)]
        moving: Moving,
    },
    /// Take a drained region out of the topology
    Remove {
        /// The region's name
        name: String,
        #[command(flatten)]
        edit: Edit,
    },
    /// Go on without data that a region has lost. What was lost can then run twice
    AcceptLoss {
        /// The region's name
        name: String,
        #[command(flatten)]
        step: Irreversible,
        #[command(flatten)]
        remote: Remote,
    },
    /// Replace the addresses of a region's nodes
    SetAddresses {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        edit: Edit,
    },
    /// List the regions with their weights, slots and addresses
    List {
        #[command(flatten)]
        remote: Remote,
    },
}

#[derive(clap::Args)]
pub(crate) struct Nodes {
    /// The region's name
    name: String,
    /// A node's peer address; repeat for every node
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', required = true)]
    address: Vec<String>,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { nodes: Nodes { name, address }, weight, moving } => {
            let intent = format!("Add region {name} at {}, with weight {weight}.", address.join(", "));
            moving.run(Change::AddRegion(RegionSpec { name, addresses: address, weight: Some(weight) }), &intent).await
        }
        Command::Drain { name, moving } => {
            let intent = format!("Drain region {name}.");
            moving.run(Change::SetWeights(Weights { weights: [(name, 0.0)].into() }), &intent).await
        }
        Command::Remove { name, edit } => {
            let intent = format!("Remove region {name}, which owns nothing.");
            edit.run(Change::RemoveRegion(name), &intent).await
        }
        Command::AcceptLoss { name, step, remote } => {
            let (mut admin, request) = (
                remote.admin().await?,
                AcceptLossRequest { region: name, reason: step.reason(), ..Default::default() },
            );
            // Without a kind of loss, it only returns the plan.
            let plan = remote.answer(admin.accept_loss(request.clone()).await)?;
            if step.dry_run {
                return remote.show(&plan, |plan| Irreversible::only_planned(&loss_in_words(plan)));
            }
            step.consent.ask(&loss_in_words(&plan), "Accept this loss?")?;
            let accepted = remote.answer(admin.accept_loss(AcceptLossRequest { kind: plan.kind, ..request }).await)?;
            remote.show(&accepted, |_| "Accepted. Run `homeward verify` and `homeward reconcile report`.".to_owned())
        }
        Command::SetAddresses { nodes: Nodes { name, address }, edit } => {
            let intent = format!("Reach region {name} at {}.", address.join(", "));
            edit.run(Change::SetAddresses(RegionSpec { name, addresses: address, weight: None }), &intent).await
        }
        Command::List { remote } => {
            let status = remote.answer(remote.admin().await?.get_status(GetStatusRequest {}).await)?;
            let row = |region: &RegionStatus| {
                let health = if region.healthy { "up" } else { "DOWN" };
                let RegionStatus { name, weight, slots_owned, slots_wanted, addresses, .. } = region;
                [
                    name.clone(),
                    health.to_owned(),
                    weight.to_string(),
                    slots_owned.to_string(),
                    slots_wanted.to_string(),
                    addresses.join(", "),
                ]
            };
            let header = ["REGION", "HEALTH", "WEIGHT", "OWNED", "WANTED", "ADDRESSES"];
            remote.show(&status, |status| table(&header, status.regions.iter().map(row)))
        }
    }
}

fn loss_in_words(plan: &AcceptLossResponse) -> String {
    let new_owners = table(
        &["SLOTS", "THEN SERVED BY"],
        plan.moves.iter().map(|each| [each.slots.len().to_string(), each.target.clone()]),
    );
    format!("{}\n\n{new_owners}", plan.consequences.join("\n"))
}
