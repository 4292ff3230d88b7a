//! Losing a whole site, and standing in for Patroni. Homeward itself holds no election.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use tokio_postgres::Client;

use super::{LocalCluster, Member, wait::wait_for};
use crate::proxy::Link;

const STEP_WITHIN: Duration = Duration::from_secs(60);

impl LocalCluster {
    /// Kills every process that runs in a region, other regions' standbys and spares too, and leaves them dead.
    pub async fn stop_site(&self, region: &str) -> anyhow::Result<()> {
        try_join_all(self.members_at(region)?.map(|member| self.hold_down(member))).await.map(drop)
    }

    /// A primary that was replaced meanwhile starts as it was, and finds that no standby follows it.
    pub async fn start_site(&self, region: &str) -> anyhow::Result<()> {
        try_join_all(self.members_at(region)?.map(|member| self.start(member))).await.map(drop)
    }

    /// Returns the new primary.
    pub async fn promote(&self, region: &str) -> anyhow::Result<Member> {
        let region = self.region_named(region)?;
        let link = self.network.replication.get(region).context("the region has no standbys; start with --standbys")?;
        ensure!(
            self.primary_of(region) == Member::Postgres(region),
            "region {region} has failed over already, and has one standby left"
        );
        // A commit waited for either one, so only the two together are sure to have them all.
        let connect = |standby| async move {
            anyhow::Ok((
                standby,
                self.databases[&standby].connect().await.with_context(|| format!("{standby} must answer"))?,
            ))
        };
        let standbys = try_join_all(self.layout.standbys(region).map(connect)).await?;

        // From here on, the old primary can acknowledge nothing.
        link.set(Link::Cut);
        let mut positions = Vec::new();
        for (standby, client) in &standbys {
            let position = "select (greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0')::bigint
                where not exists (select from pg_stat_wal_receiver where status = 'streaming')";
            positions.push((first_row(client, position).await.context("a standby does not detach")?, *standby, client));
        }
        let (_, heir, client) = positions.into_iter().max_by_key(|each| each.0).context("there is no standby")?;
        promote_standby(client).await.with_context(|| format!("cannot promote {heir}"))?;

        self.primaries.lock().insert(region, heir);
        link.retarget(self.layout.address(heir));
        link.set(Link::Open);
        self.publish()?;
        let is_followed = "select 0::bigint from pg_stat_replication where state = 'streaming'";
        first_row(client, is_followed).await.context("the other standby does not follow")?;
        Ok(heir)
    }

    /// Gives the primary a new timeline and loses nothing, as when Patroni promotes the same server again, or when
    /// its disk goes to another host.
    pub async fn promote_in_place(&self, region: &str, crashes: bool) -> anyhow::Result<()> {
        let primary = self.primary_of(self.region_named(region)?);
        if crashes { self.hold_down(primary).await } else { self.terminate(primary).await }?;
        self.databases[&primary].make_standby()?;
        self.start(primary).await?;
        let client = self.databases[&primary].connect().await?;
        promote_standby(&client).await.context("cannot promote it")
    }

    /// Kills the primary, and promotes a standby if the region still has two. The old primary then starts again.
    pub(super) async fn crash_and_promote(&self, region: &str) -> anyhow::Result<()> {
        let region = self.region_named(region)?;
        let first = Member::Postgres(region);
        if self.primary_of(region) != first || self.layout.standbys(region).next().is_none() {
            return self.promote_in_place(region, true).await;
        }
        self.hold_down(first).await?;
        self.promote(region).await?;
        self.start(first).await
    }

    fn members_at(&self, region: &str) -> anyhow::Result<impl Iterator<Item = Member>> {
        let (site, layout) = (self.region_named(region)?, self.layout);
        Ok(layout.members().filter(move |&member| layout.site_of(member) == site))
    }
}

/// Makes the server a primary, and waits until it is one.
pub async fn promote_standby(standby: &Client) -> anyhow::Result<()> {
    // A `pg_promote` that waits holds a snapshot, which can block the very replay that it waits for.
    standby.batch_execute("select pg_promote(wait => false)").await?;
    first_row(standby, "select 0::bigint where not pg_is_in_recovery()").await.map(drop)
}

/// Repeats a query of one number until it has a row.
async fn first_row(client: &Client, query: &str) -> anyhow::Result<i64> {
    let attempt =
        || async { Ok(client.query(query, &[]).await?.first().map(|row| row.get(0)).context("no answer in time")) };
    wait_for(STEP_WITHIN, attempt).await?
}
