//! The choice of dead letters, as it travels in a form from the triage page to a new replay.

use homeward_proto::admin::{ErrorClass, LetterFilter, LetterGroup, LetterState};
use maud::{Markup, html};

use crate::{console::form::Form, dlq::consumer};

pub(super) const NAMES: [&str; 8] = ["tenant", "consumer", "type", "cause", "class", "state", "replay", "id"];

/// The query that narrows a form's choice to one group.
pub(super) fn narrowed_to(form: &Form, group: &LetterGroup) -> String {
    let form = form.clone().with("consumer", consumer(&group.subscription)).with("type", &group.r#type);
    form.with("class", group.error_class().name()).with("cause", &group.cause).query(&NAMES)
}

pub(super) fn fields(form: &Form) -> Markup {
    let classes = [ErrorClass::Transient, ErrorClass::Poison, ErrorClass::Business, ErrorClass::Expired];
    let states = [LetterState::FailedAgain, LetterState::Replayed, LetterState::Discarded, LetterState::Repaired];
    html! {
        (form.field("tenant", "Tenant"))
        (form.field("consumer", &format!("Subscription, or {}", consumer(""))))
        (form.field("type", "Type"))
        (form.field("cause", "Cause"))
        (form.field("class", "Class").menu("any", &classes.map(ErrorClass::name)))
        (form.field("state", "State").menu("open", &states.map(LetterState::name)))
        @if form.has("replay") { (form.field("replay", "Last sent by the replay").wide()) }
        @if form.has("id") { (form.field("id", "Dead letter").wide()) }
    }
}

pub(super) fn filter_in(form: &Form) -> LetterFilter {
    let [tenant_id, subscription, r#type, cause, class, state, replay_id, ids] = NAMES.map(|name| form.text(name));
    // The cluster refuses a value that is none of its own, where a default would widen the filter.
    let known = |name: &str, value: Option<i32>| if name.is_empty() { 0 } else { value.unwrap_or(-1) };
    // No subscription can have this name.
    let only_commands = subscription == consumer("");
    LetterFilter {
        tenant_id,
        subscription: if only_commands { String::new() } else { subscription },
        only_commands,
        r#type,
        error_class: known(&class, ErrorClass::from_name(&class).map(Into::into)),
        cause,
        state: known(&state, LetterState::from_name(&state).map(Into::into)),
        replay_id,
        ids: ids.split_whitespace().map(str::to_owned).collect(),
        ..LetterFilter::default()
    }
}
