//! The flags that choose dead letters. None takes a value that means "any", so an unset variable widens nothing.

use std::time::SystemTime;

use clap::builder::NonEmptyStringValueParser;
use homeward_proto::admin::{ErrorClass, LetterFilter, LetterState};

use crate::input::parse_time;

#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub(crate) struct Filter {
    /// Only these dead letters
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Only this tenant's
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// First seen since this time, such as 2026-01-31T09:00:00Z, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// First seen before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Such as "created" or "cancel_order"
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    r#type: Option<String>,
    /// transient, poison, business or expired
    #[arg(long, value_parser = parse_class)]
    class: Option<ErrorClass>,
    /// As `homeward dlq group` shows it, such as "HTTP 500"
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    cause: Option<String>,
    /// Only events for this subscription
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    subscription: Option<String>,
    /// Only commands from the queue
    #[arg(long, conflicts_with = "subscription")]
    commands: bool,
    /// open, failed-again, replayed, discarded or repaired [default: the first two]
    #[arg(long, value_parser = parse_state)]
    state: Option<LetterState>,
    /// Only those that this batch was the last to send
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    replay: Option<String>,
}

impl From<Filter> for LetterFilter {
    fn from(filter: Filter) -> Self {
        Self {
            ids: filter.ids,
            tenant_id: filter.tenant.unwrap_or_default(),
            since: filter.since.map(Into::into),
            until: filter.until.map(Into::into),
            r#type: filter.r#type.unwrap_or_default(),
            error_class: filter.class.unwrap_or_default().into(),
            cause: filter.cause.unwrap_or_default(),
            subscription: filter.subscription.unwrap_or_default(),
            only_commands: filter.commands,
            state: filter.state.unwrap_or_default().into(),
            replay_id: filter.replay.unwrap_or_default(),
        }
    }
}

fn parse_class(text: &str) -> Result<ErrorClass, &'static str> {
    ErrorClass::from_name(text).ok_or("must be transient, poison, business or expired")
}

fn parse_state(text: &str) -> Result<LetterState, &'static str> {
    LetterState::from_name(text).ok_or("must be open, failed-again, replayed, discarded or repaired")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    #[test]
    fn no_value_of_a_filter_selects_everything() {
        let parse = |flag, value| crate::Cli::try_parse_from(["homeward", "dlq", "list", flag, value]);
        for flag in ["--tenant", "--type", "--cause", "--subscription", "--replay"] {
            assert!(parse(flag, "x").is_ok() && parse(flag, "").is_err(), "{flag}");
        }
        for flag in ["--class", "--state", "--since", "--until"] {
            assert!(parse(flag, "").is_err() && parse(flag, "unspecified").is_err(), "{flag}");
        }
    }
}
