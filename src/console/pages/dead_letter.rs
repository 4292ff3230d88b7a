//! One dead letter, to read, repair or discard.

use std::io::Cursor;

use axum::{extract::Path, response::Response};
use homeward_proto::{
    Reason, Refusal,
    admin::{
        DeadLetter, DiscardDeadLettersRequest, GetDeadLetterRequest, GetDeadLetterResponse, RepairDeadLetterRequest,
    },
    counted,
};
use jsonformat::Indentation;
use maud::{Markup, html};
use serde::de::IgnoredAny;
use tonic::Code;

use super::{Outcome, Page, unknown_action};
use crate::{
    console::{
        form::Form,
        html::{consumer_link, facts, id_link, link, needs_role, state},
        operator::Operator,
        submissions::done,
    },
    dlq::letter_facts,
};

/// Indenting multiplies the size of deeply nested JSON, and the result must still fit into a repair.
const MAX_INDENTED_BYTES: usize = 128 << 10;

pub(super) async fn show(operator: Operator, Path(id): Path<String>) -> Page {
    page(&operator, &id, Form::default()).await
}

async fn page(operator: &Operator, id: &str, form: Form) -> Page {
    let get = async |with_payload| {
        operator.admin().get_dead_letter(GetDeadLetterRequest { id: id.to_owned(), with_payload }).await
    };
    let (answer, may_read) = match get(true).await {
        Err(status) if status.code() == Code::PermissionDenied => (get(false).await, false),
        answer => (answer, true),
    };
    let GetDeadLetterResponse { dead_letter, payload } = operator.answer(answer)?;
    let (letter, payload) = (dead_letter.unwrap_or_default(), indented(payload));
    let content = html! {
        (form.alert())
        section.card { (linked_facts(&letter)) }
        @if operator.may().operate && letter.is_open() {
            (forms(operator, &letter, &payload, &form))
        } @else if may_read {
            section.card { h2 { "Payload" } pre { (payload) } }
            @if letter.is_open() { (needs_role("replay, repair or discard it", "operator role for every tenant")) }
        } @else {
            (needs_role("read its payload", "operator or the approver role"))
        }
    };
    Ok(operator.page("Dead letter", content))
}

/// Only the space between JSON's tokens changes, so that a repair keeps every value as it was written.
fn indented(payload: String) -> String {
    let mut room = Cursor::new(vec![0; MAX_INDENTED_BYTES].into_boxed_slice());
    let fits = serde_json::from_str::<IgnoredAny>(&payload).is_ok()
        && jsonformat::format_reader_writer(payload.as_bytes(), &mut room, Indentation::TwoSpace).is_ok();
    if fits { String::from_utf8_lossy(&room.get_ref()[..room.position() as usize]).into_owned() } else { payload }
}

fn linked_facts(letter: &DeadLetter) -> Markup {
    facts(letter_facts(letter).into_iter().map(|(label, value)| {
        let value = match label {
            "state" | "class" => state(&value),
            "for" => consumer_link(&letter.subscription),
            "order" => id_link("orders", &value),
            "last replay" => id_link("replays", &value),
            "repairs" | "repaired by" => id_link("dead-letters", &value),
            _ => html! { (value) },
        };
        (label, value)
    }))
}

fn forms(operator: &Operator, letter: &DeadLetter, payload: &str, form: &Form) -> Markup {
    html! {
        p { a.button.primary href=(link("/replays/new", [("id", &letter.id)])) { "Replay this one" } }
        form.card method="post" {
            @let form = form.of_action("repair");
            h2 { "Read or repair" }
            (form.field("payload", "Payload").or(payload).lines(payload.lines().count().clamp(4, 30)))
            p.muted { "A repair makes a new, linked dead letter with this payload, which a replay then sends." }
            (operator.once())
            div.row { (form.reason().required()) button name="action" value="repair" { "Save as a repair" } }
        }
        form.card method="post" {
            h2 { "Discard" }
            p.muted {
                "It will never be sent."
                @if letter.held_events > 0 { " This releases " (counted(letter.held_events, "held event")) "." }
            }
            (operator.once())
            div.row {
                (form.of_action("discard").reason().required())
                button.danger name="action" value="discard" { "Discard for good" }
            }
        }
    }
}

pub(super) async fn submit(operator: Operator, Path(id): Path<String>, form: Form) -> Response {
    let outcome = match &*form.action() {
        "repair" => repair(&operator, id.clone(), &form).await,
        "discard" => discard(&operator, id.clone(), &form).await,
        _ => Err(unknown_action(&operator)),
    };
    form.answer(outcome, |form| page(&operator, &id, form)).await
}

async fn repair(operator: &Operator, id: String, form: &Form) -> Outcome {
    let (payload, reason, request_id) = (form.lines("payload"), form.text("reason"), form.text("request_id"));
    let request = RepairDeadLetterRequest { id, payload, reason, request_id };
    let repair = operator.answer(operator.admin().repair_dead_letter(request).await)?.dead_letter.unwrap_or_default();
    Ok(done(&format!("/dead-letters/{}", repair.id), "Saved as this new dead letter. Replay it to send it."))
}

async fn discard(operator: &Operator, id: String, form: &Form) -> Outcome {
    let notice = html! { "Discarded " (id_link("dead-letters", &id)) "." };
    let request =
        DiscardDeadLettersRequest { ids: vec![id], reason: form.text("reason"), request_id: form.text("request_id") };
    let outcome = operator.answer(operator.admin().discard_dead_letters(request).await)?;
    match (outcome.discarded, outcome.gaps.first()) {
        (0, Some(gap)) => Err(operator.problem(Refusal::new(Reason::HomeUnavailable, gap))),
        (0, None) => Err(operator
            .problem(Refusal::conflict("it was not discarded, because it is closed already or is being replayed"))),
        _ => Ok(done("/dead-letters", notice)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_changes_no_value_and_leaves_other_text_alone() {
        let text = r#"{"a":123456789012345678901234567890,"a":"{\u00e9\\\", ["}"#;
        assert_eq!(
            indented(text.to_owned()).trim_end(),
            "{\n  \"a\": 123456789012345678901234567890,\n  \"a\": \"{\\u00e9\\\\\\\", [\"\n}"
        );
        for text in ["}} not JSON {".to_owned(), "[".repeat(30_000) + &"]".repeat(30_000)] {
            assert!(indented(text.clone()) == text);
        }
    }
}
