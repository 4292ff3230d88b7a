//! The topology is edited at slot 0's home, by compare-and-set. Every other region only keeps a copy.

use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    peer::{Done, Topology},
};
use tokio::time::Instant;

use super::Membership;
use crate::{call::CallError, ownership::slot_wait::SlotWait, store};

impl Membership {
    pub(crate) async fn newest_topology(&self) -> Result<Topology, CallError> {
        let newest = store::topologies::read(&mut self.database.connection().await?, None).await??;
        Ok(newest.ok_or_else(|| Refusal::new(Reason::Internal, "slot 0 has no topology"))?)
    }

    pub(crate) async fn commit_topology(&self, topology: &Topology, deadline: Instant) -> Result<Done, CallError> {
        let (wait, start) = (SlotWait::new(&self.database, Slot::FIRST, deadline), std::time::Instant::now());
        loop {
            store::topologies::append(&mut self.database.connection().await?, topology).await?;
            let stored =
                store::topologies::read(&mut self.database.connection().await?, Some(topology.version)).await??;
            match stored {
                Some(winner) if winner.edit_id == topology.edit_id => {
                    self.database.await_replication(start).await?;
                    return self.take_topology(topology).await;
                }
                Some(_) => return Err(Refusal::topology_changed().into()),
                None => wait.until_worth_retrying().await?,
            }
        }
    }

    /// Stores and uses a committed topology, if it is news.
    pub(crate) async fn take_topology(&self, topology: &Topology) -> Result<Done, CallError> {
        self.homes.adopt(topology);
        self.refresh().await?;
        Ok(Done {})
    }
}
