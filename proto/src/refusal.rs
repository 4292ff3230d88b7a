//! The one place where a refusal becomes a gRPC status, and back.

use std::{collections::HashMap, fmt, time::Duration};

use tonic::{Code, Status, metadata::MetadataValue};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

use crate::{Reason, Refusal, Violation};

const DOMAIN: &str = "homeward";

/// An error travels in headers, of which stock clients accept 8 KiB. These two bounds keep it below that.
const MAX_VIOLATIONS: usize = 20;
const MAX_MESSAGE_BYTES: usize = 600;

impl Reason {
    fn code(self) -> Code {
        match self {
            Self::InvalidRequest | Self::ParameterMismatch => Code::InvalidArgument,
            Self::Processing | Self::OutcomeUnknown => Code::Aborted,
            Self::DuplicateReference => Code::AlreadyExists,
            Self::HomeUnavailable | Self::UpgradePending | Self::UpstreamUnavailable => Code::Unavailable,
            Self::Overloaded | Self::RateLimited => Code::ResourceExhausted,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::PermissionDenied => Code::PermissionDenied,
            Self::KeyExpired
            | Self::PaymentDeclined
            | Self::NotAttempted
            | Self::KeyAbandoned
            | Self::InvalidTransition
            | Self::RefundFailed
            | Self::ActionRequired
            | Self::ClaimLost
            | Self::ResponseNotStored
            | Self::ClusterConflict => Code::FailedPrecondition,
            Self::OrderNotFound | Self::NotFound => Code::NotFound,
            Self::Internal | Self::Unspecified => Code::Internal,
        }
    }

    /// The least to wait before sending the same key again; `None` if that would not help.
    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::Processing | Self::Overloaded | Self::RateLimited => Some(Duration::from_millis(250)),
            // A stock client makes five attempts. These span two seconds: enough for a node to restart.
            Self::HomeUnavailable | Self::UpstreamUnavailable => Some(Duration::from_millis(500)),
            Self::OutcomeUnknown | Self::UpgradePending => Some(Duration::from_secs(2)),
            _ => None,
        }
    }

    /// Up to half as long again, so that callers who were refused together do not come back together.
    pub(crate) fn draw_delay_ms(self) -> Option<u64> {
        self.retry_after().map(|least| least.as_millis() as u64).map(|ms| rand::random_range(ms..ms + ms / 2))
    }
}

impl Refusal {
    /// In `details`, it names the field of the request with which an operator can go ahead anyway.
    pub const OVERRIDE: &str = "override";

    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), ..Self::default() }
    }

    /// `INVALID_REQUEST` for one field.
    pub fn invalid(field: impl Into<String>, description: impl Into<String>) -> Self {
        Self::violations(
            Reason::InvalidRequest,
            vec![Violation { field: field.into(), description: description.into() }],
        )
    }

    /// A refusal whose message and `BadRequest` both list the fields at fault.
    pub fn violations(reason: Reason, mut violations: Vec<Violation>) -> Self {
        let omitted = violations.len().saturating_sub(MAX_VIOLATIONS);
        violations.truncate(MAX_VIOLATIONS);
        let mut lines: Vec<_> = violations.iter().map(|v| format!("{} {}", v.field, v.description)).collect();
        if omitted > 0 {
            lines.insert(0, format!("the first {MAX_VIOLATIONS} of {} faults", MAX_VIOLATIONS + omitted));
        }
        Self { violations, ..Self::new(reason, lines.join("; ")) }
    }

    /// The cluster's state does not allow what an operator asked for.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(Reason::ClusterConflict, message)
    }

    /// What the loser of two concurrent edits is told.
    pub fn topology_changed() -> Self {
        let message = "someone else changed the topology after this plan was made, so it was not applied; plan again";
        Self::conflict(message)
    }

    /// In place of an answer for which there is no room. A command has run, so it must not be said to be shed.
    pub fn answer_dropped(is_of_command: bool) -> Self {
        let reason = if is_of_command { Reason::Processing } else { Reason::Overloaded };
        Self::new(reason, "too many large answers are waiting to be read; ask again")
    }

    /// Whether it is a key's stored answer.
    pub fn is_replayed(&self) -> bool {
        self.details.get("replayed").is_some_and(|flag| flag == "true")
    }

    /// Adds an entry to the metadata of `ErrorInfo`.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.details.insert(name.to_owned(), value.to_string());
        self
    }

    /// `None` if Homeward did not make the status, as after a broken connection.
    pub fn from_status(status: &Status) -> Option<Self> {
        let details = status.get_error_details();
        let info = details.error_info().filter(|info| info.domain == DOMAIN)?;
        let violations = details.bad_request().into_iter().flat_map(|request| &request.field_violations);
        Some(Self {
            details: info.metadata.clone().into_iter().collect(),
            violations: violations
                .map(|v| Violation { field: v.field.clone(), description: v.description.clone() })
                .collect(),
            // A newer server may give a reason that is not known here. Its message still says why.
            ..Self::new(Reason::from_name(&info.reason).unwrap_or_default(), status.message())
        })
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let reason = refusal.reason();
        let metadata: HashMap<_, _> = refusal.details.into_iter().collect();
        let mut details = ErrorDetails::with_error_info(reason.name(), DOMAIN, metadata);
        if !refusal.violations.is_empty() {
            let violations = refusal.violations.into_iter().map(|v| FieldViolation::new(v.field, v.description));
            details.set_bad_request(violations.collect::<Vec<_>>());
        }
        let delay_ms = reason.draw_delay_ms();
        if let Some(delay_ms) = delay_ms {
            details.set_retry_info(Some(Duration::from_millis(delay_ms)));
        }
        let mut message = refusal.message;
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push_str("...");
        }
        let mut status = Status::with_error_details(reason.code(), message, details);
        // For clients that cannot decode the details.
        status.metadata_mut().insert("homeward-reason", MetadataValue::from_static(reason.name()));
        if let Some(delay_ms) = delay_ms {
            status.metadata_mut().insert("grpc-retry-pushback-ms", delay_ms.into());
        }
        status
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason().name(), self.message)
    }
}

