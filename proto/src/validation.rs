//! The contract's rules for a request. None depends on settings or on the time, so a replay cannot become a refusal.
//!
//! A description never quotes the caller's text.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::{SystemTime, UNIX_EPOCH},
};

use homeward_placement::{Id, IdKind, OrderId, Slot};
use iso_currency::Currency;
use prost_types::Timestamp;
use url::Url;

use crate::{
    Reason, Refusal, Violation,
    peer::run_message::Command,
    v1::{
        Address, Adjustment, AdjustmentKind, AmendOrderRequest, CancelOrderRequest, CapturePaymentRequest,
        CreateOrderRequest, ImportOrderRequest, OrderStatus, Payment, RefundOrderRequest, UpdateOrderStatusRequest,
    },
};

pub const MAX_NAME_BYTES: usize = 255;
pub const MAX_REMARK_BYTES: usize = 1000;
pub const MAX_METADATA_ENTRIES: usize = 64;
/// The provider lists 100 at a time. The rest is left for cancels, and for refunds by hand.
pub const MAX_REFUNDS: usize = 50;
const MAX_ITEMS: usize = 500;
const MAX_ADJUSTMENTS: usize = 50;
const MAX_ADDRESS_LINES: usize = 8;
/// The end of the year 9999.
const MAX_SECONDS: i64 = 253_402_300_799;

