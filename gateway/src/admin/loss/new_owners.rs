//! Who has a slot after a loss: a pure function of the rows that are left.

use std::time::{SystemTime, UNIX_EPOCH};

use homeward_placement::Slot;
use homeward_proto::peer::{Phase, SlotState};

/// How far a verdict's epoch is above every known one, and how much the clock adds to it each second.
pub(super) const EPOCH_LEAP: u64 = 1 << 20;

/// Of its state, only the slot, the owner and the epoch are set.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// Another region has it, or is handing it to a third.
    Unaffected(SlotState),
    Inherited(SlotState),
}

/// The lost region may have reached epochs that only routers have heard of, also by an earlier loss, and a router
/// ignores a new owner whose epoch is no higher. The last epoch that this server has `heard` covers a slow clock, and
/// the clock covers a server that has heard nothing.
pub(super) fn least_new_epoch(heard: u64, now: SystemTime) -> u64 {
    let by_clock = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * EPOCH_LEAP as f64;
    (heard + EPOCH_LEAP).max(by_clock as u64)
}

/// `rows` has the lost region's own only if its database went back. `fallback` gets a slot of which no one has a copy.
pub(super) fn verdict(
    slot: Slot,
    lost: &str,
    rows: &[(&str, &SlotState)],
    fallback: &str,
    least_epoch: u64,
) -> Verdict {
    let state =
        |epoch, owner: &str| SlotState { slot: slot.into(), epoch, owner: owner.to_owned(), ..SlotState::default() };
    let survivors = || rows.iter().filter(|(region, _)| *region != lost);
    let newest_claim = rows.iter().filter_map(|(_, row)| row.claim()).max();
    // A whole copy, in a handoff that the lost region can no longer finish.
    let is_stranded = |row: &SlotState| matches!(row.phase(), Phase::Released | Phase::Ready) && row.involves(lost);
    let copy = survivors().filter(|(_, row)| is_stranded(row)).max_by_key(|(_, row)| row.epoch);

    if let Some((region, row)) = survivors().find(|(_, row)| row.is_home()) {
        return Verdict::Unaffected(state(row.last_served(), region));
    }
    if let Some((epoch, owner)) = newest_claim.filter(|&(epoch, owner)| {
        survivors().any(|(region, _)| *region == owner) && copy.is_none_or(|(_, row)| row.epoch < epoch)
    }) {
        return Verdict::Unaffected(state(epoch, owner));
    }
    let restored = rows.iter().find(|(region, row)| *region == lost && row.is_home()).map(|(_, row)| row.last_served());
    let new_owner =
        copy.filter(|(_, row)| restored.is_none_or(|epoch| epoch < row.epoch)).map_or(fallback, |(region, _)| region);
    Verdict::Inherited(state(rows.iter().map(|(_, row)| row.epoch + EPOCH_LEAP).fold(least_epoch, u64::max), new_owner))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_second_loss_gets_a_higher_epoch_in_the_same_second_or_by_a_slow_clock() {
        let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let first = least_new_epoch(1, now);
        assert!(least_new_epoch(0, now + Duration::from_millis(1)) > first);
        assert_eq!(least_new_epoch(first, now - Duration::from_hours(1)), first + EPOCH_LEAP);
    }

    #[test]
    fn a_slot_keeps_its_living_home_and_otherwise_goes_to_its_newest_whole_copy() {
        use Phase::{Cleaning, Copying, Elsewhere, Frozen, Incoming, Ready, Released, Serving};
        for (rows, expected) in [
            (vec![("a", Elsewhere, 1, "lost", "")], Some("fallback")),
            (vec![("a", Elsewhere, 0, "", "")], Some("fallback")),
            (vec![("a", Elsewhere, 1, "removed", "")], Some("fallback")),
            (vec![("a", Incoming, 2, "lost", "a")], Some("fallback")),
            (vec![("a", Ready, 2, "lost", "a")], Some("a")),
            (vec![("a", Released, 2, "a", "lost")], Some("a")),
            (vec![("a", Copying, 2, "a", "lost")], None),
            (vec![("a", Released, 3, "a", "b"), ("b", Ready, 3, "a", "b")], None),
            // Reports from either side of a handoff between two survivors.
            (vec![("a", Cleaning, 3, "b", ""), ("b", Elsewhere, 1, "lost", "")], None),
            // The lost region's database went back.
            (vec![("a", Serving, 2, "a", ""), ("lost", Serving, 1, "lost", "")], None),
            (vec![("a", Elsewhere, 2, "lost", ""), ("lost", Elsewhere, 1, "a", "")], Some("fallback")),
            (vec![("a", Ready, 2, "lost", "a"), ("lost", Released, 2, "lost", "a")], Some("a")),
            (vec![("a", Ready, 2, "lost", "a"), ("lost", Frozen, 2, "lost", "a")], Some("a")),
            (vec![("a", Ready, 2, "lost", "a"), ("lost", Serving, 3, "lost", "")], Some("fallback")),
            (vec![("a", Released, 2, "a", "lost"), ("lost", Serving, 2, "lost", "")], Some("fallback")),
        ] {
            let row = |&(_, phase, epoch, owner, target): &(&str, Phase, u64, &str, &str)| SlotState {
                phase: phase.into(),
                epoch,
                owner: owner.into(),
                target: target.into(),
                ..SlotState::default()
            };
            let states: Vec<_> = rows.iter().map(row).collect();
            let named: Vec<_> = rows.iter().map(|row| row.0).zip(&states).collect();
            match verdict(Slot::FIRST, "lost", &named, "fallback", 9 * EPOCH_LEAP) {
                Verdict::Inherited(state) => {
                    assert_eq!((Some(&*state.owner), state.epoch), (expected, 9 * EPOCH_LEAP), "{rows:?}")
                }
                Verdict::Unaffected(state) => assert_eq!((None, state.owner == "lost"), (expected, false), "{rows:?}"),
            }
        }
    }
}
