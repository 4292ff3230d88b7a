//! The dead letters that match a filter, by cause and one by one.

use homeward_proto::admin::{
    GroupDeadLettersRequest, GroupDeadLettersResponse, LetterFilter, ListDeadLettersRequest, ListDeadLettersResponse,
};
use maud::{Markup, html};

use super::{
    Page,
    letter_filter::{NAMES, fields, filter_in, narrowed_to},
};
use crate::{
    console::{
        form::Form,
        html::{cells, consumer_link, gaps, id_link, next_page, state, table, when, with_note},
        operator::Operator,
        problem::Problem,
    },
    dlq::short_type,
};

pub(super) async fn triage(operator: Operator, form: Form) -> Page {
    let tenant = operator.tenant_or_own(form.text("tenant"));
    let form = form.with("tenant", &tenant);
    let (form, found) = match matching(&operator, &form).await {
        Ok(found) => (form, found),
        Err(problem) if problem.is_about_input() => (form.refused(problem), html! {}),
        Err(problem) => return Err(problem),
    };
    let content = html! {
        (form.alert())
        (operator.tenant_tabs("/dead-letters", &tenant))
        form.card.row { (fields(&form)) button.primary { "Filter" } a.button href="/dead-letters" { "Clear" } }
        (found)
    };
    Ok(operator.page("Dead letters", content))
}

async fn matching(operator: &Operator, form: &Form) -> Result<Markup, Problem> {
    let (filter, mut grouper, mut lister) = (filter_in(form), operator.admin(), operator.admin());
    let list = ListDeadLettersRequest { filter: Some(filter.clone()), page_size: 50, page_token: form.text("page") };
    let (groups, letters) = tokio::join!(
        grouper.group_dead_letters(GroupDeadLettersRequest { filter: Some(filter.clone()) }),
        lister.list_dead_letters(list),
    );
    let (GroupDeadLettersResponse { groups, gaps: mut missing }, letters) =
        (operator.answer(groups)?, operator.answer(letters)?);
    missing.retain(|gap| !letters.gaps.contains(gap));
    missing.extend_from_slice(&letters.gaps);
    let if_empty = match (missing.is_empty(), filter == LetterFilter::default()) {
        (false, _) => "None in the regions that answered.",
        (true, true) => "No dead letters. Events and commands that fail for good appear here.",
        (true, false) => "No dead letter matches this filter.",
    };
    let are_open = ["", "FAILED_AGAIN"].contains(&&*form.text("state").to_uppercase().replace('-', "_"));
    Ok(html! {
        (gaps(&missing))
        section.card {
            h2 { "By cause" }
            (table(["Count", "Cause", "Class", "For", "Type", "Oldest (UTC)", ""], &groups, if_empty, |group| cells![
                html! { b { (group.count) } },
                html! { a href={ "/dead-letters?" (narrowed_to(form, group)) } { (group.cause) } },
                state(group.error_class().name()),
                consumer_link(&group.subscription),
                short_type(&group.r#type),
                when(group.oldest_time),
                html! {
                    @if operator.may().operate && are_open {
                        a href={ "/replays/new?" (narrowed_to(form, group)) } { "Replay these" }
                    }
                },
            ]))
        }
        @if !letters.dead_letters.is_empty() { (one_by_one(operator, &letters, form)) }
    })
}

fn one_by_one(operator: &Operator, letters: &ListDeadLettersResponse, form: &Form) -> Markup {
    let header = ["First seen (UTC)", "State", "Tenant", "Order", "Error", "Events held"];
    html! {
        section.card {
            h2 { "Newest first" }
            (table(header, &letters.dead_letters, "", |letter| cells![
                html! {
                    @if operator.may().see_every_tenant {
                        a href={ "/dead-letters/" (letter.id) } { (when(letter.first_seen_time)) }
                    } @else { (when(letter.first_seen_time)) }
                },
                state(letter.state().name()),
                letter.tenant_id,
                id_link("orders", &letter.order_id),
                html! { span.text { (with_note(&letter.cause, &letter.error)) } },
                letter.held_events,
            ]))
            (next_page(&format!("/dead-letters?{}", form.query(&NAMES)), &letters.next_page_token))
        }
    }
}
