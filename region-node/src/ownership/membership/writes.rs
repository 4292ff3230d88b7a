//! Whether orders can be written. A database that answers may still have a full disk, or a lock on a table.

use std::{sync::Arc, time::Duration};

use homeward_runtime::{Pass, Worker};

use super::Membership;
use crate::store::{self, StoreError};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A batch can also fail for one tenant's row or key. So a failure only prompts a write of this worker's own, which decides.
pub(crate) struct WriteCheck(pub(crate) Arc<Membership>);

impl Worker for WriteCheck {
    const NAME: &str = "check of writes";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let node = &self.0;
        if node.write_problem().is_none() {
            node.database.until_a_write_fails().await;
        }
        let problem = match node.try_to_write().await {
            // A database that is down altogether has a report of its own, and a connection may only have been stale.
            Err(_) if node.refresh().await.is_ok() => node.try_to_write().await.err(),
            _ => None,
        };
        let problem = problem.map(|error| format!("it cannot write orders: {}", error.cause()));
        match (&problem, node.write_problem()) {
            (Some(problem), None) => tracing::error!("{problem}"),
            (None, Some(_)) => tracing::info!("orders can be written again"),
            _ => {}
        }
        *node.write_problem.write() = problem;
        Ok(Pass::IdleFor(CHECK_EVERY))
    }
}

impl Membership {
    pub(crate) fn write_problem(&self) -> Option<String> {
        self.write_problem.read().clone()
    }

    async fn try_to_write(&self) -> Result<(), StoreError> {
        store::save::rehearse(&mut self.database.connection().await?).await
    }
}
