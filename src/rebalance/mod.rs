//! `homeward rebalance`.

mod edit;
mod progress;

use homeward_proto::admin::{Abort, GetRebalanceRequest, Pin, Weights, change_topology_request::Change};

pub(crate) use self::{
    edit::{Edit, Moving},
    progress::rows_in_words,
};
use crate::{init::parse_weight, remote::Remote};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// A region's new share of the slots; others keep theirs, which is 1 at first. Zero drains a region
    #[arg(long, value_name = "REGION=WEIGHT", value_delimiter = ',', num_args = 1.., value_parser = parse_weight)]
    weight: Vec<(String, f64)>,
    #[command(flatten)]
    moving: Moving,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show what is left to move, and what is in the way
    Status {
        /// Follow the moves until they are done
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        remote: Remote,
    },
    /// Stop moving slots. Copies under way are given up; every slot stays served
    Pause(Edit),
    /// Go on after a pause
    Resume(Edit),
    /// Give up the remaining moves, by wanting every slot where it is now
    Abort(Edit),
    /// Move one slot to a region, and keep it there whatever the weights
    Pin {
        /// The slot, from 0 to 4095
        slot: u32,
        /// The region's name
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        region: String,
        #[command(flatten)]
        moving: Moving,
    },
    /// Let a pinned slot go to the region that the weights choose
    Unpin {
        /// The slot, from 0 to 4095
        slot: u32,
        #[command(flatten)]
        moving: Moving,
    },
}

pub(crate) async fn run(Args { command, weight, moving }: Args) -> anyhow::Result<()> {
    let Some(command) = command else {
        let changes: Vec<_> = weight.iter().map(|(region, weight)| format!("{region}={weight}")).collect();
        let intent = match changes.as_slice() {
            [] => "Place the slots by the present weights.".to_owned(),
            changes => format!("Set the weights {}.", changes.join(", ")),
        };
        let weights = Weights { weights: weight.into_iter().collect() };
        anyhow::ensure!(weights.weights.len() == changes.len(), "--weight names a region twice");
        return moving.run(Change::SetWeights(weights), &intent).await;
    };
    match command {
        Command::Status { watch: true, remote } => progress::watch(&remote).await,
        Command::Status { watch: false, remote } => {
            let status = remote.answer(remote.admin().await?.get_rebalance(GetRebalanceRequest {}).await)?;
            remote.show(&status, progress::status_in_words)
        }
        Command::Pause(edit) => edit.run(Change::SetPaused(true), "Pause all moves.").await,
        Command::Resume(edit) => edit.run(Change::SetPaused(false), "Resume the moves.").await,
        Command::Abort(edit) => edit.run(Change::Abort(Abort {}), "Leave every slot where it is now.").await,
        Command::Pin { slot, region, moving } => {
            let intent = format!("Pin slot {slot} to region {region}.");
            moving.run(Change::Pin(Pin { slot, region }), &intent).await
        }
        Command::Unpin { slot, moving } => {
            moving.run(Change::Pin(Pin { slot, region: String::new() }), &format!("Unpin slot {slot}.")).await
        }
    }
}
