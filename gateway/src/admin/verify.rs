//! Checks that every slot has exactly one home, and that no live row is outside it.

use std::{collections::BTreeMap, time::Duration};

use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{Refusal, admin::VerifyResponse};
use tokio::time::{Instant, sleep};

use super::survey::Survey;

/// Regions report from different moments, so a slot in mid-move can show no home or two. A fault shows every time.
const LOOKS: usize = 5;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// Of each kind.
const MAX_LISTED: usize = 20;

pub(super) async fn verify(homes: &Homes, deadline: Instant) -> Result<VerifyResponse, Refusal> {
    let first = Survey::take(homes, true, deadline).await?;
    let mut faults: Vec<_> = first
        .reports
        .values()
        .filter_map(|report| report.as_ref().err())
        .map(|why| format!("not checked: {}", why.message))
        .collect();
    let all_answered = faults.is_empty();

    let suspects =
        if all_answered { always_without_one_home(homes, &first, deadline).await? } else { without_one_home(&first) };
    // With a region silent, a slot without a home is most likely its.
    let shown = suspects.iter().filter(|(_, homes)| all_answered || !homes.is_empty());
    list(
        &mut faults,
        shown.map(|(slot, homes)| match homes.len() {
            0 => format!("slot {slot} has no home"),
            count => format!("slot {slot} has {count} homes: {}", homes.join(", ")),
        }),
    );
    for (name, report) in &first.reports {
        let strays = report.iter().flat_map(|report| &report.strays);
        list(
            &mut faults,
            strays.map(|stray| {
                format!("region {name} has rows of slot {} in {}, but is not its home", stray.slot, stray.table)
            }),
        );
    }
    Ok(VerifyResponse { slots_with_one_home: (Slot::COUNT - suspects.len()) as u32, faults })
}

/// The homes of each slot that has none, or several, in `first` and in every further look.
pub(super) async fn always_without_one_home(
    homes: &Homes,
    first: &Survey,
    deadline: Instant,
) -> Result<BTreeMap<u32, Vec<String>>, Refusal> {
    let mut suspects = without_one_home(first);
    for _ in 1..LOOKS {
        if suspects.is_empty() {
            break;
        }
        sleep(BETWEEN_LOOKS).await;
        let again = without_one_home(&Survey::take(homes, false, deadline).await?);
        suspects.retain(|slot, _| again.contains_key(slot));
    }
    Ok(suspects)
}

fn without_one_home(survey: &Survey) -> BTreeMap<u32, Vec<String>> {
    let mut homes: BTreeMap<u32, Vec<String>> = Slot::all().map(|slot| (slot.into(), Vec::new())).collect();
    for (region, state) in survey.states().filter(|(_, state)| state.is_home()) {
        homes.entry(state.slot).or_default().push(region.to_owned());
    }
    homes.retain(|_, homes| homes.len() != 1);
    homes
}

fn list(faults: &mut Vec<String>, mut more: impl Iterator<Item = String>) {
    faults.extend(more.by_ref().take(MAX_LISTED));
    match more.count() {
        0 => {}
        rest => faults.push(format!("and {rest} more like that")),
    }
}
