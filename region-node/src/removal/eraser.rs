//! Sees this region's erasures through.
//!
//! An erasure has finished once every slot's home has found nothing to erase, and every other copy of a slot that
//! existed at that time has gone or has become the home. A try keeps no state, so any node can make the next.

use std::{collections::BTreeSet, time::Duration};

use futures::future::try_join_all;
use homeward_client::Homes;
use homeward_proto::{
    Refusal,
    admin::Erasure,
    levels,
    peer::{EraseInSlots, Phase, ReportSlots},
};
use homeward_runtime::{Pass, Worker, until_next_tick};
use tokio::time::{Instant, sleep};

use super::Erasures;
use crate::store;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const TRY_WITHIN: Duration = Duration::from_secs(6);
const LEASE: Duration = Duration::from_secs(8);
/// How long one try goes on erasing, and then how long it watches old copies.
const KEEP_AT_IT_FOR: Duration = Duration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// For each try in a row that has had to wait.
const REST_PER_WAIT: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(60);

pub(super) struct Eraser {
    pub(super) here: Erasures,
    pub(super) homes: Homes,
}

enum Standing {
    Finished,
    UnderWay,
    WaitsFor(Vec<String>),
}

impl Worker for Eraser {
    const NAME: &str = "eraser";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let Erasures { database, membership } = &self.here;
        let idle = Pass::IdleFor(until_next_tick(LOOK_EVERY));
        if membership.check_ready().is_err() || membership.database_level() == levels::FIRST {
            return Ok(idle);
        }
        let Some(taken) = store::erasures::take_due(&mut database.background_connection().await?, LEASE).await? else {
            return Ok(idle);
        };
        let standing = self.try_once(&taken.erasure, Instant::now() + TRY_WITHIN).await;
        let (go_on_in, blockers) = match standing.unwrap_or_else(|why| Standing::WaitsFor(vec![why.message])) {
            Standing::Finished => (None, Vec::new()),
            Standing::UnderWay => (Some(Duration::ZERO), Vec::new()),
            Standing::WaitsFor(blockers) => (Some(LONGEST_REST.min(REST_PER_WAIT * (taken.waits + 1))), blockers),
        };
        store::erasures::end_try(&mut database.background_connection().await?, &taken, go_on_in, &blockers).await?;
        Ok(Pass::MoreWaiting)
    }
}

impl Eraser {
    async fn try_once(&self, erasure: &Erasure, deadline: Instant) -> Result<Standing, Refusal> {
        let stop = Instant::now() + KEEP_AT_IT_FOR;
        let call = |slots| EraseInSlots { erasure: Some(erasure.clone()), slots };
        loop {
            let parts = self.homes.fan_out(call, |part| &part.missing, deadline).await?;
            if parts.answers.iter().any(|part| part.has_found) {
                if Instant::now() < stop {
                    continue;
                }
                return Ok(Standing::UnderWay);
            }
            let busy = parts.answers.iter().flat_map(|part| &part.busy_orders);
            let busy = busy.map(|order| format!("a command is open on order {order}"));
            let blockers: Vec<_> = busy.chain(parts.gaps.into_iter().map(|gap| gap.message)).collect();
            return if blockers.is_empty() {
                self.outlast_old_copies(deadline).await
            } else {
                Ok(Standing::WaitsFor(blockers))
            };
        }
    }

    async fn outlast_old_copies(&self, deadline: Instant) -> Result<Standing, Refusal> {
        let stop = (Instant::now() + KEEP_AT_IT_FOR).min(deadline - LOOK_AGAIN_AFTER * 2);
        let mut left = self.copies(deadline).await?;
        while let Some((region, _)) = left.first() {
            if Instant::now() >= stop {
                return Ok(Standing::WaitsFor(vec![format!("region {region} still has a copy of a slot from a move")]));
            }
            sleep(LOOK_AGAIN_AFTER).await;
            left = &left & &self.copies(deadline).await?;
        }
        Ok(Standing::Finished)
    }

    /// Each region that may have rows of a slot that is not at home there, with that slot.
    async fn copies(&self, deadline: Instant) -> Result<BTreeSet<(String, u32)>, Refusal> {
        let topology = self.homes.topology().ok_or_else(|| self.homes.no_cluster())?;
        let in_region = async |name: &String| {
            let report = self.homes.call_region(name, ReportSlots { find_strays: false }, deadline).await?;
            let copies =
                report.states.into_iter().filter(|state| !state.is_home() && state.phase() != Phase::Elsewhere);
            Ok::<_, Refusal>(Vec::from_iter(copies.map(|state| (name.clone(), state.slot))))
        };
        let asked = Vec::from_iter(topology.regions.iter().map(|region| in_region(&region.name)));
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }
}
