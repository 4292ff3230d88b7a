//! A region as an operator describes it: checking the description, and meeting its nodes.

use futures::future::try_join_all;
use homeward_client::{Connection, Homes, check_address, check_region_name};
use homeward_placement::place;
use homeward_proto::{
    Reason, Refusal,
    admin::RegionSpec,
    levels,
    peer::{Describe, Description, Region},
    validation::Faults,
};
use tokio::time::Instant;

pub(super) const MAX_REGIONS: usize = 32;
const MAX_NODES: usize = 32;
const MAX_WEIGHT: f64 = 1000.0;

pub(super) fn check_spec(faults: &mut Faults, field: &str, spec: &RegionSpec) {
    if let Err(fault) = check_region_name(&spec.name) {
        faults.add(format_args!("{field}.name"), fault);
    }
    let addresses = format_args!("{field}.addresses");
    faults.unless(
        (1..=MAX_NODES).contains(&spec.addresses.len()),
        addresses,
        format_args!("must have 1 to {MAX_NODES} entries"),
    );
    if let Err(fault) = spec.addresses.iter().try_for_each(|address| check_address(address)) {
        faults.add(addresses, fault);
    }
    check_weight(faults, &format!("{field}.weight"), spec.weight.unwrap_or(1.0));
}

pub(super) fn check_weight(faults: &mut Faults, field: &str, weight: f64) {
    faults.unless((0.0..=MAX_WEIGHT).contains(&weight), field, format_args!("must be 0 to {MAX_WEIGHT}"));
}

pub(super) fn placement_of(regions: &[Region]) -> Result<Vec<u8>, Refusal> {
    let weights: Vec<_> = regions.iter().map(|region| (region.name.as_str(), region.weight)).collect();
    place(&weights).map_err(|error| Refusal::invalid("weight", format!("is not usable: {error}")))
}

/// A region that has been reached outside the cluster's links, which use members only.
pub(super) struct Candidate {
    pub(super) region: Region,
    pub(super) description: Description,
    pub(super) connection: Connection,
    /// The highest that all its nodes know.
    pub(super) newest_level: u32,
}

impl Candidate {
    /// Reaches every node, so that a mistyped address is found before it is stored.
    pub(super) async fn meet(homes: &Homes, spec: &RegionSpec, deadline: Instant) -> Result<Self, Refusal> {
        let mut nodes =
            try_join_all(spec.addresses.iter().map(|address| describe(homes, &spec.name, address, deadline))).await?;
        let newest_level = levels::of_wire(nodes.iter().map(|(_, node)| node.newest_level).min().unwrap_or_default());
        let (connection, description) = nodes.pop().ok_or_else(|| Refusal::invalid("addresses", "is required"))?;
        if nodes.iter().any(|(_, other)| other.incarnation != description.incarnation) {
            return Err(Refusal::conflict(format!("the nodes of region {} use different databases", spec.name)));
        }
        if description.cluster_id.is_empty() && !description.unfit.is_empty() {
            return Err(Refusal::conflict(format!("region {} cannot join: {}", spec.name, description.unfit)));
        }
        let region = Region {
            name: spec.name.clone(),
            addresses: spec.addresses.clone(),
            weight: spec.weight.unwrap_or(1.0),
            incarnation: description.incarnation.clone(),
        };
        Ok(Self { region, description, connection, newest_level })
    }
}

async fn describe(
    homes: &Homes,
    region: &str,
    address: &str,
    deadline: Instant,
) -> Result<(Connection, Description), Refusal> {
    let unavailable = |why| Refusal::new(Reason::HomeUnavailable, format!("region {region} at {address}: {why}"));
    let connection = Connection::open(address, homes.security()).await.map_err(unavailable)?;
    let node = connection.introduce(Describe::default(), deadline).await.map_err(|why| unavailable(why.message))?;
    if node.region != region {
        return Err(Refusal::conflict(format!("the node at {address} is in region {}, not {region}", node.region)));
    }
    levels::admit_server(node.newest_level, homes.level())
        .map_err(|why| Refusal::conflict(format!("region {region} at {address}: {why}")))?;
    if !node.database_problem.is_empty() {
        return Err(unavailable(node.database_problem));
    }
    Ok((connection, node))
}
