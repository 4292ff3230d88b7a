use homeward_proto::{
    Refusal,
    admin::{AuditEntry, ListAuditRequest, ListAuditResponse},
};
use maud::{Markup, html};
use uuid::Uuid;

use super::Page;
use crate::{
    audit::RELEASE_1_CANNOT_SEARCH,
    console::{
        form::Form,
        html::{cells, gaps, id_link, next_page, state, table, when, with_note},
        operator::Operator,
        problem::Problem,
    },
    input::parse_time,
};

const FILTERS: [&str; 6] = ["text", "actor", "action", "result", "since", "until"];

pub(super) async fn list(operator: Operator, form: Form) -> Page {
    let (form, log) = match search(&operator, &form).await {
        Ok(log) => (form, Some(log)),
        Err(problem) if problem.is_about_input() => (form.refused(problem), None),
        Err(problem) => return Err(problem),
    };
    let content = html! {
        (form.alert())
        form.card.row {
            (form.field("text", "Words").hint("A ticket, an id or any text").wide())
            (form.field("actor", "Actor"))
            (form.field("action", "Action").hint("Such as abort"))
            (form.field("result", "Result").menu("any", &["OK", "UNCHANGED", "FAILED", "NOT_RECORDED"]))
            (form.field("since", "Since (UTC)").hint("2026-01-31, or 2h"))
            (form.field("until", "Before (UTC)").hint("2026-01-31 09:00:00"))
            button.primary { "Search" }
            a.button href="/audit" { "Clear" }
        }
        @if let Some(log) = log { (entries(&operator, &log, &form)) }
    };
    Ok(operator.page("Audit log", content))
}

async fn search(operator: &Operator, form: &Form) -> Result<ListAuditResponse, Problem> {
    let time = |name| {
        let time = form.has(name).then(|| parse_time(&form.text(name))).transpose();
        time.map(|time| time.map(Into::into)).map_err(|fault| operator.problem(Refusal::invalid(name, fault)))
    };
    let [text, actor, action, result, page_token] =
        ["text", "actor", "action", "result", "page"].map(|name| form.text(name));
    let (since, until) = (time("since")?, time("until")?);
    let request = ListAuditRequest { page_size: 50, page_token, actor, action, text, result, since, until };
    operator.answer(operator.admin().list_audit(request).await)
}

fn entries(operator: &Operator, log: &ListAuditResponse, form: &Form) -> Markup {
    let if_empty = match (log.next_page_token.is_empty(), log.gaps.is_empty()) {
        (false, _) => "None among the entries searched so far. The next page searches older ones.",
        (true, false) => "None in the regions that answered.",
        (true, true) => "No entry matches.",
    };
    let header = ["Time (UTC)", "Actor", "Action", "Result", "Detail", "Reason"];
    html! {
        @if operator.status.permissions.is_none() { p.notice.warn { (RELEASE_1_CANNOT_SEARCH) "." } }
        (gaps(&log.gaps))
        section.card {
            (table(header, &log.entries, if_empty, |entry| cells![
                when(entry.time),
                with_note(&entry.actor, if entry.authenticated { "" } else { "unverified" }),
                html! { code { (entry.action) } @if !entry.tenant_id.is_empty() { small { "tenant " (entry.tenant_id) } } },
                result(&entry.result),
                html! { span.text { (detail(operator, entry)) } },
                html! { span.text { (entry.reason) } },
            ]))
            (next_page(&format!("/audit?{}", form.query(&FILTERS)), &log.next_page_token))
        }
    }
}

fn result(result: &str) -> Markup {
    match result {
        "OK" | "UNCHANGED" => state(result),
        "" => state("not recorded"),
        error => with_note(state("failed"), error),
    }
}

/// With links for the ids of what was acted on. An operator's own words may follow the first, and hold other ids.
fn detail(operator: &Operator, entry: &AuditEntry) -> Markup {
    let (section, mut links) = match entry.action.split('.').next() {
        Some("reconcile") => ("orders", 1),
        Some("replay") if operator.may().see_every_tenant => ("replays", 1),
        Some("dlq") if operator.may().see_every_tenant => ("dead-letters", usize::MAX),
        _ => ("", 0),
    };
    let mut link_in = |word: &str| {
        let id = word.trim_end_matches([' ', ',', ':']);
        if links == 0 || Uuid::try_parse(id).is_err() {
            return html! { (word) };
        }
        links -= 1;
        html! { (id_link(section, id)) (word[id.len()..]) }
    };
    html! { @for word in entry.detail.split_inclusive(' ') { (link_in(word)) } }
}
