//! The frame around every page, and the pieces that pages share. maud escapes all text.

use std::time::SystemTime;

use homeward_proto::admin::GetStatusResponse;
use maud::{DOCTYPE, Markup, Render, html};
use serde::Serialize;

use crate::output::time;

const SECTIONS: [(&str, &str); 7] = [
    ("/", "Overview"),
    ("/rebalance", "Rebalance"),
    ("/payments", "Payments"),
    ("/subscriptions", "Subscriptions"),
    ("/dead-letters", "Dead letters"),
    ("/replays", "Replays"),
    ("/audit", "Audit log"),
];

/// What the frame shows of the visitor and the cluster.
#[derive(Clone)]
pub(super) struct Viewer {
    name: String,
    is_verified: bool,
    is_signed_in: bool,
    path: String,
    outage: Option<String>,
}

impl Viewer {
    pub(super) fn new(status: &GetStatusResponse, name: String, is_signed_in: bool, path: &str) -> Self {
        let down = status.regions.iter().filter(|region| !region.healthy);
        let down = down.map(|region| region.name.as_str()).collect::<Vec<_>>().join(", ");
        let outage = if status.cluster_id.is_empty() {
            Some("No initialised node has answered. For a new cluster, run homeward init.".to_owned())
        } else {
            let percent = status.keys_unavailable_percent;
            (!down.is_empty()).then(|| format!("Down: {down}. {percent:.1}% of keys are unavailable."))
        };
        let is_verified = !status.subject.is_empty();
        let name = if is_verified { status.subject.clone() } else { name };
        Self { name, is_verified, is_signed_in, path: path.to_owned(), outage }
    }

    fn is_in(&self, section: &str) -> bool {
        self.path.split('/').nth(1) == section.split('/').nth(1)
    }
}

pub(super) fn layout(title: &str, viewer: Option<&Viewer>, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Homeward" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/live.js" defer {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header {
                    a.brand href="/" { img src="/assets/icon.svg" alt=""; "Homeward" }
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS {
                            @let is_current = viewer.is_some_and(|viewer| viewer.is_in(path));
                            a href=(path) aria-current=[is_current.then_some("page")] { (name) }
                        }
                    }
                    form role="search" action="/search" {
                        input #search type="search" name="q" required aria-keyshortcuts="/"
                            aria-label="Search for a key, an order id or a reference"
                            placeholder="Key, order, customer or payment";
                    }
                    @if let Some(viewer) = viewer { (identity(viewer)) }
                }
                main #content tabindex="-1" {
                    p #stale .notice.warn role="status" hidden {}
                    div #outage data-live role="status" {
                        @if let Some(outage) = viewer.and_then(|viewer| viewer.outage.as_ref()) {
                            p.notice.bad { (outage) }
                        }
                    }
                    h1 { (title) }
                    (content)
                }
            }
        }
    }
}

fn identity(viewer: &Viewer) -> Markup {
    html! {
        form.identity method="post" action="/sign-out" {
            a href="/sign-in" title="Act as someone else" { (viewer.name) @if !viewer.is_verified { " (unverified)" } }
            @if viewer.is_signed_in { button { "Sign out" } }
        }
    }
}

pub(super) fn link(path: &str, query: impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

pub(super) fn table<T>(header: &[&str], rows: &[T], if_empty: &str, cells: impl Fn(&T) -> Markup) -> Markup {
    html! {
        @if rows.is_empty() {
            p.empty { (if_empty) }
        } @else {
            div.scroll {
                table {
                    thead { tr { @for name in header { th scope="col" { (name) } } } }
                    tbody { @for row in rows { tr { (cells(row)) } } }
                }
            }
        }
    }
}

/// Labelled values, without those that are empty.
pub(super) fn facts<L: Render>(rows: impl IntoIterator<Item = (L, String)>) -> Markup {
    html! { dl { @for (label, value) in rows { @if !value.is_empty() { dt { (label) } dd { (value) } } } } }
}

/// An enum value's name, coloured by how much it should worry its reader.
pub(super) fn state(name: &str) -> Markup {
    let name = name.to_lowercase().replace('_', " ");
    let tone = match name.as_str() {
        "succeeded" | "confirmed" | "charged" | "shipped" | "delivered" | "done" | "replayed" | "ok" => "good",
        "failed" | "failed again" | "failed rehearsal" | "unknown" | "poison" | "outage" => "bad",
        "paused" | "proposed" | "open" | "expired" | "action required" | "faults" | "done with failures" => "warn",
        _ => "plain",
    };
    html! { span.badge.(tone) { (name) } }
}

/// To the second, in UTC.
pub(super) fn when(timestamp: Option<impl TryInto<SystemTime>>) -> Markup {
    let exact = time(timestamp);
    html! { time datetime=(exact) title=(exact) { (exact.get(..19).unwrap_or_default().replace('T', " ")) } }
}

pub(super) fn order_link(id: &str) -> Markup {
    html! { @if !id.is_empty() { a.id href=(link("/search", [("q", id)])) { (id) } } }
}

/// What a listing may lack, because some region did not answer.
pub(super) fn gaps(gaps: &[String]) -> Markup {
    html! { @for gap in gaps { p.notice.warn { "Some may be missing: " (gap) } } }
}

/// `here` has a query, to which the token is added.
pub(super) fn next_page(here: &str, token: &str) -> Markup {
    html! { @if !token.is_empty() { p { a.button href={ (here) "&page=" (token) } { "Next page" } } } }
}

pub(super) fn reason_field(is_required: bool) -> Markup {
    html! { label.wide { "Reason, for the audit log" input name="reason" required[is_required] maxlength="1000"; } }
}

/// Carries an earlier form's values on to the next step.
pub(super) fn hidden_fields(values: impl Serialize) -> Markup {
    let query = serde_urlencoded::to_string(values).unwrap_or_default();
    let fields: Vec<(String, String)> = serde_urlencoded::from_str(&query).unwrap_or_default();
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}
