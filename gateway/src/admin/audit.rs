//! The audit log. An action is written down before it is tried and again with its result, so none goes unrecorded.

use std::time::{Duration, SystemTime};

use homeward_client::Homes;
use homeward_placement::{AuditId, LetterId, OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{AuditEntry, GetDeadLetterRequest, UnknownClaim},
    peer::{AppendAudit, ReadTimeline},
    validation::MAX_REMARK_BYTES,
};
use homeward_runtime::telemetry::{AUDIT, trace_id};
use tokio::time::Instant;
use tonic::Request;

use super::{
    outcomes::Outcome,
    request_ids::{Attempt, Change},
};
use crate::{
    access::{Bearer, claimed_actor},
    stack::deadline_of,
};

const MAX_DETAIL_BYTES: usize = 10_000;
/// For each region that is tried, and for the result, which is written even if the caller's time is up.
const WRITE_WITHIN: Duration = Duration::from_secs(4);

pub(super) struct Audited {
    homes: Homes,
    entry: AuditEntry,
    /// Set once the first entry is stored.
    slot: Option<Slot>,
    /// If the change has a request id.
    attempt: Option<Attempt>,
}

impl Audited {
    pub(super) fn new<T: Change>(
        homes: Homes,
        request: &Request<T>,
        (action, detail): (&str, String),
        reason: &str,
    ) -> Result<Self, Refusal> {
        let subject = Bearer::of(request)?.subject();
        let claimed = claimed_actor(request);
        let entry = AuditEntry {
            actor: clipped(subject.or(claimed.as_deref()).unwrap_or("anonymous")),
            authenticated: subject.is_some(),
            action: action.to_owned(),
            detail: clipped_detail(detail),
            reason: clipped(reason),
            trace_id: trace_id(),
            ..AuditEntry::default()
        };
        let attempt = Attempt::of(request.get_ref(), &entry.actor, deadline_of(request));
        Ok(Self { homes, entry, slot: None, attempt })
    }

    pub(super) fn actor(&self) -> &str {
        &self.entry.actor
    }

    pub(super) fn about_topology(mut self) -> Self {
        self.entry.about_topology = true;
        self
    }

    pub(super) fn about(mut self, tenant: &str) -> Self {
        self.entry.tenant_id = clipped(tenant);
        self
    }

    /// Once a claim is settled, nothing else leads from its attempt's id to its key.
    pub(super) fn about_claim(mut self, claim: &UnknownClaim) -> Self {
        self.entry.detail =
            clipped_detail(format!("{} {}, attempt {}", claim.scope, claim.idempotency_key, self.entry.detail));
        self.about(&claim.tenant_id)
    }

    /// If the order's home does not say whose it is, the entry has no tenant.
    pub(super) async fn about_order(self, id: &str, deadline: Instant) -> Self {
        let Ok(parsed) = id.parse::<OrderId>() else { return self };
        let read = ReadTimeline { tenant_id: String::new(), order_id: id.to_owned() };
        let order = self.homes.call(parsed.slot(), read, deadline).await.ok().and_then(|timeline| timeline.order);
        self.about(&order.unwrap_or_default().tenant_id)
    }

    pub(super) async fn about_letter(self, id: &str, deadline: Instant) -> Self {
        let Ok(parsed) = id.parse::<LetterId>() else { return self };
        let get = GetDeadLetterRequest { id: id.to_owned(), with_payload: false };
        let letter = self.homes.call(parsed.slot(), get, deadline).await.ok().and_then(|found| found.dead_letter);
        self.about(&letter.unwrap_or_default().tenant_id)
    }

    /// Does not start the action unless some region has stored the intent.
    pub(super) async fn run<T: Outcome>(self, action: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        self.run_and_describe(|_| action, |_, detail| detail).await
    }

    /// As `run`. The action gets the detail of the request's first attempt, and `describe` may add what is known afterwards.
    pub(super) async fn run_and_describe<T: Outcome, F: Future<Output = Result<T, Refusal>>>(
        mut self,
        action: impl FnOnce(String) -> F,
        describe: impl FnOnce(&T, String) -> String,
    ) -> Result<T, Refusal> {
        let attempt = self.attempt.take();
        if let Some(attempt) = &attempt {
            let claim = attempt.claim(&self.homes, &self.entry.detail).await?;
            if let Some(earlier) = claim.response {
                return T::decode(&*earlier).map_err(|error| Refusal::new(Reason::Internal, error.to_string()));
            }
            self.entry.detail = claim.detail;
        }
        self.log("started");
        let stored = self.store_anywhere().await.inspect_err(|refusal| self.log(&refusal.to_string()));
        let result = match stored.clone() {
            Ok(()) => action(self.entry.detail.clone()).await,
            Err(refusal) => Err(refusal),
        };
        if let Some(attempt) = &attempt {
            attempt.finish(&self.homes, &result).await;
        }
        stored?;
        if let Ok(done) = &result {
            self.entry.detail = clipped_detail(describe(done, self.entry.detail.clone()));
        }
        self.record(result).await
    }

    /// Records a result. Alone, this is for a refusal, and for `init`, before which there is nowhere to write.
    pub(super) async fn record<T: Outcome>(mut self, result: Result<T, Refusal>) -> Result<T, Refusal> {
        self.entry.result = match &result {
            Ok(done) => if done.has_changed() { "OK" } else { "UNCHANGED" }.to_owned(),
            Err(refusal) => clipped(&refusal.to_string()),
        };
        self.log(&self.entry.result);
        let stored = match self.slot {
            Some(slot) => self.store_in(slot).await,
            None => self.store_anywhere().await,
        };
        if let Err(error) = stored {
            tracing::warn!(%error, "an action's result is only in this log");
        }
        result
    }

    pub(super) fn log(&self, result: &str) {
        let AuditEntry { actor, action, detail, reason, .. } = &self.entry;
        tracing::info!(target: AUDIT, actor, action, detail, reason, result, "an operator acted");
    }

    /// Takes a slot of the nearest region that answers.
    async fn store_anywhere(&mut self) -> Result<(), Refusal> {
        let mut why = self.homes.no_cluster();
        for slot in reachable_slots(&self.homes) {
            let id = AuditId::generate(slot, SystemTime::now());
            (self.entry.id, self.entry.time) = (id.to_string(), Some(id.create_time().into()));
            match self.store_in(slot).await {
                Ok(()) => {
                    self.slot = Some(slot);
                    return Ok(());
                }
                Err(refusal) => why = refusal,
            }
        }
        let message = format!("nothing was changed, because the audit log cannot be written: {}", why.message);
        Err(Refusal::new(Reason::HomeUnavailable, message))
    }

    async fn store_in(&self, slot: Slot) -> Result<(), Refusal> {
        self.homes
            .call(slot, AppendAudit { entry: Some(self.entry.clone()) }, Instant::now() + WRITE_WITHIN)
            .await
            .map(drop)
    }
}

/// A slot of each region that answers, nearest first, for what has no slot of its own.
pub(super) fn reachable_slots(homes: &Homes) -> Vec<Slot> {
    let (ownership, mut regions) = (homes.ownership(), homes.regions());
    regions.retain(|region| region.round_trip().is_some());
    regions.sort_by_key(|region| region.round_trip());
    regions.iter().filter_map(|region| ownership.any_slot_of(&region.name)).collect()
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(2 * MAX_REMARK_BYTES)].to_owned()
}

fn clipped_detail(mut detail: String) -> String {
    detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
    detail
}
