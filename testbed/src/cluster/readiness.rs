//! Waiting until members answer, and initialising the cluster.

use std::time::Duration;

use anyhow::{Context, ensure};
use homeward_proto::{
    Reason, Refusal,
    admin::{
        FinishUpgradeRequest, GetStatusRequest, GetStatusResponse, GetUpgradeRequest, InitClusterRequest, RegionSpec,
        admin_service_client::AdminServiceClient,
    },
};
use homeward_runtime::Authorized;

use super::{ACTOR, LocalCluster, Member, REGIONS, wait::wait_for};

/// Allows for Postgres replaying its whole log after a crash.
const READY_WITHIN: Duration = Duration::from_secs(120);
/// Postgres refuses to start until the backends of a killed server have noticed and left.
const ORPHANS_LEAVE_WITHIN: Duration = Duration::from_secs(10);

impl LocalCluster {
    /// Waits until every router and node can use every node, apart from those of wiped regions and stopped sites.
    pub async fn wait_until_healthy(&self) -> anyhow::Result<()> {
        let servers: Vec<_> = self.layout.servers().filter(|server| !self.held_down.lock().contains(server)).collect();
        for server in servers {
            let healthy = || async { self.check_view(&self.status(server).await?) };
            self.wait_while_alive(healthy).await.with_context(|| format!("{server} is not ready"))?;
        }
        Ok(())
    }

    /// The cluster as one router or node sees it.
    pub async fn status(&self, server: Member) -> anyhow::Result<GetStatusResponse> {
        Ok(self.admin(server)?.get_status(GetStatusRequest {}).await?.into_inner())
    }

    /// The regions, as `InitCluster` takes them.
    pub fn region_specs(&self) -> Vec<RegionSpec> {
        let spec = |region: &str| RegionSpec {
            name: region.to_owned(),
            addresses: self.layout.peer_addresses(region).iter().map(ToString::to_string).collect(),
            weight: None,
        };
        REGIONS.map(spec).into()
    }

    /// Starts a member unless it runs, and waits until it answers.
    pub(super) async fn bring_up(&self, member: Member) -> anyhow::Result<()> {
        let process = self.process(member)?;
        let attempt = || async {
            process.spawn()?;
            let answered = wait_for(READY_WITHIN, || async {
                process.check_alive()?;
                Ok(match member {
                    _ if member.is_postgres() => self.databases[&member].connect().await.map(drop),
                    server => self.status(server).await.map(drop),
                })
            });
            match answered.await {
                Ok(answer) => {
                    answer.map(Ok).with_context(|| format!("{member} does not answer. {}", process.end_of_log()))
                }
                Err(death) => Ok(Err(death)),
            }
        };
        wait_for(if member.is_postgres() { ORPHANS_LEAVE_WITHIN } else { Duration::ZERO }, attempt).await?
    }

    /// Returns the regions that cannot be part of the cluster, because their database is not the one that it knows.
    pub(super) async fn initialise(&self) -> anyhow::Result<Vec<&'static str>> {
        let init = || async {
            let request = InitClusterRequest { regions: self.region_specs(), ..InitClusterRequest::default() };
            let Err(status) = self.admin(Member::Router(REGIONS[0]))?.init_cluster(request).await else {
                return Ok(None);
            };
            let conflict = Refusal::from_status(&status).filter(|refusal| refusal.reason() == Reason::ClusterConflict);
            conflict.map(Some).with_context(|| status.message().to_owned())
        };
        let Some(conflict) = self.wait_while_alive(init).await.context("cannot initialise the cluster")? else {
            return Ok(Vec::new());
        };
        let mut wiped = Vec::new();
        for region in REGIONS {
            if !self.wait_while_alive(|| self.is_active(region)).await? {
                wiped.push(region);
            }
        }
        ensure!((1..REGIONS.len()).contains(&wiped.len()), "cannot initialise the cluster: {conflict}");
        Ok(wiped)
    }

    /// Returns once the backfills are done.
    pub(super) async fn finish_upgrade(&self) -> anyhow::Result<()> {
        let finish = || async {
            let mut admin = self.admin(Member::Router(REGIONS[0]))?;
            let upgrade = admin.get_upgrade(GetUpgradeRequest {}).await?.into_inner();
            if upgrade.level < upgrade.newest_level && upgrade.blockers.is_empty() {
                admin.finish_upgrade(FinishUpgradeRequest::default()).await?;
            }
            ensure!(upgrade.done, "{}", upgrade.blockers.first().map_or("its backfills are still running", |why| why));
            Ok(())
        };
        self.wait_while_alive(finish)
            .await
            .context("cannot finish the upgrade of the data; starting again goes on with it")
    }

    async fn is_active(&self, region: &str) -> anyhow::Result<bool> {
        let database = self.connect_to_database(region).await?;
        Ok(database.query_one("select active from membership", &[]).await?.try_get(0)?)
    }

    fn check_view(&self, status: &GetStatusResponse) -> anyhow::Result<()> {
        ensure!(!status.cluster_id.is_empty(), "it has not found the cluster");
        for region in status.regions.iter().filter(|region| !self.wiped_regions.contains(&region.name.as_str())) {
            let members = self.layout.nodes(self.region_named(&region.name)?);
            for (node, _) in
                region.nodes.iter().zip(members).filter(|(_, member)| !self.held_down.lock().contains(member))
            {
                ensure!(node.healthy, "it cannot use {} in region {}: {}", node.address, region.name, node.problem);
            }
        }
        Ok(())
    }

    /// Repeats `attempt` until it succeeds, and gives up at once if a member dies.
    async fn wait_while_alive<T, Attempt>(&self, attempt: impl Fn() -> Attempt) -> anyhow::Result<T>
    where
        Attempt: Future<Output = anyhow::Result<T>>,
    {
        let checked_attempt = || async {
            let is_wanted = |(member, _): &(&Member, _)| !self.held_down.lock().contains(member);
            self.processes.iter().filter(is_wanted).try_for_each(|(_, process)| process.check_alive())?;
            Ok(attempt().await)
        };
        wait_for(READY_WITHIN, checked_attempt).await?
    }

    fn admin(&self, server: Member) -> anyhow::Result<AdminServiceClient<Authorized>> {
        self.file().admin(&self.layout.address(server).to_string(), ACTOR)
    }
}
