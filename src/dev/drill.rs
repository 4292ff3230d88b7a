//! Losing a region of the local cluster that is running, and failing over.

use std::path::Path;

use anyhow::Context;
use homeward_testbed::{ClusterFile, cluster::Request};

use crate::output::print;

#[derive(clap::Subcommand)]
pub(super) enum Drill {
    /// Kill every process that runs in a region, and leave them dead
    StopRegion {
        /// The region's name
        region: String,
    },
    /// Start them again. A primary that was replaced meanwhile stays deposed
    StartRegion {
        /// The region's name
        region: String,
    },
    /// Do what Patroni would: detach a region's standbys, promote the more advanced, and let the other follow it
    Promote {
        /// The region's name
        region: String,
    },
}

impl Drill {
    pub(super) async fn run(self, dir: &Path) -> anyhow::Result<()> {
        let cluster = ClusterFile::read(&dir.join(ClusterFile::NAME))
            .context("found no local cluster; start `homeward dev`, or pass --dir")?;
        print(match self {
            Self::StopRegion { region } => {
                cluster.ask(&Request::StopSite(region)).await.map(|_| "Its processes are dead.".to_owned())
            }
            Self::StartRegion { region } => {
                cluster.ask(&Request::StartSite(region)).await.map(|_| "Its processes run.".to_owned())
            }
            Self::Promote { region } => {
                cluster.ask(&Request::Promote(region)).await.map(|standby| format!("{standby} is the primary now."))
            }
        }?)
    }
}
