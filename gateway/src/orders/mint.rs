//! `MintKeys`: random keys and references, drawn until their home is near and healthy.

use std::time::Duration;

use homeward_client::{Homes, RegionView, check_region_name};
use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal, levels,
    peer::ConfirmHome,
    v1::{MintKeysRequest, MintKeysResponse},
    validation::Faults,
};
use tokio::time::Instant;
use uuid::Uuid;

const MAX_KEYS: i32 = 1000;
/// With this many slots a key takes 64 draws on average, which bounds the work of a call.
const MIN_SLOTS: usize = 64;
/// How long, beyond its usual round trip, a region has to confirm before the next one is tried.
const CONFIRM_WITHIN: Duration = Duration::from_millis(500);

pub(super) async fn mint_keys(
    homes: &Homes,
    request: &MintKeysRequest,
    deadline: Instant,
) -> Result<MintKeysResponse, Refusal> {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", &request.tenant_id);
    faults.unless((0..=MAX_KEYS).contains(&request.count), "count", format_args!("must be 1 to {MAX_KEYS}"));
    if let (false, Err(fault)) = (request.region.is_empty(), check_region_name(&request.region)) {
        faults.add("region", fault);
    }
    faults.finish()?;

    let mut refusal = homes.no_cluster();
    let candidates = candidates(homes, &request.region)?;
    for (index, region) in candidates.iter().enumerate() {
        let is_last = index + 1 == candidates.len();
        let patience = Instant::now() + region.round_trip().unwrap_or_default() + CONFIRM_WITHIN;
        match confirm(homes, &request.tenant_id, region, if is_last { deadline } else { deadline.min(patience) }).await
        {
            Ok(()) => {
                let count = request.count.max(1) as usize;
                let drawn = draw(
                    homes,
                    &request.tenant_id,
                    &region.name,
                    if request.with_references { 2 * count } else { count },
                )
                .await;
                if let Some(mut keys) = drawn {
                    let client_references = keys.split_off(count);
                    return Ok(MintKeysResponse { keys, client_references, home_region: region.name.to_string() });
                }
                refusal = Refusal::new(Reason::Processing, format!("region {} is giving up its slots", region.name));
            }
            Err(why) => refusal = why,
        }
    }
    Err(refusal)
}

/// The regions to try, best first.
fn candidates(homes: &Homes, asked: &str) -> Result<Vec<RegionView>, Refusal> {
    homes.topology().ok_or_else(|| homes.no_cluster())?;
    if let Some(topology) = homes.topology().filter(|topology| !asked.is_empty() && topology.region(asked).is_none()) {
        return Err(topology.unknown_region(asked));
    }
    let mut regions = homes.regions();
    regions.retain(|region| region.slots_owned >= MIN_SLOTS && (asked.is_empty() || *region.name == *asked));
    if regions.is_empty() {
        return Err(Refusal::invalid("region", format!("must be a region that owns at least {MIN_SLOTS} slots")));
    }
    let own = &homes.settings().region;
    regions.sort_by_key(|region| (!region.takes_orders(), *region.name != **own, region.round_trip()));
    Ok(regions)
}

/// The last probe may be half a second old, so ask the region's database now.
async fn confirm(homes: &Homes, tenant: &str, region: &RegionView, deadline: Instant) -> Result<(), Refusal> {
    let name = &region.name;
    if let Some(node) = region.nodes.iter().find(|node| !node.write_problem.is_empty() && !region.takes_orders()) {
        return Err(Refusal::new(
            Reason::HomeUnavailable,
            format!("region {name} is unavailable: {}", node.write_problem),
        ));
    }
    let slot = homes.ownership().any_slot_of(name).unwrap_or(Slot::FIRST);
    let tenant_id = if homes.level() > levels::FIRST { tenant } else { "" }.to_owned();
    homes.call(slot, ConfirmHome { slot: slot.into(), tenant_id }, deadline).await.map(drop)
}

/// `None` if the region has lost too many slots meanwhile.
async fn draw(homes: &Homes, tenant: &str, region: &str, count: usize) -> Option<Vec<String>> {
    let ownership = homes.ownership();
    if ownership.slots_of(region) < MIN_SLOTS {
        return None;
    }
    let mut keys = Vec::with_capacity(count);
    while keys.len() < count {
        let key = Uuid::new_v4().to_string();
        if ownership.owner(Slot::of_key(tenant, &key)).is_some_and(|owner| **owner == *region) {
            keys.push(key);
        }
        tokio::task::consume_budget().await;
    }
    Some(keys)
}
