//! Why a message failed, and when to try it again.

use std::time::Duration;

use homeward_placement::LetterId;
use homeward_proto::{
    Reason, Refusal,
    admin::{DeadLetter, ErrorClass, LetterState},
};

const MAX_TEXT_BYTES: usize = 500;
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub(crate) class: ErrorClass,
    pub(crate) cause: String,
    pub(crate) text: String,
}

impl Failure {
    pub(crate) fn new(class: ErrorClass, cause: &str, text: &str) -> Self {
        Self { class, cause: storable(cause, MAX_TEXT_BYTES), text: storable(text, MAX_TEXT_BYTES) }
    }

    /// Of a webhook's answer that is not a success.
    pub(crate) fn of_status(status: u16) -> Self {
        let is_refusal = (400..500).contains(&status) && ![408, 429].contains(&status);
        let class = if is_refusal { ErrorClass::Poison } else { ErrorClass::Transient };
        Self::new(class, &format!("HTTP {status}"), &format!("the webhook answered HTTP {status}"))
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
            cause: self.cause,
            error: self.text,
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

    #[test]
    fn only_what_might_pass_is_tried_again_and_only_so_often() {
        let retries = Retries { max_attempts: 5, first_backoff: Duration::from_secs(1) };
        for status in [301, 408, 429, 500, 503] {
            let waits = [1, 2, 3, 4, 5].map(|attempts| retries.after(&Failure::of_status(status), attempts, 0.0));
            assert_eq!(waits.map(|wait| wait.map(|wait| wait.as_secs())), [Some(1), Some(2), Some(4), Some(8), None]);
        }
        assert_eq!(retries.after(&Failure::of_status(500), 2, 1.0), Some(Duration::from_secs(3)));
        for status in [400, 401, 404, 410, 422] {
            assert_eq!(retries.after(&Failure::of_status(status), 1, 0.0), None);
        }
    }
}
