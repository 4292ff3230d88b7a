//! The contract's rules for a claim's calls.

use std::{ops::RangeInclusive, time::Duration};

use crate::{
    Refusal,
    v1::{ClaimRequest, ClaimState, CompleteRequest, GetClaimRequest, ReleaseRequest, RenewRequest},
    validation::Faults,
};

pub const MAX_RESULT_BYTES: usize = 256 << 10;
pub const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_hours(24);
const MAX_FINGERPRINT_BYTES: usize = 1024;
const CLAIM_STATE: &str = "claim_state";

/// A request about one claim.
pub trait AboutClaim {
    /// Its tenant, its scope and its key.
    fn name(&self) -> (&String, &String, &String);

    fn key_mut(&mut self) -> &mut String;

    /// Checks everything but the name.
    fn check(&self, faults: &mut Faults);
}

macro_rules! about_claims {
    ($($request:ty => $check:path),+) => {$(
        impl AboutClaim for $request {
            fn name(&self) -> (&String, &String, &String) {
                (&self.tenant_id, &self.scope, &self.idempotency_key)
            }

            fn key_mut(&mut self) -> &mut String {
                &mut self.idempotency_key
            }

            fn check(&self, faults: &mut Faults) {
                $check(faults, self);
            }
        }
    )+};
}

about_claims!(
    ClaimRequest => Faults::claim, RenewRequest => Faults::renew, ReleaseRequest => Faults::release,
    CompleteRequest => Faults::complete, GetClaimRequest => Faults::get_claim
);

impl Faults {
    fn claim(&mut self, request: &ClaimRequest) {
        self.fingerprint(&request.fingerprint);
        self.name("attempt_id", &request.attempt_id);
        self.lease(request.lease);
        self.optional_name("note", &request.note);
    }

    fn renew(&mut self, request: &RenewRequest) {
        self.token(request.token);
        self.lease(request.lease);
    }

    fn release(&mut self, request: &ReleaseRequest) {
        if request.attempt_id.is_empty() {
            return self.token(request.token);
        }
        self.name("attempt_id", &request.attempt_id);
        self.unless(request.token == 0, "attempt_id", "cannot be combined with token");
    }

    fn complete(&mut self, request: &CompleteRequest) {
        self.token(request.token);
        self.result(&request.result);
    }

    fn get_claim(&mut self, request: &GetClaimRequest) {
        self.fingerprint(&request.fingerprint);
    }

    pub fn result(&mut self, result: &[u8]) {
        let too_large = format_args!("must be at most {} KiB", MAX_RESULT_BYTES >> 10);
        self.unless(result.len() <= MAX_RESULT_BYTES, "result", too_large);
    }

    fn fingerprint(&mut self, fingerprint: &[u8]) {
        let too_large = format_args!("must be at most {MAX_FINGERPRINT_BYTES} bytes; send a hash");
        self.unless(fingerprint.len() <= MAX_FINGERPRINT_BYTES, "fingerprint", too_large);
    }

    fn token(&mut self, token: i64) {
        self.unless(token > 0, "token", "is required, and must be the one that Claim gave");
    }

    fn lease(&mut self, lease: Option<prost_types::Duration>) {
        // prost negates a negative one, which can overflow.
        let is_allowed = |lease: prost_types::Duration| {
            lease.seconds >= 0 && Duration::try_from(lease).is_ok_and(|lease| LEASES.contains(&lease))
        };
        self.unless(lease.is_none_or(is_allowed), "lease", "must be from 0.1 s to a day");
    }
}

impl Refusal {
    #[must_use]
    pub fn of_claim_in(self, state: ClaimState) -> Self {
        self.with(CLAIM_STATE, state.name())
    }

    /// Whether a claim's home decided so, and the call has therefore changed nothing.
    pub fn is_from_claims_home(&self) -> bool {
        self.details.contains_key(CLAIM_STATE)
    }
}
