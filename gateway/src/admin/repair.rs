//! Giving each slot that has two homes one again. The nodes do the merging, and every step can be repeated.

use std::collections::BTreeMap;

use homeward_client::Homes;
use homeward_proto::{
    Refusal,
    admin::{Move, RepairSlotsRequest, RepairSlotsResponse},
    counted,
    peer::YieldSlots,
    validation::Faults,
};
use tokio::time::Instant;

use super::{survey::Survey, verify::always_without_one_home};

const SLOTS_PER_CALL: usize = 256;
/// Merged together, and closed to writes in the yielding region meanwhile.
const SLOTS_PER_MERGE: usize = 64;
const MAX_CONFLICTS: usize = 1000;

pub(super) async fn repair_slots(
    homes: &Homes,
    request: &RepairSlotsRequest,
    deadline: Instant,
) -> Result<RepairSlotsResponse, Refusal> {
    let mut faults = Faults::default();
    if !request.dry_run {
        faults.required_reason(&request.reason);
    }
    faults.finish()?;
    let (plan, unreachable) = plan(homes, deadline).await?;
    let planned: usize = plan.iter().map(|merge| merge.slots.len()).sum();
    let mut response = RepairSlotsResponse { slots_left: planned as u32, problems: unreachable, ..Default::default() };
    if request.dry_run {
        return Ok(RepairSlotsResponse { merges: plan, ..response });
    }
    for (merge, slots) in plan
        .iter()
        .flat_map(|merge| merge.slots.chunks(SLOTS_PER_MERGE).map(move |slots| (merge, slots)))
        .collect::<Vec<_>>()
    {
        let done = planned - response.slots_left as usize;
        if done + slots.len() > SLOTS_PER_CALL
            || response.conflicts.len() >= MAX_CONFLICTS
            || Instant::now() >= deadline
        {
            break;
        }
        let call = YieldSlots { slots: slots.to_vec(), keeper: merge.target.clone() };
        match homes.call_region(&merge.source, call, deadline).await {
            Ok(merged) => {
                homes.learn_owners(&merged.states);
                if let busy @ 1.. = slots.len().saturating_sub(merged.states.len()) {
                    response.problems.push(format!(
                        "a command is open in {} of region {}",
                        counted(busy, "slot"),
                        merge.source
                    ));
                }
                response.slots_left -= merged.states.len() as u32;
                response.conflicts.extend(merged.conflicts);
                response
                    .merges
                    .push(Move { slots: merged.states.iter().map(|state| state.slot).collect(), ..merge.clone() });
            }
            Err(why) => response.problems.push(why.message),
        }
    }
    response.merges.retain(|merge| !merge.slots.is_empty());
    response.problems.dedup();
    Ok(response)
}

/// The home with the highest epoch keeps a slot, because that is where callers are sent. Also says which regions could
/// not be asked.
async fn plan(homes: &Homes, deadline: Instant) -> Result<(Vec<Move>, Vec<String>), Refusal> {
    let survey = Survey::take(homes, false, deadline).await?;
    let epoch_in = |region: &str, slot: u32| {
        let report = survey.reports.get(region).and_then(|report| report.as_ref().ok());
        report.and_then(|report| report.states.get(slot as usize)).map(|state| state.last_served())
    };
    let mut slots_between = BTreeMap::<_, Vec<u32>>::new();
    for (slot, mut regions) in always_without_one_home(homes, &survey, deadline).await? {
        regions.sort_by_key(|region| epoch_in(region, slot));
        let Some(keeper) = regions.pop() else { continue };
        regions.into_iter().for_each(|other| slots_between.entry((other, keeper.clone())).or_default().push(slot));
    }
    let as_merge = |((source, target), slots)| Move { source, target, slots, ..Move::default() };
    let unreachable = survey.reports.values().filter_map(|report| Some(report.as_ref().err()?.message.clone()));
    Ok((slots_between.into_iter().map(as_merge).collect(), unreachable.collect()))
}

/// What a call did, for the audit log.
pub(super) fn in_words(RepairSlotsResponse { merges, slots_left, conflicts, .. }: &RepairSlotsResponse) -> String {
    let merged = merges.iter().map(|each| format!("slots {:?} from {} into {}", each.slots, each.source, each.target));
    merged
        .chain([format!("{}; {} left", counted(conflicts.len(), "conflict"), counted(slots_left, "slot"))])
        .collect::<Vec<_>>()
        .join("; ")
}
