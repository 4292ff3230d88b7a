//! `homeward status` and `homeward locate`.

use homeward_placement::Slot;
use homeward_proto::admin::{GetStatusRequest, GetStatusResponse, LocateRequest, Protection, RegionStatus};

use crate::{
    output::{printable, table},
    remote::Remote,
};

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(crate) struct LocateArgs {
    /// The key's tenant
    #[arg(long, requires = "key")]
    tenant: Option<String>,
    /// The idempotency key of a CreateOrder
    #[arg(long, requires = "tenant", required_unless_present = "order")]
    key: Option<String>,
    /// An order id, instead of a tenant and a key
    #[arg(long, conflicts_with = "key")]
    order: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) async fn status(StatusArgs { remote }: StatusArgs) -> anyhow::Result<()> {
    let status = remote.answer(remote.admin().await?.get_status(GetStatusRequest {}).await)?;
    remote.show(&status, status_in_words)
}

fn status_in_words(status: &GetStatusResponse) -> String {
    let mut rows = Vec::new();
    for region in &status.regions {
        let slots = match (region.slots_owned, region.slots_wanted) {
            (owned, wanted) if owned == wanted => owned.to_string(),
            (owned, wanted) => format!("{owned} ({wanted} wanted)"),
        };
        let protection = region.protection.map(protection_in_words).unwrap_or_default();
        let keys = format!("{:.1}%", 100.0 * f64::from(region.slots_owned) / Slot::COUNT as f64);
        let mut columns =
            [region.name.clone(), region.weight.to_string(), slots, keys, protection, schema_in_words(region)];
        for node in &region.nodes {
            let health = if node.healthy {
                format!("{}, {:.1} ms", if node.spare { "spare" } else { "up" }, node.round_trip_ms)
            } else {
                format!("DOWN: {}", node.problem)
            };
            // A region's own columns stand only on its first row.
            rows.push(std::mem::take(&mut columns).into_iter().chain([
                node.address.clone(),
                node.release.clone(),
                health,
            ]));
        }
    }
    let headline = match status.cluster_id.as_str() {
        "" => "No initialised node has answered.".to_owned(),
        id => format!(
            "Cluster {id}, topology version {}: {} of {} slots can be served.",
            status.topology_version,
            status.slots_available,
            Slot::COUNT
        ),
    };
    let outage = match status.keys_unavailable_percent {
        0.0 => String::new(),
        percent => format!(" {percent:.1}% of keys are unavailable."),
    };
    let warnings: String = status.warnings.iter().map(|warning| format!("\nWARNING: {}", printable(warning))).collect();
    format!(
        "{headline}{outage}{warnings}\n\n{}",
        table(&["REGION", "WEIGHT", "SLOTS", "KEYS", "STANDBYS", "SCHEMA", "NODE", "RELEASE", "HEALTH"], rows)
    )
}

/// Empty if no node can tell.
fn schema_in_words(region: &RegionStatus) -> String {
    Some(region.schema_version).filter(|&version| version > 0).map(|version| version.to_string()).unwrap_or_default()
}

pub(crate) fn protection_in_words(protection: Protection) -> String {
    match protection {
        Protection { synchronous: true, standbys } => format!("synchronous, {standbys} connected"),
        Protection { standbys: 0, .. } => "none".to_owned(),
        Protection { standbys, .. } => format!("ASYNCHRONOUS, {standbys} connected"),
    }
}

pub(crate) async fn locate(LocateArgs { tenant, key, order, remote }: LocateArgs) -> anyhow::Result<()> {
    let request = LocateRequest {
        tenant_id: tenant.unwrap_or_default(),
        idempotency_key: key.unwrap_or_default(),
        order_id: order.unwrap_or_default(),
    };
    remote.show(&remote.answer(remote.admin().await?.locate(request).await)?, |place| {
        let doubt = if place.confirmed { "" } else { ", as far as is known: that region does not answer" };
        format!("Slot {} is at home in region {}{doubt}.", place.slot, place.home_region)
    })
}
