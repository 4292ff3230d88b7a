//! Takes each peer call to its use case.

use std::{sync::Arc, time::Instant};

use homeward_placement::Slot;
use homeward_proto::{
    Call, Reason, Refusal, Reply,
    admin::CallsInSecond,
    levels,
    peer::{RecentCalls, RunMode, Sender, SlotStates, run_message::Command},
    v1::{
        AmendOrderResponse, CancelOrderResponse, CapturePaymentResponse, CreateOrderRequest, CreateOrderResponse,
        UpdateOrderStatusResponse,
    },
};

use super::{CallLog, Routers, admin_requests, audit};
use crate::{
    call::{CallContext, CallError},
    commands::{Claims, Commands, Queries},
    messaging::{Letters, Outbox, Replays},
    ownership::{membership::Membership, moves::Moves, upgrade::Upgrade},
    removal::Erasures,
    store::Database,
};

pub(crate) struct Dispatcher {
    pub(crate) database: Database,
    pub(crate) membership: Arc<Membership>,
    pub(crate) commands: Commands,
    pub(crate) claims: Claims,
    pub(crate) queries: Queries,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) letters: Arc<Letters>,
    pub(crate) replays: Arc<Replays>,
    pub(crate) erasures: Erasures,
    pub(crate) moves: Moves,
    pub(crate) upgrade: Upgrade,
    pub(crate) calls: CallLog,
    pub(crate) routers: Routers,
}

impl Dispatcher {
    /// Every answer leaves through here, so here is where one that rests on a read waits for a standby.
    pub(super) async fn dispatch(
        &self,
        call: Call,
        cluster_id: &str,
        sender: Option<Box<Sender>>,
        context: CallContext<'_>,
    ) -> Result<Reply, CallError> {
        // Release 1 names no sender, and is believed for as long as it is let in.
        if let Some(sender) = sender {
            Box::pin(self.membership.check_sender(*sender, context.deadline)).await?;
        }
        // A probe is answered from the monitor's copy, which its beat vouched for. A verdict ends in its own write.
        let (start, vouches_for_itself) = (Instant::now(), matches!(call, Call::Describe(_) | Call::SettleLoss(_)));
        let answer = self.answer(call, cluster_id, context).await;
        let rests_on_a_read = match &answer {
            // Its own commit was acknowledged.
            Ok(Reply::CreateOrder(created)) => created.replayed,
            Ok(Reply::Claim(claimed)) => claimed.replayed,
            Ok(Reply::CompleteClaim(completed)) => completed.replayed,
            Ok(Reply::RenewClaim(_) | Reply::RecentCalls(_)) => false,
            Ok(_) => true,
            Err(CallError::Refused(refusal)) => {
                !matches!(refusal.reason(), Reason::HomeUnavailable | Reason::Overloaded)
            }
            Err(CallError::NotHome(_)) => true,
        };
        if rests_on_a_read && !vouches_for_itself {
            Box::pin(self.database.await_replication(start)).await?;
        }
        answer
    }

    async fn answer(&self, call: Call, cluster_id: &str, context: CallContext<'_>) -> Result<Reply, CallError> {
        if !matches!(
            call,
            Call::Describe(_) | Call::StorePlan(_) | Call::Activate(_) | Call::Join(_) | Call::SettleLoss(_)
        ) {
            levels::admit_call(&call, self.membership.admit(cluster_id)?)?;
        }
        if call.is_command() && !matches!(&call, Call::RunMessage(run) if run.mode() != RunMode::Unspecified) {
            self.membership.traffic.count_command();
        }
        match call {
            Call::CreateOrder(call) => self.create(*call, context).await,
            // Boxed, so that the large futures of rarer calls are not part of every order's task.
            other => Box::pin(self.dispatch_rest(other, context)).await,
        }
    }

    async fn create(&self, request: CreateOrderRequest, context: CallContext<'_>) -> Result<Reply, CallError> {
        let (order, replayed) = self.commands.run(Command::Create(request), context).await?;
        Ok(CreateOrderResponse { order: Some(order), replayed, home_region: self.membership.region().to_owned() }
            .into())
    }

