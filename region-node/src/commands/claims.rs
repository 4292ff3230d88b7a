//! Carries out what `domain::claim` decides: read the claim, decide, and commit in a batch if it has not changed.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use homeward_placement::AttemptId;
use homeward_proto::{
    Reason, Refusal,
    claims::AboutClaim,
    levels,
    peer::{Done, ResolveClaim, ScanClaims, ScannedClaims},
    v1::{
        ClaimRequest, ClaimResponse, CompleteRequest, CompleteResponse, GetClaimRequest, GetClaimResponse,
        ReleaseRequest, ReleaseResponse, RenewRequest, RenewResponse,
    },
};
use homeward_runtime::{Pass, Stage, Worker};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    call::{CallError, parse_id, parse_optional_id},
    domain::claim::{Claim, ClaimName, LARGEST_TOKEN_STEP, Step, Verdict},
    metrics::{METRICS, next_count},
    ownership::{membership::Membership, slot_wait::SlotWait},
    store::{
        self, Batcher, Database,
        claims::{Found, ReadClaim, SaveClaim, USUAL_RESULT_BYTES},
        save::Outcome,
    },
};

/// How often one call may lose a race for its claim's row.
const MOST_RACES: usize = 16;

pub(crate) struct Claims {
    database: Database,
    membership: Arc<Membership>,
    reader: Batcher<ReadClaim>,
    writer: Batcher<SaveClaim>,
    retention: Duration,
}

enum Taken {
    Stored { token: i64 },
    Replayed { result: Vec<u8> },
    Unchanged,
}

fn name_in(request: &impl AboutClaim) -> ClaimName {
    let (tenant, scope, key) = request.name();
    ClaimName { tenant: tenant.clone(), scope: scope.clone(), key: key.clone() }
}

impl Claims {
    pub(crate) fn start(
        key_retention: Duration,
        database: Database,
        membership: Arc<Membership>,
        stage: &Stage,
    ) -> Self {
        stage.drive(UnknownClaims { database: database.clone(), membership: membership.clone() });
        Self {
            reader: Batcher::start(&database, 1, stage),
            writer: Batcher::on_write_lanes(&database, stage),
            retention: key_retention,
            database,
            membership,
        }
    }

    pub(crate) async fn claim(&self, request: ClaimRequest, deadline: Instant) -> Result<ClaimResponse, CallError> {
        let (name, token_step) = (name_in(&request), rand::random_range(1..=LARGEST_TOKEN_STEP));
        let step = Step::Claim { request, id: AttemptId::generate(name.slot(), SystemTime::now()), token_step };
        Ok(match self.take(name, step, deadline).await? {
            Taken::Stored { token } => ClaimResponse { token, ..Default::default() },
            Taken::Replayed { result } => ClaimResponse { token: 0, replayed: true, result },
            Taken::Unchanged => {
                return Err(Refusal::new(Reason::Internal, "a claim was neither given nor refused").into());
            }
        })
    }

    pub(crate) async fn renew(&self, request: RenewRequest, deadline: Instant) -> Result<RenewResponse, CallError> {
        let step = Step::Renew { token: request.token, lease: request.lease.and_then(|lease| lease.try_into().ok()) };
        self.take(name_in(&request), step, deadline).await.map(|_| RenewResponse {})
    }

    pub(crate) async fn release(
        &self,
        request: ReleaseRequest,
        deadline: Instant,
    ) -> Result<ReleaseResponse, CallError> {
        let (name, ReleaseRequest { token, attempt_id, .. }) = (name_in(&request), request);
        let step = if attempt_id.is_empty() { Step::Release { token } } else { Step::GiveUp { attempt_id } };
        self.take(name, step, deadline).await.map(|_| ReleaseResponse {})
    }

    pub(crate) async fn complete(
        &self,
        request: CompleteRequest,
        deadline: Instant,
    ) -> Result<CompleteResponse, CallError> {
        let step = Step::Complete { token: request.token, result: request.result.clone() };
        Ok(match self.take(name_in(&request), step, deadline).await? {
            Taken::Replayed { result } => CompleteResponse { replayed: true, result },
            Taken::Stored { .. } | Taken::Unchanged => CompleteResponse { replayed: false, result: request.result },
        })
    }

