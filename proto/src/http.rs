//! The contract's words in HTTP, as the gateway and the proxy both use them: the key's header, and errors as the
//! problem details of RFC 9457.

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde_json::json;

use crate::{Reason, Refusal, validation::Faults};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub const IDEMPOTENT_REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
pub const PROBLEM_JSON: &str = "application/problem+json";
const KEY_IN_WORDS: &str = "the Idempotency-Key header";

impl Reason {
    pub fn http_status(self) -> StatusCode {
        match self {
            Self::InvalidRequest => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::PaymentDeclined | Self::NotAttempted | Self::ActionRequired => StatusCode::PAYMENT_REQUIRED,
            Self::PermissionDenied => StatusCode::FORBIDDEN,
            Self::OrderNotFound | Self::NotFound => StatusCode::NOT_FOUND,
            Self::Processing
            | Self::OutcomeUnknown
            | Self::DuplicateReference
            | Self::KeyAbandoned
            | Self::InvalidTransition
            | Self::RefundFailed
            | Self::ClaimLost
            | Self::ClusterConflict => StatusCode::CONFLICT,
            Self::KeyExpired | Self::ResponseNotStored => StatusCode::GONE,
            Self::ParameterMismatch => StatusCode::UNPROCESSABLE_ENTITY,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::HomeUnavailable | Self::Overloaded | Self::UpgradePending | Self::UpstreamUnavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Internal | Self::Unspecified => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl Refusal {
    pub fn into_problem<B: From<String>>(self) -> Response<B> {
        let status = self.reason().http_status();
        self.into_problem_with(status)
    }

    /// For a fault for which HTTP has a more exact status than its reason's.
    pub fn into_problem_with<B: From<String>>(self, status: StatusCode) -> Response<B> {
        let (reason, delay_ms) = (self.reason(), self.reason().draw_delay_ms());
        let violations =
            Vec::from_iter(self.violations.iter().map(|it| json!({"field": it.field, "description": it.description})));
        let mut problem = json!({
            "title": status.canonical_reason(), "status": status.as_u16(), "reason": reason.name(),
            "detail": self.message, "metadata": self.details, "violations": violations,
        });
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON))]);
        if let Some(delay_ms) = delay_ms {
            problem["retry_after_ms"] = delay_ms.into();
            headers.insert(RETRY_AFTER, delay_ms.div_ceil(1000).into());
        }
        headers.extend(self.is_replayed().then_some(replayed()));
        headers.extend(
            (reason == Reason::Unauthenticated).then_some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        );
        let mut response = Response::new(format!("{problem}\n").into());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }

    pub fn missing_key() -> Self {
        Self::invalid(KEY_IN_WORDS, "is required")
    }
}

/// The header that marks a replay.
pub fn replayed() -> (HeaderName, HeaderValue) {
    (IDEMPOTENT_REPLAYED, HeaderValue::from_static("true"))
}

/// The IETF draft puts a key in quotes, and most clients do not. Both forms name the same key.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let invalid = |fault| Refusal::invalid(KEY_IN_WORDS, fault);
    let mut found = None;
    for value in headers.get_all(IDEMPOTENCY_KEY) {
        let text = str::from_utf8(value.as_bytes()).map_err(|_| invalid("must be UTF-8"))?;
        let key = match text.strip_prefix('"') {
            Some(rest) => {
                unquote(rest).ok_or_else(|| invalid("starts with a quote, so it must be one quoted string"))?
            }
            None => text.to_owned(),
        };
        if *found.get_or_insert_with(|| key.clone()) != key {
            return Err(invalid("must not have two values"));
        }
    }
    let mut faults = Faults::default();
    found.iter().for_each(|key| faults.identifier(KEY_IN_WORDS, key));
    faults.finish().map(|()| found)
}

/// Reads what follows an opening quote. Unlike a structured field's parser, it takes any Unicode, as gRPC's keys do.
fn unquote(rest: &str) -> Option<String> {
    let (mut chars, mut text) = (rest.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => return chars.next().is_none().then_some(text),
            '\\' => text.push(chars.next().filter(|escaped| matches!(escaped, '"' | '\\'))?),
            other => text.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_in(values: &[&str]) -> Result<Option<String>, Refusal> {
        let header = |value: &&str| (IDEMPOTENCY_KEY, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        idempotency_key(&values.iter().map(header).collect())
    }

    #[test]
    fn a_key_is_the_same_with_and_without_quotes() {
        for (plain, quoted) in [("k-1", r#""k-1""#), (r#"a"b\c"#, r#""a\"b\\c""#), ("注文 1", r#""注文 1""#)] {
            assert_eq!(key_in(&[quoted, plain]), Ok(Some(plain.to_owned())));
        }
        assert_eq!(key_in(&[]), Ok(None));
        for unclear in [&[""][..], &[r#""""#], &[r#""a"#], &[r#""a"b""#], &[r#""a\n""#], &[r#"" a""#], &["a", "b"]] {
            assert!(key_in(unclear).is_err(), "{unclear:?}");
        }
    }

    #[test]
    fn exactly_the_retryable_reasons_say_when_to_retry() {
        for reason in (1..).map_while(|number| Reason::try_from(number).ok()) {
            let problem = Refusal::new(reason, "why").into_problem::<String>();
            let says_when = problem.headers().get(RETRY_AFTER).is_some_and(|seconds| seconds != "0");
            assert_eq!(says_when, reason.retry_after().is_some(), "{reason:?}");
            assert!(!says_when || [409, 429, 503].contains(&problem.status().as_u16()), "{reason:?}");
        }
    }
}
