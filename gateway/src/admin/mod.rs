//! `homeward.admin.v1.AdminService`.

mod audit;
mod audit_search;
mod change;
mod claims;
mod dead_letters;
mod erasures;
mod init;
mod loss;
mod outcomes;
mod overview;
mod paging;
mod payments;
mod rebalance;
mod region_spec;
mod repair;
mod replays;
mod request_ids;
mod status;
mod subscriptions;
mod survey;
mod topology;
mod upgrade;
mod verify;
mod weight_check;

use std::{num::NonZeroU32, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use homeward_client::Homes;
use homeward_placement::{Id, IdKind, LetterId, ReplayId};
use homeward_proto::{
    Reason, Refusal,
    admin::{admin_service_server::AdminService, *},
    letters_in_words, levels,
    validation::Faults,
};
use homeward_runtime::{
    Identity, Stage,
    telemetry::{Trace, traceparent},
};
use tokio::{
    sync::{Semaphore, oneshot},
    time::Instant,
};
use tonic::{Request, Response, Result};

pub use self::payments::Comparer;
pub use self::subscriptions::check_queue_url;
use self::{audit::Audited, request_ids::Change, weight_check::WeightCheck};
use crate::{
    access::{Action, Bearer},
    stack::deadline_of,
};

/// Changes that are running, or being recorded, at once.
const MAX_CHANGES: usize = 32;
/// Refused attempts past this are only logged, so that a stranger's token cannot fill a log that never shrinks.
const STORED_DENIALS: Quota = Quota::per_minute(NonZeroU32::new(10).expect("not zero"));

pub(crate) struct Admin {
    homes: Homes,
    stage: Stage,
    changes: Arc<Semaphore>,
    comparer: Comparer,
    denials: DefaultDirectRateLimiter,
    weights: WeightCheck,
}

impl Admin {
    pub(crate) fn new(homes: Homes, stage: Stage) -> Self {
        Self {
            comparer: Comparer::new(homes.clone()),
            homes,
            stage,
            changes: Arc::new(Semaphore::new(MAX_CHANGES)),
            denials: RateLimiter::direct(STORED_DENIALS),
            weights: WeightCheck::default(),
        }
    }

    /// Lets a change in, or records that it was refused. `what` is its name and its detail for the audit log.
    async fn admit_change<T: Change>(
        &self,
        request: &Request<T>,
        action: Action<'_>,
        what: (&str, String),
        reason: &str,
    ) -> Result<Audited> {
        let mut audited = Audited::new(self.homes.clone(), request, what, reason)?;
        if matches!(action, Action::ChangeCluster) {
            audited = audited.about_topology();
        }
        if let Err(denied) = Bearer::of(request)?.may(action) {
            if self.changes.available_permits() > 0 && self.denials.check().is_ok() {
                self.to_the_end(audited.record(Err::<(), _>(denied.clone()))).await?;
            } else {
                audited.log(&denied.to_string());
            }
            return Err(denied.into());
        }
        let mut faults = Faults::default();
        faults.remark("reason", reason);
        if !request.get_ref().request_id().is_empty() {
            faults.identifier("request_id", request.get_ref().request_id());
        }
        faults.finish()?;
        Ok(audited)
    }

    /// Runs a change to its end, and to its audit entry, even if the operator leaves.
    async fn to_the_end<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<Response<T>> {
        let full = |_| Refusal::new(Reason::Overloaded, "too many changes are in progress");
        let permit = self.changes.clone().try_acquire_owned().map_err(full)?;
        let (sender, result) = oneshot::channel();
        let finish = async move { drop((sender.send(change.await), permit)) };
        self.stage.spawn(Trace::continuing(&traceparent()).run(|| tracing::info_span!("change"), finish));
        Ok(Response::new(result.await.map_err(|_| Refusal::new(Reason::Internal, "the change did not finish"))??))
    }
}

/// The deadline of a call that only looks.
fn admit_reader<T>(request: &Request<T>) -> Result<Instant, Refusal> {
    Bearer::of(request)?.may(Action::ReadCluster).map(|()| deadline_of(request))
}

/// The same for one that shows a tenant's orders; with no tenant, every tenant's.
fn admit_reader_of<T>(request: &Request<T>, tenant: &str) -> Result<Instant, Refusal> {
    Bearer::of(request)?.may(Action::Inspect(if tenant.is_empty() { Identity::EVERY_TENANT } else { tenant }))?;
    Ok(deadline_of(request))
}

fn tenant_in(filter: Option<&LetterFilter>) -> &str {
    filter.map_or("", |filter| &filter.tenant_id)
}

fn checked_id<K: IdKind>(id: &str) -> Result<Id<K>, Refusal> {
    let mut faults = Faults::default();
    let id = faults.id("id", id);
    faults.finish_with(id)
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn init_cluster(&self, request: Request<InitClusterRequest>) -> Result<Response<InitClusterResponse>> {
        let InitClusterRequest { regions, reason, dry_run } = request.get_ref();
        let names: Vec<_> = regions.iter().map(|region| region.name.as_str()).collect();
        let audited =
            self.admit_change(&request, Action::ChangeCluster, ("cluster.init", names.join(", ")), reason).await?;
        let (homes, deadline, dry_run) = (self.homes.clone(), deadline_of(&request), *dry_run);
        self.to_the_end(async move {
            match init::init_cluster(&homes, request.into_inner(), deadline).await {
                result if dry_run => result,
                Ok(unchanged) if unchanged.already_active => Ok(unchanged),
                result => audited.record(result).await,
            }
        })
        .await
    }

    async fn change_topology(
        &self,
        request: Request<ChangeTopologyRequest>,
    ) -> Result<Response<ChangeTopologyResponse>> {
        let what = change::in_words(request.get_ref());
        let audited = self.admit_change(&request, Action::ChangeCluster, what, &request.get_ref().reason).await?;
        let (homes, deadline, request) = (self.homes.clone(), deadline_of(&request), request.into_inner());
        self.to_the_end(async move {
            let change = change::change_topology(&homes, &request, deadline);
            if request.dry_run { change.await } else { audited.run(change).await }
        })
        .await
    }

    async fn accept_loss(&self, request: Request<AcceptLossRequest>) -> Result<Response<AcceptLossResponse>> {
        let (kind, AcceptLossRequest { region, reason, .. }) = (request.get_ref().kind(), request.get_ref());
        let what = ("region.accept-loss", format!("{region}: {}", kind.name()));
        let audited = self.admit_change(&request, Action::OperateOnEveryTenant, what, reason).await?.about_topology();
        let (homes, deadline) = (self.homes.clone(), deadline_of(&request));
        self.to_the_end(async move {
            let accept = loss::accept(&homes, request.get_ref(), deadline);
            if kind == LossKind::Unspecified { accept.await } else { audited.run(accept).await }
        })
        .await
    }

    async fn release_reference(
        &self,
        request: Request<ReleaseReferenceRequest>,
    ) -> Result<Response<ReleaseReferenceResponse>> {
        let ReleaseReferenceRequest { tenant_id, client_reference, reason, dry_run, .. } = request.get_ref();
        let what = ("reference.release", client_reference.clone());
        let audited = self.admit_change(&request, Action::OperateOnEveryTenant, what, reason).await?.about(tenant_id);
        let (homes, deadline, dry_run) = (self.homes.clone(), deadline_of(&request), *dry_run);
        self.to_the_end(async move {
            let release = loss::release_reference(&homes, request.into_inner(), deadline);
            if dry_run { release.await } else { audited.run(release).await }
        })
        .await
    }

    async fn repair_slots(&self, request: Request<RepairSlotsRequest>) -> Result<Response<RepairSlotsResponse>> {
        let (what, reason) = (("slot.repair", String::new()), &request.get_ref().reason);
        let audited = self.admit_change(&request, Action::OperateOnEveryTenant, what, reason).await?.about_topology();
        let (homes, deadline, request) = (self.homes.clone(), deadline_of(&request), request.into_inner());
        self.to_the_end(async move {
            let repair = repair::repair_slots(&homes, &request, deadline);
            if request.dry_run {
                repair.await
            } else {
                audited.run_and_describe(|_| repair, |done, _| repair::in_words(done)).await
            }
        })
        .await
    }

    async fn get_upgrade(&self, request: Request<GetUpgradeRequest>) -> Result<Response<GetUpgradeResponse>> {
        Ok(Response::new(upgrade::status(&self.homes, admit_reader(&request)?).await?))
    }

    async fn finish_upgrade(&self, request: Request<FinishUpgradeRequest>) -> Result<Response<FinishUpgradeResponse>> {
        let what = ("upgrade.finish", format!("to level {}", levels::NEWEST));
        let audited = self.admit_change(&request, Action::ChangeCluster, what, &request.get_ref().reason).await?;
        let (homes, deadline, level) = (self.homes.clone(), deadline_of(&request), request.get_ref().level);
        self.to_the_end(audited.run(async move { upgrade::finish(&homes, level, deadline).await })).await
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Result<Response<GetStatusResponse>> {
        admit_reader(&request)?;
        Ok(Response::new(status::status(&self.homes, Bearer::of(&request)?, &self.weights)))
    }

    async fn get_overview(&self, request: Request<GetOverviewRequest>) -> Result<Response<GetOverviewResponse>> {
        admit_reader(&request)?;
        Ok(Response::new(overview::overview(&self.homes).await))
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Result<Response<LocateResponse>> {
        let deadline = admit_reader(&request)?;
        if !request.get_ref().tenant_id.is_empty() {
            Bearer::of(&request)?.may(Action::Inspect(&request.get_ref().tenant_id))?;
        }
        Ok(Response::new(status::locate(&self.homes, request.get_ref(), deadline).await?))
    }

    async fn get_rebalance(&self, request: Request<GetRebalanceRequest>) -> Result<Response<GetRebalanceResponse>> {
        Ok(Response::new(rebalance::status(&self.homes, &self.weights, admit_reader(&request)?).await?))
    }

    async fn verify(&self, request: Request<VerifyRequest>) -> Result<Response<VerifyResponse>> {
        Ok(Response::new(verify::verify(&self.homes, admit_reader(&request)?).await?))
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Result<Response<ListAuditResponse>> {
        let deadline = admit_reader(&request)?;
        Ok(Response::new(audit_search::list(&self.homes, Bearer::of(&request)?, request.get_ref(), deadline).await?))
    }

    async fn get_timeline(&self, request: Request<GetTimelineRequest>) -> Result<Response<GetTimelineResponse>> {
        let deadline = admit_reader_of(&request, &request.get_ref().tenant_id)?;
        Ok(Response::new(payments::timeline(&self.homes, request.into_inner(), deadline).await?))
    }

    async fn find_commands(&self, request: Request<FindCommandsRequest>) -> Result<Response<FindCommandsResponse>> {
        let deadline = admit_reader_of(&request, &request.get_ref().tenant_id)?;
        Ok(Response::new(payments::find_commands(&self.homes, request.into_inner(), deadline).await?))
    }

    async fn list_open_commands(
        &self,
        request: Request<ListOpenCommandsRequest>,
    ) -> Result<Response<ListOpenCommandsResponse>> {
        Ok(Response::new(payments::list_open(&self.homes, request.get_ref(), admit_reader_of(&request, "")?).await?))
    }

    async fn compare_payments(
        &self,
        request: Request<ComparePaymentsRequest>,
    ) -> Result<Response<ComparePaymentsResponse>> {
        let page = self.comparer.compare(request.get_ref(), admit_reader_of(&request, "")?).await?;
        self.comparer.count(page.differences.len());
        Ok(Response::new(page))
    }

    async fn refresh_payment(
        &self,
        request: Request<RefreshPaymentRequest>,
    ) -> Result<Response<RefreshPaymentResponse>> {
        let order_id = request.get_ref().order_id.clone();
        let what = ("reconcile.refresh", format!("order {order_id}"));
        let audited = self.admit_change(&request, Action::OperateOnEveryTenant, what, "").await?;
        let (homes, deadline, actor) = (self.homes.clone(), deadline_of(&request), audited.actor().to_owned());
        let audited = audited.about_order(&order_id, deadline).await;
        self.to_the_end(audited.run(async move { payments::refresh(&homes, &actor, order_id, deadline).await })).await
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Result<Response<ReconcileResponse>> {
        let what = payments::in_words(request.get_ref());
        let audited =
            self.admit_change(&request, Action::OperateOnEveryTenant, what, &request.get_ref().reason).await?;
        let (homes, deadline, actor) = (self.homes.clone(), deadline_of(&request), audited.actor().to_owned());
        let audited = audited.about_order(&request.get_ref().order_id, deadline).await;
        let reconcile = async move { payments::reconcile(&homes, &actor, request.into_inner(), deadline).await };
        self.to_the_end(audited.run_and_describe(|_| reconcile, payments::outcome_in_words)).await
    }

    async fn list_unknown_claims(
        &self,
        request: Request<ListUnknownClaimsRequest>,
    ) -> Result<Response<ListUnknownClaimsResponse>> {
        let deadline = admit_reader_of(&request, &request.get_ref().tenant_id)?;
        Ok(Response::new(claims::list(&self.homes, request.into_inner(), deadline).await?))
    }

    async fn resolve_claim(&self, request: Request<ResolveClaimRequest>) -> Result<Response<ResolveClaimResponse>> {
        let what = claims::in_words(request.get_ref());
        let audited =
            self.admit_change(&request, Action::OperateOnEveryTenant, what, &request.get_ref().reason).await?;
        let (homes, deadline, request) = (self.homes.clone(), deadline_of(&request), request.into_inner());
        let found = claims::find(&homes, &request.id, deadline).await;
        let audited = found.iter().fold(audited, Audited::about_claim);
        self.to_the_end(audited.run(async move { claims::resolve(&homes, request, found, deadline).await })).await
    }

    async fn change_subscription(
        &self,
        request: Request<ChangeSubscriptionRequest>,
    ) -> Result<Response<ChangeSubscriptionResponse>> {
        let what = subscriptions::in_words(request.get_ref());
        let audited =
            self.admit_change(&request, Action::OperateOnEveryTenant, what, &request.get_ref().reason).await?;
        let (homes, deadline) = (self.homes.clone(), deadline_of(&request));
        let is_removal = matches!(request.get_ref().change, Some(change_subscription_request::Change::Remove(_)));
        let change = async move { subscriptions::change(&homes, request.into_inner(), deadline).await };
        let describe =
            move |done: &_, name| if is_removal { subscriptions::removal_in_words(done, name) } else { name };
        self.to_the_end(audited.run_and_describe(|_| change, describe)).await
    }

    async fn list_subscriptions(
        &self,
        request: Request<ListSubscriptionsRequest>,
    ) -> Result<Response<ListSubscriptionsResponse>> {
        Ok(Response::new(subscriptions::list_for(Bearer::of(&request)?, &self.homes, admit_reader(&request)?).await?))
    }

    async fn list_dead_letters(
        &self,
        request: Request<ListDeadLettersRequest>,
    ) -> Result<Response<ListDeadLettersResponse>> {
        let deadline = admit_reader_of(&request, tenant_in(request.get_ref().filter.as_ref()))?;
        Ok(Response::new(dead_letters::list(&self.homes, request.into_inner(), deadline).await?))
    }

    async fn group_dead_letters(
        &self,
        request: Request<GroupDeadLettersRequest>,
    ) -> Result<Response<GroupDeadLettersResponse>> {
        let deadline = admit_reader_of(&request, tenant_in(request.get_ref().filter.as_ref()))?;
        Ok(Response::new(dead_letters::group(&self.homes, request.into_inner().filter, deadline).await?))
    }

    async fn get_dead_letter(&self, request: Request<GetDeadLetterRequest>) -> Result<Response<GetDeadLetterResponse>> {
        let deadline = admit_reader_of(&request, "")?;
        if request.get_ref().with_payload {
            Bearer::of(&request)?.may(Action::ReadPayloads)?;
        }
        let id: LetterId = checked_id(&request.get_ref().id)?;
        Ok(Response::new(self.homes.call(id.slot(), request.into_inner(), deadline).await?))
    }

    async fn repair_dead_letter(
        &self,
        request: Request<RepairDeadLetterRequest>,
    ) -> Result<Response<RepairDeadLetterResponse>> {
        let RepairDeadLetterRequest { id, reason, .. } = request.get_ref();
        let audited =
            self.admit_change(&request, Action::OperateOnEveryTenant, ("dlq.repair", id.clone()), reason).await?;
        let (homes, deadline, actor, slot) = (
            self.homes.clone(),
            deadline_of(&request),
            audited.actor().to_owned(),
            checked_id(id).map(LetterId::slot)?,
        );
        let audited = audited.about_letter(id, deadline).await;
        self.to_the_end(audited.run(async move { homes.call_as(&actor, slot, request.into_inner(), deadline).await }))
            .await
    }

    async fn discard_dead_letters(
        &self,
        request: Request<DiscardDeadLettersRequest>,
    ) -> Result<Response<DiscardDeadLettersResponse>> {
        let what = ("dlq.discard", letters_in_words(&request.get_ref().ids));
        let audited =
            self.admit_change(&request, Action::OperateOnEveryTenant, what, &request.get_ref().reason).await?;
        let (homes, deadline, actor) = (self.homes.clone(), deadline_of(&request), audited.actor().to_owned());
        let audited = match &request.get_ref().ids[..] {
            [only] => audited.about_letter(only, deadline).await,
            _ => audited,
        };
        let asked = request.get_ref().ids.len();
        let discard = async move { dead_letters::discard(&homes, &actor, request.into_inner(), deadline).await };
        let describe = move |done: &DiscardDeadLettersResponse, ids| match done.discarded as usize {
            some if some < asked => format!("only {some} of {ids}"),
            _ => ids,
        };
        self.to_the_end(audited.run_and_describe(|_| discard, describe)).await
    }

    async fn create_replay(&self, request: Request<CreateReplayRequest>) -> Result<Response<CreateReplayResponse>> {
        let id = replays::new_id(&self.homes);
        let what = ("replay.create", id.as_ref().map(ToString::to_string).unwrap_or_default());
        let reason = request.get_ref().plan.as_ref().map_or("", |plan| &plan.reason);
        let tenant = tenant_in(request.get_ref().plan.as_ref().and_then(|plan| plan.filter.as_ref()));
        let audited = self.admit_change(&request, Action::OperateOnEveryTenant, what, reason).await?.about(tenant);
        let (homes, deadline, author, id) =
            (self.homes.clone(), deadline_of(&request), audited.actor().to_owned(), id?);
        self.to_the_end(async move {
            let dry_run = request.get_ref().dry_run;
            // A retry gets the first attempt's id, and so cannot store a second batch.
            let create = async |id: String| {
                replays::create(&homes, checked_id(&id)?, &author, request.into_inner(), deadline).await
            };
            if dry_run { create(id.to_string()).await } else { audited.run_and_describe(create, |_, id| id).await }
        })
        .await
    }

    async fn change_replay(&self, request: Request<ChangeReplayRequest>) -> Result<Response<ChangeReplayResponse>> {
        let change = request.get_ref();
        let action = match change.action() {
            ReplayAction::Approve | ReplayAction::Reject => Action::ApproveReplay,
            _ => Action::OperateOnEveryTenant,
        };
        let audited = self.admit_change(&request, action, replays::in_words(change), &change.reason).await?;
        let slot = replays::check_change(change)?.slot();
        let (homes, deadline, actor) = (self.homes.clone(), deadline_of(&request), audited.actor().to_owned());
        self.to_the_end(audited.run(async move { homes.call_as(&actor, slot, request.into_inner(), deadline).await }))
            .await
    }

    async fn get_replay(&self, request: Request<GetReplayRequest>) -> Result<Response<GetReplayResponse>> {
        let deadline = admit_reader_of(&request, "")?;
        let id: ReplayId = checked_id(&request.get_ref().id)?;
        Ok(Response::new(self.homes.call(id.slot(), request.into_inner(), deadline).await?))
    }

    async fn erase_customer(&self, request: Request<EraseCustomerRequest>) -> Result<Response<EraseCustomerResponse>> {
        let (tenant, reason) = (&request.get_ref().tenant_id, erasures::reason_without_customer(request.get_ref()));
        let what = ("customer.erase", erasures::new_id().to_string());
        let audited = self.admit_change(&request, Action::EraseCustomer(tenant), what, &reason).await?.about(tenant);
        let (homes, deadline) = (self.homes.clone(), deadline_of(&request));
        // A retry gets the first attempt's id.
        let start =
            async move |id: String| erasures::start(&homes, checked_id(&id)?, request.into_inner(), deadline).await;
        self.to_the_end(audited.run_and_describe(start, |_, id| id)).await
    }

    async fn list_erasures(&self, request: Request<ListErasuresRequest>) -> Result<Response<ListErasuresResponse>> {
        let deadline = admit_reader_of(&request, &request.get_ref().tenant_id)?;
        Ok(Response::new(erasures::list(&self.homes, request.into_inner(), deadline).await?))
    }

    async fn reapply_erasures(
        &self,
        request: Request<ReapplyErasuresRequest>,
    ) -> Result<Response<ReapplyErasuresResponse>> {
        let ReapplyErasuresRequest { since, reason, .. } = request.get_ref();
        let what = ("customer.reapply-erasures", since.map_or("all".to_owned(), |since| format!("since {since}")));
        let audited = self.admit_change(&request, Action::OperateOnEveryTenant, what, reason).await?;
        let (homes, deadline) = (self.homes.clone(), deadline_of(&request));
        self.to_the_end(audited.run(async move { erasures::reapply(&homes, request.into_inner(), deadline).await }))
            .await
    }

    async fn list_replays(&self, request: Request<ListReplaysRequest>) -> Result<Response<ListReplaysResponse>> {
        Ok(Response::new(
            replays::list(&self.homes, &request.get_ref().page_token, admit_reader_of(&request, "")?).await?,
        ))
    }
}
