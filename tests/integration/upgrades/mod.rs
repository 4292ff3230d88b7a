//! The two promises: what worked with a release goes on working, and its data goes on opening.

mod backfills;
mod job;
mod mixed;
mod newer;
mod recording;
mod release_1;

use std::{env, path::PathBuf};

use crate::harness::{TestCluster, eventually};

/// A file of release 1, such as its `homeward`.
fn of_release_1(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("RELEASE_1").expect("scripts/upgrade-test builds release 1, and names it")).join(name)
}

impl TestCluster {
    /// Until exactly so many things are in the way of the upgrade, and one of them says `cause`.
    async fn wait_for_upgrade_blockers(&self, count: usize, cause: &str) {
        eventually(&format!("{count} blockers say {cause:?}"), async || {
            let blockers = &self.operate("upgrade status").await["blockers"];
            blockers.as_array().unwrap().len() == count && blockers.to_string().contains(cause)
        })
        .await;
    }

    /// What a later release's migration would do. Each order counts how often the backfill has met it.
    async fn add_backfill(&self, region: &str, before_each_row: &str) {
        let migration = format!(
            "alter table orders add column fills integer not null default 0;
            create table pause ();
            create function filled(its_slot smallint, fills integer) returns integer language plpgsql as
                $$ begin {before_each_row}; return fills + 1; end $$;
            insert into wanted_indexes values ('orders by fills', 'on orders (fills)');
            insert into backfills values ('count', 2, 'orders', 'fills = filled(slot, fills)', 'true')"
        );
        self.execute(region, &migration).await;
    }
}
