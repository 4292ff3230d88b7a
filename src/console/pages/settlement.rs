//! The forms on an order's page: asking the provider about it, and recording what an operator saw there.

use axum::response::IntoResponse;
use homeward_proto::{
    admin::{ReconcileRequest, RefreshPaymentRequest, Seen, Sighting},
    v1::{KeyState, Order, OrderStatus, PaymentState, RefundState},
};
use maud::{Markup, html};

use super::{Outcome, order, unknown_action};
use crate::{
    console::{
        form::Form,
        html::{facts, needs_role, state},
        operator::Operator,
        submissions::{done, done_with},
    },
    reconcile::{MAY_BE_UNCHECKED, outcome_of, stakes, unchecked_warning},
};

pub(super) fn forms(operator: &Operator, order: &Order, form: &Form) -> Markup {
    let is_open = order.is_busy() && order.payment_state() != PaymentState::None;
    html! {
        @if !operator.may().operate {
            @if is_open { (needs_role("settle its open command", "operator role for every tenant")) }
        } @else if is_open {
            form.card method="post" {
                h2 { "Ask the provider again" }
                (operator.once())
                div.row { (form.of_action("ask").reason()) button.primary name="action" value="ask" { "Ask now" } }
            }
            (sighting_form(order, &form.of_action("record")))
        } @else if !order.provider_reference.is_empty() {
            form.card method="post" {
                h2 { "Look for refunds, a dispute or an ended hold at the provider" }
                (operator.once())
                button name="action" value="refresh" { "Look now" }
            }
        }
    }
}

fn sighting_form(order: &Order, form: &Form) -> Markup {
    html! {
        form.card method="post" {
            h2 { "Record what you saw at the provider" }
            p.muted {
                "This is refused if the provider says otherwise. To fail an order, first cancel its intent there: "
                "until then it could still be charged, and its caller may pay again."
            }
            fieldset {
                legend { "The intent is" }
                @for (seen, meaning) in sightings_for(order) {
                    @let name = seen.as_str_name();
                    label.check { input type="radio" name="seen" value=(name) checked[form.text("seen") == name] required; (meaning) }
                }
                (form.fault("seen"))
            }
            div.row {
                (form.field("intent_id", "The intent that you looked at").hint("pi_...").required())
                (form.field("evidence", "Evidence, such as a link or a ticket").wide().required())
                (form.reason())
            }
            (form.field("without_provider", "Fail the order, or its refund, even though the provider cannot confirm this").checkbox())
            button name="action" value="record" { "Review" }
        }
    }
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

pub(super) async fn submit(operator: &Operator, order_id: &str, form: &Form) -> Outcome {
    let sighting = Sighting {
        intent_id: form.text("intent_id"),
        seen: Seen::from_str_name(&form.text("seen")).unwrap_or_default().into(),
        evidence: form.text("evidence"),
        without_provider: form.has("without_provider"),
    };
    match &*form.action() {
        "refresh" => refresh(operator, order_id, form).await,
        "ask" => reconcile(operator, order_id, None, form).await,
        "record" if form.is_confirmed() => reconcile(operator, order_id, Some(sighting), form).await,
        "record" => review(operator, order_id, sighting, form).await,
        _ => Err(unknown_action(operator)),
    }
}

async fn refresh(operator: &Operator, order_id: &str, form: &Form) -> Outcome {
    let request = RefreshPaymentRequest { order_id: order_id.to_owned(), request_id: form.text("request_id") };
    let changed = operator.answer(operator.admin().refresh_payment(request).await)?.changed;
    Ok(done(
        &format!("/orders/{order_id}"),
        if changed { "The order has changed." } else { "The provider had no news." },
    ))
}

async fn review(operator: &Operator, order_id: &str, sighting: Sighting, form: &Form) -> Outcome {
    let found = order::find(operator, order_id).await.map_err(|status| operator.problem(status))?;
    let last_heard = found.transitions.last().map(|step| step.note.clone()).unwrap_or_default();
    let (outcome, order) = (outcome_of(sighting.seen()), found.order.unwrap_or_default());
    let words = [("last step", last_heard), ("intent", sighting.intent_id), ("evidence", sighting.evidence)];
    let content = html! {
        form.card method="post" {
            h2 { "Record order " (order.id) " as " (outcome) }
            (facts(stakes(&order).into_iter().chain(words)))
            p.notice.warn { (MAY_BE_UNCHECKED) }
            (form.to_confirm(&[]))
            (operator.once())
            div.row { button.danger { "Record" } a.button href={ "/orders/" (order.id) } { "Cancel" } }
        }
    };
    Ok(operator.page("Are you sure?", content).into_response())
}

async fn reconcile(operator: &Operator, order_id: &str, sighting: Option<Sighting>, form: &Form) -> Outcome {
    let (reason, request_id) = (form.text("reason"), form.text("request_id"));
    let is_sighting = sighting.is_some();
    let request = ReconcileRequest { order_id: order_id.to_owned(), sighting, reason, request_id };
    let response = operator.answer(operator.admin().reconcile(request).await)?;
    let (warning, command) =
        (unchecked_warning(&response).filter(|_| is_sighting), response.command.unwrap_or_default());
    let is_open = matches!(command.state(), KeyState::Processing | KeyState::Unknown);
    let notice = html! {
        p.notice.warn[is_open].good[!is_open] role="status" {
            "The command is " (if is_open { "still " } else { "now " }) (state(command.state().name()))
            @if is_open { " " (command.evidence) }
        }
        @if let Some(warning) = warning { p.notice.warn role="status" { (warning) } }
    };
    Ok(done_with(&format!("/orders/{order_id}"), notice))
}
