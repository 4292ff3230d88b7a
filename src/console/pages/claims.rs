//! Claims whose outcome is unknown.

use axum::{
    extract::Path,
    response::{IntoResponse, Response},
};
use homeward_proto::{
    Reason, Refusal,
    admin::{ListUnknownClaimsRequest, ResolveClaimRequest, UnknownClaim},
};
use maud::html;

use super::{Outcome, Page, payments::tabs};
use crate::{
    claim::{USUAL_CONTENT_TYPE, consequence, outcome, rows},
    console::{
        form::Form,
        html::{cells, facts, gaps, needs_role, next_page, table, when},
        operator::Operator,
        problem::Problem,
        submissions::done,
    },
};

const LIST: &str = "/payments/claims";
const NOTHING_HAPPENED: &str = "nothing-happened";

pub(super) async fn list(operator: Operator, form: Form) -> Page {
    let tenant_id = operator.tenant_or_own(form.text("tenant"));
    let request = ListUnknownClaimsRequest { tenant_id, page_token: form.text("page"), ..Default::default() };
    let found = operator.answer(operator.admin().list_unknown_claims(request.clone()).await)?;
    let if_empty =
        if found.gaps.is_empty() { "No claim has an unknown outcome." } else { "None in the regions that answered." };
    let content = html! {
        p.muted { "The holders of these fell silent. Homeward cannot ask what happened, so their retries wait for an operator." }
        @if operator.may().see_every_tenant { (tabs(LIST)) } @else { (operator.tenant_tabs(LIST, &request.tenant_id)) }
        (gaps(&found.gaps))
        section.card {
            (table(["Key", "Tenant", "Scope", "Claimed (UTC)", "Note"], &found.claims, if_empty, |claim| cells![
                html! {
                    @if operator.may().see_every_tenant {
                        a.text href={ (LIST) "/" (claim.id) } { (claim.idempotency_key) }
                    } @else { span.text { (claim.idempotency_key) } }
                },
                claim.tenant_id,
                claim.scope,
                when(claim.claim_time),
                html! { span.text { (claim.note) } },
            ]))
            (next_page(&format!("{LIST}?{}", form.query(&["tenant"])), &found.next_page_token))
        }
    };
    Ok(operator.page("Unknown claims", content))
}

pub(super) async fn show(operator: Operator, Path(id): Path<String>) -> Page {
    page(&operator, &id, Form::default()).await
}

async fn page(operator: &Operator, id: &str, form: Form) -> Page {
    let claim = find(operator, id).await?;
    let content = html! {
        (form.alert())
        section.card { (facts(rows(&claim))) }
        @if operator.may().operate {
            form.card method="post" {
                @let form = form.of_action("done");
                h2 { "The work was done" }
                (form.field("result", "The result that retries get").lines(4))
                div.row {
                    (form.field("status", "HTTP status, if proxied").number())
                    (form.field("content_type", "Its content type").or(USUAL_CONTENT_TYPE))
                }
                div.row { (form.reason().required()) button name="action" value="done" { "Review" } }
            }
            form.card method="post" {
                h2 { "Nothing happened" }
                p.muted { "First make sure that its holder has stopped, and that the work cannot still be done." }
                div.row {
                    (form.of_action(NOTHING_HAPPENED).reason().required())
                    button name="action" value=(NOTHING_HAPPENED) { "Review" }
                }
            }
        } @else {
            (needs_role("settle it", "operator role for every tenant"))
        }
    };
    Ok(operator.page("Unknown claim", content))
}

async fn find(operator: &Operator, id: &str) -> Result<UnknownClaim, Problem> {
    let request = ListUnknownClaimsRequest { id: id.to_owned(), ..Default::default() };
    let gone = || operator.problem(Refusal::new(Reason::NotFound, "this claim's outcome is no longer unknown"));
    operator.answer(operator.admin().list_unknown_claims(request).await)?.claims.pop().ok_or_else(gone)
}

pub(super) async fn submit(operator: Operator, Path(id): Path<String>, form: Form) -> Response {
    let outcome = resolve(&operator, &id, &form).await;
    form.answer(outcome, |form| page(&operator, &id, form)).await
}

async fn resolve(operator: &Operator, id: &str, form: &Form) -> Outcome {
    let (status, result) = (form.text("status"), form.lines("result"));
    let outcome =
        outcome(form.action() == NOTHING_HAPPENED, (&status, &form.text("content_type")), result.clone().into())
            .map_err(|fault| operator.problem(fault))?;
    if !form.is_confirmed() {
        let claim = find(operator, id).await?;
        let review = html! {
            form.card method="post" {
                (facts(rows(&claim).into_iter().chain([("status", status), ("result", result)])))
                p.notice.bad { (consequence(&outcome, &claim)) }
                (form.to_confirm(&[]))
                (operator.once())
                div.row { button.danger { "Record" } a.button href={ (LIST) "/" (claim.id) } { "Cancel" } }
            }
        };
        return Ok(operator.page("Are you sure?", review).into_response());
    }
    let (reason, request_id) = (form.text("reason"), form.text("request_id"));
    let request = ResolveClaimRequest { id: id.to_owned(), outcome: Some(outcome), reason, request_id };
    let claim = operator.answer(operator.admin().resolve_claim(request).await)?.claim.unwrap_or_default();
    Ok(done(LIST, html! { "Recorded for the key " code { (claim.idempotency_key) } "." }))
}
