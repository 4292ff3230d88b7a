//! A module for each section. A GET changes nothing, which the guard relies on.

mod audit;
mod claims;
mod dead_letter;
mod dead_letters;
mod letter_filter;
mod new_replay;
mod order;
mod overview;
mod payments;
mod rebalance;
mod replays;
mod search;
mod settlement;
mod sign_in;
mod subscriptions;

use std::sync::Arc;

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    response::Response,
    routing::{get, post},
};
use homeward_proto::{Reason, Refusal};
use maud::Markup;

use super::{Console, operator::Operator, problem::Problem};

type Page = Result<Markup, Problem>;
/// Of a form: the step that confirms it, or the way on once it is done.
type Outcome = Result<Response, Problem>;

pub(super) fn routes() -> Router<Arc<Console>> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::show))
        .route("/search", get(search::show))
        .route("/rebalance", get(rebalance::show).post(rebalance::submit))
        .route("/orders/{id}", get(order::show).post(order::submit))
        .route("/payments", get(payments::list))
        .route("/payments/{order_id}", get(order::show).post(order::submit))
        .route("/payments/claims", get(claims::list))
        .route("/payments/claims/{id}", get(claims::show).post(claims::submit))
        .route("/subscriptions", get(subscriptions::list))
        .route("/subscriptions/{name}", get(subscriptions::show).post(subscriptions::submit))
        .route("/dead-letters", get(dead_letters::triage))
        .route("/dead-letters/{id}", get(dead_letter::show).post(dead_letter::submit))
        .route("/replays", get(replays::list))
        .route("/replays/new", get(new_replay::show).post(new_replay::submit))
        .route("/replays/{id}", get(replays::show).post(replays::submit))
        .route("/audit", get(audit::list))
        .route("/sign-in", get(sign_in::show).post(sign_in::submit))
        .route("/sign-out", post(sign_in::leave))
        .route("/assets/console.css", asset("text/css", include_str!("../assets/console.css")))
        .route("/assets/live.js", asset("text/javascript", include_str!("../assets/live.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(async |operator: Operator| operator.problem(Refusal::new(Reason::NotFound, "there is no such page")))
}

fn unknown_action(operator: &Operator) -> Problem {
    operator.problem(Refusal::invalid("action", "is not known"))
}
