//! The frame around every page: where the visitor may go, who they are, and what they must know first.

use homeward_proto::admin::{GetStatusResponse, Permissions};
use maud::{DOCTYPE, Markup, html};

use super::submissions::Notice;

#[derive(Clone)]
pub(super) struct Viewer {
    pub(super) name: String,
    pub(super) may: Permissions,
    pub(super) notice: Option<Notice>,
    is_verified: bool,
    is_signed_in: bool,
    path: String,
    outage: Option<Markup>,
}

impl Viewer {
    pub(super) fn new(status: &GetStatusResponse, name: String, is_signed_in: bool, path: &str) -> Self {
        let is_verified = !status.subject.is_empty();
        // A server of release 1 does not say, and will refuse what is not allowed.
        let anything = Permissions {
            change_cluster: true,
            operate: true,
            approve_replays: true,
            see_every_tenant: true,
            tenant_ids: Vec::new(),
        };
        Self {
            name: if is_verified { status.subject.clone() } else { name },
            may: status.permissions.clone().unwrap_or(anything),
            notice: None,
            is_verified,
            is_signed_in,
            path: path.to_owned(),
            outage: outage(status),
        }
    }

    fn is_in(&self, section: &str) -> bool {
        self.path.split('/').nth(1) == section.split('/').nth(1)
    }
}

fn outage(status: &GetStatusResponse) -> Option<Markup> {
    if status.cluster_id.is_empty() {
        return Some(
            html! { "No initialised node has answered. For a new cluster, run " code { "homeward init" } "." },
        );
    }
    let down: Vec<_> = status.regions.iter().filter(|region| !region.healthy).map(|region| &*region.name).collect();
    let percent = status.keys_unavailable_percent;
    (!down.is_empty()).then(|| {
        html! {
            b { "Down: " (down.join(", ")) ". " }
            @if percent > 0.0 {
                (format!("{percent:.1}%")) " of keys are unavailable. Calls with those keys, or about their orders, get "
                code { "HOME_UNAVAILABLE" } ", and callers must retry with the same key. Nothing runs twice."
                @if status.slots_available > 0 { " Other keys work, and so do new orders with minted keys." }
            } @else {
                "No key is at home there, so every key is still served."
            }
        }
    })
}

fn sections(viewer: Option<&Viewer>) -> impl Iterator<Item = (&'static str, &'static str)> {
    let sees_all = viewer.is_none_or(|viewer| viewer.may.see_every_tenant);
    let sees_some = sees_all || viewer.is_some_and(|viewer| !viewer.may.tenant_ids.is_empty());
    let all = [
        ("/", "Overview", true),
        ("/rebalance", "Rebalance", true),
        ("/payments", "Payments", sees_all),
        ("/payments/claims", "Unknown claims", sees_some && !sees_all),
        ("/subscriptions", "Subscriptions", true),
        ("/dead-letters", "Dead letters", sees_some),
        ("/replays", "Replays", sees_all),
        ("/audit", "Audit log", true),
    ];
    all.into_iter().filter_map(|(path, name, is_offered)| is_offered.then_some((path, name)))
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
                        @for (path, name) in sections(viewer) {
                            @let is_current = viewer.is_some_and(|viewer| viewer.is_in(path));
                            a href=(path) aria-current=[is_current.then_some("page")] { (name) }
                        }
                    }
                    form role="search" action="/search" {
                        input #search type="search" name="q" required aria-keyshortcuts="/"
                            aria-label="Search for a key, an order id or a reference"
                            placeholder="Key, order id, ...";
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
                    @if let Some(Notice(notice)) = viewer.and_then(|viewer| viewer.notice.as_ref()) { (notice) }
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
