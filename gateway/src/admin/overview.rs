//! Slots, routers and traffic, cheap enough to ask for every second.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{
    admin::{CallsInSecond, GetOverviewResponse, RegionSlots, RouterStatus},
    peer::{ReadRecentCalls, RecentCalls},
};
use tokio::time::Instant;

/// Any one region's answer will do, so a hung one is not waited for.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

pub(super) async fn overview(homes: &Homes) -> GetOverviewResponse {
    let (topology, ownership) = (homes.topology().unwrap_or_default(), homes.ownership());
    let (mut by_home, mut slots_to_move) = (BTreeMap::<_, Vec<u32>>::new(), Vec::new());
    for (slot, wanted) in Slot::all().zip(topology.wanted_homes()) {
        let Some(home) = ownership.owner(slot) else { continue };
        by_home.entry(home).or_default().push(slot.into());
        slots_to_move.extend((**home != *wanted).then(|| u32::from(slot)));
    }
    let (regions, deadline) = (homes.regions(), Instant::now() + ANSWER_WITHIN);
    let answers = join_all(regions.iter().map(|region| homes.call_region(&region.name, ReadRecentCalls {}, deadline)));
    let answers: Vec<_> = answers.await.into_iter().flatten().collect();
    GetOverviewResponse {
        homes: by_home.into_iter().map(|(home, slots)| RegionSlots { region: home.to_string(), slots }).collect(),
        slots_to_move,
        traffic_is_known: !answers.is_empty(),
        routers: routers(&answers),
        traffic: traffic(answers),
        unix_second: CallsInSecond::now(),
    }
}

/// Of each router, the last that any node has heard.
fn routers(answers: &[RecentCalls]) -> Vec<RouterStatus> {
    let mut routers: Vec<_> = answers.iter().flat_map(|answer| answer.routers.clone()).collect();
    routers
        .sort_by_key(|router| (router.region.clone(), router.address.clone(), router.silent_seconds, !router.stopped));
    routers.dedup_by_key(|router| (router.region.clone(), router.address.clone()));
    routers
}

/// Every node hears from every server, but one that was down or cut off has heard less. So the highest count wins.
fn traffic(answers: Vec<RecentCalls>) -> Vec<CallsInSecond> {
    let mut seconds = BTreeMap::<_, CallsInSecond>::new();
    for CallsInSecond { unix_second, outcomes } in answers.into_iter().flat_map(|calls| calls.seconds) {
        let second = seconds.entry(unix_second).or_insert(CallsInSecond { unix_second, ..Default::default() });
        for (outcome, count) in outcomes {
            let highest = second.outcomes.entry(outcome).or_default();
            *highest = count.max(*highest);
        }
    }
    seconds.into_values().collect()
}
