//! Subscriptions for a person to read.

use std::time::Duration;

use homeward_placement::Slot;
use homeward_proto::{
    admin::{Backlog, ListSubscriptionsResponse, Subscription, SubscriptionStatus},
    counted,
};

use crate::output::{page_notes, printable, seconds, table, time};

pub(crate) fn parts(status: &SubscriptionStatus) -> (Subscription, Backlog) {
    (status.subscription.clone().unwrap_or_default(), status.backlog.clone().unwrap_or_default())
}

/// One word, and since when and why.
pub(crate) fn state(subscription: &Subscription, backlog: &Backlog) -> (&'static str, String) {
    let Backlog { outage_time, failure_time, failing, problem, .. } = backlog;
    match (outage_time, failure_time) {
        _ if subscription.paused => ("paused", String::new()),
        (Some(_), _) => ("outage", format!("all events fail since {}: {problem}", time(*outage_time))),
        (None, Some(_)) => {
            ("faults", format!("{} failing since {}: {problem}", counted(failing, "event"), time(*failure_time)))
        }
        // Release 1 keeps no times.
        _ if !problem.is_empty() => ("faults", problem.clone()),
        _ => ("ok", String::new()),
    }
}

pub(crate) fn tenants(tenant_ids: &[String]) -> String {
    if tenant_ids.is_empty() { "all".to_owned() } else { tenant_ids.join(",") }
}

/// Those that it has of its own.
pub(crate) fn limits(subscription: &Subscription) -> String {
    let wait = |ms: u32| humantime::format_duration(Duration::from_millis(ms.into()));
    let Subscription { max_attempts, retry_backoff_ms, timeout_ms, rate, .. } = *subscription;
    let all = [
        (max_attempts, counted(max_attempts, "attempt")),
        (retry_backoff_ms, format!("backoff {}", wait(retry_backoff_ms))),
        (timeout_ms, format!("timeout {}", wait(timeout_ms))),
        (rate, counted(rate, "event") + " a second"),
    ];
    Vec::from_iter(all.into_iter().filter(|(value, _)| *value > 0).map(|(_, words)| words)).join(", ")
}

pub(crate) fn backfill(subscription: &Subscription, backlog: &Backlog) -> String {
    let Some(backfill) = subscription.backfill else { return String::new() };
    let progress = match backlog.is_backfilled() {
        true => "is done".to_owned(),
        false => format!(
            "is {}% through, at {} a second",
            backlog.backfilled_slots as usize * 100 / Slot::COUNT,
            backfill.rate
        ),
    };
    format!(
        "the backfill since {} {progress}; it has queued {}",
        time(backfill.since),
        counted(backlog.backfilled_events, "event")
    )
}

pub(super) fn list(list: &ListSubscriptionsResponse) -> String {
    let all: Vec<_> = list.subscriptions.iter().map(parts).collect();
    let row = |(each, backlog): &(Subscription, Backlog)| {
        [
            each.name.clone(),
            state(each, backlog).0.to_owned(),
            backlog.waiting.to_string(),
            seconds(backlog.oldest_seconds),
            backlog.held.to_string(),
            each.url.clone(),
            tenants(&each.tenant_ids),
            each.event_types.join(","),
            each.consumer_version.clone(),
        ]
    };
    let notes = all.iter().flat_map(|(each, backlog)| {
        let notes = [state(each, backlog).1, backfill(each, backlog), limits(each)].into_iter();
        notes.filter(|note| !note.is_empty()).map(|note| format!("\n{}: {}", each.name, printable(&note)))
    });
    let header = ["NAME", "STATE", "WAITING", "OLDEST", "HELD", "URL", "TENANTS", "TYPES", "VERSION"];
    let subscriptions = match notes.collect::<String>() {
        _ if all.is_empty() => "No subscriptions.".to_owned(),
        notes if notes.is_empty() => table(&header, all.iter().map(row)),
        notes => format!("{}\n{notes}", table(&header, all.iter().map(row))),
    };
    subscriptions + &page_notes(&list.gaps, "")
}
