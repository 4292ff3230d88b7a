//! The slot map and the traffic plots, as SVG. The stylesheet has the colours.

use std::collections::BTreeMap;

use homeward_proto::admin::{CallsInSecond, GetOverviewResponse, GetStatusResponse};
use maud::{Markup, html};

const SLOTS_IN_ROW: u32 = 128;
const COLOURS: usize = 12;
/// These have the first two colours.
pub(super) const SUCCESSES: [&str; 2] = ["REPLAYED", "OK"];
/// All the outcomes for which no colour is left.
const OTHERS: &str = "other errors";
const SECONDS_PLOTTED: u64 = 180;
/// The newest seconds are left out, because not every server has told them yet.
const SECONDS_BEHIND: u64 = 2;
const PLOT_HEIGHT: f64 = 100.0;

/// The class that colours a region, the same on every page.
pub(super) fn colour_of(status: &GetStatusResponse, region: &str) -> String {
    format!("c{}", status.regions.iter().position(|each| each.name == region).unwrap_or_default() % COLOURS)
}

pub(super) fn slot_map(status: &GetStatusResponse, overview: &GetOverviewResponse) -> Markup {
    let cells = |slots: &[u32], shape: &str| -> String {
        slots.iter().map(|slot| format!("M{} {}{shape}", slot % SLOTS_IN_ROW, slot / SLOTS_IN_ROW)).collect()
    };
    let is_down = |region: &str| status.regions.iter().any(|each| each.name == region && !each.healthy);
    html! {
        svg.slots viewBox="0 -0.5 128 32" role="img" aria-label="The 4,096 slots, coloured by home" {
            @for home in &overview.homes {
                path.(colour_of(status, &home.region)).down[is_down(&home.region)] d=(cells(&home.slots, "h.85")) {
                    title { (home.region) }
                }
            }
            path.moving d=(cells(&overview.slots_to_move, "m.25 0h.35")) {}
        }
        ul.legend #slot-legend {
            @for home in &overview.homes {
                li {
                    i.(colour_of(status, &home.region)).down[is_down(&home.region)] {}
                    (home.region) " " b { (home.slots.len()) } @if is_down(&home.region) { " (down)" }
                }
            }
            @if !overview.slots_to_move.is_empty() {
                li { i.moving {} "still to move " b { (overview.slots_to_move.len()) } }
            }
        }
    }
}

