use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use crate::Slot;

/// The best known home of each slot. Only a hint: the home checks ownership itself. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct OwnershipMap(Arc<Snapshot>);

#[derive(Clone, Debug)]
struct Snapshot {
    entries: Vec<Entry>,
    /// Made once, because every listing and every minted key needs it.
    by_owner: OnceLock<BTreeMap<Arc<str>, Vec<Slot>>>,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    /// Zero for a guess. Real epochs start at 1.
    epoch: u64,
    owner: Option<Arc<str>>,
}

impl Default for OwnershipMap {
    fn default() -> Self {
        Self(Arc::new(Snapshot { entries: vec![Entry::default(); Slot::COUNT], by_owner: OnceLock::new() }))
    }
}

impl OwnershipMap {
    pub fn owner(&self, slot: Slot) -> Option<&Arc<str>> {
        self.0.entries[slot.index()].owner.as_ref()
    }

    /// The highest that has been learnt, or zero.
    pub fn epoch(&self, slot: Slot) -> u64 {
        self.0.entries[slot.index()].epoch
    }

    /// Each owner's slots, in order.
    pub fn by_owner(&self) -> &BTreeMap<Arc<str>, Vec<Slot>> {
        self.0.by_owner.get_or_init(|| self.group(Slot::all()))
    }

    /// A slot with no known owner is left out.
    pub fn group(&self, slots: impl IntoIterator<Item = Slot>) -> BTreeMap<Arc<str>, Vec<Slot>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (owner, slot) in slots.into_iter().filter_map(|slot| Some((self.owner(slot)?, slot))) {
            groups.entry(owner.clone()).or_default().push(slot);
        }
        groups
    }

    pub fn slots_of(&self, region: &str) -> usize {
        self.by_owner().get(region).map_or(0, Vec::len)
    }

    pub fn any_slot_of(&self, region: &str) -> Option<Slot> {
        self.by_owner().get(region)?.first().copied()
    }

    pub fn has_guesses(&self) -> bool {
        self.0.entries.iter().any(|entry| entry.epoch == 0)
    }

    /// Falls back on the wanted home, unless an actual one is known.
    pub fn guess(&mut self, slot: Slot, wanted: &Arc<str>) {
        if self.0.entries[slot.index()].epoch == 0 {
            self.set(slot, 0, wanted);
        }
    }

    /// Notes that `owner` has the slot at `epoch`. The highest epoch wins, so news may arrive in any order.
    pub fn learn(&mut self, slot: Slot, epoch: u64, owner: &Arc<str>) {
        if epoch > self.0.entries[slot.index()].epoch {
            self.set(slot, epoch, owner);
        }
    }

    fn set(&mut self, slot: Slot, epoch: u64, owner: &Arc<str>) {
        let snapshot = Arc::make_mut(&mut self.0);
        snapshot.entries[slot.index()] = Entry { epoch, owner: Some(owner.clone()) };
        snapshot.by_owner.take();
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_change_shows_in_the_counts_and_not_in_an_earlier_clone() {
        let mut map = OwnershipMap::default();
        Slot::all().for_each(|slot| map.guess(slot, &"us".into()));
        let earlier = map.clone();
        assert_eq!(map.slots_of("us"), Slot::COUNT);
        map.learn(Slot::FIRST, 1, &"eu".into());
        assert_eq!((map.slots_of("us"), map.any_slot_of("eu")), (Slot::COUNT - 1, Some(Slot::FIRST)));
        assert_eq!((earlier.slots_of("us"), earlier.any_slot_of("eu")), (Slot::COUNT, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_highest_epoch_wins_in_any_order(epochs in Just((1..8).collect::<Vec<u64>>()).prop_shuffle()) {
            let mut map = OwnershipMap::default();
            for epoch in epochs {
                map.learn(Slot::FIRST, epoch, &format!("region-{epoch}").into());
                map.guess(Slot::FIRST, &"wanted".into());
            }
            prop_assert_eq!(map.owner(Slot::FIRST).map(|owner| &**owner), Some("region-7"));
        }
    }
}