/// Holds a queue's command to the same rules as a call, and gives the slot whose home runs it.
pub fn check_command(command: &Command) -> Result<Slot, Refusal> {
    let mut faults = Faults::default();
    let (tenant, key, slot) = match command {
        Command::Create(it) => (&it.tenant_id, &it.idempotency_key, faults.create(it)),
        Command::Cancel(it) => (&it.tenant_id, &it.idempotency_key, faults.cancel(it)),
        Command::SetStatus(it) => (&it.tenant_id, &it.idempotency_key, faults.set_status(it)),
        Command::Refund(it) => (&it.tenant_id, &it.idempotency_key, faults.refund(it)),
        Command::Capture(it) => (&it.tenant_id, &it.idempotency_key, faults.capture(it)),
        Command::Amend(it) => (&it.tenant_id, &it.idempotency_key, faults.amend(it)),
    };
    if let Command::Create(CreateOrderRequest { payment: Some(Payment { customer_present: true, .. }), .. }) = command {
        faults.add("payment.customer_present", "cannot be used from a queue, which could not show the challenge");
    }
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

    pub fn name(&mut self, field: impl Display, value: &str) {
        match value.len() {
            0 => self.add(field, "is required"),
            1..=MAX_NAME_BYTES => self.text(field, value),
            length => self.add(field, format_args!("must be at most {MAX_NAME_BYTES} bytes, not {length}")),
        }
    }

    pub fn optional_name(&mut self, field: impl Display, value: &str) {
        if !value.is_empty() {
            self.name(field, value);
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

    /// One that is absent is no fault. One before 1970 counts as the start of that year.
    pub fn time(&mut self, field: &str, time: Option<Timestamp>) -> Option<SystemTime> {
        let time = time?;
        let is_valid = time.seconds <= MAX_SECONDS && (0..1_000_000_000).contains(&time.nanos);
        self.unless(is_valid, field, "must be a valid time before the year 10000");
        is_valid.then(|| SystemTime::try_from(time).map_or(UNIX_EPOCH, |time| time.max(UNIX_EPOCH)))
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

    /// This and the next six check everything but the tenant and the key, and give the command's slot.
    pub fn create(&mut self, request: &CreateOrderRequest) -> Option<Slot> {
        self.new_order(request);
        Some(Slot::of_key(&request.tenant_id, &request.idempotency_key))
    }

    pub fn import(&mut self, request: &ImportOrderRequest) -> Option<Slot> {
        use OrderStatus::{Cancelled, Confirmed, Delivered, Shipped, Unspecified};
        let original = request.original();
        self.time("create_time", request.create_time);
        self.unless(
            request.create_time.is_some_and(|time| time.seconds > 0),
            "create_time",
            "is required, from 1970 on",
        );
        let is_settled =
            matches!(request.status.try_into(), Ok(Unspecified | Confirmed | Shipped | Delivered | Cancelled));
        self.unless(is_settled, "status", "must be CONFIRMED, SHIPPED, DELIVERED or CANCELLED");
        self.remark("tracking", &request.tracking);
        if request.provider_reference.is_empty() {
            let is_paid = request.payment.is_some()
                || request.captured_minor.is_some_and(|amount| amount != 0)
                || !request.refunds.is_empty();
            self.unless(
                !is_paid,
                "provider_reference",
                "is required for an order with a payment, a capture or a refund",
            );
        } else {
            self.identifier("provider_reference", &request.provider_reference);
            self.imported_money(request, original.total_minor().unwrap_or(i64::MAX));
        }
        self.create(&original)
    }

    fn imported_money(&mut self, request: &ImportOrderRequest, total: i64) {
        let (captured, refunds) = (request.captured_minor.unwrap_or(total), &request.refunds);
        let least = i64::from(request.status() != OrderStatus::Cancelled);
        let range = "must be from 1 to the order's total, or 0 for an order that is cancelled";
        self.unless((least..=total).contains(&captured), "captured_minor", range);
        if refunds.len() > MAX_REFUNDS {
            return self.add("refunds", format_args!("must have at most {MAX_REFUNDS} entries"));
        }
        let mut seen = BTreeSet::new();
        for (i, refund) in refunds.iter().enumerate() {
            let reference = format!("refunds[{i}].provider_reference");
            self.identifier(&reference, &refund.provider_reference);
            self.unless(seen.insert(&refund.provider_reference), reference, "is that of an earlier refund");
            self.unless(refund.amount_minor > 0, format_args!("refunds[{i}].amount_minor"), "must be at least 1");
            self.remark(&format!("refunds[{i}].reason"), &refund.reason);
        }
        let refunded: i128 = refunds.iter().map(|refund| i128::from(refund.amount_minor)).sum();
        self.unless(refunded <= captured.max(0).into(), "refunds", "must not add up to more than was captured");
    }

    pub fn cancel(&mut self, request: &CancelOrderRequest) -> Option<Slot> {
        self.remark("reason", &request.reason);
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    pub fn set_status(&mut self, request: &UpdateOrderStatusRequest) -> Option<Slot> {
        let is_forward = matches!(request.status(), OrderStatus::Shipped | OrderStatus::Delivered);
        self.unless(is_forward, "status", "must be SHIPPED or DELIVERED");
        self.remark("tracking", &request.tracking);
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    pub fn refund(&mut self, request: &RefundOrderRequest) -> Option<Slot> {
        self.unless(request.amount_minor > 0, "amount_minor", "is required, and must be at least 1");
        self.remark("reason", &request.reason);
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    pub fn capture(&mut self, request: &CapturePaymentRequest) -> Option<Slot> {
        let is_positive = request.amount_minor.is_none_or(|amount| amount > 0);
        self.unless(is_positive, "amount_minor", "must be at least 1; leave it out to capture everything");
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    pub fn amend(&mut self, request: &AmendOrderRequest) -> Option<Slot> {
        let changes_something = request.shipping_address.is_some() || !request.metadata.is_empty();
        self.unless(changes_something, "shipping_address", "or metadata is required");
        request.shipping_address.iter().for_each(|address| self.address(address));
        self.metadata(&request.metadata);
        self.unless(
            request.expected_version.is_none_or(|version| version > 0),
            "expected_version",
            "must be at least 1",
        );
        self.order_id("order_id", &request.order_id).map(OrderId::slot)
    }

    fn new_order(&mut self, request: &CreateOrderRequest) {
        self.name("customer_id", &request.customer_id);
        let has_minor_units = Currency::from_code(&request.currency.to_ascii_uppercase()).and_then(Currency::exponent);
        self.unless(has_minor_units.is_some(), "currency", "must be an ISO 4217 currency code, such as USD");
        self.items(request);
        self.adjustments(&request.adjustments);
        match request.total_minor() {
            None => self.add("items", "must have a total that fits in a signed 64-bit integer"),
            Some(..0) if !request.adjustments.is_empty() => self.add("adjustments", "must not make the total negative"),
            Some(_) => {}
        }
        self.metadata(&request.metadata);
        request.shipping_address.iter().for_each(|address| self.address(address));
        if !request.client_reference.is_empty() {
            self.identifier("client_reference", &request.client_reference);
        }
        request.payment.iter().for_each(|payment| self.payment(payment));
    }

    fn metadata(&mut self, metadata: &BTreeMap<String, String>) {
        let entries = metadata.len();
        if entries > MAX_METADATA_ENTRIES {
            self.add("metadata", format_args!("must have at most {MAX_METADATA_ENTRIES} entries, not {entries}"));
        }
        let key_fits = |key: &String| (1..=MAX_NAME_BYTES).contains(&key.len());
        let has_nul = metadata.iter().any(|(key, value)| key.contains('\0') || value.contains('\0'));
        self.unless(metadata.keys().all(key_fits), "metadata", "must have keys of 1 to 255 bytes");
        self.unless(!has_nul, "metadata", "must not contain NUL");
    }

    fn payment(&mut self, payment: &Payment) {
        self.identifier("payment.payment_method", &payment.payment_method);
        // It would be stored, and sent on as if it were an id.
        let is_card_number = payment.payment_method.len() >= 12
            && payment.payment_method.bytes().all(|byte| byte.is_ascii_digit() || b" -".contains(&byte));
        self.unless(!is_card_number, "payment.payment_method", "must be the provider's id, never a card number");
        if !payment.provider_customer.is_empty() {
            self.identifier("payment.provider_customer", &payment.provider_customer);
        }
        if !payment.return_url.is_empty() {
            // Any scheme, because an app has its own.
            let is_url = !payment.return_url.contains(char::is_whitespace) && Url::parse(&payment.return_url).is_ok();
            self.unless(is_url, "payment.return_url", "must be a whole URL, such as https://shop.example/paid");
            self.remark("payment.return_url", &payment.return_url);
            self.unless(payment.customer_present, "payment.return_url", "needs customer_present");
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
    }

    fn adjustments(&mut self, adjustments: &[Adjustment]) {
        let count = adjustments.len();
        if count > MAX_ADJUSTMENTS {
            return self.add("adjustments", format_args!("must have at most {MAX_ADJUSTMENTS} entries, not {count}"));
        }
        for (i, adjustment) in adjustments.iter().enumerate() {
            let has_kind = adjustment.kind() != AdjustmentKind::Unspecified;
            self.unless(has_kind, format_args!("adjustments[{i}].kind"), "must be TAX, SHIPPING, FEE or DISCOUNT");
            self.optional_name(format_args!("adjustments[{i}].label"), &adjustment.label);
            self.unless(
                adjustment.amount_minor >= 0,
                format_args!("adjustments[{i}].amount_minor"),
                "must not be negative; a DISCOUNT subtracts its amount",
            );
        }
    }

    fn address(&mut self, Address { name, lines, city, region, postal_code, country }: &Address) {
        let texts =
            [("name", name), ("city", city), ("region", region), ("postal_code", postal_code), ("country", country)];
        for (field, text) in texts {
            self.optional_name(format_args!("shipping_address.{field}"), text);
        }
        let too_many = format_args!("must have at most {MAX_ADDRESS_LINES} entries");
        self.unless(lines.len() <= MAX_ADDRESS_LINES, "shipping_address.lines", too_many);
        for (i, line) in lines.iter().take(MAX_ADDRESS_LINES).enumerate() {
            self.optional_name(format_args!("shipping_address.lines[{i}]"), line);
        }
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
