use axum::{extract::Path, response::Response};
use homeward_proto::{
    Refusal,
    admin::{ChangeReplayRequest, GetReplayRequest, ListReplaysRequest, Replay, ReplayAction, ReplayState},
    counted, levels,
};
use maud::{Markup, html};

use super::{Outcome, Page};
use crate::{
    console::{
        form::Form,
        html::{cells, consumer_link, facts, gaps, id_link, link, needs_role, next_page, state, table, when},
        operator::Operator,
        submissions::done,
    },
    dlq::short_type,
    replay::{self, batch_facts},
};

pub(super) async fn list(operator: Operator, form: Form) -> Page {
    let all =
        operator.answer(operator.admin().list_replays(ListReplaysRequest { page_token: form.text("page") }).await)?;
    let header = ["Replay", "State", "For", "Progress", "Failed", "Author", "Note"];
    let if_empty = if all.gaps.is_empty() {
        "No replays. One starts from a cause of dead letters."
    } else {
        "None in the regions that answered."
    };
    let content = html! {
        @if operator.may().operate { p { a.button.primary href="/replays/new" { "New replay" } } }
        div #replays data-live="poll" {
            (gaps(&all.gaps))
            section.card {
                (table(header, &all.replays, if_empty, |replay| cells![
                    id_link("replays", &replay.id),
                    state(&replay::state(replay)),
                    consumer_link(&replay.subscription),
                    progress(replay),
                    failures_link(&operator, replay, &replay.failed.to_string()),
                    replay.author,
                    html! { (replay.stop_reason) (replay.waiting_for) },
                ]))
                (next_page("/replays?", &all.next_page_token))
            }
        }
    };
    Ok(operator.page("Replays", content))
}

pub(super) async fn show(operator: Operator, Path(id): Path<String>, form: Form) -> Page {
    page(&operator, &id, form).await
}

async fn page(operator: &Operator, id: &str, form: Form) -> Page {
    let only_failed = form.has("failed");
    let request = GetReplayRequest { id: id.to_owned(), with_items: true, page_token: form.text("page"), only_failed };
    let found = operator.answer(operator.admin().get_replay(request).await)?;
    let replay = found.replay.unwrap_or_default();
    let here = format!("/replays/{}", replay.id);
    let content = html! {
        (form.alert())
        section.card #state data-live=(if replay.has_ended() { "" } else { "poll" }) {
            h2 { (state(&replay::state(&replay))) (progress(&replay)) }
        }
        div #actions data-live { @if !replay.has_ended() { (actions(operator, &replay, &form)) } }
        section.card #replay data-live {
            (gaps(&replay.gaps))
            @if replay.failed > 0 {
                p.notice.warn { (failures_link(operator, &replay, &counted(replay.failed, "message"))) " failed." }
            }
            (linked_facts(&replay))
            (causes(&replay))
        }
        section.card #history data-live {
            h2 { "History" }
            (table(["Time (UTC)", "State", "What"], &replay.history, "Nothing has happened yet.", |step| {
                cells![when(step.time), state(step.state().name()), step.note]
            }))
        }
        section.card #messages data-live {
            h2 { @if only_failed { "Failed messages" } @else { "Messages" } }
            @if only_failed {
                p.row {
                    a href={ (here) "#messages" } { "All its messages" }
                    a href=(link("/dead-letters", [("replay", &replay.id)])) { "Dead letters that are still open after it sent them" }
                }
            }
            (table(["Dead letter", "Result", "Detail"], &found.items, "None.", |item| {
                cells![id_link("dead-letters", &item.dead_letter_id), state(item.result().name()), html! { span.text { (item.detail) } }]
            }))
            (next_page(&format!("{here}?{}", form.query(&["failed"])), &found.next_page_token))
        }
    };
    Ok(operator.page("Replay", content))
}

/// At level 1 the messages cannot be filtered, so it leads to them all.
fn failures_link(operator: &Operator, replay: &Replay, text: &str) -> Markup {
    let query = if operator.status.level > levels::FIRST { "?failed=true" } else { "" };
    html! { @if replay.failed > 0 { a href={ "/replays/" (replay.id) (query) "#messages" } { (text) } } @else { (text) } }
}

