//! The pieces that pages share. maud escapes all text.

use std::time::SystemTime;

use maud::{Markup, Render, html};
use serde::Serialize;

use crate::{dlq::consumer, output::time};

pub(super) fn link(path: &str, query: impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

/// A row of a table, from anything that can be rendered.
macro_rules! cells {
    ($($cell:expr),+ $(,)?) => { [$(maud::Render::render(&$cell)),+] };
}
pub(super) use cells;

/// Each cell carries its column's name, by which a narrow screen shows a row as a list.
pub(super) fn table<T, const N: usize>(
    header: [&str; N],
    rows: &[T],
    if_empty: &str,
    cells: impl Fn(&T) -> [Markup; N],
) -> Markup {
    html! {
        @if rows.is_empty() {
            p.empty { (if_empty) }
        } @else {
            table {
                thead { tr { @for name in header { th scope="col" { (name) } } } }
                tbody {
                    @for row in rows {
                        tr { @for (name, cell) in header.iter().zip(cells(row)) { td data-label=(name) { div { (cell) } } } }
                    }
                }
            }
        }
    }
}

/// Labelled values, without those that are empty.
pub(super) fn facts(rows: impl IntoIterator<Item = (impl Render, impl Render)>) -> Markup {
    let rows = rows.into_iter().map(|(label, value)| (label, value.render())).filter(|(_, value)| !value.0.is_empty());
    html! { dl { @for (label, value) in rows { dt { (label) } dd { (value) } } } }
}

pub(super) fn with_note(main: impl Render, note: &str) -> Markup {
    html! { (main) @if !note.is_empty() { small { (note) } } }
}

/// An enum value's name, coloured by how much it should worry its reader.
pub(super) fn state(name: &str) -> Markup {
    let name = name.to_lowercase().replace('_', " ");
    let tone = match name.as_str() {
        "succeeded" | "confirmed" | "charged" | "shipped" | "delivered" | "done" | "replayed" | "ok" | "healthy" => {
            "good"
        }
        "failed" | "failed again" | "failed rehearsal" | "unknown" | "poison" | "outage" | "down" | "no router" => {
            "bad"
        }
        "paused" | "proposed" | "open" | "expired" | "action required" | "faults" | "done with failures"
        | "degraded" | "not recorded" => "warn",
        _ => "plain",
    };
    html! { span.badge.(tone) { (name) } }
}

/// To the second, in UTC.
pub(super) fn when(timestamp: Option<impl TryInto<SystemTime>>) -> Markup {
    let exact = time(timestamp);
    html! { time datetime=(exact) title=(exact) { (exact.get(..19).unwrap_or_default().replace('T', " ")) } }
}

/// To the page of the thing with this id, in a `section` such as "orders".
pub(super) fn id_link(section: &str, id: &str) -> Markup {
    html! { @if !id.is_empty() { a.id href={ "/" (section) "/" (id) } { (id) } } }
}

/// A subscription, or with no name, the queue of commands.
pub(super) fn consumer_link(subscription: &str) -> Markup {
    html! {
        @if subscription.is_empty() { (consumer(subscription)) } @else {
            a href={ "/subscriptions/" (subscription) } { (subscription) }
        }
    }
}

/// Each tab is an address, a name, and whether it is the current one.
pub(super) fn tab_bar<'a>(label: &str, tabs: impl IntoIterator<Item = (String, &'a str, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (path, name, is_current) in tabs { a href=(path) aria-current=[is_current.then_some("page")] { (name) } }
        }
    }
}

/// In place of the controls that the visitor's token does not allow.
pub(super) fn needs_role(to: &str, role: &str) -> Markup {
    html! { p.muted { "To " (to) ", you need the " (role) "." } }
}

/// What a listing may lack, because some region did not answer.
pub(super) fn gaps(gaps: &[String]) -> Markup {
    html! { @for gap in gaps { p.notice.warn { "Some may be missing: " (gap) } } }
}

/// `here` has a query, to which the token is added.
pub(super) fn next_page(here: &str, token: &str) -> Markup {
    html! { @if !token.is_empty() { p { a.button href={ (here) "&page=" (token) } { "Next page" } } } }
}
