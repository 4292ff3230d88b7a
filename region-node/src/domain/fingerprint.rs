//! What a key was first used for. This is a stored format.
//!
//! It is a byte with its version, then for each business field the first 8 bytes of a SHA-256 over its value. A digest
//! per field lets a mismatch name the fields. Numbers are 8 bytes, big-endian; a string is its length, then its bytes.
//!
//! A later version appends fields, each of which writes nothing unless it is set. A request gets the lowest version
//! that has all that it sets, so a retry from before an upgrade still matches.
//!
//! A digest of zeros matches any. An import has those for a payment that it was not told.

use std::collections::BTreeMap;

use homeward_proto::v1::{
    Address, AmendOrderRequest, CancelOrderRequest, CapturePaymentRequest, CreateOrderRequest, RefundOrderRequest,
    UpdateOrderStatusRequest,
};
use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 8;
/// The digest of nothing.
const UNSET: [u8; DIGEST_BYTES] = 0xe3b0_c442_98fc_1c14_u64.to_be_bytes();
const ANY: [u8; DIGEST_BYTES] = [0; DIGEST_BYTES];

type Field<R> = (&'static str, fn(&mut FieldHasher, &R));

const CREATE_FIELDS: [Field<CreateOrderRequest>; 6] = [
    ("customer_id", |hasher, request| hasher.text(&request.customer_id)),
    ("currency", |hasher, request| hasher.text(&request.currency.to_ascii_uppercase())),
    ("items", |hasher, request| {
        for item in &request.items {
            hasher.text(&item.sku);
            hasher.number(item.quantity);
            hasher.number(item.unit_price_minor);
        }
    }),
    ("metadata", |hasher, request| hasher.map(&request.metadata)),
    ("client_reference", |hasher, request| hasher.text(&request.client_reference)),
    ("payment", |hasher, request| {
        if let Some(payment) = &request.payment {
            hasher.text(&payment.payment_method);
            hasher.text(&payment.provider_customer);
        }
    }),
];

const CREATE_FIELDS_2: [Field<CreateOrderRequest>; 5] = [
    ("adjustments", |hasher, request| {
        for adjustment in &request.adjustments {
            hasher.number(adjustment.kind.into());
            hasher.text(&adjustment.label);
            hasher.number(adjustment.amount_minor);
        }
    }),
    ("shipping_address", |hasher, request| hasher.address(request.shipping_address.as_ref())),
    ("payment.capture_later", |hasher, request| hasher.flag(request.payment.iter().any(|it| it.capture_later))),
    ("payment.customer_present", |hasher, request| hasher.flag(request.payment.iter().any(|it| it.customer_present))),
    ("payment.return_url", |hasher, request| request.payment.iter().for_each(|it| hasher.text_if_any(&it.return_url))),
];

const CANCEL_FIELDS: [Field<CancelOrderRequest>; 1] = [("reason", |hasher, request| hasher.text(&request.reason))];

const STATUS_FIELDS: [Field<UpdateOrderStatusRequest>; 1] =
    [("status", |hasher, request| hasher.number(request.status.into()))];

const STATUS_FIELDS_2: [Field<UpdateOrderStatusRequest>; 1] =
    [("tracking", |hasher, request| hasher.text_if_any(&request.tracking))];

const REFUND_FIELDS: [Field<RefundOrderRequest>; 2] = [
    ("amount_minor", |hasher, request| hasher.number(request.amount_minor)),
    ("reason", |hasher, request| hasher.text(&request.reason)),
];

const CAPTURE_FIELDS: [Field<CapturePaymentRequest>; 1] =
    [("amount_minor", |hasher, request| request.amount_minor.into_iter().for_each(|amount| hasher.number(amount)))];

const AMEND_FIELDS: [Field<AmendOrderRequest>; 3] = [
    ("shipping_address", |hasher, request| hasher.address(request.shipping_address.as_ref())),
    ("metadata", |hasher, request| hasher.map(&request.metadata)),
    ("expected_version", |hasher, request| request.expected_version.into_iter().for_each(|it| hasher.number(it))),
];

/// A request's fingerprint, which knows the names of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) bytes: Vec<u8>,
    /// Of every version.
    fields: Vec<&'static str>,
    newest_version: u8,
}

impl Fingerprint {
    pub(crate) fn of_create(request: &CreateOrderRequest) -> Self {
        Self::of(request, &[&CREATE_FIELDS, &CREATE_FIELDS_2])
    }

