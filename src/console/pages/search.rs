//! One box for a key, an order id, a reference, a customer or a payment.

use std::collections::BTreeSet;

use homeward_placement::OrderId;
use homeward_proto::{
    admin::{GetTimelineRequest, GetTimelineResponse},
    v1::{ListOrdersRequest, ListOrdersResponse},
};
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Code;

use super::Page;
use crate::{
    console::{
        html::{facts, state, table, when},
        operator::Operator,
        problem::Input,
    },
    order::{money, order_rows},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Query {
    q: String,
    tenant: String,
    /// Of a customer's orders.
    page_token: String,
}

pub(super) async fn show(operator: Operator, Input(query): Input<Query>) -> Page {
    let (text, tenant) = (query.q.trim(), query.tenant.trim());
    let (mut found, mut doubts) = (Vec::<(&str, GetTimelineResponse)>::new(), Vec::new());
    // The same text may be one order's key and another's reference, so every reading is tried.
    for (reading, request) in readings(text, tenant) {
        match operator.admin().get_timeline(request).await.map(tonic::Response::into_inner) {
            Ok(timeline) if found.iter().any(|(_, earlier)| earlier.order == timeline.order) => {}
            Ok(timeline) => found.push((reading, timeline)),
            Err(status) if status.code() == Code::Unauthenticated => return Err(operator.problem(status)),
            Err(status) => doubts.push((reading, status)),
        }
    }
    let mut lists = Vec::new();
    for (reading, request) in listings(text, tenant, &query.page_token) {
        match operator.orders().list_orders(request).await {
            Ok(page) => lists.push((reading, page.into_inner())),
            Err(status) => doubts.push((reading, status)),
        }
    }
    let unreachable: BTreeSet<_> = lists.iter().flat_map(|(_, page)| page.unreachable.clone()).collect();
    lists.retain(|(_, page)| !page.orders.is_empty());
    let is_sure = unreachable.is_empty() && doubts.iter().all(|(_, status)| status.code() == Code::NotFound);
    let found_nothing = found.is_empty() && lists.is_empty();
    let content = html! {
        form.card.row role="search" action="/search" {
            label.wide { "Key, order id, reference, customer or provider reference" input name="q" value=(text) required; }
            label { "Tenant" input name="tenant" value=(tenant) autofocus[found.is_empty() && tenant.is_empty()]; }
            button.primary { "Search" }
        }
        @for (reading, status) in &doubts {
            @if status.code() != Code::NotFound {
                p.notice.warn { "Not searched as " (reading) ": " (status.message()) }
            } @else if found_nothing {
                p.muted { "As " (reading) ": " (status.message()) }
            }
        }
        @for region in &unreachable {
            p.notice.warn { "Region " (region) " did not answer, so some orders may be missing." }
        }
        @if found_nothing && tenant.is_empty() {
            p.empty { "Keys, references and customers belong to a tenant. Name the tenant, and search again." }
        } @else if found_nothing && is_sure {
            p.empty { "No order of this tenant matches." }
        }
        @for (reading, each) in &found {
            (timeline(&format!("Found as {reading}"), each))
            @for order in each.order.iter().filter(|order| !order.provider_reference.is_empty()) {
                p { a href={ "/payments/" (order.id) } { "Check this payment with the provider" } }
            }
        }
        @for (reading, page) in &lists {
            (orders(reading, page, text, tenant))
        }
    };
    Ok(operator.page("Search", content))
}

fn readings(text: &str, tenant: &str) -> Vec<(&'static str, GetTimelineRequest)> {
    let base = || GetTimelineRequest { tenant_id: tenant.to_owned(), ..GetTimelineRequest::default() };
    let mut readings = Vec::new();
    if text.parse::<OrderId>().is_ok() {
        readings.push(("an order id", GetTimelineRequest { order_id: text.to_owned(), ..base() }));
    }
    if !text.is_empty() && !tenant.is_empty() {
        readings.push(("a key", GetTimelineRequest { idempotency_key: text.to_owned(), ..base() }));
        readings.push(("a reference", GetTimelineRequest { client_reference: text.to_owned(), ..base() }));
    }
    readings
}

fn listings(text: &str, tenant: &str, page_token: &str) -> Vec<(&'static str, ListOrdersRequest)> {
    if text.is_empty() || tenant.is_empty() {
        return Vec::new();
    }
    let base =
        || ListOrdersRequest { tenant_id: tenant.to_owned(), allow_partial: true, ..ListOrdersRequest::default() };
    vec![
        ("a provider reference", ListOrdersRequest { provider_reference: text.to_owned(), ..base() }),
        ("a customer", ListOrdersRequest { customer_id: text.to_owned(), page_token: page_token.to_owned(), ..base() }),
    ]
}

fn orders(reading: &str, page: &ListOrdersResponse, text: &str, tenant: &str) -> Markup {
    let search = |q: &str, page_token: &str| {
        let query = serde_urlencoded::to_string([("q", q), ("tenant", tenant), ("page_token", page_token)]);
        format!("/search?{}", query.unwrap_or_default())
    };
    html! {
        section.card {
            h2 { "Found as " (reading) }
            (table(&["Order", "Created (UTC)", "Status", "Payment", "Total", "Customer"], &page.orders, "", |order| html! {
                td { a href=(search(&order.id, "")) { code { (order.id) } } }
                td { (when(order.create_time)) }
                td { (state(order.status().name())) }
                td { (state(order.payment_state().name())) }
                td { (money(order.total_minor, &order.currency)) }
                td { (order.customer_id) }
            }))
            @if !page.next_page_token.is_empty() {
                p { a href=(search(text, &page.next_page_token)) { "Older orders" } }
            }
        }
    }
}

pub(super) fn timeline(heading: &str, GetTimelineResponse { order, transitions }: &GetTimelineResponse) -> Markup {
    let order = order.clone().unwrap_or_default();
    let rows = order_rows(&order).into_iter().map(|[label, value]| (label, value));
    let header = ["Time (UTC)", "Region", "Actor", "Command", "Key", "Order", "Payment", "Note"];
    html! {
        section.card {
            h2 { (heading) }
            (facts([("tenant".to_owned(), order.tenant_id.clone())].into_iter().chain(rows)))
            h2 { "Timeline" }
            (table(&header, transitions, "No step is recorded.", |step| html! {
                td { (when(step.time)) }
                td { (step.region) }
                td { @if step.actor.is_empty() { "a caller" } @else { (step.actor) } }
                td { (step.command) " " code { (step.idempotency_key) } }
                td { (state(step.key_state().name())) }
                td { (state(step.order_status().name())) }
                td { (state(step.payment_state().name())) }
                td { (step.note) @if !step.trace_id.is_empty() { small { "trace " (step.trace_id) } } }
            }))
        }
    }
}