/// Without the state, which the page shows above them.
pub(super) fn linked_facts(replay: &Replay) -> Markup {
    facts(batch_facts(replay).into_iter().map(|(label, value)| match label {
        "state" => (label, html! {}),
        "for" => (label, consumer_link(&replay.subscription)),
        _ => (label, html! { (value) }),
    }))
}

pub(super) fn causes(replay: &Replay) -> Markup {
    html! {
        @if !replay.groups.is_empty() {
            (table(["Count", "Cause", "Class", "Type"], &replay.groups, "", |group| {
                cells![group.count, group.cause, state(group.error_class().name()), short_type(&group.r#type)]
            }))
        }
    }
}

/// Empty is the default rate. Whoever types a zero means to stop.
pub(super) fn optional_rate(form: &Form) -> Result<u32, Refusal> {
    match form.optional_number("rate")? {
        Some(0) => Err(Refusal::invalid("rate", "must be at least 1; to send nothing, pause the batch")),
        rate => Ok(rate.unwrap_or_default()),
    }
}

fn progress(replay: &Replay) -> Markup {
    html! {
        span.progress {
            progress value=(replay.finished()) max=(replay.selected.max(1)) aria-label="Messages finished" {}
            (replay.finished()) " of " (replay.selected)
        }
    }
}

/// Each action keeps its place whatever the state, so that a refresh cannot put another under the pointer. Each has a
/// form of its own, so that Enter in a field can mean only one.
fn actions(operator: &Operator, replay: &Replay, form: &Form) -> Markup {
    let (may, is_proposed) = (operator.may(), replay.state() == ReplayState::Proposed);
    let actions = [
        (
            ReplayAction::Approve,
            "Approve",
            "primary",
            may.approve_replays && operator.name() != replay.author,
            is_proposed,
        ),
        (ReplayAction::Reject, "Reject", "", may.approve_replays, is_proposed),
        (ReplayAction::Pause, "Pause", "", may.operate, replay.is_active()),
        (ReplayAction::Resume, "Resume", "", may.operate, replay.state() == ReplayState::Paused),
        (ReplayAction::Cancel, "Cancel for good", "danger", may.operate, true),
        (ReplayAction::SetRate, "Set the rate", "", may.operate, true),
    ];
    html! {
        section.card {
            div.actions {
                @for (action, label, style, _, applies) in actions.into_iter().filter(|(.., is_allowed, _)| *is_allowed) {
                    @let form = form.of_action(action.as_str_name());
                    form method="post" action={ "/replays/" (replay.id) } {
                        @if action == ReplayAction::SetRate {
                            (form.field("rate", "Messages a second").number().required())
                        } @else {
                            (form.field("reason", "Reason"))
                        }
                        (operator.once())
                        button.(style) name="action" value=(action.as_str_name()) disabled[!applies] { (label) }
                    }
                }
            }
            @if is_proposed { p.muted { "Someone other than " (replay.author) ", with the approver role, must approve it." } }
            @if !may.operate { (needs_role("pause, pace or cancel it", "operator role for every tenant")) }
        }
    }
}

pub(super) async fn submit(operator: Operator, Path(id): Path<String>, form: Form) -> Response {
    let outcome = change(&operator, id.clone(), &form).await;
    form.answer(outcome, |form| page(&operator, &id, form)).await
}

async fn change(operator: &Operator, id: String, form: &Form) -> Outcome {
    let rate = optional_rate(form).map_err(|refusal| operator.problem(refusal))?;
    let action = ReplayAction::from_str_name(&form.action()).unwrap_or_default();
    let (reason, request_id) = (form.text("reason"), form.text("request_id"));
    let request = ChangeReplayRequest { id, action: action.into(), rate, reason, request_id };
    let changed = operator.answer(operator.admin().change_replay(request).await)?;
    let notice = match action {
        _ if changed.was_already_so => "That was already so.",
        ReplayAction::Approve => "Approved. The sample is sent first.",
        ReplayAction::Reject => "Rejected. Its messages stay dead letters.",
        ReplayAction::Pause => "Paused.",
        ReplayAction::Resume => "Resumed.",
        ReplayAction::Cancel => "Cancelled. What it had not sent stays a dead letter.",
        ReplayAction::SetRate | ReplayAction::Unspecified => "The rate is set.",
    };
    Ok(done(&format!("/replays/{}", changed.replay.unwrap_or_default().id), notice))
}
