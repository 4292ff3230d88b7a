//! Which slots move together, as a wave.

use std::collections::BTreeMap;

use homeward_proto::{levels, peer::Topology};

use crate::store::slot_tables::Size;

const SLOTS_PER_WAVE: usize = 64;
/// It bounds the work that a failure wastes. A larger slot goes alone.
const WAVE: Size = Size { rows: 48_000, bytes: 16 << 20 };
/// At level 1, a freeze lasts as long as its whole wave takes to check.
const WAVE_AT_LEVEL_1: Size = Size { rows: 2400, bytes: 2 << 20 };

pub(super) fn largest_wave(topology: &Topology) -> Size {
    let largest = if topology.level > levels::FIRST { WAVE } else { WAVE_AT_LEVEL_1 };
    let rows = if topology.move_rate == 0 { largest.rows } else { largest.rows.min(topology.move_rate.into()) };
    Size { rows, ..largest }
}

/// A wave that fails is halved, again and again, so that a slot that cannot move ends up holding back no other.
#[derive(Default)]
pub(super) struct Planner {
    /// For each slot whose last wave failed, the most slots that its next one may have.
    max_slots: BTreeMap<i16, usize>,
}

impl Planner {
    pub(super) fn learn(&mut self, wave: &[i16], has_failed: bool) {
        for &slot in wave {
            if has_failed {
                self.max_slots.insert(slot, wave.len().div_ceil(2));
            } else {
                self.max_slots.remove(&slot);
            }
        }
    }

    /// Takes each slot with its target and size. Returns each wave with its target.
    pub(super) fn waves<'a>(
        &self,
        slots: impl Iterator<Item = (&'a str, i16, Size)>,
        largest: Size,
    ) -> Vec<(&'a str, Vec<i16>)> {
        let mut waves: Vec<(&str, Vec<i16>)> = Vec::new();
        // For each target and bound, the index and size of the wave that is filling.
        let mut filling = BTreeMap::<(&str, usize), (usize, Size)>::new();
        let fits = |size: Size| size.rows <= largest.rows && size.bytes <= largest.bytes;
        for (target, slot, size) in slots {
            let max_slots = self.max_slots.get(&slot).copied().unwrap_or(SLOTS_PER_WAVE);
            match filling.get_mut(&(target, max_slots)) {
                Some((index, so_far)) if fits(*so_far + size) && waves[*index].1.len() < max_slots => {
                    waves[*index].1.push(slot);
                    *so_far = *so_far + size;
                }
                _ => {
                    filling.insert((target, max_slots), (waves.len(), size));
                    waves.push((target, vec![slot]));
                }
            }
        }
        waves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_has_one_target_and_a_slot_with_many_rows_or_bytes_goes_alone() {
        let slots = [("eu", 1, 4, 1), ("ap", 2, 4, 1), ("eu", 3, 6, 1), ("eu", 4, 99, 1), ("eu", 5, 1, 1)];
        let slots = slots.into_iter().chain([("ap", 6, 1, 1), ("ap", 7, 1, 99), ("ap", 8, 1, 1)]);
        let sized = slots.map(|(target, slot, rows, bytes)| (target, slot, Size { rows, bytes }));
        let waves = Planner::default().waves(sized, Size { rows: 10, bytes: 10 });
        let to = |target| waves.iter().filter(|wave| wave.0 == target).map(|wave| &*wave.1).collect::<Vec<_>>();
        assert_eq!(to("eu"), [&[1, 3][..], &[4], &[5]]);
        assert_eq!(to("ap"), [&[2, 6][..], &[7], &[8]]);
    }

    #[test]
    fn a_slot_that_cannot_move_is_soon_the_only_one_left() {
        for stuck in 0..64 {
            let (mut planner, mut left) = (Planner::default(), (0..64).collect::<Vec<i16>>());
            for _ in 0..7 {
                let waves = planner.waves(left.iter().map(|&slot| ("eu", slot, Size::default())), WAVE);
                waves.iter().for_each(|(_, wave)| planner.learn(wave, wave.contains(&stuck)));
                left = waves.into_iter().map(|(_, wave)| wave).find(|wave| wave.contains(&stuck)).unwrap();
            }
            assert_eq!((left, planner.max_slots.len()), (vec![stuck], 1));
        }
    }
}
