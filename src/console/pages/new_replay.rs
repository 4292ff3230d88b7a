//! Proposing a replay: a form, then its preview, then the batch.

use std::time::{Duration, SystemTime};

use axum::response::{IntoResponse, Response};
use homeward_proto::{
    Refusal,
    admin::{CreateReplayRequest, ReplayPlan},
};
use maud::{Markup, html};

use super::{
    Outcome,
    letter_filter::{fields, filter_in},
    replays::{causes, linked_facts, optional_rate},
};
use crate::{
    console::{
        form::Form,
        html::{gaps, needs_role},
        operator::Operator,
        submissions::done,
    },
    output::seconds,
};

pub(super) async fn show(operator: Operator, form: Form) -> Markup {
    page(&operator, &form)
}

/// What is left empty gets the cluster's default.
fn page(operator: &Operator, form: &Form) -> Markup {
    if !operator.may().operate {
        return operator.page("New replay", needs_role("propose a replay", "operator role for every tenant"));
    }
    let number = |name, label, default| form.field(name, label).number().hint(default);
    let content = html! {
        (form.alert())
        form.card method="post" action="/replays/new" {
            h2 { "Which dead letters" }
            div.row { (fields(form)) }
            h2 { "How to send them" }
            div.row {
                (number("rate", "Messages a second", "a tenth of traffic"))
                (number("sample_size", "Sample size", "50"))
                (number("expire_time", "Expires in (hours)", "24"))
                (form.field("consumer_version", "Consumer version").hint("the present one"))
            }
            h2 { "When to pause" }
            div.row {
                (number("batch_size", "Messages in each check", "100"))
                (number("max_failure_percent", "Failures above (%)", "10"))
                (number("max_duplicate_percent", "Duplicates above (%)", "50"))
                (number("max_latency_ms", "Mean latency above (ms)", "2000"))
            }
            div.row { (form.reason().required()) button.primary { "Preview" } }
        }
    };
    operator.page("New replay", content)
}

pub(super) async fn submit(operator: Operator, form: Form) -> Response {
    let outcome = propose(&operator, &form).await;
    form.answer(outcome, |form| std::future::ready(Ok(page(&operator, &form)))).await
}

async fn propose(operator: &Operator, form: &Form) -> Outcome {
    let plan = Some(plan_in(form).map_err(|refusal| operator.problem(refusal))?);
    let (selection, request_id) = (form.text("selection"), form.text("request_id"));
    let request = CreateReplayRequest { plan, dry_run: !form.is_confirmed(), selection, request_id };
    let preview = operator.answer(operator.admin().create_replay(request).await)?;
    let replay = preview.replay.unwrap_or_default();
    if form.is_confirmed() {
        return Ok(done(
            &format!("/replays/{}", replay.id),
            "Proposed. Nothing is sent until someone else approves it.",
        ));
    }
    let content = html! {
        @for warning in &preview.warnings { p.notice.warn { (warning) } }
        (gaps(&replay.gaps))
        form.card method="post" action="/replays/new" {
            (linked_facts(&replay))
            (causes(&replay))
            p {
                "At " (preview.rate) " a second, it should take " (seconds(preview.expected_seconds)) ". "
                "Nothing is sent until someone else approves it."
            }
            (form.clone().with("selection", preview.selection).to_confirm(&[]))
            (operator.once())
            div.row { button.primary { "Propose" } a.button href="/dead-letters" { "Cancel" } }
        }
    };
    Ok(operator.page("Preview", content).into_response())
}

fn plan_in(form: &Form) -> Result<ReplayPlan, Refusal> {
    let expiry = |hours: u32| (SystemTime::now() + Duration::from_hours(hours.into())).into();
    Ok(ReplayPlan {
        filter: Some(filter_in(form)),
        consumer_version: form.text("consumer_version"),
        rate: optional_rate(form)?,
        batch_size: form.optional_number("batch_size")?.unwrap_or_default(),
        sample_size: form.optional_number("sample_size")?.unwrap_or_default(),
        max_failure_percent: form.optional_number("max_failure_percent")?,
        max_duplicate_percent: form.optional_number("max_duplicate_percent")?,
        max_latency_ms: form.optional_number("max_latency_ms")?.unwrap_or_default(),
        expire_time: form.optional_number("expire_time")?.map(expiry),
        reason: form.text("reason"),
    })
}
