use homeward_proto::admin::{GetOverviewRequest, RegionStatus};
use maud::{Markup, html};

use super::Page;
use crate::{
    console::{
        operator::Operator,
        pictures::{colour_of, slot_map, traffic},
    },
    status::protection_in_words,
};

pub(super) async fn show(operator: Operator) -> Page {
    let overview = operator.answer(operator.admin().get_overview(GetOverviewRequest {}).await)?;
    let status = &operator.status;
    let content = html! {
        div #overview data-live="poll" {
            p.muted {
                @if !status.cluster_id.is_empty() {
                    "Cluster " code { (status.cluster_id) } ", topology version " (status.topology_version) ", "
                    @if status.level > 0 { "level " (status.level) ", " }
                }
                "as seen from " code { (operator.server) }
            }
            @for warning in &status.warnings { p.notice.bad { (warning) } }
            div.regions { @for region in &status.regions { (card(region, &colour_of(status, &region.name))) } }
            section.card { h2 { "Slots by home" } (slot_map(status, &overview)) }
            div.pair {
                section.card #calls {
                    h2 { "Calls a second" }
                    (traffic(&overview, |_| true, "No calls in the last three minutes."))
                }
                section.card #errors {
                    h2 { "Errors a second" }
                    (traffic(&overview, |outcome| !["OK", "REPLAYED"].contains(&outcome), "No errors."))
                }
            }
        }
    };
    Ok(operator.page("Overview", content))
}

fn card(region: &RegionStatus, colour: &str) -> Markup {
    let (tone, health) = match (region.healthy, region.nodes.iter().all(|node| node.healthy)) {
        (false, _) => ("bad", "down"),
        (true, false) => ("warn", "degraded"),
        (true, true) => ("good", "healthy"),
    };
    html! {
        section.card.region.(colour) {
            h2 { (region.name) span.badge.(tone) { (health) } }
            p.figure {
                b { (region.slots_owned) } " slots"
                @if region.slots_wanted != region.slots_owned { ", " (region.slots_wanted) " wanted" }
            }
            p.muted {
                "Weight " (region.weight)
                @if let Some(protection) = region.protection { " · Standbys: " (protection_in_words(protection)) }
                @if region.schema_version > 0 { " · Schema " (region.schema_version) }
            }
            @for node in &region.nodes {
                p.node {
                    code { (node.address) }
                    @if node.healthy {
                        span {
                            @if node.spare { "spare, " }
                            @if !node.release.is_empty() { (node.release) ", " }
                            (format!("{:.1} ms", node.round_trip_ms))
                        }
                    } @else {
                        span.problem { (node.problem) }
                    }
                }
            }
        }
    }
}
