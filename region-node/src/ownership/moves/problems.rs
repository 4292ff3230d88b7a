use homeward_runtime::{Pass, Worker};

use crate::store::{self, Database};

/// Stores a worker's failures where `homeward rebalance status` finds them, and takes them back when it recovers.
pub(super) struct Reporting<W> {
    worker: W,
    database: Database,
    has_reported: bool,
}

impl<W> Reporting<W> {
    pub(super) fn new(worker: W, database: &Database) -> Self {
        Self { worker, database: database.clone(), has_reported: false }
    }
}

impl<W: Worker> Worker for Reporting<W> {
    const NAME: &str = W::NAME;

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let result = self.worker.run_once().await;
        if result.is_err() || self.has_reported {
            let problem = result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
            store::mover::set_problem(&mut self.database.move_connection().await?, W::NAME, &problem).await?;
            self.has_reported = result.is_err();
        }
        result
    }
}
