//! One order, with its money, its refunds and its timeline.

use axum::{extract::Path, response::Response};
use homeward_proto::{
    Reason, Refusal,
    admin::{GetTimelineRequest, GetTimelineResponse, Transition},
    v1::{AdjustmentKind, Order, PaymentState},
};
use maud::{Markup, html};
use tonic::{Code, Status};

use super::{Page, settlement};
use crate::{
    console::{
        form::Form,
        html::{cells, facts, link, state, table, when, with_note},
        operator::Operator,
    },
    order::{money, order_rows},
};

/// The rows of an order that this page shows as badges or in its tables of money.
const SHOWN_ELSEWHERE: [&str; 7] = ["status", "total", "captured", "refunded", "refund", "item", "adjustment"];

pub(super) async fn show(operator: Operator, Path(id): Path<String>) -> Page {
    page(&operator, &id, Form::default()).await
}

pub(super) async fn submit(operator: Operator, Path(id): Path<String>, form: Form) -> Response {
    let outcome = settlement::submit(&operator, &id, &form).await;
    form.answer(outcome, |form| page(&operator, &id, form)).await
}

async fn page(operator: &Operator, id: &str, form: Form) -> Page {
    let found = find(operator, id).await.map_err(|status| operator.problem(status))?;
    let content = html! {
        (form.alert())
        (whole(&found))
        (settlement::forms(operator, &found.order.unwrap_or_default(), &form))
    };
    Ok(operator.page("Order", content))
}

/// Among the tenants that the operator may see.
pub(super) async fn find(operator: &Operator, id: &str) -> Result<GetTimelineResponse, Status> {
    let tenants = &operator.may().tenant_ids;
    for tenant_id in if tenants.is_empty() { vec![String::new()] } else { tenants.clone() } {
        let request = GetTimelineRequest { tenant_id, order_id: id.to_owned(), ..GetTimelineRequest::default() };
        match operator.admin().get_timeline(request).await {
            Err(status) if status.code() == Code::NotFound => {}
            answer => return answer.map(tonic::Response::into_inner),
        }
    }
    let whose = if tenants.is_empty() { "" } else { " of your tenants" };
    Err(Refusal::new(Reason::OrderNotFound, format!("no order{whose} has the id {id}")).into())
}

pub(super) fn whole(GetTimelineResponse { order, transitions }: &GetTimelineResponse) -> Markup {
    let order = order.clone().unwrap_or_default();
    html! {
        div.pair { (summary(&order)) (sums(&order)) }
        @if !order.refunds.is_empty() { (refunds(&order)) }
        (timeline(transitions))
    }
}

fn summary(order: &Order) -> Markup {
    let rows = [["tenant".to_owned(), order.tenant_id.clone()]].into_iter().chain(order_rows(order));
    let rows = rows.filter(|[label, _]| !SHOWN_ELSEWHERE.contains(&label.as_str())).map(|[label, value]| {
        let its_orders = link("/search", [("q", &value), ("tenant", &order.tenant_id)]);
        let value = html! { @if label == "customer" { a href=(its_orders) { (value) } } @else { (value) } };
        (label, value)
    });
    html! { section.card { h2 { "Details" (state(order.status().name())) } (facts(rows)) } }
}

fn sums(order: &Order) -> Markup {
    let amount = |minor| money(minor, &order.currency);
    let items = order.items.iter().map(|item| {
        let what = format!("{} × {} at {}", item.quantity, item.sku, amount(item.unit_price_minor));
        (what, amount(item.quantity.saturating_mul(item.unit_price_minor)))
    });
    let adjustments = order.adjustments.iter().map(|it| {
        let sign = if it.kind() == AdjustmentKind::Discount { "−" } else { "" };
        (format!("{} {}", it.kind().name().to_lowercase(), it.label), format!("{sign}{}", amount(it.amount_minor)))
    });
    let (captured, refunded) = (order.captured_minor, order.refunded_minor);
    let totals = [
        Some(("Total", order.total_minor)),
        (captured > 0).then_some(("Charged", captured)),
        (refunded > 0).then_some(("Refunded", refunded)),
        (refunded > 0).then_some(("Charged less refunds", (captured - refunded).max(0))),
    ];
    html! {
        section.card #money {
            h2 { "Money" @if order.payment_state() != PaymentState::None { (state(order.payment_state().name())) } }
            table.money {
                @for (what, amount) in items.chain(adjustments) { tr { td.text { (what) } td { (amount) } } }
                @for (what, minor) in totals.into_iter().flatten() { tr { td { b { (what) } } td { b { (amount(minor)) } } } }
            }
            @if order.payment_state() == PaymentState::None { p.muted { "Homeward took no payment for this order." } }
        }
    }
}

fn refunds(order: &Order) -> Markup {
    html! {
        section.card #refunds {
            h2 { "Refunds" }
            (table(["Amount", "State", "Reason", "Refund"], &order.refunds, "", |refund| cells![
                money(refund.amount_minor, &order.currency),
                with_note(state(refund.state().name()), &refund.failure_reason),
                html! { span.text { (refund.reason) } },
                html! { code { (refund.id) } },
            ]))
        }
    }
}

fn timeline(transitions: &[Transition]) -> Markup {
    let header = ["Time (UTC)", "Actor", "Command", "Its state", "Order", "Payment", "Note"];
    html! {
        section.card #timeline {
            h2 { "Timeline" }
            (table(header, transitions, "No step is recorded.", |step| cells![
                with_note(when(step.time), &step.region),
                if step.actor.is_empty() { "caller" } else { &step.actor },
                html! { (step.command) " " code.text { (step.idempotency_key) } },
                state(step.key_state().name()),
                state(step.order_status().name()),
                state(step.payment_state().name()),
                html! { @if !step.note.is_empty() { span.text { (step.note) } } @if !step.trace_id.is_empty() { small.text { "trace " (step.trace_id) } } },
            ]))
        }
    }
}
