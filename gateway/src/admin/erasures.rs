//! Asking for erasures, and listing them. Every region keeps its own record of each, and its nodes do the work.

use std::{collections::BTreeMap, time::SystemTime};

use futures::future::join_all;
use homeward_client::{Homes, Parts};
use homeward_placement::{ErasureId, Slot};
use homeward_proto::{
    PeerCall, Refusal,
    admin::{
        EraseCustomerRequest, EraseCustomerResponse, Erasure, ListErasuresRequest, ListErasuresResponse,
        ReapplyErasuresRequest, ReapplyErasuresResponse,
    },
    peer::{ReopenErasures, ScanErasures, StoreErasure},
    personal_data::customer_digest,
    validation::Faults,
};
use tokio::time::Instant;

use super::{
    paging::{gaps_in_words, newest_page},
    survey::REPORT_WITHIN,
};

const ERASURES_PER_PAGE: u32 = 100;
/// A shorter id would match by chance, so it is masked only as a whole word.
const SHORTEST_UNMISTAKABLE_ID: usize = 4;

/// Made before the erasure, so that the audit log can name it.
pub(super) fn new_id() -> ErasureId {
    ErasureId::generate(Slot::FIRST, SystemTime::now())
}

/// The audit log is never erased.
pub(super) fn reason_without_customer(
    EraseCustomerRequest { customer_id, reason, .. }: &EraseCustomerRequest,
) -> String {
    if customer_id.len() >= SHORTEST_UNMISTAKABLE_ID {
        return reason.replace(customer_id, "***");
    }
    let mut masked = reason.clone();
    for (start, id) in reason.rmatch_indices(customer_id).filter(|(_, id)| !id.is_empty()) {
        let end = start + id.len();
        if !(reason[..start].ends_with(char::is_alphanumeric) || reason[end..].starts_with(char::is_alphanumeric)) {
            masked.replace_range(start..end, "***");
        }
    }
    masked
}

/// One region's record is enough: that region tells the others.
pub(super) async fn start(
    homes: &Homes,
    id: ErasureId,
    request: EraseCustomerRequest,
    deadline: Instant,
) -> Result<EraseCustomerResponse, Refusal> {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", &request.tenant_id);
    faults.name("customer_id", &request.customer_id);
    faults.required_reason(&request.reason);
    faults.finish()?;
    let erasure = Some(Erasure {
        id: id.to_string(),
        tenant_id: request.tenant_id,
        customer_digest: hex::encode(customer_digest(&request.customer_id)),
        request_time: Some(id.create_time().into()),
        ..Erasure::default()
    });
    let parts = ask_every_region(homes, StoreErasure { erasure: erasure.clone() }, deadline).await?;
    if parts.answers.is_empty() {
        parts.whole()?;
    }
    Ok(EraseCustomerResponse { erasure })
}

pub(super) async fn list(
    homes: &Homes,
    request: ListErasuresRequest,
    deadline: Instant,
) -> Result<ListErasuresResponse, Refusal> {
    let mut faults = Faults::default();
    faults.page_token(&request.page_token);
    faults.optional_name("tenant_id", &request.tenant_id);
    faults.unless(request.id.is_empty() || request.id.parse::<ErasureId>().is_ok(), "id", "is not an erasure's id");
    faults.finish()?;
    let scan = ScanErasures { filter: Some(request), max_erasures: ERASURES_PER_PAGE + 1 };
    let Parts { answers, gaps } = ask_every_region(homes, scan, deadline).await?;
    let mut merged = BTreeMap::<String, Erasure>::new();
    for record in answers.into_iter().flat_map(|part| part.erasures) {
        merged.entry(record.id.clone()).and_modify(|so_far| add(so_far, &record)).or_insert(record);
    }
    let (erasures, next_page_token) = newest_page(merged.into_values(), ERASURES_PER_PAGE, |erasure| &erasure.id);
    Ok(ListErasuresResponse { erasures, next_page_token, gaps: gaps_in_words(gaps) })
}

/// It has finished once it has for every region that remembers it.
fn add(so_far: &mut Erasure, record: &Erasure) {
    so_far.orders += record.orders;
    so_far.dead_letters += record.dead_letters;
    let both = so_far.finish_time.zip(record.finish_time);
    so_far.finish_time = both.map(|(one, other)| std::cmp::max_by_key(one, other, |time| (time.seconds, time.nanos)));
    so_far.blockers.extend_from_slice(&record.blockers);
    so_far.blockers.sort();
    so_far.blockers.dedup();
}

/// It needs every region, because any one may be the only one to remember an erasure.
pub(super) async fn reapply(
    homes: &Homes,
    request: ReapplyErasuresRequest,
    deadline: Instant,
) -> Result<ReapplyErasuresResponse, Refusal> {
    let mut faults = Faults::default();
    let since = faults.time("since", request.since).map(Into::into);
    faults.finish()?;
    let answers = ask_every_region(homes, ReopenErasures { since }, deadline).await?.whole()?;
    Ok(answers.into_iter().max_by_key(|answer| answer.erasures).unwrap_or_default())
}

async fn ask_every_region<C: PeerCall>(
    homes: &Homes,
    call: C,
    deadline: Instant,
) -> Result<Parts<C::Success>, Refusal> {
    let topology = homes.topology().ok_or_else(|| homes.no_cluster())?;
    let deadline = deadline.min(Instant::now() + REPORT_WITHIN);
    let calls = Vec::from_iter(topology.regions.iter().map(|it| homes.call_region(&it.name, call.clone(), deadline)));
    let mut parts = Parts { answers: Vec::new(), gaps: Vec::new() };
    for answer in join_all(calls).await {
        match answer {
            Ok(answer) => parts.answers.push(answer),
            Err(gap) => parts.gaps.push(gap),
        }
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_audit_log_gets_a_reason_without_the_customers_id() {
        for (customer, reason, masked) in [
            ("ada@example.com", "mail from:ada@example.com.", "mail from:***."),
            ("c-1", "c-1 asked (c-1), not c-12", "*** asked (***), not c-12"),
            ("7", "ticket 4711 of 7", "ticket 4711 of ***"),
            ("", "a, b", "a, b"),
        ] {
            let (customer_id, reason) = (customer.into(), reason.into());
            assert_eq!(
                reason_without_customer(&EraseCustomerRequest { customer_id, reason, ..Default::default() }),
                masked
            );
        }
    }
}