    async fn dispatch_rest(&self, call: Call, context: CallContext<'_>) -> Result<Reply, CallError> {
        let Self {
            database,
            membership,
            commands,
            claims,
            queries,
            outbox,
            letters,
            replays,
            erasures,
            moves,
            calls,
            routers,
            upgrade,
        } = self;
        let deadline = context.deadline;
        Ok(match call {
            Call::CreateOrder(call) => self.create(*call, context).await?,
            Call::CancelOrder(call) => {
                let (order, replayed) = commands.run(Command::Cancel(*call), context).await?;
                CancelOrderResponse { order: Some(order), replayed }.into()
            }
            Call::UpdateOrderStatus(call) => {
                let (order, replayed) = commands.run(Command::SetStatus(*call), context).await?;
                UpdateOrderStatusResponse { order: Some(order), replayed }.into()
            }
            Call::RefundOrder(call) => commands.refund(*call, context).await?.into(),
            Call::CapturePayment(call) => {
                let (order, replayed) = commands.run(Command::Capture(*call), context).await?;
                CapturePaymentResponse { order: Some(order), replayed }.into()
            }
            Call::AmendOrder(call) => {
                let (order, replayed) = commands.run(Command::Amend(*call), context).await?;
                AmendOrderResponse { order: Some(order), replayed }.into()
            }
            Call::ImportOrder(call) => commands.import(*call, context).await?.into(),
            Call::RefreshOrder(call) => commands.refresh(*call, context).await?.into(),
            Call::AbandonKey(call) => commands.abandon(*call, context).await?.into(),
            Call::ClaimReference(call) => commands.hold_reference(*call, deadline).await?.into(),
            Call::ReleaseReference(call) => commands.release_reference(*call, deadline).await?.into(),
            Call::Reconcile(call) => commands.reconcile(*call, context).await?.into(),
            Call::ScanCommands(call) => commands.scan(*call).await?.into(),
            Call::ReadIntents(call) => commands.read_intents(*call).await?.into(),

            Call::Claim(call) => claims.claim(*call, deadline).await?.into(),
            Call::RenewClaim(call) => claims.renew(*call, deadline).await?.into(),
            Call::ReleaseClaim(call) => claims.release(*call, deadline).await?.into(),
            Call::CompleteClaim(call) => claims.complete(*call, deadline).await?.into(),
            Call::GetClaim(call) => claims.get(*call, deadline).await?.into(),
            Call::ScanClaims(call) => claims.scan(*call).await?.into(),
            Call::ResolveClaim(call) => claims.resolve(*call, deadline).await?.into(),

            Call::ReadTimeline(call) => queries.timeline(*call).await?.into(),
            Call::GetOrder(call) => queries.get(*call).await?.into(),
            Call::LookupKey(call) => queries.look_up_key(*call).await?.into(),
            Call::ScanCommandKeys(call) => queries.scan_command_keys(*call).await?.into(),
            Call::ScanOrders(call) => queries.scan(*call).await?.into(),
            Call::ConfirmHome(call) => {
                let slot = Slot::new(call.slot).ok_or_else(|| Refusal::invalid("slot", "must be below 4096"))?;
                queries.confirm_home(&call.tenant_id, slot).await?.into()
            }

            Call::Describe(mut call) => {
                calls.note(call.calls.take().unwrap_or_default(), CallsInSecond::now());
                membership.describe(*call).await.into()
            }
            Call::ReadRecentCalls(_) => RecentCalls { routers: routers.statuses(), ..calls.sum() }.into(),
            Call::ReadUpgrade(_) => upgrade.report(routers.recent()).await?.into(),
            Call::ConfirmMark(call) => membership.confirm_mark(call.mark.unwrap_or_default()).await?.into(),
            Call::StorePlan(call) => membership.store_plan(call.plan.unwrap_or_default()).await?.into(),
            Call::Activate(call) => membership.activate(&call.cluster_id).await?.into(),
            Call::Join(call) => membership.join(*call).await?.into(),
            Call::ReadTopology(_) => membership.newest_topology().await?.into(),
            Call::CommitTopology(call) => {
                membership.commit_topology(&call.topology.unwrap_or_default(), deadline).await?.into()
            }
            Call::AnnounceTopology(call) => membership.take_topology(&call.topology.unwrap_or_default()).await?.into(),

            Call::AppendAudit(call) => audit::append(database, call.entry.unwrap_or_default(), deadline).await?.into(),
            Call::ClaimAdminRequest(call) => admin_requests::claim(database, *call, deadline).await?.into(),
            Call::FinishAdminRequest(call) => admin_requests::finish(database, *call, deadline).await?.into(),
            Call::ScanAudit(call) => audit::scan(database, *call).await?.into(),

            Call::RunMessage(call) => commands.run_message(*call, context).await?.into(),
            Call::ReadOutbox(_) => outbox.report().await?.into(),
            Call::StoreLetter(call) => letters.store(*call, deadline).await?.into(),
            Call::ScanLetters(call) => letters.scan(*call).await?.into(),
            Call::GetLetter(call) => letters.get(*call).await?.into(),
            Call::RepairLetter(call) => letters.repair(*call, context).await?.into(),
            Call::DiscardLetters(call) => letters.discard(*call, deadline).await?.into(),
            Call::ReplayLetter(call) => letters.resend(*call, deadline).await?.into(),
            Call::StoreReplay(call) => replays.store(*call, deadline).await?.into(),
            Call::ChangeReplay(call) => replays.change(*call, context).await?.into(),
            Call::GetReplay(call) => replays.get(*call).await?.into(),
            Call::ScanReplays(call) => replays.scan(*call).await?.into(),

            Call::StoreErasure(call) => erasures.store(*call).await?.into(),
            Call::EraseInSlots(call) => erasures.erase(*call, deadline).await?.into(),
            Call::ScanErasures(call) => erasures.scan(*call).await?.into(),
            Call::ReopenErasures(call) => erasures.reopen(*call).await?.into(),

            Call::SettleLoss(call) => moves.settle_loss(*call).await?.into(),
            Call::BeginMove(call) => moves.begin(*call, deadline).await?.into(),
            Call::Chunk(call) => moves.apply(*call).await?.into(),
            Call::CompareSlots(call) => SlotStates { states: moves.hear(&call.states).await? }.into(),
            Call::YieldSlots(call) => moves.yield_slots(*call).await?.into(),
            Call::MergeRows(call) => moves.merge(*call).await?.into(),
            Call::ReportSlots(call) => moves.report(call.find_strays).await?.into(),
        })
    }
}
