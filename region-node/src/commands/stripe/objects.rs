//! The parts of Stripe's objects that Homeward reads.

use std::collections::HashMap;

use homeward_proto::peer;
use serde::Deserialize;

use crate::domain::payment::{self, IntentState, RefundState};

/// Metadata keys, by which the provider's objects lead back to Homeward's.
pub(super) const ORDER_TAG: &str = "homeward_order_id";
pub(super) const TENANT_TAG: &str = "homeward_tenant_id";
pub(super) const CANCEL_TAG: &str = "homeward_cancel";
const MAX_CODE_BYTES: usize = 100;

#[derive(Deserialize)]
pub(crate) struct Intent {
    id: String,
    status: String,
    amount: i64,
    currency: String,
    #[serde(default)]
    metadata: HashMap<String, String>,
    last_payment_error: Option<Error>,
}

impl From<Intent> for payment::Intent {
    fn from(Intent { id, status, last_payment_error, .. }: Intent) -> Self {
        let state = match &*status {
            "requires_confirmation" => IntentState::Unconfirmed,
            "requires_payment_method" => IntentState::Declined,
            "requires_action" => IntentState::NeedsCustomer,
            "requires_capture" => IntentState::Authorised,
            "succeeded" => IntentState::Charged,
            "canceled" => IntentState::Cancelled,
            // "processing", and any status that Stripe adds later.
            _ => IntentState::InDoubt,
        };
        Self { id, state, label: status, decline_code: last_payment_error.as_ref().and_then(Error::code) }
    }
}

impl From<Intent> for peer::Intent {
    fn from(mut intent: Intent) -> Self {
        Self {
            id: intent.id,
            is_charged: intent.status == "succeeded",
            amount_minor: intent.amount,
            currency: intent.currency.to_uppercase(),
            order_id: intent.metadata.remove(ORDER_TAG).unwrap_or_default(),
            tenant_id: intent.metadata.remove(TENANT_TAG).unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Refund {
    id: String,
    status: Option<String>,
    amount: i64,
    #[serde(default)]
    metadata: HashMap<String, String>,
}

impl Refund {
    pub(crate) fn seen_by_cancel(self, cancel_version: i64) -> payment::Refund {
        let state = match self.status.as_deref() {
            Some("succeeded") => RefundState::Made,
            Some("failed" | "canceled") => RefundState::Failed,
            _ => RefundState::Pending,
        };
        payment::Refund {
            id: self.id,
            state,
            label: self.status.unwrap_or_else(|| "without a status".to_owned()),
            amount_minor: self.amount,
            is_ours: self.metadata.get(CANCEL_TAG) == Some(&cancel_version.to_string()),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub(crate) data: Vec<T>,
    pub(crate) has_more: bool,
}

#[derive(Deserialize)]
pub(super) struct ErrorBody {
    error: Error,
}

impl ErrorBody {
    /// `None` if the error is about this call's timing, and not about what it asked for.
    pub(super) fn refusal_code(self) -> Option<String> {
        let code = self.error.code().unwrap_or_else(|| "invalid_request".to_owned());
        let is_passing =
            self.error.kind.as_deref() == Some("idempotency_error") || ["rate_limit", "lock_timeout"].contains(&&*code);
        (!is_passing).then_some(code)
    }
}

#[derive(Deserialize)]
struct Error {
    #[serde(rename = "type")]
    kind: Option<String>,
    code: Option<String>,
    decline_code: Option<String>,
}

impl Error {
    fn code(&self) -> Option<String> {
        self.decline_code.iter().chain(&self.code).find(|code| (1..=MAX_CODE_BYTES).contains(&code.len())).cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_status_is_translated_and_a_new_one_settles_nothing() {
        use IntentState::*;
        for (status, intent, refund) in [
            ("succeeded", Charged, RefundState::Made),
            ("canceled", Cancelled, RefundState::Failed),
            ("failed", InDoubt, RefundState::Failed),
            ("requires_confirmation", Unconfirmed, RefundState::Pending),
            ("requires_payment_method", Declined, RefundState::Pending),
            ("requires_action", NeedsCustomer, RefundState::Pending),
            ("requires_capture", Authorised, RefundState::Pending),
            ("processing", InDoubt, RefundState::Pending),
            ("pending", InDoubt, RefundState::Pending),
            ("a_new_status", InDoubt, RefundState::Pending),
        ] {
            let object = json!({"id": "x", "status": status, "amount": 900, "currency": "usd"});
            assert_eq!(payment::Intent::from(from_value::<Intent>(object.clone()).unwrap()).state, intent);
            assert_eq!(from_value::<Refund>(object).unwrap().seen_by_cancel(1).state, refund);
        }
    }
}
