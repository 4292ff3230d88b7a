//! Why a message failed, and when to try it again.

use std::time::Duration;

use homeward_placement::LetterId;
use homeward_proto::{
    Reason, Refusal,
    admin::{DeadLetter, ErrorClass, LetterState},
    personal_data::WEBHOOK_ANSWERED,
};

const MAX_TEXT_BYTES: usize = 500;
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub(crate) enum Sent {
    Accepted,
    /// The consumer says that it had the event already.
    Duplicate,
    /// If it is transient, any message might have failed.
    Failed(Failure),
    /// Any message would have failed.
    Unreachable(Failure),
}

impl Sent {
    pub(crate) fn unreachable(why: &str) -> Self {
        Self::Unreachable(Failure::new(ErrorClass::Transient, "UNREACHABLE", why))
    }

    /// Of a webhook's answer that is not a success. `refusal` is the consumer's own name for a business refusal.
    pub(crate) fn of_status(status: u16, refusal: Option<&str>, answer: &str, retry_after: Duration) -> Self {
        let by_status = format!("HTTP {status}");
        let (class, cause) = match (status, refusal) {
            (429, _) => (ErrorClass::Transient, &*by_status),
            (400..500, Some(name)) => (ErrorClass::Business, name),
            // A proxy says these of a consumer that is restarting, and a consumer of a wrong secret or clock.
            (401 | 403 | 404 | 405 | 408 | 410 | ..400 | 500.., _) => (ErrorClass::Transient, &*by_status),
            _ => (ErrorClass::Poison, &*by_status),
        };
        let failure = Failure {
            answer: storable(answer.trim(), MAX_TEXT_BYTES),
            retry_after: retry_after.min(LONGEST_RETRY_AFTER),
            ..Failure::new(class, cause, &format!("{WEBHOOK_ANSWERED}{by_status}"))
        };
        if status == 429 { Self::Unreachable(failure) } else { Self::Failed(failure) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub(crate) class: ErrorClass,
    pub(crate) cause: String,
    pub(crate) text: String,
    /// The start of what the consumer said. It may be about a tenant, so only that tenant's dead letter shows it.
    pub(crate) answer: String,
    pub(crate) retry_after: Duration,
}

impl Failure {
    pub(crate) fn new(class: ErrorClass, cause: &str, text: &str) -> Self {
        let [cause, text] = [cause, text].map(|it| storable(it, MAX_TEXT_BYTES));
        Self { class, cause, text, answer: String::new(), retry_after: Duration::ZERO }
    }

    pub(crate) fn with_its_answer(&self) -> String {
        if self.answer.is_empty() { self.text.clone() } else { format!("{}: {}", self.text, self.answer) }
    }

    pub(crate) fn of_refusal(refusal: &Refusal) -> Self {
        let class = match refusal.reason() {
            Reason::InvalidRequest => ErrorClass::Poison,
            Reason::KeyExpired => ErrorClass::Expired,
            Reason::Internal => ErrorClass::Transient,
            _ => ErrorClass::Business,
        };
        Self::new(class, refusal.reason().name(), &refusal.message)
    }

    pub(crate) fn into_letter(self, id: LetterId, heading: DeadLetter) -> DeadLetter {
        DeadLetter {
            id: id.to_string(),
            state: LetterState::Open.into(),
            error_class: self.class.into(),
            error: self.with_its_answer(),
            cause: self.cause,
            ..heading
        }
    }
}

/// Someone else's text, as a column can hold it.
pub(super) fn storable(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace('\0', "\u{fffd}")
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retries {
    pub(crate) max_attempts: u32,
    pub(crate) first_backoff: Duration,
}

impl Retries {
    /// The wait after so many failed attempts, or `None` if the message is dead. `jitter` is from 0 to 1.
    pub(crate) fn after(self, failure: &Failure, attempts: u32, jitter: f64) -> Option<Duration> {
        let doubled = self.first_backoff.saturating_mul(1 << attempts.saturating_sub(1).min(20)).min(LONGEST_BACKOFF);
        (failure.class == ErrorClass::Transient && attempts < self.max_attempts)
            .then(|| doubled.mul_f64(1.0 + jitter / 2.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(status: u16, refusal: Option<&str>) -> Failure {
        match Sent::of_status(status, refusal, " SKU tea\0 is unknown\n", Duration::MAX) {
            Sent::Failed(failure) | Sent::Unreachable(failure) => failure,
            success => panic!("{success:?}"),
        }
    }

    #[test]
    fn only_what_might_pass_is_tried_again_and_only_so_often() {
        let retries = Retries { max_attempts: 5, first_backoff: Duration::from_secs(1) };
        for status in [301, 401, 403, 404, 405, 408, 410, 429, 500, 503] {
            let waits = [1, 2, 3, 4, 5].map(|attempts| retries.after(&failure(status, None), attempts, 0.0));
            assert_eq!(waits.map(|wait| wait.map(|wait| wait.as_secs())), [Some(1), Some(2), Some(4), Some(8), None]);
        }
        assert_eq!(retries.after(&failure(500, None), 2, 1.0), Some(Duration::from_secs(3)));
        for status in [400, 409, 413, 422] {
            assert_eq!(retries.after(&failure(status, None), 1, 0.0), None);
        }
    }

    #[test]
    fn a_consumer_can_name_its_refusal_and_is_quoted() {
        let classes = [404, 422, 429, 503].map(|status| failure(status, Some("NO_SKU")).class);
        assert_eq!(classes, [ErrorClass::Business, ErrorClass::Business, ErrorClass::Transient, ErrorClass::Transient]);
        let refused = failure(422, Some("NO_SKU"));
        assert_eq!(refused.with_its_answer(), "the webhook answered HTTP 422: SKU tea\u{fffd} is unknown");
        assert_eq!((&*refused.cause, refused.retry_after), ("NO_SKU", LONGEST_RETRY_AFTER));
    }
}
