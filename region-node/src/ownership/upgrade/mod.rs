//! A region's part in an upgrade: its schema, its indexes, its backfills, and saying how far they have come.
//!
//! The level itself is raised by a topology, and `homeward_proto::levels` decides what each level allows.

mod backfiller;
mod migration;

use std::{collections::BTreeMap, sync::Arc};

use homeward_proto::{
    admin::{RegionUpgrade, Server},
    peer::UpgradeReport,
};
use homeward_runtime::Stage;
use parking_lot::Mutex;

pub use self::migration::migrate;
pub(crate) use self::migration::prepare_schema;
use self::{backfiller::Backfiller, migration::IndexBuilder};
use crate::{
    call::CallError,
    ownership::membership::Membership,
    store::{self, Database},
};

#[derive(Clone)]
pub(crate) struct Upgrade {
    database: Database,
    membership: Arc<Membership>,
    /// By worker. Every node runs the same workers, so any node can tell an operator.
    problems: Arc<Mutex<BTreeMap<&'static str, String>>>,
}

impl Upgrade {
    pub(crate) fn start(database: Database, membership: Arc<Membership>, may_migrate: bool, stage: &Stage) -> Self {
        let upgrade = Self { database, membership, problems: Arc::default() };
        stage.drive(Backfiller::new(upgrade.clone()));
        if may_migrate {
            stage.drive(IndexBuilder(upgrade.clone()));
        }
        upgrade
    }

    pub(crate) async fn report(&self, routers: Vec<Server>) -> Result<UpgradeReport, CallError> {
        let mut connection = self.database.connection().await?;
        let row = store::membership::read(&mut connection, None).await?;
        let region = RegionUpgrade {
            name: self.membership.region().to_owned(),
            level: row.level,
            schema_version: row.schema_version,
            indexes_to_build: store::indexes::missing(&mut connection).await?,
        };
        Ok(UpgradeReport {
            region: Some(region),
            older_nodes: store::history::older_nodes(&mut connection).await?,
            backfills: store::backfills::progress(&mut connection).await?,
            routers,
            problems: self.problems.lock().values().cloned().collect(),
        })
    }

    /// Keeps a worker's failure for the report, until its next success.
    fn note<T>(&self, worker: &'static str, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        match &outcome {
            Ok(_) => self.problems.lock().remove(worker),
            Err(error) => self.problems.lock().insert(worker, format!("{error:#}")),
        };
        outcome
    }
}