/// Calls a second, stacked by outcome, of the outcomes that are `wanted`.
pub(super) fn traffic(overview: &GetOverviewResponse, wanted: fn(&str) -> bool, if_empty: &str) -> Markup {
    if !overview.traffic_is_known {
        return html! { p.notice.warn { "Not known, because no region answers." } };
    }
    let first = overview.unix_second.saturating_sub(SECONDS_BEHIND + SECONDS_PLOTTED - 1);
    let named = named_outcomes(&overview.traffic);
    let outcome_colour = |outcome| format!("c{}", named.iter().position(|&it| it == outcome).unwrap_or(COLOURS - 1));
    let series = series(&overview.traffic, &named, first, wanted);
    let mut top = vec![0; SECONDS_PLOTTED as usize];
    let mut stacked = Vec::new();
    for (&outcome, counts) in &series {
        top.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        stacked.push((outcome, top.clone()));
    }
    let scale = round_up(top.into_iter().max().unwrap_or_default());
    let area = |heights: &[u64]| -> String {
        let step = |&height: &u64| format!("V{:.1}h1", PLOT_HEIGHT * (1.0 - height as f64 / scale as f64));
        format!("M0 {PLOT_HEIGHT}{}V{PLOT_HEIGHT}z", heights.iter().map(step).collect::<String>())
    };
    html! {
        div.plot {
            div.y { span { (scale) } span { (scale / 2) } span { "0" } }
            svg viewBox={ "0 0 " (SECONDS_PLOTTED) " " (PLOT_HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label="Calls a second over the last three minutes; the list below has the figures" {
                path.grid d={ "M0 0H" (SECONDS_PLOTTED) "M0 50H" (SECONDS_PLOTTED) "M0 100H" (SECONDS_PLOTTED) } {}
                // The tallest first, so that each lower one covers its own part.
                @for &(outcome, ref heights) in stacked.iter().rev() {
                    path.area.(outcome_colour(outcome)) d=(area(heights)) { title { (outcome) } }
                }
            }
            div.x { span { "3 min ago" } span { "2 min" } span { "1 min" } span { "now" } }
        }
        ul.legend {
            @for (&outcome, counts) in &series {
                li {
                    i.(outcome_colour(outcome)) {} (outcome) " " b { (counts.last().unwrap_or(&0)) "/s" }
                    ", " (counts.iter().sum::<u64>()) " in all"
                }
            }
            @if series.is_empty() { li { (if_empty) } }
        }
    }
}

/// The outcomes that have a colour of their own, in the order of the colours. A newcomer changes no other's colour.
fn named_outcomes(traffic: &[CallsInSecond]) -> Vec<&str> {
    let mut named = SUCCESSES.to_vec();
    for outcome in traffic.iter().flat_map(|second| second.outcomes.keys()) {
        if !named.contains(&outcome.as_str()) && named.len() < COLOURS - 1 {
            named.push(outcome);
        }
    }
    named
}

fn series<'a>(
    traffic: &[CallsInSecond],
    named: &[&'a str],
    first: u64,
    wanted: fn(&str) -> bool,
) -> BTreeMap<&'a str, Vec<u64>> {
    let mut series = BTreeMap::new();
    for second in traffic.iter().filter(|second| (first..first + SECONDS_PLOTTED).contains(&second.unix_second)) {
        for (outcome, &count) in second.outcomes.iter().filter(|(outcome, _)| wanted(outcome)) {
            let name = named.iter().find(|name| **name == outcome).unwrap_or(&OTHERS);
            let counts = series.entry(*name).or_insert_with(|| vec![0; SECONDS_PLOTTED as usize]);
            counts[(second.unix_second - first) as usize] += u64::from(count);
        }
    }
    series
}

/// The top of an axis whose middle is a round number too.
fn round_up(highest: u64) -> u64 {
    let steps = (0..19).flat_map(|power| [2, 4, 6, 10].map(|step| step * 10u64.pow(power)));
    steps.into_iter().find(|&step| step >= highest).unwrap_or(highest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_has_each_second_in_its_place_and_none_from_outside() {
        let second = |unix_second, count| CallsInSecond {
            unix_second,
            outcomes: [("OK".to_owned(), count), ("OVERLOADED".to_owned(), 1)].into(),
        };
        let traffic = [second(99, 1), second(100, 2), second(279, 3), second(280, 4)];
        let series = series(&traffic, &SUCCESSES, 100, |outcome| outcome == "OK");
        assert_eq!((series.len(), series["OK"][0], series["OK"][179], series["OK"].iter().sum()), (1, 2, 3, 5u64));
        assert_eq!([0, 2, 3, 11, 6001].map(round_up), [2, 2, 4, 20, 10_000]);
    }

    #[test]
    fn no_two_lines_of_a_legend_share_a_colour() {
        let outcomes = (0..30).map(|number| (format!("ERROR_{number}"), 1)).chain([("OK".to_owned(), 1)]).collect();
        let traffic = vec![CallsInSecond { unix_second: 500, outcomes }];
        let overview = GetOverviewResponse { traffic, unix_second: 510, traffic_is_known: true, ..Default::default() };
        let plot = super::traffic(&overview, |_| true, "").0;
        let colours: Vec<_> = plot.split("<i class=").skip(1).map(|rest| rest.split('>').next()).collect();
        assert_eq!((colours.len(), std::collections::BTreeSet::from_iter(&colours).len()), (COLOURS - 1, COLOURS - 1));
        assert!(plot.contains("other errors <b>0/s</b>, 21 in all"), "{plot}");
    }
}
