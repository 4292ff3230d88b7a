//! Holding a commit at a chosen step, without any switch in the servers.

use super::{TestCluster, eventually};

impl TestCluster {
    /// Holds the commit of every new order in the region.
    pub(crate) async fn hold_orders_in(&self, region: &str) {
        let hold = "create table hold (); insert into hold default values;
            create function hold() returns trigger language plpgsql as
                $$ begin while exists (select from hold) loop perform pg_sleep(0.02); end loop; return null; end $$;
            create constraint trigger hold after insert on orders initially deferred for each row execute function hold()";
        self.execute(region, hold).await;
    }

    pub(crate) async fn release_orders_in(&self, region: &str) {
        self.execute(region, "delete from hold").await;
    }

    pub(crate) async fn wait_until_held(&self, region: &str) {
        eventually("a commit is held", async || {
            self.count_in(region, "pg_stat_activity where wait_event = 'PgSleep'").await > 0
        })
        .await;
    }
}

/// Holds the commit that takes a slot to a phase, until it is opened.
pub(crate) struct Gate<'a> {
    cluster: &'a TestCluster,
    region: &'a str,
}

impl<'a> Gate<'a> {
    /// `step` is a phase, or "chunk" for the commit of any chunk but the last.
    pub(crate) async fn before(cluster: &'a TestCluster, region: &'a str, step: &str) -> Self {
        let install = "
            create table gate (step text primary key);
            create function wait_at_gate() returns trigger language plpgsql as $$ begin
                while exists (select from gate where step = case when new.next_chunk > 0 then 'chunk' else new.phase end)
                loop perform pg_sleep(0.02); end loop;
                return null;
            end $$;
            create constraint trigger gate after update on slots initially deferred
            for each row execute function wait_at_gate();";
        if cluster.count_in(region, "pg_tables where tablename = 'gate'").await == 0 {
            cluster.execute(region, install).await;
        }
        cluster.execute(region, &format!("insert into gate values ('{step}')")).await;
        Self { cluster, region }
    }

    pub(crate) async fn reached(&self) {
        self.cluster.wait_until_held(self.region).await;
    }

    pub(crate) async fn open(self) {
        self.cluster.execute(self.region, "delete from gate").await;
    }
}
