//! Claims whose outcome is unknown.

use homeward_client::{Homes, Parts};
use homeward_placement::AttemptId;
use homeward_proto::{
    Reason, Refusal,
    admin::{
        ListUnknownClaimsRequest, ListUnknownClaimsResponse, ResolveClaimRequest, ResolveClaimResponse, UnknownClaim,
        resolve_claim_request::Outcome,
    },
    peer::{ResolveClaim, ScanClaims},
    validation::Faults,
};
use tokio::time::Instant;

use super::{
    checked_id,
    paging::{gaps_in_words, newest_page},
};

const CLAIMS_PER_PAGE: u32 = 100;

pub(super) async fn list(
    homes: &Homes,
    filter: ListUnknownClaimsRequest,
    deadline: Instant,
) -> Result<ListUnknownClaimsResponse, Refusal> {
    let mut faults = Faults::default();
    faults.optional_name("tenant_id", &filter.tenant_id);
    faults.page_token(&filter.page_token);
    faults.finish()?;
    // One more than a page, to learn whether another follows.
    let scan = |slots| ScanClaims { slots, filter: Some(filter.clone()), max_claims: CLAIMS_PER_PAGE + 1 };
    let Parts { answers, gaps } = if filter.id.is_empty() {
        homes.fan_out(scan, |part| &part.missing, deadline).await?
    } else {
        let slot = checked_id(&filter.id).map(AttemptId::slot)?;
        Parts { answers: vec![homes.call(slot, scan(vec![slot.into()]), deadline).await?], gaps: Vec::new() }
    };
    let (claims, next_page_token) =
        newest_page(answers.into_iter().flat_map(|part| part.claims), CLAIMS_PER_PAGE, |claim| &claim.id);
    Ok(ListUnknownClaimsResponse { claims, next_page_token, gaps: gaps_in_words(gaps) })
}

pub(super) async fn find(homes: &Homes, id: &str, deadline: Instant) -> Result<UnknownClaim, Refusal> {
    let id: AttemptId = checked_id(id)?;
    let mut found =
        list(homes, ListUnknownClaimsRequest { id: id.to_string(), ..Default::default() }, deadline).await?;
    let gone = || Refusal::new(Reason::NotFound, format!("no unknown claim has the id {id}; it may have been settled"));
    found.claims.pop().ok_or_else(gone)
}

/// For the audit log, which never holds the result itself.
pub(super) fn in_words(request: &ResolveClaimRequest) -> (&'static str, String) {
    let outcome = match &request.outcome {
        Some(Outcome::Result(result)) => format!("done, with a result of {} bytes", result.len()),
        _ => "nothing happened".to_owned(),
    };
    ("claim.resolve", format!("{}: {outcome}", request.id))
}

pub(super) async fn resolve(
    homes: &Homes,
    ResolveClaimRequest { outcome, reason, .. }: ResolveClaimRequest,
    found: Result<UnknownClaim, Refusal>,
    deadline: Instant,
) -> Result<ResolveClaimResponse, Refusal> {
    let mut faults = Faults::default();
    faults.required_reason(&reason);
    faults.unless(
        !matches!(outcome, None | Some(Outcome::NothingHappened(false))),
        "result",
        "or nothing_happened is required",
    );
    let result = if let Some(Outcome::Result(result)) = outcome { Some(result) } else { None };
    result.iter().for_each(|result| faults.result(result));
    faults.finish()?;
    let claim = found?;
    let slot = checked_id(&claim.id).map(AttemptId::slot)?;
    homes.call(slot, ResolveClaim { claim: Some(claim.clone()), result }, deadline).await?;
    Ok(ResolveClaimResponse { claim: Some(claim) })
}