    pub(crate) async fn resolve(
        &self,
        ResolveClaim { claim, result }: ResolveClaim,
        deadline: Instant,
    ) -> Result<Done, CallError> {
        let claim = claim.unwrap_or_default();
        let name = ClaimName { tenant: claim.tenant_id, scope: claim.scope, key: claim.idempotency_key };
        self.take(name, Step::Resolve { attempt: parse_id(&claim.id)?, result }, deadline).await.map(|_| Done {})
    }

    pub(crate) async fn get(&self, request: GetClaimRequest, deadline: Instant) -> Result<GetClaimResponse, CallError> {
        let (claim, _) = self.read(&name_in(&request), deadline).await?;
        let fingerprint_matches = claim.has_fingerprint(&request.fingerprint);
        Ok(GetClaimResponse {
            state: claim.state.into(),
            fingerprint_matches,
            result: if fingerprint_matches { claim.result } else { Vec::new() },
            expire_time: claim.expire_time.map(Into::into),
            home_region: self.membership.region().to_owned(),
        })
    }

    pub(crate) async fn scan(
        &self,
        ScanClaims { slots, filter, max_claims }: ScanClaims,
    ) -> Result<ScannedClaims, CallError> {
        let filter = filter.unwrap_or_default();
        let uuid_in = |text| parse_optional_id(text).map(|id| id.map(AttemptId::uuid));
        let range = match (uuid_in(&filter.id)?, uuid_in(&filter.page_token)?) {
            (Some(only), _) => (only, Uuid::from_u128(only.as_u128() + 1)),
            (None, end) => (Uuid::nil(), end.unwrap_or(Uuid::max())),
        };
        let mut connection = self.database.listing_connection(&filter.tenant_id).await?;
        let scanned =
            store::claims::scan_unknown(&mut connection, (&slots, &filter.tenant_id), range, max_claims).await?;
        // A call for one claim follows redirects, and is no part of a fan-out.
        scanned
            .missing
            .first()
            .filter(|_| !filter.id.is_empty())
            .cloned()
            .map_or(Ok(scanned), |elsewhere| Err(elsewhere.into()))
    }

    /// A large result takes a second read, which weighs as much as that result does.
    async fn read(&self, name: &ClaimName, deadline: Instant) -> Result<(Claim, Option<i64>), CallError> {
        let mut result_bytes = USUAL_RESULT_BYTES;
        loop {
            match self.reader.call(ReadClaim { name: name.clone(), result_bytes }, Some(deadline)).await??? {
                Found::Claim(claim, version) => return Ok((claim, version)),
                Found::NeedsRoom { result_bytes: needed } => result_bytes = needed,
            }
        }
    }

    async fn take(&self, name: ClaimName, step: Step, deadline: Instant) -> Result<Taken, CallError> {
        let (wait, mut guess, mut races) =
            (SlotWait::new(&self.database, name.slot(), deadline), step.usual_write(), 0);
        while races < MOST_RACES {
            let (write, old_version) = match guess.take() {
                Some(write) => (write, None),
                None => {
                    let (claim, version) = self.read(&name, deadline).await?;
                    match claim.decide(&step)? {
                        Verdict::Store(write) => (write, version),
                        Verdict::Replay(result) => return Ok(Taken::Replayed { result }),
                        Verdict::Unchanged => return Ok(Taken::Unchanged),
                    }
                }
            };
            let (token, save) =
                (write.token, SaveClaim { name: name.clone(), write, old_version, retention: self.retention });
            match self.writer.call(save, Some(deadline)).await? {
                Outcome::Saved => return Ok(Taken::Stored { token }),
                Outcome::Stale => races += 1,
                Outcome::Fenced => wait.until_worth_retrying().await?,
            }
        }
        Err(Refusal::new(Reason::Processing, "other calls keep changing this claim; ask again").into())
    }
}

/// Counts them for their gauge.
struct UnknownClaims {
    database: Database,
    membership: Arc<Membership>,
}

impl Worker for UnknownClaims {
    const NAME: &str = "unknown claims";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let (start, mut unknown) = (Instant::now(), 0);
        if self.membership.has_writable_slots() && self.membership.database_level() > levels::FIRST {
            unknown = store::claims::count_unknown(&mut self.database.listing_connection("").await?).await?;
        }
        METRICS.unknown_claims.record(unknown, &[]);
        Ok(Pass::IdleFor(next_count(start) - Instant::now()))
    }
}
