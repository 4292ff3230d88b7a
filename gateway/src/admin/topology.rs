//! Reading and writing the topology at slot 0's home.

use std::time::Duration;

use futures::future::join_all;
use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{
    Refusal,
    peer::{AnnounceTopology, CommitTopology, ReadTopology, Topology},
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

/// A region that misses the news gets it from its next probe.
const ANNOUNCE_WITHIN: Duration = Duration::from_secs(1);

/// Brings this server's copy of the topology up to date from slot 0's home.
pub(super) async fn read_newest_topology(homes: &Homes, deadline: Instant) -> Result<(), Refusal> {
    let newest = homes.call(Slot::FIRST, ReadTopology {}, deadline).await;
    let explain = |why: Refusal| Refusal {
        message: format!("the topology is kept at slot 0's home, and {}", why.message),
        ..why
    };
    homes.adopt(&newest.map_err(explain)?);
    Ok(())
}

/// Stores `edited` as the version after its own. Says why each region that has not stored it yet has not.
pub(super) async fn commit(homes: &Homes, edited: Topology, deadline: Instant) -> Result<Vec<String>, Refusal> {
    let (version, level) = (edited.version + 1, edited.level.max(homes.level()));
    let topology = Topology { version, level, edit_id: Uuid::new_v4().to_string(), ..edited };
    homes.call(Slot::FIRST, CommitTopology { topology: Some(topology.clone()) }, deadline).await?;
    let known_before = homes.topology().unwrap_or_default();
    homes.adopt(&topology);
    let deadline = deadline.min(Instant::now() + ANNOUNCE_WITHIN);
    let announce = async |name: &String| {
        let news = || homes.call_region(name, AnnounceTopology { topology: Some(topology.clone()) }, deadline);
        // The link to a new region or address takes a moment, and the operator's next step will need it.
        let is_new =
            known_before.region(name).map(|old| &old.addresses) != topology.region(name).map(|new| &new.addresses);
        loop {
            match news().await {
                Err(_) if is_new && Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                told => return told.err().map(|why| why.message),
            }
        }
    };
    Ok(join_all(topology.regions.iter().map(|region| announce(&region.name)).collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .collect())
}
