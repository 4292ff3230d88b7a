//! As on the command line: plan, show, ask, and apply exactly that plan.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use homeward_proto::{
    Refusal,
    admin::{
        Abort, ChangeTopologyRequest, GetOverviewRequest, GetRebalanceRequest, GetRebalanceResponse, Move, Weights,
        change_topology_request::Change,
    },
    counted,
};
use maud::{Markup, html};

use super::{Outcome, Page};
use crate::{
    console::{
        form::Form,
        html::{cells, needs_role, table},
        operator::Operator,
        pictures::slot_map,
        submissions::done,
    },
    rebalance::rows_in_words,
};

/// A weight's field is this and its region's name.
const WEIGHT: &str = "weight.";

pub(super) async fn show(operator: Operator) -> Page {
    page(&operator, Form::default()).await
}

async fn page(operator: &Operator, form: Form) -> Page {
    let progress = operator.answer(operator.admin().get_rebalance(GetRebalanceRequest {}).await)?;
    let overview = operator.answer(operator.admin().get_overview(GetOverviewRequest {}).await)?;
    let may_change = operator.may().change_cluster;
    let content = html! {
        (form.alert())
        section.card {
            div #progress data-live="poll" { (summary(&progress)) (slot_map(&operator.status, &overview)) }
            div #controls data-live {
                @if may_change && (progress.paused || !progress.moves.is_empty()) {
                    form.row method="post" {
                        @if progress.paused {
                            button #pause name="action" value="resume" { "Resume" }
                        } @else {
                            button #pause name="action" value="pause" { "Pause" }
                        }
                        @if !progress.moves.is_empty() { button #abort .danger name="action" value="abort" { "Abort" } }
                    }
                }
            }
        }
        @if may_change {
            (weights_form(operator, &progress, &form.of_action("weights")))
        } @else {
            (needs_role("change the weights, or to pause or abort the moves", "operator role"))
        }
    };
    Ok(operator.page("Rebalance", content))
}

fn weights_form(operator: &Operator, progress: &GetRebalanceResponse, form: &Form) -> Markup {
    html! {
        form.card method="post" {
            h2 { "Change the weights" }
            // So that weights which a colleague has changed meanwhile are not set back.
            input type="hidden" name="base_version" value=(operator.status.topology_version);
            input type="hidden" name="reason" value=(form.text("reason"));
            p.muted { "A region's share of the slots follows its weight, and zero drains it. You see the plan first." }
            div.row {
                @for region in &operator.status.regions {
                    @let label = format!("Weight of {} (now {})", region.name, region.weight);
                    (setting(form, &format!("{WEIGHT}{}", region.name), &label, &region.weight.to_string()))
                }
                (setting(form, "rate", "Rows a second (0: no limit)", &progress.rate.to_string()))
            }
            (form.fault("weight"))
            (form.field("replace", "Replace a rebalance that is still under way").checkbox())
            button.primary name="action" value="weights" { "Plan" }
        }
    }
}

/// A form that is shown again keeps only what was edited, so that it does not set a colleague's change back.
fn setting(form: &Form, name: &str, label: &str, present: &str) -> Markup {
    let first_shown = format!("was.{name}");
    let is_edited = form.text(name) != form.text(&first_shown);
    let form = if is_edited { form.clone() } else { form.clone().with(name, present) };
    html! { input type="hidden" name=(first_shown) value=(present); (form.field(name, label).number()) }
}

fn summary(progress: &GetRebalanceResponse) -> Markup {
    let to_move: usize = progress.moves.iter().map(|each| each.slots.len()).sum();
    html! {
        h2 {
            @if progress.paused { "Paused" }
            @else if !progress.done { "Under way" }
            @else if progress.off_weights.is_empty() { "Every slot is at its wanted home" }
            @else { "Stopped before the end" }
        }
        @if !progress.done {
            p {
                (counted(to_move, "slot")) " to move, " (progress.slots_in_flight) " in flight, "
                (progress.slots_cleaning) " with an old copy to delete."
            }
        }
        @if !progress.off_weights.is_empty() { p.notice.warn { (progress.off_weights) "." } }
        @for blocker in &progress.blockers { p.notice.warn { "Blocked: " (blocker) } }
        @if to_move > 0 { (moves(&progress.moves)) }
        @for (slot, region) in &progress.pins { p.muted { "Slot " (slot) " is pinned to " (region) "." } }
    }
}

