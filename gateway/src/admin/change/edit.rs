//! Each change as a pure edit of the topology.

use std::collections::BTreeMap;

use homeward_proto::{
    Refusal,
    admin::Pin,
    peer::{Region, Topology},
};

use crate::admin::region_spec::{MAX_REGIONS, placement_of};

pub(super) fn region_named<'a>(topology: &'a mut Topology, name: &str) -> Result<&'a mut Region, Refusal> {
    let index = index_of(topology, name)?;
    Ok(&mut topology.regions[usize::from(index)])
}

/// Adding a region again sets its addresses and weight, so that an interrupted command can be repeated.
pub(super) fn add_region(topology: &mut Topology, region: Region) -> Result<(), Refusal> {
    check_pins_allow(topology, &region.name, region.weight)?;
    topology.regions.retain(|member| member.name != region.name);
    if topology.regions.len() >= MAX_REGIONS {
        return Err(Refusal::conflict(format!("a cluster has at most {MAX_REGIONS} regions")));
    }
    topology.regions.push(region);
    topology.regions.sort_by(|a, b| a.name.cmp(&b.name));
    place_by_weight(topology)
}

/// Moves nothing, so no slot may be wanted in the region.
pub(super) fn remove_region(topology: &mut Topology, name: &str) -> Result<(), Refusal> {
    let before = topology.clone();
    topology.regions.retain(|region| region.name != name);
    if topology.regions.iter().all(|region| region.weight == 0.0) {
        return Err(Refusal::conflict("no other region has a weight above zero"));
    }
    place_at(topology, before.wanted_homes())
}

/// Takes a region out although slots are wanted there. They go by the others' weights, and no other slot moves.
pub(crate) fn lose_region(topology: &mut Topology, name: &str) -> Result<(), Refusal> {
    let before = topology.clone();
    let lost = topology.regions.remove(index_of(topology, name)?.into());
    topology.lost_incarnations.push(lost.incarnation);
    topology.pins.retain(|_, region| region != name);
    place_by_weight(topology)?;
    let by_weight = topology.clone();
    place_at(
        topology,
        before.wanted_homes().zip(by_weight.wanted_homes()).map(|(old, new)| if old == name { new } else { old }),
    )
}

pub(super) fn set_weights(topology: &mut Topology, weights: &BTreeMap<String, f64>) -> Result<(), Refusal> {
    for (name, &weight) in weights {
        check_pins_allow(topology, name, weight)?;
        region_named(topology, name)?.weight = weight;
    }
    place_by_weight(topology)
}

/// A drain would leave the region's pinned slots behind.
fn check_pins_allow(topology: &Topology, name: &str, weight: f64) -> Result<(), Refusal> {
    let drains = weight == 0.0 && topology.region(name).is_some_and(|region| region.weight > 0.0);
    match topology.pins.iter().find(|&(_, region)| drains && region == name) {
        Some((slot, _)) => {
            Err(Refusal::conflict(format!("slot {slot} is pinned to region {name}; unpin it to drain the region")))
        }
        None => Ok(()),
    }
}

/// Changes this slot's wanted home and no other's.
pub(super) fn pin(topology: &mut Topology, Pin { slot, region }: &Pin) -> Result<(), Refusal> {
    topology.placement[*slot as usize] = if region.is_empty() {
        topology.pins.remove(slot).ok_or_else(|| Refusal::conflict(format!("slot {slot} is not pinned")))?;
        placement_of(&topology.regions)?[*slot as usize]
    } else {
        topology.pins.insert(*slot, region.clone());
        index_of(topology, region)?
    };
    Ok(())
}

/// Wants every slot where it is. A pin that has not taken effect is given up too.
pub(super) fn keep_owners<'a>(topology: &mut Topology, owners: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let owners: Vec<_> = owners.collect();
    topology.pins.retain(|&slot, region| owners[slot as usize] == region);
    topology.moves_paused = false;
    place_at(topology, owners.into_iter())
}

pub(crate) fn place_by_weight(topology: &mut Topology) -> Result<(), Refusal> {
    let mut placement = placement_of(&topology.regions)?;
    for (&slot, region) in &topology.pins {
        placement[slot as usize] = index_of(topology, region)?;
    }
    topology.placement = placement;
    Ok(())
}

fn place_at<'a>(topology: &mut Topology, homes: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    topology.placement = homes.map(|home| index_of(topology, home)).collect::<Result<_, _>>()?;
    Ok(())
}

fn index_of(topology: &Topology, name: &str) -> Result<u8, Refusal> {
    let index = topology.regions.iter().position(|region| region.name == name).map(|index| index as u8);
    index.ok_or_else(|| topology.unknown_region(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(name: &str) -> Region {
        Region { name: name.to_owned(), weight: 1.0, ..Region::default() }
    }

    fn cluster() -> Topology {
        let mut topology = Topology { regions: ["ap", "eu", "us"].map(region).into(), ..Topology::default() };
        place_by_weight(&mut topology).unwrap();
        topology
    }

    fn drain(topology: &mut Topology, name: &str) -> Result<(), Refusal> {
        set_weights(topology, &[(name.to_owned(), 0.0)].into())
    }

    #[test]
    fn a_pin_stops_a_drain_but_not_a_change_that_leaves_an_empty_region_empty() {
        let mut topology = cluster();
        drain(&mut topology, "ap").unwrap();
        for (slot, region) in [(1, "ap"), (2, "eu")] {
            pin(&mut topology, &Pin { slot, region: region.to_owned() }).unwrap();
        }
        assert!(drain(&mut topology, "ap").is_ok());
        assert!(drain(&mut topology, "eu").unwrap_err().message.contains("slot 2 is pinned"));
        assert!(add_region(&mut topology, Region { weight: 0.0, ..region("eu") }).is_err());
    }

    #[test]
    fn draining_moves_only_that_regions_slots_and_removing_it_moves_none() {
        let (before, mut drained) = (cluster(), cluster());
        drain(&mut drained, "ap").unwrap();
        assert!(before.wanted_homes().zip(drained.wanted_homes()).all(|(old, new)| (old == new) == (old != "ap")));
        let mut removed = drained.clone();
        remove_region(&mut removed, "ap").unwrap();
        assert!(removed.wanted_homes().eq(drained.wanted_homes()));
    }

    #[test]
    fn a_pin_outlasts_other_changes_and_blocks_a_drain() {
        let mut topology = cluster();
        let slot = topology.wanted_homes().position(|home| home == "us").unwrap();
        pin(&mut topology, &Pin { slot: slot as u32, region: "eu".into() }).unwrap();
        add_region(&mut topology, region("af")).unwrap();
        assert_eq!(topology.wanted_homes().nth(slot), Some("eu"));
        assert!(drain(&mut topology.clone(), "eu").unwrap_err().message.contains(&format!("slot {slot} is pinned")));
        pin(&mut topology, &Pin { slot: slot as u32, region: String::new() }).unwrap();
        assert_ne!(topology.wanted_homes().nth(slot), Some("eu"));
    }

    #[test]
    fn the_last_region_with_weight_cannot_be_drained() {
        let mut topology = cluster();
        drain(&mut topology, "ap").and_then(|()| drain(&mut topology, "eu")).unwrap();
        assert_eq!(drain(&mut topology, "us").unwrap_err().violations[0].field, "weight");
    }
}
