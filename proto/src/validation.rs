//! The contract's rules for a request. None depends on settings or on the time, so a replay cannot become a refusal.
//!
//! A description never quotes the caller's text.

use std::fmt::Display;

use homeward_placement::{Id, IdKind, OrderId, Slot};
use iso_currency::Currency;

use crate::{
    Reason, Refusal, Violation,
    peer::run_message::Command,
    v1::{CancelOrderRequest, CreateOrderRequest, OrderStatus, UpdateOrderStatusRequest},
};

pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_REMARK_BYTES: usize = 1000;
const MAX_ITEMS: usize = 500;
const MAX_METADATA_ENTRIES: usize = 64;

/// Holds a queue's command to the same rules as a call, and gives the slot whose home runs it.
pub fn check_command(command: &Command) -> Result<Slot, Refusal> {
    let mut faults = Faults::default();
    let (tenant, key, slot) = match command {
        Command::Create(it) => (&it.tenant_id, &it.idempotency_key, faults.create(it)),
        Command::Cancel(it) => (&it.tenant_id, &it.idempotency_key, faults.cancel(it)),
        Command::SetStatus(it) => (&it.tenant_id, &it.idempotency_key, faults.set_status(it)),
    };
    faults.identifier("tenant_id", tenant);
    faults.identifier("idempotency_key", key);
    faults.finish_with(slot)
}

/// Gathers every fault of a request, so that the caller can mend them all at once.
#[derive(Default)]
pub struct Faults(Vec<Violation>);

impl Faults {
    pub fn add(&mut self, field: impl Display, description: impl Display) {
        self.0.push(Violation { field: field.to_string(), description: description.to_string() });
    }

    pub fn unless(&mut self, holds: bool, field: impl Display, description: impl Display) {
        if !holds {
            self.add(field, description);
        }
    }

    /// A tenant or a key. These are compared exactly, so what the eye cannot tell apart is refused.
    pub fn identifier(&mut self, field: &str, value: &str) {
        if value.contains(char::is_control) {
            self.add(field, "must not contain control characters");
        } else if value.trim() != value {
            self.add(field, "must not start or end with a space");
        } else {
            self.name(field, value);
        }
    }

    fn name(&mut self, field: impl Display, value: &str) {
        match value.len() {
            0 => self.add(field, "is required"),
            1..=MAX_NAME_BYTES => self.text(field, value),
            length => self.add(field, format_args!("must be at most {MAX_NAME_BYTES} bytes, not {length}")),
        }
    }

    fn text(&mut self, field: impl Display, value: &str) {
        self.unless(!value.contains('\0'), field, "must not contain NUL");
    }

    /// A person's own words.
    pub fn remark(&mut self, field: &str, value: &str) {
        self.unless(value.len() <= MAX_REMARK_BYTES, field, format_args!("must be at most {MAX_REMARK_BYTES} bytes"));
        self.text(field, value);
    }

    pub fn id<K: IdKind>(&mut self, field: &str, value: &str) -> Option<Id<K>> {
        value.parse().inspect_err(|error| self.add(field, error)).ok()
    }

    pub fn order_id(&mut self, field: &str, value: &str) -> Option<OrderId> {
        self.id(field, value)
    }

    /// Why an operator does what cannot be undone.
    pub fn required_reason(&mut self, reason: &str) {
        self.unless(!reason.trim().is_empty(), "reason", "is required");
    }

    pub fn page_token(&mut self, token: &str) {
        let is_valid = token.is_empty() || token.parse::<OrderId>().is_ok();
        self.unless(is_valid, "page_token", "must be the next_page_token of an earlier page");
    }

    pub fn finish(self) -> Result<(), Refusal> {
        self.finish_with(Some(()))
    }

    /// For a check that also parsed something; `parsed` is `None` only if it added a fault.
    pub fn finish_with<T>(self, parsed: Option<T>) -> Result<T, Refusal> {
        parsed.filter(|_| self.0.is_empty()).ok_or_else(|| Refusal::violations(Reason::InvalidRequest, self.0))
    }

