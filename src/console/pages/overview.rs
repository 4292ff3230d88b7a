use std::collections::BTreeSet;

use homeward_proto::admin::{GetOverviewRequest, RegionStatus, RouterStatus};
use maud::{Markup, html};

use super::Page;
use crate::{
    console::{
        html::state,
        operator::Operator,
        pictures::{SUCCESSES, colour_of, slot_map, traffic},
    },
    output::seconds,
    status::protection_in_words,
};

pub(super) async fn show(operator: Operator) -> Page {
    let overview = operator.answer(operator.admin().get_overview(GetOverviewRequest {}).await)?;
    let status = &operator.status;
    let routers_in = |region: &str| Vec::from_iter(overview.routers.iter().filter(|router| router.region == region));
    let is_member = |region: &str| status.regions.iter().any(|member| member.name == region);
    let other_places: BTreeSet<_> =
        overview.routers.iter().map(|router| &*router.region).filter(|it| !is_member(it)).collect();
    let content = html! {
        div #overview data-live="poll" {
            p.muted {
                @if !status.cluster_id.is_empty() {
                    "Cluster " code { (status.cluster_id) } ", topology version " (status.topology_version) ", "
                    @if status.level > 0 { "level " (status.level) ", " }
                }
                "as seen from " code { (operator.server) }
            }
            @let tone = if status.slots_with_two_homes > 0 { "bad" } else { "warn" };
            @for warning in &status.warnings { p.notice.(tone) { (warning) "." } }
            @for router in overview.routers.iter().filter(|router| is_silent(router)) {
                p.notice.warn {
                    "The router " code { (router.address) } " in " (router.region) " is silent. Callers that use it get no "
                    "answer. They can retry with the same key at any other router or node, and nothing runs twice."
                }
            }
            div.regions {
                @for region in &status.regions { (card(region, &routers_in(&region.name), &colour_of(status, &region.name))) }
                @for place in other_places {
                    section.card { h2 { "Routers" @if !place.is_empty() { " in " (place) } } (routers(&routers_in(place))) }
                }
            }
            section.card { h2 { "Slots by home" } (slot_map(status, &overview)) }
            div.pair {
                section.card #calls {
                    h2 { "Calls a second" }
                    (traffic(&overview, |_| true, "No calls in the last three minutes."))
                }
                section.card #errors {
                    h2 { "Errors a second" }
                    (traffic(&overview, |outcome| !SUCCESSES.contains(&outcome), "No errors."))
                }
            }
        }
    };
    Ok(operator.page("Overview", content))
}

fn is_silent(router: &RouterStatus) -> bool {
    router.silent_seconds > 0 && !router.stopped
}

fn card(region: &RegionStatus, its_routers: &[&RouterStatus], colour: &str) -> Markup {
    let health = match () {
        () if !region.healthy => "down",
        () if !its_routers.is_empty() && its_routers.iter().all(|router| router.stopped || is_silent(router)) => {
            "no router"
        }
        () if its_routers.iter().any(|router| is_silent(router)) || region.nodes.iter().any(|node| !node.healthy) => {
            "degraded"
        }
        () => "healthy",
    };
    html! {
        section.card.region.(colour) id={ "region-" (region.name) } {
            h2 { (region.name) (state(health)) }
            p.figure {
                b { (region.slots_owned) } @if region.slots_owned == 1 { " slot" } @else { " slots" }
                @if region.slots_wanted != region.slots_owned { ", " (region.slots_wanted) " wanted" }
            }
            p.muted {
                "Weight " (region.weight)
                @if let Some(protection) = region.protection { " · Standbys: " (protection_in_words(protection)) }
                @if region.schema_version > 0 { " · Schema " (region.schema_version) }
            }
            @for node in &region.nodes {
                p.node {
                    span { "Node " code { (node.address) } }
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
            (routers(its_routers))
        }
    }
}

fn routers(routers: &[&RouterStatus]) -> Markup {
    html! {
        @for router in routers {
            p.node {
                span { "Router " code { (router.address) } }
                @if is_silent(router) {
                    span.problem { "silent for " (seconds(router.silent_seconds)) }
                } @else if router.stopped {
                    span.muted { "stopped " (seconds(router.silent_seconds)) " ago" }
                } @else {
                    span { (router.release) }
                }
            }
        }
        @if routers.is_empty() { p.node.muted { "No router is known here." } }
    }
}
