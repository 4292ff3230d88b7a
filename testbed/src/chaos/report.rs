//! A run as one HTML page that loads nothing: its verdict, and plots over time with the faults marked.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Fired;
use crate::load::{Record, Second, Verdict};

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 170.0;
const LEFT: f64 = 56.0;
const TOP: f64 = 10.0;
/// In the order of the plan's lanes.
const LANES: [(&str, &str); 5] = [
    ("processes", "#c2410c"),
    ("links", "#7c3aed"),
    ("provider and consumer", "#0e7490"),
    ("rebalances", "#4d7c0f"),
    ("proxies", "#be185d"),
];
const LANE_HEIGHT: f64 = 20.0;

type Series = (&'static str, &'static str, fn(&Second) -> f64);

pub fn html_report(seed: u64, record: &Record, faults: &[Fired], verdict: &Verdict) -> String {
    let (summary, seconds) = (record.summary(), record.by_second());
    let plots = Plots { seconds: &seconds, faults };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Homeward under chaos, seed " (seed) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "Homeward under chaos, seed " (seed) }
                p.verdict.failed[!verdict.passed()] { @if verdict.passed() { "The audit passed." } @else { "The audit FAILED." } }
                p {
                    (summary.tally.calls) " calls made " (summary.tally.orders) " orders in " (format!("{:.0}", summary.seconds))
                    " s, while " (faults.len()) " faults fired. " (summary.tally.given_up) " callers gave up."
                }
                @for violation in &verdict.violations { pre { (violation.to_string()) } }
                h2 { "Faults" }
                (plots.lanes())
                (plots.lines("Throughput, a second", &[("calls", "#64748b", |each| each.calls.into()), ("new orders", "#1d4ed8", |each| each.created.into())]))
                (plots.lines("Latency of a call, in ms", &[("p99", "#b91c1c", |each| each.p99_ms.into()), ("p50", "#1d4ed8", |each| each.p50_ms.into())]))
                (plots.lines("Other outcomes, a second", &[
                    ("replayed", "#15803d", |each| each.replayed.into()),
                    ("refused for good", "#64748b", |each| each.refused.into()),
                    ("told to retry", "#d97706", |each| each.retryable.into()),
                    ("no answer", "#b91c1c", |each| each.unanswered.into()),
                ]))
                h2 { "Checks" }
                table {
                    tr { th { "Found" } th { "Violation" } }
                    @for (check, count) in &verdict.counts { tr.failed[*count > 0] { td { (count) } td { (check.description()) } } }
                }
                @for skipped in &verdict.skipped_checks { p { "Not checked: " (skipped) } }
                h2 { "Every fault that fired" }
                table {
                    tr { th { "From (s)" } th { "To (s)" } th { "Fault" } }
                    @for each in faults {
                        tr { td { (format!("{:.1}", each.start_seconds)) } td { (format!("{:.1}", each.end_seconds)) } td { (each.fault) } }
                    }
                }
            }
        }
    };
    page.into_string()
}

struct Plots<'a> {
    seconds: &'a [Second],
    faults: &'a [Fired],
}

impl Plots<'_> {
    fn x(&self, second: f64) -> f64 {
        (LEFT + (WIDTH - LEFT - 12.0) * (second / self.seconds.len().max(1) as f64).min(1.0)).round()
    }

    fn mark(&self, fault: &Fired, y: f64, height: f64, opacity: f64) -> Markup {
        let (x, colour) = (self.x(fault.start_seconds), LANES[fault.lane % LANES.len()].1);
        html! {
            rect x=(x) y=(y) width=((self.x(fault.end_seconds) - x).max(3.0)) height=(height) fill=(colour) opacity=(opacity) { title { (fault.fault) } }
        }
    }

    fn lanes(&self) -> Markup {
        html! {
            (legend(LANES))
            svg viewBox={ "0 0 " (WIDTH) " " (LANE_HEIGHT * LANES.len() as f64) } role="img" aria-label="When each fault fired" {
                @for fault in self.faults { (self.mark(fault, fault.lane as f64 * LANE_HEIGHT, LANE_HEIGHT - 4.0, 0.9)) }
            }
        }
    }

    fn lines(&self, title: &str, series: &[Series]) -> Markup {
        let highest = series.iter().flat_map(|(_, _, value)| self.seconds.iter().map(value)).fold(2.0, f64::max);
        let unit = 10f64.powf(highest.log10().floor());
        let top = (highest / unit).ceil() * unit;
        let y = |value: f64| (TOP + HEIGHT * (1.0 - value / top)).round();
        let points = |value: fn(&Second) -> f64| -> String {
            self.seconds
                .iter()
                .enumerate()
                .map(|(second, each)| format!("{},{} ", self.x(second as f64 + 0.5), y(value(each))))
                .collect()
        };
        html! {
            h2 { (title) }
            (legend(series.iter().map(|&(name, colour, _)| (name, colour))))
            svg viewBox={ "0 0 " (WIDTH) " " (TOP + HEIGHT + 22.0) } role="img" aria-label=(title) {
                @for fault in self.faults { (self.mark(fault, TOP, HEIGHT, 0.08)) }
                @for value in [0.0, top / 2.0, top] {
                    line x1=(LEFT) x2=(WIDTH) y1=(y(value)) y2=(y(value)) {}
                    text x=(LEFT - 6.0) y=(y(value) + 4.0) text-anchor="end" { (value) }
                }
                @for second in (0..self.seconds.len()).step_by(self.seconds.len().div_ceil(60).max(1) * 5) {
                    text x=(self.x(second as f64)) y=(TOP + HEIGHT + 16.0) text-anchor="middle" { (second) " s" }
                }
                @for &(_, colour, value) in series { polyline points=(points(value)) stroke=(colour) {} }
            }
        }
    }
}

fn legend(entries: impl IntoIterator<Item = (&'static str, &'static str)>) -> Markup {
    html! { p.legend { @for (name, colour) in entries { span { i style={ "background:" (colour) } {} (name) } } } }
}
