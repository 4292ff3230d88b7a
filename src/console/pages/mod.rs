//! A module for each section. A GET changes nothing, which the guard relies on.

mod audit;
mod claims;
mod dead_letters;
mod letter_filter;
mod new_replay;
mod overview;
mod payments;
mod rebalance;
mod replays;
mod search;
mod sign_in;
mod subscriptions;

use std::sync::Arc;

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    routing::{get, post},
};
use homeward_proto::{Reason, Refusal};
use maud::Markup;
use serde::Deserialize;

use super::{Console, operator::Operator, problem::Problem};

type Page = Result<Markup, Problem>;

#[derive(Deserialize)]
struct Paging {
    #[serde(default)]
    page: String,
}

pub(super) fn routes() -> Router<Arc<Console>> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::show))
        .route("/search", get(search::show))
        .route("/rebalance", get(rebalance::show).post(rebalance::change))
        .route("/payments", get(payments::list))
        .route("/payments/{order_id}", get(payments::show).post(payments::settle))
        .route("/payments/claims", get(claims::list))
        .route("/payments/claims/{id}", get(claims::show).post(claims::resolve))
        .route("/subscriptions", get(subscriptions::list))
        .route("/dead-letters", get(dead_letters::triage))
        .route("/dead-letters/{id}", get(dead_letters::show))
        .route("/dead-letters/{id}/repair", post(dead_letters::repair))
        .route("/dead-letters/{id}/discard", post(dead_letters::discard))
        .route("/replays", get(replays::list))
        .route("/replays/new", get(new_replay::form).post(new_replay::submit))
        .route("/replays/{id}", get(replays::show).post(replays::change))
        .route("/audit", get(audit::list))
        .route("/sign-in", get(sign_in::form).post(sign_in::submit))
        .route("/sign-out", post(sign_in::leave))
        .route("/assets/console.css", asset("text/css", include_str!("../assets/console.css")))
        .route("/assets/live.js", asset("text/javascript", include_str!("../assets/live.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(async |operator: Operator| operator.problem(Refusal::new(Reason::NotFound, "there is no such page")))
}

/// A field that may be left empty.
fn optional_number(field: &str, text: &str) -> Result<Option<u32>, Refusal> {
    let text = Some(text.trim()).filter(|text| !text.is_empty());
    text.map(str::parse).transpose().map_err(|_| Refusal::invalid(field, "must be a whole number"))
}
