//! Health and ownership, as this server sees them.

use std::collections::BTreeSet;

use homeward_client::{Homes, NodeView, RegionView};
use homeward_placement::Slot;
use homeward_proto::{
    Refusal,
    admin::{GetStatusResponse, LocateRequest, LocateResponse, NodeStatus, RegionStatus},
    counted, levels,
    peer::{ConfirmHome, Topology},
    validation::Faults,
};
use homeward_runtime::clock_warning;
use tokio::time::Instant;

use super::{upgrade, weight_check::WeightCheck};
use crate::access::Bearer;

pub(super) fn status(homes: &Homes, bearer: &Bearer, weights: &WeightCheck) -> GetStatusResponse {
    let topology = homes.topology().unwrap_or_default();
    let region_status = |region: RegionView| RegionStatus {
        name: region.name.to_string(),
        healthy: region.takes_orders(),
        weight: topology.region(&region.name).map_or(0.0, |member| member.weight),
        slots_owned: region.slots_owned as u32,
        slots_wanted: topology.slots_wanted_in(&region.name),
        addresses: topology.region(&region.name).map(|member| member.addresses.clone()).unwrap_or_default(),
        protection: region.nodes.iter().find_map(|node| node.protection),
        schema_version: region.nodes.iter().map(|node| node.versions.schema).max().unwrap_or_default(),
        nodes: region.nodes.into_iter().map(node_status).collect(),
    };
    let regions: Vec<_> = homes.regions().into_iter().map(region_status).collect();
    let slots_available = regions.iter().filter(|region| region.healthy).map(|region| region.slots_owned).sum();
    GetStatusResponse {
        slots_with_two_homes: homes.slots_with_two_homes() as u32,
        warnings: [warnings(homes), placement_warnings(&topology, weights), upgrade::warnings(homes.level(), &regions)]
            .concat(),
        level: homes.level(),
        release: levels::RELEASE.to_owned(),
        cluster_id: topology.cluster_id.clone(),
        topology_version: topology.version,
        slots_available,
        subject: bearer.subject().unwrap_or_default().to_owned(),
        permissions: Some(bearer.permissions()),
        keys_unavailable_percent: 100.0 * (1.0 - f64::from(slots_available) / Slot::COUNT as f64),
        regions,
    }
}

fn warnings(homes: &Homes) -> Vec<String> {
    let mut warnings = Vec::new();
    if let slots @ 1.. = homes.slots_with_two_homes() {
        warnings.push(format!(
            "two homes serve {}, whose keys can run twice; run `homeward slot repair`",
            counted(slots, "slot")
        ));
    }
    for region in homes.regions() {
        let clock = region.clock_offset().and_then(|offset| clock_warning("a node's", offset));
        let of_nodes: BTreeSet<_> = region.nodes.into_iter().flat_map(|node| node.warnings).chain(clock).collect();
        warnings.extend(of_nodes.into_iter().map(|warning| format!("region {}: {warning}", region.name)));
    }
    warnings
}

fn placement_warnings(topology: &Topology, weights: &WeightCheck) -> Vec<String> {
    let paused = topology.moves_paused.then(|| "moves are paused, so no slot changes its home".to_owned());
    paused.into_iter().chain(weights.difference(topology)).collect()
}

fn node_status(NodeView { address, health, is_spare, write_problem, versions, .. }: NodeView) -> NodeStatus {
    NodeStatus {
        address,
        healthy: health.is_ok() && write_problem.is_empty(),
        spare: is_spare,
        release: versions.release,
        round_trip_ms: health.as_ref().map_or(0.0, |round_trip| round_trip.as_micros() as f64 / 1000.0),
        problem: health.err().unwrap_or(write_problem),
    }
}

pub(super) async fn locate(
    homes: &Homes,
    request: &LocateRequest,
    deadline: Instant,
) -> Result<LocateResponse, Refusal> {
    let mut faults = Faults::default();
    let slot = if request.order_id.is_empty() {
        faults.identifier("tenant_id", &request.tenant_id);
        faults.identifier("idempotency_key", &request.idempotency_key);
        Some(Slot::of_key(&request.tenant_id, &request.idempotency_key))
    } else {
        faults.unless(request.idempotency_key.is_empty(), "idempotency_key", "cannot be combined with order_id");
        faults.order_id("order_id", &request.order_id).map(|id| id.slot())
    };
    let slot = faults.finish_with(slot)?;
    let confirmed =
        homes.call(slot, ConfirmHome { slot: slot.into(), tenant_id: String::new() }, deadline).await.is_ok();
    let home = homes.owner(slot).ok_or_else(|| homes.no_cluster())?;
    Ok(LocateResponse { slot: slot.into(), home_region: home.to_string(), confirmed })
}
