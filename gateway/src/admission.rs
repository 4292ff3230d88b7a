//! What every call of a tenant goes through: its permission, its rate and its share, and then the way to its home.

use homeward_client::Homes;
use homeward_placement::Slot;
use homeward_proto::{
    PeerCall, Refusal,
    v1::ListOrdersRequest,
    validation::{Faults, MAX_NAME_BYTES},
    weights::weight_of,
};
use homeward_runtime::{FairQueue, Party, Share, telemetry::counter};
use opentelemetry::metrics::Counter;
use prost::Name;
use tokio::time::Instant;
use tonic::{Request, Response, Result, metadata::MetadataMap};

use crate::{
    access::{Action, Bearer, claimed_actor},
    rate_limit::RateLimits,
    stack::{Replayed, deadline_of, too_many_calls},
};

const USUAL_LISTING_BYTES: usize = 512 << 10;

/// A cheap handle, so that the services share one set of limits.
#[derive(Clone)]
pub(crate) struct Admission {
    pub(crate) homes: Homes,
    limits: RateLimits,
    calls: FairQueue,
    replays: Counter<u64>,
}

/// A call that may go on.
pub(crate) struct Admitted {
    pub(crate) bearer: Bearer,
    /// For the timeline, if there is no token.
    claimed_actor: String,
    pub(crate) deadline: Instant,
    pub(crate) share: Share,
}

impl Admission {
    pub(crate) fn new(homes: Homes, limits: RateLimits, max_in_flight: u32) -> Self {
        let replays = counter("homeward.replays", "Commands answered from their key's record");
        Self { homes, limits, calls: FairQueue::new(max_in_flight, max_in_flight / 4), replays }
    }

    /// Permission comes first, so that a stranger cannot spend a tenant's rate or its share.
    pub(crate) async fn admit<'a, T: Name>(
        &self,
        request: &Request<T>,
        tenant: &'a String,
        action: fn(&'a str) -> Action<'a>,
    ) -> Result<Admitted, Refusal> {
        let (bearer, deadline) = (Bearer::of(request)?.clone(), deadline_of(request));
        bearer.may(action(tenant))?;
        self.limits.spend(tenant)?;
        let bytes =
            if T::NAME == ListOrdersRequest::NAME { USUAL_LISTING_BYTES } else { request.get_ref().encoded_len() };
        let share = self.calls.enter(Party::of((tenant, T::NAME)), weight_of(bytes), deadline).await;
        Ok(Admitted { bearer, claimed_actor: String::new(), deadline, share: share.map_err(|_| too_many_calls())? })
    }

    /// For a command that a person may be making.
    pub(crate) async fn admit_change<'a, T: Name>(
        &self,
        request: &Request<T>,
        tenant: &'a String,
        action: fn(&'a str) -> Action<'a>,
    ) -> Result<Admitted, Refusal> {
        let mut claimed_actor = claimed_actor(request).unwrap_or_default();
        claimed_actor.truncate(claimed_actor.floor_char_boundary(MAX_NAME_BYTES));
        Ok(Admitted { claimed_actor, ..self.admit(request, tenant, action).await? })
    }

    pub(crate) async fn send<C: PeerCall>(
        &self,
        Admitted { bearer, deadline, share: _share, .. }: Admitted,
        slot: Slot,
        call: C,
    ) -> Result<Response<C::Success>> {
        Ok(Response::new(self.homes.call_as(bearer.subject().unwrap_or_default(), slot, call, deadline).await?))
    }

    /// As `send`, for a command whose answer, good or bad, may be a replay.
    pub(crate) async fn send_command<C: PeerCall>(
        &self,
        Admitted { bearer, claimed_actor, deadline, share: _share }: Admitted,
        slot: Slot,
        call: C,
        is_replay: fn(&C::Success) -> bool,
    ) -> Result<Response<C::Success>> {
        let answer = self.homes.call_as(bearer.subject().unwrap_or(&claimed_actor), slot, call, deadline).await;
        if !answer.as_ref().map_or_else(Refusal::is_replayed, is_replay) {
            return Ok(Response::new(answer?));
        }
        self.replays.add(1, &[]);
        let mut response = Response::new(answer?);
        response.extensions_mut().insert(Replayed);
        Ok(response)
    }
}

/// The key may come as metadata instead of in the message. Wherever it appears, it must be the same.
pub(crate) fn check_key(metadata: &MetadataMap, tenant: &str, key: &mut String) -> Faults {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", tenant);
    for value in metadata.get_all("idempotency-key") {
        match str::from_utf8(value.as_encoded_bytes()) {
            Ok(value) if key.is_empty() => value.clone_into(key),
            Ok(value) => faults.unless(value == key, "idempotency_key", "differs from the idempotency-key metadata"),
            Err(_) => faults.add("idempotency_key", "is not UTF-8 in the idempotency-key metadata"),
        }
    }
    faults.identifier("idempotency_key", key);
    faults
}
