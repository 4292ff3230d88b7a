//! After a loss, an operator's word sets slots' rows in place of a handoff. Each verdict can be given again.

use homeward_proto::{
    Refusal,
    peer::{Phase, SettleLoss, SlotReport, SlotState, Topology},
};

use super::{
    MAX_SLOTS_AT_ONCE, Moves,
    ledger::{LockedSlots, entry_for, numbers},
};
use crate::{
    call::CallError,
    store::{self, StoreError},
};

const ROWS_PER_DELETE: i64 = 10_000;

impl Moves {
    pub(crate) async fn settle_loss(
        &self,
        SettleLoss { topology, verdicts, reopen }: SettleLoss,
    ) -> Result<SlotReport, CallError> {
        let topology = topology.unwrap_or_default();
        let mut connection = self.database.any_connection().await?;
        let (row, server) =
            (store::membership::read(&mut connection, None).await?, store::history::server(&mut connection).await?);
        let is_member =
            topology.region(self.membership.region()).is_some_and(|own| own.incarnation == row.incarnation.to_string());
        // Afresh, so that a loss that has just been accepted through another node is not accepted again.
        let went_back = server.went_back || (server.has_exposed_lives && self.membership.went_back());
        if !is_member || (reopen && !went_back) {
            let why =
                format!("the database of region {} is not the one that this plan is for", self.membership.region());
            return Err(Refusal::conflict(why).into());
        }
        store::membership::store_topology(&mut connection, &topology).await?;
        drop(connection);
        for verdicts in verdicts.chunks(MAX_SLOTS_AT_ONCE) {
            self.overrule(verdicts, &topology, went_back).await?;
        }

        let mut connection = self.database.any_connection().await?;
        if reopen {
            store::history::start_new_era(&mut connection).await?;
        }
        let topology_version = store::membership::topology_version(&mut connection).await?;
        let states = store::slots::all(&mut connection).await?;
        if server.protection.synchronous {
            store::standbys::await_acknowledgement(&mut connection).await?;
        }
        drop(connection);
        // So that the next probe has the news. It fails for a database that stays closed.
        let _ = self.membership.refresh().await;
        Ok(SlotReport { topology_version, states, ..SlotReport::default() })
    }

    async fn overrule(&self, verdicts: &[SlotState], topology: &Topology, went_back: bool) -> Result<(), StoreError> {
        let region = self.membership.region();
        let mut locked = LockedSlots::lock_on(self.database.any_connection().await?, &numbers(verdicts)).await?;
        let (mut changed, mut partial) = (Vec::new(), Vec::new());
        for (own, verdict) in locked.states.iter().filter_map(|own| Some((own, entry_for(own, verdicts)?))) {
            let phase = match (verdict.owner == region, own.phase()) {
                (true, _) if verdict.epoch <= own.epoch => continue,
                (true, _) => Phase::Serving,
                // Only a database that went back can be wrong about a slot that it has.
                (false, _) if !went_back => continue,
                (false, Phase::Elsewhere) => Phase::Elsewhere,
                (false, _) => Phase::Cleaning,
            };
            if phase == Phase::Serving && matches!(own.phase(), Phase::Incoming | Phase::Cleaning) {
                partial.push(own.slot as i16);
            }
            let (epoch, owner) = (verdict.epoch.max(own.epoch), verdict.owner.clone());
            changed.push(SlotState { slot: own.slot, epoch, phase: phase.into(), owner, ..SlotState::default() });
        }
        let connection = &mut locked.connection;
        // Part of a copy could have a key without its order.
        for table in store::slot_tables::all(connection).await? {
            while table.delete(connection, &partial, ROWS_PER_DELETE).await? == ROWS_PER_DELETE {}
        }
        if changed.iter().any(|state| state.slot == 0 && state.is_home()) {
            store::topologies::restore(connection, topology).await?;
        }
        locked.overrule(&changed).await?;
        locked.commit().await.map(drop)
    }
}