    /// For a create, so that it matches whatever payment a retry has.
    pub(super) fn with_any_payment(mut self) -> Self {
        let digest = |(index, name): (usize, &&str)| {
            if name.starts_with("payment") { &ANY } else { digest_at(&self.bytes, index) }
        };
        let digests = self.fields.iter().enumerate().flat_map(digest).copied();
        self.bytes = [self.newest_version].into_iter().chain(digests).collect();
        self
    }

    pub(crate) fn of_cancel(request: &CancelOrderRequest) -> Self {
        Self::of(request, &[&CANCEL_FIELDS])
    }

    pub(crate) fn of_status(request: &UpdateOrderStatusRequest) -> Self {
        Self::of(request, &[&STATUS_FIELDS, &STATUS_FIELDS_2])
    }

    pub(crate) fn of_refund(request: &RefundOrderRequest) -> Self {
        Self::of(request, &[&REFUND_FIELDS])
    }

    pub(crate) fn of_capture(request: &CapturePaymentRequest) -> Self {
        Self::of(request, &[&CAPTURE_FIELDS])
    }

    pub(crate) fn of_amend(request: &AmendOrderRequest) -> Self {
        Self::of(request, &[&AMEND_FIELDS])
    }

    /// `versions` has the fields that each version adds, from version 1 on.
    fn of<R>(request: &R, versions: &[&[Field<R>]]) -> Self {
        let mut bytes = Vec::with_capacity(1 + versions[0].len() * DIGEST_BYTES);
        bytes.push(1);
        let mut length = 0;
        for (version, fields) in (1..).zip(versions) {
            let start = bytes.len();
            for (_, write) in *fields {
                let mut hasher = FieldHasher(None);
                write(&mut hasher, request);
                bytes.extend(hasher.digest());
            }
            if version == 1 || bytes[start..].chunks(DIGEST_BYTES).any(|digest| digest != UNSET) {
                (bytes[0], length) = (version, bytes.len());
            }
        }
        bytes.truncate(length);
        let fields = versions.iter().copied().flatten().map(|&(name, _)| name).collect();
        Self { bytes, fields, newest_version: versions.len() as u8 }
    }

    pub(crate) fn matches(&self, stored: &[u8]) -> bool {
        self.bytes == stored || self.fields_differing_from(stored).is_some_and(|fields| fields.is_empty())
    }

    /// `None` if `stored` is of a version that this release does not know.
    pub(crate) fn fields_differing_from(&self, stored: &[u8]) -> Option<Vec<&'static str>> {
        stored.first().filter(|&version| (1..=self.newest_version).contains(version))?;
        let differs = |index: usize| {
            let (own, other) = (digest_at(&self.bytes, index), digest_at(stored, index));
            own != other && own != ANY && other != ANY
        };
        Some(self.fields.iter().enumerate().filter(|&(index, _)| differs(index)).map(|(_, &name)| name).collect())
    }
}

fn digest_at(fingerprint: &[u8], index: usize) -> &[u8] {
    fingerprint.get(1 + index * DIGEST_BYTES..1 + (index + 1) * DIGEST_BYTES).unwrap_or(&UNSET)
}

/// It starts at the first write, because most fields of most requests are unset.
struct FieldHasher(Option<Sha256>);

impl FieldHasher {
    fn digest(self) -> [u8; DIGEST_BYTES] {
        self.0.map(Sha256::finalize).and_then(|whole| whole.first_chunk().copied()).unwrap_or(UNSET)
    }

    fn number(&mut self, number: i64) {
        self.0.get_or_insert_default().update(number.to_be_bytes());
    }

    fn text(&mut self, text: &str) {
        self.number(text.len() as i64);
        self.0.get_or_insert_default().update(text);
    }

    fn text_if_any(&mut self, text: &str) {
        if !text.is_empty() {
            self.text(text);
        }
    }

    fn flag(&mut self, is_set: bool) {
        if is_set {
            self.number(1);
        }
    }

    /// It is sorted by key.
    fn map(&mut self, map: &BTreeMap<String, String>) {
        map.iter().flat_map(|(key, value)| [key, value]).for_each(|text| self.text(text));
    }

    fn address(&mut self, address: Option<&Address>) {
        if let Some(Address { name, lines, city, region, postal_code, country }) = address {
            [name, city, region, postal_code, country].into_iter().chain(lines).for_each(|text| self.text(text));
        }
    }
}

