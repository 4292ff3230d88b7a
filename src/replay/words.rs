//! Replay batches for a person to read.

use homeward_proto::{
    admin::{
        CreateReplayResponse, GetReplayResponse, LetterFilter, ListReplaysResponse, Replay, ReplayItem, ReplayState,
        ReplayStep,
    },
    counted,
};

use crate::{
    dlq::{consumer, group_table},
    output::{facts, page_notes, printable_lines, seconds, table, time},
};

pub(crate) fn state(replay: &Replay) -> String {
    match replay.state() {
        _ if replay.stopping.is_some() => "STOPPING",
        ReplayState::Done if replay.failed > 0 => "DONE_WITH_FAILURES",
        ReplayState::Done if replay.skipped == replay.selected => "NOTHING_SENT",
        state => state.name(),
    }
    .to_owned()
}

pub(super) fn batch(replay: &Replay) -> String {
    let causes = if replay.groups.is_empty() { String::new() } else { format!("\n\n{}", group_table(&replay.groups)) };
    let look = match replay.state() {
        ReplayState::Proposed if !replay.id.is_empty() => format!(
            "\n\nTo see its messages: homeward replay status {} --messages, and then homeward dlq show ID --payload",
            replay.id
        ),
        _ => String::new(),
    };
    facts(batch_facts(replay)) + &causes + &look + &page_notes(&replay.gaps, "")
}

pub(crate) fn batch_facts(replay: &Replay) -> Vec<(&'static str, String)> {
    let plan = replay.plan.clone().unwrap_or_default();
    let Replay { selected, held_events, replayed, duplicates, failed, skipped, sampled, .. } = replay;
    let results = format!(
        "{replayed} replayed, {}, {failed} failed, {skipped} skipped, {} to go",
        counted(duplicates, "duplicate"),
        selected.saturating_sub(replay.finished())
    );
    let thresholds = format!(
        "over {}% failures or {}% duplicates in {}, or a mean latency over {} ms",
        plan.max_failure_percent(),
        plan.max_duplicate_percent(),
        counted(plan.batch_size.min(*selected), "message"),
        plan.max_latency_ms
    );
    vec![
        ("replay", replay.id.clone()),
        ("state", if replay.id.is_empty() { String::new() } else { state(replay) }),
        ("because", replay.stop_reason.clone()),
        ("waiting", replay.waiting_for.clone()),
        ("for", consumer(&replay.subscription)),
        ("version", plan.consumer_version.clone()),
        ("filter", plan.filter.as_ref().map(filter).unwrap_or_default()),
        ("selected", format!("{}, holding back {}", counted(selected, "dead letter"), counted(held_events, "event"))),
        (
            "sample",
            match (replay.sample_passed, sampled) {
                (true, 0) => "nothing was left for a new one".to_owned(),
                (true, _) => format!("{sampled}, passed"),
                (false, _) => plan.sample_size.min(*selected).to_string(),
            },
        ),
        ("results", if replay.approver.is_empty() { String::new() } else { results }),
        ("rate", if plan.rate == 0 { "the default".to_owned() } else { format!("{} a second", plan.rate) }),
        ("pauses at", thresholds),
        ("expires", time(plan.expire_time)),
        ("author", replay.author.clone()),
        ("approver", replay.approver.clone()),
        ("reason", plan.reason),
    ]
}

fn filter(filter: &LetterFilter) -> String {
    let named = |number: i32, name: &str| if number == 0 { String::new() } else { name.to_owned() };
    let parts = [
        ("tenant", filter.tenant_id.clone()),
        ("since", time(filter.since)),
        ("until", time(filter.until)),
        ("type", filter.r#type.clone()),
        ("class", named(filter.error_class, filter.error_class().name())),
        ("cause", filter.cause.clone()),
        ("state", named(filter.state, filter.state().name())),
        ("replay", filter.replay_id.clone()),
        ("ids:", if filter.ids.is_empty() { String::new() } else { filter.ids.len().to_string() }),
    ];
    let set = parts.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

pub(super) fn preview(preview: &CreateReplayResponse) -> String {
    let warnings = preview.warnings.iter().map(|warning| format!("\nWarning: {}.", printable_lines(warning)));
    format!(
        "{}\n\nAt {} a second, it should take {}.{}",
        preview.replay.iter().map(batch).collect::<String>(),
        preview.rate,
        seconds(preview.expected_seconds),
        warnings.collect::<String>()
    )
}

pub(super) fn status(status: &GetReplayResponse) -> String {
    let replay = status.replay.clone().unwrap_or_default();
    let step = |step: &ReplayStep| [time(step.time), step.state().name().to_owned(), step.note.clone()];
    let item = |item: &ReplayItem| [item.dead_letter_id.clone(), item.result().name().to_owned(), item.detail.clone()];
    let mut parts = vec![batch(&replay), table(&["TIME", "STATE", "WHAT"], replay.history.iter().map(step))];
    parts.extend(
        (!status.items.is_empty()).then(|| table(&["DEAD LETTER", "RESULT", "DETAIL"], status.items.iter().map(item))),
    );
    parts.join("\n\n") + &page_notes(&[], &status.next_page_token)
}

pub(super) fn list(page: &ListReplaysResponse) -> String {
    let row = |replay: &Replay| {
        let (done, why) = (
            format!("{}/{}", replay.finished(), replay.selected),
            [&*replay.stop_reason, &replay.waiting_for].concat(),
        );
        [
            replay.id.clone(),
            state(replay),
            consumer(&replay.subscription),
            done,
            replay.failed.to_string(),
            replay.author.clone(),
            why,
        ]
    };
    let replays = match page.replays.as_slice() {
        [] => "No replays.".to_owned(),
        all => table(&["REPLAY", "STATE", "FOR", "DONE", "FAILED", "AUTHOR", "NOTE"], all.iter().map(row)),
    };
    replays + &page_notes(&page.gaps, &page.next_page_token)
}
