//! What a key was first used for. This is a stored format.
//!
//! It is a byte with its version, then for each business field the first 8 bytes of a SHA-256 over its value. A digest
//! per field lets a mismatch name the fields. Numbers are 8 bytes, big-endian; a string is its length, then its bytes.
//!
//! A later version appends fields, each of which writes nothing unless it is set. A request gets the lowest version
//! that has all that it sets, so a retry from before an upgrade still matches.

use homeward_proto::v1::{CancelOrderRequest, CreateOrderRequest, UpdateOrderStatusRequest};
use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 8;
/// The digest of nothing.
const UNSET: [u8; DIGEST_BYTES] = 0xe3b0_c442_98fc_1c14_u64.to_be_bytes();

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
    // The map is sorted by key.
    ("metadata", |hasher, request| {
        for (key, value) in &request.metadata {
            hasher.text(key);
            hasher.text(value);
        }
    }),
    ("client_reference", |hasher, request| hasher.text(&request.client_reference)),
    ("payment", |hasher, request| {
        if let Some(payment) = &request.payment {
            hasher.text(&payment.payment_method);
            hasher.text(&payment.provider_customer);
        }
    }),
];

const CANCEL_FIELDS: [Field<CancelOrderRequest>; 1] = [("reason", |hasher, request| hasher.text(&request.reason))];

const STATUS_FIELDS: [Field<UpdateOrderStatusRequest>; 1] =
    [("status", |hasher, request| hasher.number(request.status.into()))];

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
        Self::of(request, &[&CREATE_FIELDS])
    }

    pub(crate) fn of_cancel(request: &CancelOrderRequest) -> Self {
        Self::of(request, &[&CANCEL_FIELDS])
    }

    pub(crate) fn of_status(request: &UpdateOrderStatusRequest) -> Self {
        Self::of(request, &[&STATUS_FIELDS])
    }

    /// `versions` has the fields that each version adds, from version 1 on.
    fn of<R>(request: &R, versions: &[&[Field<R>]]) -> Self {
        let mut bytes = Vec::with_capacity(1 + versions[0].len() * DIGEST_BYTES);
        bytes.push(1);
        let mut length = 0;
        for (version, fields) in (1..).zip(versions) {
            let start = bytes.len();
            for (_, write) in *fields {
                let mut hasher = FieldHasher(Sha256::new());
                write(&mut hasher, request);
                bytes.extend(&hasher.0.finalize()[..DIGEST_BYTES]);
            }
            if version == 1 || bytes[start..].chunks(DIGEST_BYTES).any(|digest| digest != UNSET) {
                (bytes[0], length) = (version, bytes.len());
            }
        }
        bytes.truncate(length);
        let fields = versions.iter().copied().flatten().map(|&(name, _)| name).collect();
        Self { bytes, fields, newest_version: versions.len() as u8 }
    }

    /// `None` if `stored` is of a version that this release does not know.
    pub(crate) fn fields_differing_from(&self, stored: &[u8]) -> Option<Vec<&'static str>> {
        stored.first().filter(|&version| (1..=self.newest_version).contains(version))?;
        let differs = |index: usize| {
            let digest = 1 + index * DIGEST_BYTES..1 + (index + 1) * DIGEST_BYTES;
            self.bytes.get(digest.clone()).unwrap_or(&UNSET) != stored.get(digest).unwrap_or(&UNSET)
        };
        Some(self.fields.iter().enumerate().filter(|&(index, _)| differs(index)).map(|(_, &name)| name).collect())
    }
}

struct FieldHasher(Sha256);

impl FieldHasher {
    fn number(&mut self, number: i64) {
        self.0.update(number.to_be_bytes());
    }

    fn text(&mut self, text: &str) {
        self.number(text.len() as i64);
        self.0.update(text);
    }
}

#[cfg(test)]
mod tests {
    use homeward_proto::v1::{LineItem, Payment};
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
            payment: Some(Payment { payment_method: "pm".into(), provider_customer: "cus".into() }),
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
    }

    #[test]
    fn a_seventh_field_changes_only_the_fingerprints_of_requests_that_set_it() {
        let tenant: Field<CreateOrderRequest> = ("tenant_id", |hasher, request| {
            Some(&request.tenant_id).filter(|text| !text.is_empty()).into_iter().for_each(|text| hasher.text(text));
        });
        let later = |text: &str| {
            Fingerprint::of(&CreateOrderRequest { tenant_id: text.into(), ..request() }, &[&CREATE_FIELDS, &[tenant]])
        };
        let (today, unset, set) = (Fingerprint::of_create(&request()), later(""), later("acme"));
        assert_eq!(unset.bytes, today.bytes);
        assert_eq!((set.bytes[0], set.bytes.len()), (2, 1 + 7 * DIGEST_BYTES));
        assert_eq!(set.fields_differing_from(&today.bytes), Some(vec!["tenant_id"]));
        assert_eq!(unset.fields_differing_from(&set.bytes), Some(vec!["tenant_id"]));
        assert_eq!(today.fields_differing_from(&set.bytes), None);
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