#[cfg(test)]
mod tests {
    use homeward_proto::v1::{Adjustment, LineItem, Payment};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn request() -> CreateOrderRequest {
        CreateOrderRequest {
            tenant_id: "acme".into(),
            idempotency_key: "k".into(),
            customer_id: "c-1".into(),
            currency: "usd".into(),
            items: vec![LineItem { sku: "tea".into(), quantity: 2, unit_price_minor: 450 }],
            metadata: [("b".into(), "2".into()), ("a".into(), "1".into())].into(),
            client_reference: "ref".into(),
            payment: Some(Payment {
                payment_method: "pm".into(),
                provider_customer: "cus".into(),
                ..Payment::default()
            }),
            ..CreateOrderRequest::default()
        }
    }

    /// The value comes from a separate implementation of the format.
    #[test]
    fn version_1_never_changes() {
        let hex: String = Fingerprint::of_create(&request()).bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            hex,
            "01b5bfda1e3721b1b6e712a297a7b43d6e2497f8c30c768b7963662dceceaac3cabf53afe49ec708468c2cd58c1ecbfe21"
        );
    }

    #[test]
    fn each_business_field_counts_and_is_named() {
        let differing = |change: fn(&mut CreateOrderRequest)| {
            let mut changed = request();
            change(&mut changed);
            Fingerprint::of_create(&request()).fields_differing_from(&Fingerprint::of_create(&changed).bytes).unwrap()
        };
        assert_eq!(differing(|r| r.currency = "USD".into()), [""; 0]);
        assert_eq!(differing(|r| r.currency = "EUR".into()), ["currency"]);
        assert_eq!(differing(|r| r.customer_id.push('x')), ["customer_id"]);
        assert_eq!(differing(|r| r.items[0].sku.push('x')), ["items"]);
        assert_eq!(differing(|r| r.items[0].quantity += 1), ["items"]);
        assert_eq!(differing(|r| r.items[0].unit_price_minor += 1), ["items"]);
        assert_eq!(differing(|r| r.metadata.clear()), ["metadata"]);
        assert_eq!(differing(|r| r.client_reference.clear()), ["client_reference"]);
        assert_eq!(differing(|r| r.payment = None), ["payment"]);
        assert_eq!(differing(|r| r.adjustments.push(Adjustment::default())), ["adjustments"]);
        assert_eq!(differing(|r| r.shipping_address = Some(Address::default())), ["shipping_address"]);
        assert_eq!(differing(|r| r.payment.as_mut().unwrap().capture_later = true), ["payment.capture_later"]);
        assert_eq!(differing(|r| r.payment.as_mut().unwrap().customer_present = true), ["payment.customer_present"]);
        assert_eq!(differing(|r| r.payment.as_mut().unwrap().return_url.push('x')), ["payment.return_url"]);
    }

    /// As for version 1.
    #[test]
    fn version_2_never_changes_and_is_only_for_requests_that_need_it() {
        let mut newer = request();
        newer.adjustments.push(Adjustment { kind: 4, label: "sale".into(), amount_minor: 100 });
        newer.shipping_address =
            Some(Address { name: "Ada".into(), lines: vec!["1 Way".into()], ..Address::default() });
        newer.payment.as_mut().unwrap().capture_later = true;
        let (old, new) = (Fingerprint::of_create(&request()), Fingerprint::of_create(&newer));
        assert_eq!((new.bytes[0], &new.bytes[1..old.bytes.len()]), (2, &old.bytes[1..]));
        let hex: String = new.bytes[old.bytes.len()..].iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "1a52d8309e505aad5723bde844da4c58cd2662154e6d76b2e3b0c44298fc1c14e3b0c44298fc1c14");
        assert_eq!(Fingerprint::of(&request(), &[&CREATE_FIELDS]).fields_differing_from(&new.bytes), None);
    }

    #[test]
    fn a_payment_that_is_not_known_matches_any_and_the_rest_must_still_agree() {
        let imported = Fingerprint::of_create(&CreateOrderRequest { payment: None, ..request() }).with_any_payment();
        let mut retry = request();
        assert!(Fingerprint::of_create(&retry).matches(&imported.bytes));
        assert!(imported.matches(&Fingerprint::of_create(&retry).bytes));
        retry.payment.as_mut().unwrap().capture_later = true;
        assert!(Fingerprint::of_create(&retry).matches(&imported.bytes));
        retry.shipping_address = Some(Address::default());
        assert_eq!(
            Fingerprint::of_create(&retry).fields_differing_from(&imported.bytes).unwrap(),
            ["shipping_address"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_boundaries_between_strings_count(
            [first, second] in [(); 2].map(|()| prop::collection::btree_map("a{0,2}", "a{0,2}", 0..3)),
        ) {
            let with = |metadata| Fingerprint::of_create(&CreateOrderRequest { metadata, ..request() });
            prop_assert_eq!(with(first.clone()) == with(second.clone()), first == second);
        }
    }
}