fn moves(moves: &[Move]) -> Markup {
    table(["From", "To", "Slots", "Rows (about)"], moves, "No slot has to move.", |each| {
        cells![each.source, each.target, each.slots.len(), rows_in_words(each)]
    })
}

pub(super) async fn submit(operator: Operator, form: Form) -> Response {
    let outcome = change(&operator, &form).await;
    form.answer(outcome, |form| page(&operator, form)).await
}

/// Until the form is confirmed, it only plans.
async fn change(operator: &Operator, form: &Form) -> Outcome {
    let (request, intent, outcome) = request_in(form).map_err(|refusal| operator.problem(refusal))?;
    let shows_moves = matches!(request.change, Some(Change::SetWeights(_)));
    let plan = operator.answer(operator.admin().change_topology(request).await)?;
    if form.is_confirmed() {
        return Ok(done("/rebalance", if plan.changed { outcome } else { "That was already so." }));
    }
    let content = html! {
        form.card method="post" {
            h2 { (intent) }
            @if plan.changed {
                @if shows_moves { (moves(&plan.moves)) }
                (form.clone().with("base_version", plan.base_version).to_confirm(&["reason"]))
                (operator.once())
                div.row { (form.reason()) button.primary { "Go ahead" } a.button href="/rebalance" { "Cancel" } }
            } @else {
                p.empty { "That is already so; there is nothing to change." }
                a.button href="/rebalance" { "Back" }
            }
        }
    };
    Ok(operator.page("The plan", content).into_response())
}

/// With what it would do, and what it has done afterwards, in words.
fn request_in(form: &Form) -> Result<(ChangeTopologyRequest, String, &'static str), Refusal> {
    let rate = form.optional_number("rate")?;
    let (change, intent, outcome) = match &*form.action() {
        "weights" => {
            let weights = weights_in(form)?;
            let each: Vec<_> = weights.iter().map(|(region, weight)| format!("{region}={weight}")).collect();
            let pace = match rate {
                None => String::new(),
                Some(0) => ", with no limit on the rate".to_owned(),
                Some(rate) => format!(", at {} a second", counted(rate, "row")),
            };
            let intent = format!("Set the weights {}{pace}", each.join(", "));
            (Change::SetWeights(Weights { weights }), intent, "The weights are set. The nodes do the moving.")
        }
        "pause" => {
            (Change::SetPaused(true), "Pause all moves; every slot stays served".into(), "The moves are paused.")
        }
        "resume" => (Change::SetPaused(false), "Resume the moves".into(), "The moves are resumed."),
        "abort" => (
            Change::Abort(Abort {}),
            "Give up the remaining moves, and leave every slot where it is".into(),
            "The rebalance is aborted. Every slot stays where it is, and the weights are not set back.",
        ),
        _ => return Err(Refusal::invalid("action", "is not known")),
    };
    let request = ChangeTopologyRequest {
        dry_run: !form.is_confirmed(),
        base_version: form.optional_number("base_version")?.unwrap_or_default().into(),
        replace: form.has("replace"),
        rate,
        reason: form.text("reason"),
        change: Some(change),
        request_id: form.text("request_id"),
    };
    Ok((request, intent, outcome))
}

fn weights_in(form: &Form) -> Result<BTreeMap<String, f64>, Refusal> {
    let weight_in = |(name, region): (&str, &str)| {
        Ok((region.to_owned(), form.text(name).parse().map_err(|_| Refusal::invalid(name, "must be a number"))?))
    };
    form.names().filter_map(|name| Some((name, name.strip_prefix(WEIGHT)?))).map(weight_in).collect()
}
