//! Claims whose outcome is unknown.

use axum::extract::Path;
use homeward_proto::{
    Reason, Refusal,
    admin::{ListUnknownClaimsRequest, ResolveClaimRequest, UnknownClaim},
};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{Page, Paging, payments::tabs};
use crate::{
    claim::{USUAL_CONTENT_TYPE, consequence, outcome, rows},
    console::{
        html::{facts, gaps, hidden_fields, next_page, reason_field, table, when},
        operator::Operator,
        problem::{Input, Problem},
    },
};

const LIST: &str = "/payments/claims";

pub(super) async fn list(operator: Operator, Input(Paging { page }): Input<Paging>) -> Page {
    let request = ListUnknownClaimsRequest { page_token: page, ..Default::default() };
    let found = operator.answer(operator.admin().list_unknown_claims(request).await)?;
    let if_empty =
        if found.gaps.is_empty() { "No claim has an unknown outcome." } else { "None in the regions that answered." };
    let content = html! {
        p.muted { "The holders of these fell silent. Homeward cannot ask what happened, so their retries wait for you." }
        (tabs(LIST))
        (gaps(&found.gaps))
        section.card {
            (table(&["Key", "Tenant", "Scope", "Claimed", "Note"], &found.claims, if_empty, |claim| html! {
                td { a href={ (LIST) "/" (claim.id) } { (claim.idempotency_key) } }
                td { (claim.tenant_id) }
                td { (claim.scope) }
                td { (when(claim.claim_time)) }
                td { (claim.note) }
            }))
            (next_page(&format!("{LIST}?"), &found.next_page_token))
        }
    };
    Ok(operator.page("Unknown claims", content))
}

pub(super) async fn show(operator: Operator, Path(id): Path<String>) -> Page {
    let claim = find(&operator, id).await?;
    let content = html! {
        section.card { (facts(rows(&claim))) }
        form.card method="post" {
            h2 { "The work was done" }
            label.wide { "The result that retries get" textarea name="result" rows="4" {} }
            div.row {
                label { "Its HTTP status, if it came through the proxy" input name="status" inputmode="numeric"; }
                label { "Its content type" input name="content_type" value=(USUAL_CONTENT_TYPE); }
            }
            div.row { (reason_field(true)) button { "Review" } }
        }
        form.card method="post" {
            h2 { "Nothing happened" }
            p.muted { "First make sure that its holder has stopped, and that the work cannot still be done." }
            div.row { (reason_field(true)) button name="nothing_happened" value="true" { "Review" } }
        }
    };
    Ok(operator.page("Unknown claim", content))
}

async fn find(operator: &Operator, id: String) -> Result<UnknownClaim, Problem> {
    let request = ListUnknownClaimsRequest { id, ..Default::default() };
    let gone = || operator.problem(Refusal::new(Reason::NotFound, "this claim's outcome is no longer unknown"));
    operator.answer(operator.admin().list_unknown_claims(request).await)?.claims.pop().ok_or_else(gone)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Resolution {
    reason: String,
    nothing_happened: bool,
    result: String,
    status: String,
    content_type: String,
    #[serde(skip_serializing)]
    confirmed: bool,
    #[serde(skip_serializing)]
    request_id: String,
}

pub(super) async fn resolve(operator: Operator, Path(id): Path<String>, Input(form): Input<Resolution>) -> Page {
    // A browser sends every line break as CRLF.
    let result = form.result.replace("\r\n", "\n").into_bytes();
    let outcome = outcome(form.nothing_happened, (&form.status, &form.content_type), result)
        .map_err(|fault| operator.problem(fault))?;
    if !form.confirmed {
        let claim = find(&operator, id).await?;
        return Ok(operator.page("Are you sure?", review(&operator, &claim, &consequence(&outcome, &claim), &form)));
    }
    let request = ResolveClaimRequest { id, outcome: Some(outcome), reason: form.reason, request_id: form.request_id };
    let claim = operator.answer(operator.admin().resolve_claim(request).await)?.claim.unwrap_or_default();
    let content = html! {
        p.notice.good role="status" { "Recorded for the key " code { (claim.idempotency_key) } "." }
        p { a.button href=(LIST) { "Back to the list" } }
    };
    Ok(operator.page("Unknown claim", content))
}

fn review(operator: &Operator, claim: &UnknownClaim, consequence: &str, form: &Resolution) -> Markup {
    html! {
        form.card method="post" {
            (facts(rows(claim).into_iter().chain([("status", form.status.clone()), ("result", form.result.clone())])))
            p.notice.bad { (consequence) }
            (hidden_fields(form))
            (operator.request_id_field())
            div.row {
                button.danger name="confirmed" value="true" { "Record" }
                a.button href={ (LIST) "/" (claim.id) } { "Cancel" }
            }
        }
    }
}
