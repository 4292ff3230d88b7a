//! Takes each peer call to its use case.

use std::{sync::Arc, time::Instant};

use homeward_placement::Slot;
use homeward_proto::{
    Call, Reason, Refusal, Reply, Waits,
    admin::CallsInSecond,
    levels,
    peer::{Sender, SlotStates},
};

use crate::{
    audit,
    commands::{Asker, Commands},
    declined::Declined,
    membership::Membership,
    messaging::Messaging,
    moves::Moves,
    orders::Orders,
    recent_calls::CallLog,
    store::Database,
    upgrade::Upgrade,
};

pub(crate) struct Dispatcher {
    pub(crate) database: Database,
    pub(crate) membership: Arc<Membership>,
    pub(crate) orders: Orders,
    pub(crate) commands: Commands,
    pub(crate) moves: Moves,
    pub(crate) messaging: Arc<Messaging>,
    pub(crate) calls: CallLog,
    pub(crate) upgrade: Upgrade,
}

impl Dispatcher {
    /// Every answer leaves through here, so here is where one that rests on a read waits for a standby.
    pub(super) async fn dispatch(
        &self,
        call: Call,
        cluster_id: &str,
        sender: Option<Box<Sender>>,
        asker: Asker<'_>,
    ) -> Result<Reply, Declined> {
        // Release 1 names no sender, and is believed for as long as it is let in.
        if let Some(sender) = sender {
            Box::pin(self.membership.check_sender(*sender, asker.deadline)).await?;
        }
        // A probe is answered from the monitor's copy, which its beat vouched for. A verdict ends in its own write.
        let (start, vouches_for_itself) = (Instant::now(), matches!(call, Call::Describe(_) | Call::SettleLoss(_)));
        let answer = self.answer(call, cluster_id, asker).await;
        let rests_on_a_read = match &answer {
            // Its own commit was acknowledged.
            Ok(Reply::CreateOrder(created)) => created.replayed,
            Ok(Reply::RecentCalls(_)) => false,
            Ok(_) => true,
            Err(Declined::Refused(refusal)) => {
                !matches!(refusal.reason(), Reason::HomeUnavailable | Reason::Overloaded)
            }
            Err(Declined::NotHome(_)) => true,
        };
        if rests_on_a_read && !vouches_for_itself {
            Box::pin(self.database.vouch_for_reads(start)).await?;
        }
        answer
    }

    async fn answer(&self, call: Call, cluster_id: &str, asker: Asker<'_>) -> Result<Reply, Declined> {
        if !matches!(
            call,
            Call::Describe(_) | Call::StorePlan(_) | Call::Activate(_) | Call::Join(_) | Call::SettleLoss(_)
        ) {
            levels::admit_call(&call, self.membership.admit(cluster_id)?)?;
        }
        if call.is_command() && !matches!(call.waits(), Waits::ForReplays) {
            self.membership.traffic.count_command();
        }
        match call {
            Call::CreateOrder(call) if !call.has_outside_steps() => Ok(self.orders.create(*call, asker).await?.into()),
            // Boxed, so that the large futures of rarer calls are not part of every order's task.
            other => Box::pin(self.dispatch_rest(other, asker)).await,
        }
    }

    async fn dispatch_rest(&self, call: Call, asker: Asker<'_>) -> Result<Reply, Declined> {
        let Self { database, membership, orders, commands, moves, messaging, calls, upgrade } = self;
        let deadline = asker.deadline;
        Ok(match call {
            Call::CreateOrder(call) => commands.create(*call, asker).await?.into(),
            Call::CancelOrder(call) => commands.cancel(*call, asker).await?.into(),
            Call::UpdateOrderStatus(call) => commands.set_status(*call, asker).await?.into(),
            Call::AbandonKey(call) => commands.abandon(*call, asker).await?.into(),
            Call::ClaimReference(call) => commands.hold_reference(*call, deadline).await?.into(),
            Call::ReleaseReference(call) => commands.release_reference(*call, deadline).await?.into(),
            Call::Reconcile(call) => commands.reconcile(*call, asker).await?.into(),
            Call::ScanCommands(call) => commands.scan(*call).await?.into(),
            Call::ReadIntents(call) => commands.read_intents(*call).await?.into(),

            Call::ReadTimeline(call) => orders.timeline(*call).await?.into(),
            Call::GetOrder(call) => orders.get(*call).await?.into(),
            Call::LookupKey(call) => orders.look_up_key(*call).await?.into(),
            Call::ScanOrders(call) => orders.scan(*call).await?.into(),
            Call::ConfirmHome(call) => {
                let slot = Slot::new(call.slot).ok_or_else(|| Refusal::invalid("slot", "must be below 4096"))?;
                orders.confirm_home(slot).await?.into()
            }

            Call::Describe(mut call) => {
                calls.note(call.calls.take().unwrap_or_default(), CallsInSecond::now());
                membership.describe(*call).await.into()
            }
            Call::ReadRecentCalls(_) => calls.sum().into(),
            Call::ReadUpgrade(_) => upgrade.report().await?.into(),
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
            Call::ScanAudit(call) => audit::scan(database, *call).await?.into(),

            Call::RunMessage(call) => commands.run_message(*call, asker).await?.into(),
            Call::ReadOutbox(_) => messaging.report_outbox().await?.into(),
            Call::StoreLetter(call) => messaging.store_letter(*call, deadline).await?.into(),
            Call::ScanLetters(call) => messaging.scan_letters(*call).await?.into(),
            Call::GetLetter(call) => messaging.get_letter(*call).await?.into(),
            Call::RepairLetter(call) => messaging.repair_letter(*call, asker).await?.into(),
            Call::DiscardLetters(call) => messaging.discard_letters(*call, deadline).await?.into(),
            Call::ReplayLetter(call) => messaging.resend_letter(*call, deadline).await?.into(),
            Call::StoreReplay(call) => messaging.store_replay(*call, deadline).await?.into(),
            Call::ChangeReplay(call) => messaging.change_replay(*call, asker).await?.into(),
            Call::GetReplay(call) => messaging.get_replay(*call).await?.into(),
            Call::ScanReplays(call) => messaging.scan_replays(*call).await?.into(),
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
