//! Migrations and their indexes, by a node as it starts, or by a job.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use homeward_runtime::{Pass, Worker};
use tokio::time::{Instant, sleep};

use super::Upgrade;
use crate::store::{self, Database, Hosts, StoreError, schema::Attempt};

/// Each try holds up the writers for a moment.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Applies this release's migrations, builds their indexes, and returns the schema's version.
///
/// It waits up to `patience` for other sessions' locks, and tells `waiting` why. An index takes as long as it takes.
pub async fn migrate(database_url: &str, patience: Duration, mut waiting: impl FnMut(&str)) -> anyhow::Result<u32> {
    let (hosts, start) = (Hosts::parse(database_url)?, Instant::now());
    let mut said = String::new();
    loop {
        let why = match store::schema::migrate(&hosts).await.map_err(in_words)? {
            Attempt::MustWait(why) if start.elapsed() >= patience => bail!("{why}. It is safe to run this again"),
            Attempt::MustWait(why) => why,
            Attempt::Done(version) => match store::indexes::build_missing(&hosts).await {
                Ok(true) => return Ok(version),
                Ok(false) => "another session is building the indexes".to_owned(),
                Err(error) => return Err(in_words(error).context("cannot build an index")),
            },
        };
        if why != said {
            waiting(&why);
            said = why;
        }
        sleep(TRY_AGAIN_AFTER).await;
    }
}

fn in_words(error: StoreError) -> anyhow::Error {
    anyhow!(error.cause())
}

/// Fails, saying why, until the database has every migration of this release.
pub(crate) async fn prepare_schema(database: &Database, may_migrate: bool) -> Result<(), StoreError> {
    if store::schema::is_migrated(&mut database.monitor_connection().await?).await? {
        return Ok(());
    }
    if !may_migrate {
        return Err(StoreError::Unavailable("it lacks a migration of this release; run `homeward migrate`".to_owned()));
    }
    match Box::pin(store::schema::migrate(database.hosts())).await? {
        Attempt::Done(_) => Ok(()),
        Attempt::MustWait(why) => Err(StoreError::Unavailable(why)),
    }
}

/// A node serves meanwhile: only features of the next level may need a new index.
pub(super) struct IndexBuilder(pub(super) Upgrade);

impl Worker for IndexBuilder {
    const NAME: &str = "index builder";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Upgrade { database, membership, .. } = &self.0;
        if !membership.lacks_indexes() {
            return self.0.note(Self::NAME, Ok(membership.rest().await));
        }
        let built = store::indexes::build_missing(database.hosts()).await.context("cannot build an index");
        self.0.note(Self::NAME, built.map(|_| Pass::IdleFor(TRY_AGAIN_AFTER)))
    }
}