impl std::error::Error for Refusal {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_survives_the_trip_through_a_status() {
        let refusal = Refusal::invalid("items[2].sku", "is required").with("order_id", "o-1");
        let status = Status::from(refusal.clone());
        assert_eq!(status.code(), Code::InvalidArgument);
        assert_eq!(status.metadata().get("homeward-reason").unwrap(), "INVALID_REQUEST");
        assert_eq!(Refusal::from_status(&status), Some(refusal));
        assert_eq!(Refusal::from_status(&Status::unavailable("connection reset")), None);
    }

    #[test]
    fn a_reason_from_a_newer_server_is_still_a_refusal() {
        let details = ErrorDetails::with_error_info("NEWER", DOMAIN, HashMap::new());
        let status = Status::with_error_details(Code::FailedPrecondition, "why", details);
        assert_eq!(Refusal::from_status(&status), Some(Refusal::new(Reason::Unspecified, "why")));
    }

    #[test]
    fn the_service_config_retries_exactly_the_reasons_that_push_back() {
        let config = include_str!("../service_config.json").replace('_', "");
        for reason in (1..).map_while(|number| Reason::try_from(number).ok()) {
            let status = Status::from(Refusal::new(reason, "why"));
            let retried = config.contains(&format!("\"{:?}\"", status.code()).to_uppercase());
            assert_eq!(status.metadata().contains_key("grpc-retry-pushback-ms"), retried, "{reason:?}");
            assert_eq!(status.get_details_retry_info().is_some(), retried, "{reason:?}");
        }
    }

    #[test]
    fn callers_who_are_refused_together_are_told_different_delays() {
        let delay = |_| Status::from(Refusal::new(Reason::Overloaded, "why")).get_details_retry_info()?.retry_delay;
        let delays = std::collections::BTreeSet::from_iter((0..1000).filter_map(delay).map(|it| it.as_millis()));
        assert!(delays.len() > 50 && delays.iter().all(|ms| (250..375).contains(ms)), "{delays:?}");
    }

    #[test]
    fn the_longest_error_fits_in_a_stock_clients_headers() {
        let violation = Violation { field: "items[499].unit_price_minor".into(), description: "x".repeat(100) };
        let mut refusal = Refusal::violations(Reason::InvalidRequest, vec![violation; 1500]);
        refusal.message = "é".repeat(5000);
        let response = Status::from(refusal).into_http::<()>();
        let bytes: usize = response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum();
        assert!(bytes < 8192, "{bytes} bytes of headers");
    }
}
