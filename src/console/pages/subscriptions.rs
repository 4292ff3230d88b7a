use axum::{extract::Path, response::Response};
use homeward_proto::{
    Reason, Refusal,
    admin::{
        Backlog, ChangeSubscriptionRequest, ListSubscriptionsRequest, Subscription, SubscriptionUpdate,
        change_subscription_request::Change,
    },
};
use maud::{Markup, html};

use super::{Outcome, Page, unknown_action};
use crate::{
    console::{
        form::Form,
        html::{cells, consumer_link, facts, gaps, link, needs_role, state, table, with_note},
        operator::Operator,
        submissions::done_with,
    },
    output::seconds,
    subscription::words,
};

pub(super) async fn list(operator: Operator) -> Page {
    let list = operator.answer(operator.admin().list_subscriptions(ListSubscriptionsRequest {}).await)?;
    let all: Vec<_> = list.subscriptions.iter().map(words::parts).collect();
    let header = ["Subscription", "State", "Waiting", "Oldest", "Held", "Takes"];
    let content = html! {
        div #subscriptions data-live="poll" {
            (gaps(&list.gaps))
            section.card {
                (table(header, &all, "No subscriptions. Add one with homeward subscription add.", |(each, backlog)| cells![
                    html! { span.text { (with_note(consumer_link(&each.name), &each.url)) } },
                    with_note(health(each, backlog), &words::backfill(each, backlog)),
                    backlog.waiting,
                    seconds(backlog.oldest_seconds),
                    held_link(each, backlog),
                    with_note(each.event_types.join(", "), &format!("Tenants: {}", words::tenants(&each.tenant_ids))),
                ]))
            }
            p.muted {
                "In an outage, events wait and spend no attempts; they go on by themselves when the consumer is back. "
                "An event that fails while others get through becomes a dead letter, and holds back its order's later events."
            }
        }
    };
    Ok(operator.page("Subscriptions", content))
}

fn health(subscription: &Subscription, backlog: &Backlog) -> Markup {
    let (word, why) = words::state(subscription, backlog);
    html! { span.text { (with_note(state(word), &why)) } }
}

fn held_link(subscription: &Subscription, backlog: &Backlog) -> Markup {
    html! { a href=(link("/dead-letters", [("consumer", &subscription.name)])) { (backlog.held) } }
}

pub(super) async fn show(operator: Operator, Path(name): Path<String>) -> Page {
    page(&operator, &name, Form::default()).await
}

async fn page(operator: &Operator, name: &str, form: Form) -> Page {
    let list = operator.answer(operator.admin().list_subscriptions(ListSubscriptionsRequest {}).await)?;
    let found = list.subscriptions.iter().map(words::parts).find(|(each, _)| each.name == name);
    let unknown = || Refusal::new(Reason::NotFound, format!("there is no subscription {name} that you may see"));
    let (it, backlog) = found.ok_or_else(|| operator.problem(unknown()))?;
    let progress = [("state", health(&it, &backlog)), ("held", held_link(&it, &backlog))];
    let rest = [
        ("waiting", backlog.waiting.to_string()),
        ("oldest", if backlog.waiting > 0 { seconds(backlog.oldest_seconds) } else { String::new() }),
        ("backfill", words::backfill(&it, &backlog)),
        ("sends to", it.url.clone()),
        ("types", it.event_types.join(", ")),
        ("tenants", words::tenants(&it.tenant_ids)),
        ("limits", words::limits(&it)),
        ("version", it.consumer_version.clone()),
        ("canary", it.canary_url.clone()),
    ];
    let (action, label, effect) = match it.paused {
        true => ("resume", "Resume", "Once it is resumed, the events that have waited are sent."),
        false => ("pause", "Pause", "While it is paused, its events wait and spend no attempts."),
    };
    let content = html! {
        (form.alert())
        section.card #subscription data-live="poll" {
            (gaps(&list.gaps))
            (facts(progress.into_iter().chain(rest.map(|(label, value)| (label, html! { (value) })))))
        }
        @if operator.may().operate {
            form.card method="post" {
                p.muted { (effect) }
                (operator.once())
                div.row { (form.of_action(action).reason()) button name="action" value=(action) { (label) } }
            }
        } @else {
            (needs_role("pause or resume it", "operator role for every tenant"))
        }
    };
    Ok(operator.page(&format!("Subscription {name}"), content))
}

pub(super) async fn submit(operator: Operator, Path(name): Path<String>, form: Form) -> Response {
    let outcome = match &*form.action() {
        "pause" => set_paused(&operator, &name, true, &form).await,
        "resume" => set_paused(&operator, &name, false, &form).await,
        _ => Err(unknown_action(&operator)),
    };
    form.answer(outcome, |form| page(&operator, &name, form)).await
}

async fn set_paused(operator: &Operator, name: &str, paused: bool, form: &Form) -> Outcome {
    let change =
        Some(Change::Update(SubscriptionUpdate { name: name.to_owned(), paused: Some(paused), ..Default::default() }));
    let request =
        ChangeSubscriptionRequest { change, reason: form.text("reason"), request_id: form.text("request_id") };
    let outcome = operator.answer(operator.admin().change_subscription(request).await)?;
    let notice = html! {
        p.notice.good role="status" { @if !outcome.changed { "That was already so." } @else if paused { "Paused." } @else { "Resumed." } }
        @for gap in &outcome.gaps { p.notice.warn { "Not yet in force everywhere: " (gap) } }
    };
    Ok(done_with(&format!("/subscriptions/{name}"), notice))
}