    /// This and the next two check everything but the tenant and the key, and give the command's slot.
    pub fn create(&mut self, request: &CreateOrderRequest) -> Option<Slot> {
        self.new_order(request);
        Some(Slot::of_key(&request.tenant_id, &request.idempotency_key))
    }

    pub fn cancel(&mut self, request: &CancelOrderRequest) -> Option<Slot> {
        self.remark("reason", &request.reason);
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    pub fn set_status(&mut self, request: &UpdateOrderStatusRequest) -> Option<Slot> {
        let is_forward = matches!(request.status(), OrderStatus::Shipped | OrderStatus::Delivered);
        self.unless(is_forward, "status", "must be SHIPPED or DELIVERED");
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    fn new_order(&mut self, request: &CreateOrderRequest) {
        self.name("customer_id", &request.customer_id);
        let has_minor_units = Currency::from_code(&request.currency.to_ascii_uppercase()).and_then(Currency::exponent);
        self.unless(has_minor_units.is_some(), "currency", "must be an ISO 4217 currency code, such as USD");
        self.items(request);

        let entries = request.metadata.len();
        if entries > MAX_METADATA_ENTRIES {
            self.add("metadata", format_args!("must have at most {MAX_METADATA_ENTRIES} entries, not {entries}"));
        }
        let key_fits = |key: &String| (1..=MAX_NAME_BYTES).contains(&key.len());
        let has_nul = request.metadata.iter().any(|(key, value)| key.contains('\0') || value.contains('\0'));
        self.unless(request.metadata.keys().all(key_fits), "metadata", "must have keys of 1 to 255 bytes");
        self.unless(!has_nul, "metadata", "must not contain NUL");

        if !request.client_reference.is_empty() {
            self.identifier("client_reference", &request.client_reference);
        }
        if let Some(payment) = &request.payment {
            self.identifier("payment.payment_method", &payment.payment_method);
            // It would be stored, and sent on as if it were an id.
            let is_card_number = payment.payment_method.len() >= 12
                && payment.payment_method.bytes().all(|byte| byte.is_ascii_digit() || b" -".contains(&byte));
            self.unless(!is_card_number, "payment.payment_method", "must be the provider's id, never a card number");
            if !payment.provider_customer.is_empty() {
                self.identifier("payment.provider_customer", &payment.provider_customer);
            }
        }
    }

    fn items(&mut self, request: &CreateOrderRequest) {
        let count = request.items.len();
        if !(1..=MAX_ITEMS).contains(&count) {
            return self.add("items", format_args!("must have 1 to {MAX_ITEMS} entries, not {count}"));
        }
        for (i, item) in request.items.iter().enumerate() {
            self.name(format_args!("items[{i}].sku"), &item.sku);
            self.unless(item.quantity > 0, format_args!("items[{i}].quantity"), "must be at least 1");
            self.unless(
                item.unit_price_minor >= 0,
                format_args!("items[{i}].unit_price_minor"),
                "must not be negative",
            );
        }
        self.unless(request.total_minor().is_some(), "items", "must have a total that fits in a signed 64-bit integer");
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::v1::LineItem;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_order_is_accepted_exactly_when_its_total_fits(
            lines in prop::collection::vec((1..4i64, prop_oneof![0..100i64, i64::MAX / 8..i64::MAX / 2]), 1..5),
        ) {
            let request = CreateOrderRequest {
                tenant_id: "acme".into(),
                idempotency_key: "k".into(),
                customer_id: "c".into(),
                currency: "usd".into(),
                items: lines
                    .iter()
                    .map(|&(quantity, unit_price_minor)| LineItem { sku: "s".into(), quantity, unit_price_minor })
                    .collect(),
                ..CreateOrderRequest::default()
            };
            let exact: i128 = lines.iter().map(|&(quantity, price)| i128::from(quantity) * i128::from(price)).sum();
            let mut faults = Faults::default();
            faults.new_order(&request);
            prop_assert_eq!(faults.finish().is_ok(), i64::try_from(exact).is_ok());
            prop_assert_eq!(request.total_minor(), i64::try_from(exact).ok());
        }
    }
}
