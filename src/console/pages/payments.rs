//! Payments and refunds whose outcome is unknown.

use axum::extract::Path;
use homeward_proto::{
    admin::{GetTimelineRequest, ListOpenCommandsRequest, ReconcileRequest, RefreshPaymentRequest, Seen, Sighting},
    v1::{KeyState, Order, OrderStatus, PaymentState, RefundState},
};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{Page, search::timeline};
use crate::{
    console::{
        html::{facts, gaps, hidden_fields, next_page, reason_field, state, table},
        operator::Operator,
        problem::Input,
    },
    output::seconds,
    reconcile::{amount_of, outcome_of},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Query {
    all: bool,
    page: String,
}

pub(super) async fn list(operator: Operator, Input(Query { all, page }): Input<Query>) -> Page {
    let request = ListOpenCommandsRequest { include_processing: all, page_token: page };
    let open = operator.answer(operator.admin().list_open_commands(request).await)?;
    let header = ["Order", "Tenant", "Command", "State", "Age", "Amount", "Last evidence"];
    let if_empty = match (open.gaps.is_empty(), all) {
        (false, _) => "None in the regions that answered.",
        (true, true) => "No payment or refund is open.",
        (true, false) => "No payment or refund has an unknown outcome.",
    };
    let content = html! {
        p.muted { "Homeward keeps asking the provider about these. Step in when it cannot get an answer." }
        (tabs(if all { "/payments?all=true" } else { "/payments" }))
        (gaps(&open.gaps))
        section.card {
            (table(&header, &open.commands, if_empty, |command| {
                let order = command.order.clone().unwrap_or_default();
                html! {
                    td { a.id href={ "/payments/" (order.id) } { (order.id) } }
                    td { (order.tenant_id) }
                    td { (command.command) }
                    td { (state(command.state().name())) }
                    td { (seconds(command.age_seconds)) }
                    td.id { (amount_of(command)) }
                    td { (command.evidence) }
                }
            }))
            (next_page(&format!("/payments?all={all}"), &open.next_page_token))
        }
    };
    Ok(operator.page("Payments", content))
}

/// Unknown claims are beside unknown payments, because both wait for the same people.
pub(super) fn tabs(current: &str) -> Markup {
    let tabs =
        [("/payments", "Unknown"), ("/payments?all=true", "Also processing"), ("/payments/claims", "Unknown claims")];
    html! {
        nav.tabs aria-label="Which outcomes" {
            @for (path, name) in tabs { a href=(path) aria-current=[(path == current).then_some("page")] { (name) } }
        }
    }
}

pub(super) async fn show(operator: Operator, Path(order_id): Path<String>) -> Page {
    payment(&operator, order_id, html! {}).await
}

async fn payment(operator: &Operator, order_id: String, outcome: Markup) -> Page {
    let request = GetTimelineRequest { order_id, ..GetTimelineRequest::default() };
    let found = operator.answer(operator.admin().get_timeline(request).await)?;
    let order = found.order.clone().unwrap_or_default();
    let is_open = order.is_busy() && order.payment_state() != PaymentState::None;
    let content = html! {
        (outcome)
        (timeline("Order", &found))
        @if is_open {
            form.card method="post" {
                h2 { "Ask the provider again" }
                div.row { (reason_field(false)) button.primary { "Ask now" } }
            }
            form.card method="post" {
                h2 { "Record what you saw at the provider" }
                p.muted {
                    "Refused if the provider says otherwise. To fail an order, first cancel its intent there: "
                    "until then it could still be charged, and its caller may pay again."
                }
                fieldset {
                    legend { "The intent is" }
                    @for (seen, meaning) in sightings_for(&order) {
                        label.check { input type="radio" name="seen" value=(seen.as_str_name()) required; (meaning) }
                    }
                }
                div.row {
                    label { "The intent that you looked at" input name="intent" required; }
                    label.wide { "Evidence, such as a link or a ticket" input name="evidence" required; }
                    (reason_field(false))
                }
                label.check {
                    input type="checkbox" name="without_provider" value="true";
                    "Fail the order, or its refund, even though the provider cannot confirm this"
                }
                button { "Review" }
            }
        } @else {
            p.empty { "This order's payment is settled. " a href="/payments" { "Back to the list" } }
            @if !order.provider_reference.is_empty() {
                form.card method="post" {
                    h2 { "Look for refunds, a dispute or an ended hold at the provider" }
                    button name="refresh" value="true" { "Look now" }
                }
            }
        }
    };
    Ok(operator.page("Payment", content))
}

/// What an operator can have seen of the order's open command, and what each would do.
fn sightings_for(order: &Order) -> &'static [(Seen, &'static str)] {
    let is_refunding = order.refunds.iter().any(|refund| refund.state() == RefundState::Processing);
    match (order.status(), order.hold) {
        _ if is_refunding => {
            &[(Seen::Refunded, "Refunded: record the refund"), (Seen::Unrefundable, "Not refunded: fail the refund")]
        }
        (OrderStatus::Cancelling, Some(_)) => &[(Seen::Canceled, "Canceled: cancel the order")],
        (OrderStatus::Cancelling, None) => &[
            (Seen::Refunded, "Refunded: cancel the order"),
            (Seen::Unrefundable, "Cannot be refunded: confirm it again"),
        ],
        (_, Some(_)) => {
            &[(Seen::Succeeded, "Succeeded: record the capture"), (Seen::Canceled, "Canceled: cancel the order")]
        }
        (_, None) => &[(Seen::Succeeded, "Succeeded: confirm the order"), (Seen::Canceled, "Canceled: fail the order")],
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Settlement {
    reason: String,
    seen: Option<String>,
    intent: String,
    evidence: String,
    without_provider: bool,
    #[serde(skip_serializing)]
    confirmed: bool,
    #[serde(skip_serializing)]
    refresh: bool,
    #[serde(skip_serializing)]
    request_id: String,
}

pub(super) async fn settle(operator: Operator, Path(order_id): Path<String>, Input(form): Input<Settlement>) -> Page {
    if form.refresh {
        let request = RefreshPaymentRequest { order_id: order_id.clone(), ..Default::default() };
        let changed = operator.answer(operator.admin().refresh_payment(request).await)?.changed;
        let outcome = if changed { "The order has changed." } else { "The provider had no news." };
        return payment(&operator, order_id, html! { p.notice.good role="status" { (outcome) } }).await;
    }
    if let Some(seen) = form.seen.as_deref().filter(|_| !form.confirmed) {
        let content = html! {
            form.card method="post" {
                h2 { "Record order " (order_id) " as " (outcome_of(Seen::from_str_name(seen).unwrap_or_default())) }
                (facts([("intent", form.intent.clone()), ("evidence", form.evidence.clone())]))
                @if form.without_provider {
                    p.notice.bad { "Nothing checks this. If it is wrong, the caller may pay twice, or a refunded order ship." }
                }
                (hidden_fields(&form))
                (operator.request_id_field())
                div.row {
                    button.danger name="confirmed" value="true" { "Record" }
                    a.button href={ "/payments/" (order_id) } { "Cancel" }
                }
            }
        };
        return Ok(operator.page("Are you sure?", content));
    }
    let Settlement { reason, seen, intent, evidence, without_provider, request_id, .. } = form;
    let sighting = seen.map(|seen| Sighting {
        intent_id: intent.trim().to_owned(),
        seen: Seen::from_str_name(&seen).unwrap_or_default().into(),
        evidence,
        without_provider,
    });
    let request = ReconcileRequest { order_id: order_id.clone(), sighting, reason, request_id };
    let command = operator.answer(operator.admin().reconcile(request).await)?.command.unwrap_or_default();
    let is_open = matches!(command.state(), KeyState::Processing | KeyState::Unknown);
    let outcome = html! {
        p.notice.warn[is_open].good[!is_open] role="status" {
            "The command is " (if is_open { "still " } else { "now " })
            (state(command.state().name())) " " (command.evidence)
        }
    };
    payment(&operator, order_id, outcome).await
}
