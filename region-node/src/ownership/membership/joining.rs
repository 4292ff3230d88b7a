//! How a database becomes part of a cluster: by the first plan, with slots, or later, with none.

use std::time::Duration;

use homeward_proto::{
    Refusal,
    peer::{Describe, Description, Done, Join, Topology},
};

use super::Membership;
use crate::{call::CallError, store};

const REMEMBER_PROBES_FOR: Duration = Duration::from_secs(10);

impl Membership {
    pub(crate) async fn store_plan(&self, plan: Topology) -> Result<Description, CallError> {
        // Peers can know of a cluster only once every region has its plan, so read them in this order.
        let known_cluster = self.known_cluster();
        self.refresh().await?;
        // Only the first topology may hand out slots: by a later one, they could be served elsewhere.
        if self.standing()?.row.topology.is_none() && plan.version == 1 {
            let incarnation = plan.region(self.region()).map_or("", |member| &member.incarnation);
            self.check_invitation(&plan, incarnation, known_cluster)?;
            store::membership::store_plan(&mut self.database.connection().await?, &plan).await?;
        }
        self.refresh().await?;
        Ok(self.describe(Describe::default()).await)
    }

    pub(crate) async fn activate(&self, cluster_id: &str) -> Result<Done, CallError> {
        let mut connection = self.database.connection().await?;
        let plan =
            store::membership::read(&mut connection, None).await?.topology.filter(|plan| plan.cluster_id == cluster_id);
        let plan = plan.ok_or_else(|| self.conflict("has no plan for that cluster"))?;
        connection.begin().await?;
        if store::membership::activate(&mut connection).await? {
            store::slots::create(&mut connection, self.region(), &plan.wanted_homes().collect::<Vec<_>>()).await?;
            store::topologies::append(&mut connection, &plan).await?;
        }
        connection.commit().await?;
        self.refresh().await?;
        Ok(Done {})
    }

    pub(crate) async fn join(&self, Join { topology, incarnation }: Join) -> Result<Done, CallError> {
        let topology = topology.unwrap_or_default();
        self.check_invitation(&topology, &incarnation, self.known_cluster())?;
        let mut connection = self.database.connection().await?;
        connection.begin().await?;
        if store::membership::store_plan(&mut connection, &topology).await? {
            store::membership::activate(&mut connection).await?;
            store::slots::create(&mut connection, self.region(), &[]).await?;
        }
        connection.commit().await?;
        self.refresh().await?;
        self.admit(&topology.cluster_id).map_err(|_| self.conflict("belongs to another cluster"))?;
        Ok(Done {})
    }

    fn check_invitation(
        &self,
        topology: &Topology,
        incarnation: &str,
        known_cluster: Option<String>,
    ) -> Result<(), CallError> {
        let standing = self.standing()?;
        if let Some(why) = standing.server.setup.unfit().filter(|_| standing.row.topology.is_none()) {
            return Err(self.conflict(&format!("cannot join: {why}")).into());
        }
        if standing.row.incarnation.to_string() != incarnation {
            return Err(self.conflict("has another database than the plan names").into());
        }
        match known_cluster.filter(|known| *known != topology.cluster_id) {
            Some(known) => Err(self.conflict(&format!("is tied to cluster {known}, and cannot join another")).into()),
            None => Ok(()),
        }
    }

    /// The cluster that this node has found, or that is looking for it.
    fn known_cluster(&self) -> Option<String> {
        let probed_by = self.probed_by.read().clone().filter(|(_, time)| time.elapsed() < REMEMBER_PROBES_FOR);
        self.homes.cluster_id().or(probed_by.map(|(cluster_id, _)| cluster_id))
    }

    fn conflict(&self, why: &str) -> Refusal {
        Refusal::conflict(format!("region {} {why}", self.region()))
    }
}
