//! What a region does for an erasure when it is asked.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use homeward_proto::{
    Refusal,
    admin::{Erasure, ReapplyErasuresResponse},
    levels,
    peer::{Done, EraseInSlots, ErasedInSlots, ReopenErasures, ScanErasures, ScannedErasures, StoreErasure},
};
use tokio::time::Instant;

use crate::{
    call::CallError,
    ownership::{membership::Membership, slot_wait::SlotWait},
    store::{self, Database, erasures::Subject, personal_data},
};

/// No more is begun after this, in one call.
const WORK_FOR: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Erasures {
    pub(super) database: Database,
    pub(super) membership: Arc<Membership>,
}

impl Erasures {
    pub(crate) async fn store(&self, call: StoreErasure) -> Result<Done, CallError> {
        let mut connection = self.database.background_connection().await?;
        if !personal_data::can_be_found(&mut connection).await? {
            return Err(levels::backfill_pending("an erasure").into());
        }
        store::erasures::remember(&mut connection, &subject_of(call.erasure)?).await?;
        Ok(Done {})
    }

    pub(crate) async fn erase(&self, call: EraseInSlots, deadline: Instant) -> Result<ErasedInSlots, CallError> {
        let (subject, slots) = (subject_of(call.erasure)?, Vec::from_iter(call.slots.iter().map(|&slot| slot as i16)));
        let mut connection = self.database.background_connection().await?;
        store::erasures::remember(&mut connection, &subject).await?;
        let found = personal_data::find(&mut connection, &subject, &slots).await?;
        let found = found.ok_or_else(|| levels::backfill_pending("an erasure"))?;
        if found.has_unlabelled_letters {
            personal_data::label_letters(&mut connection, &slots).await?;
        }
        if found.has_replay_answers {
            personal_data::cut_replay_answers(&mut connection, &slots).await?;
        }
        drop(connection);

        let cluster_id = self.membership.topology().map(|topology| topology.cluster_id.clone()).unwrap_or_default();
        let stop = Instant::now() + WORK_FOR;
        // What is in a slot that is closed, or has just left, is found again by the next call.
        let begin = async |slot| match Instant::now() < stop {
            true => SlotWait::new(&self.database, slot, stop.min(deadline)).begin().await.ok(),
            false => None,
        };
        for &order in &found.orders {
            let Some(mut connection) = begin(order.slot()).await else { continue };
            personal_data::erase_order(&mut connection, &subject, order, &cluster_id).await?;
            connection.commit().await?;
        }
        for &letter in &found.letters {
            let Some(mut connection) = begin(letter.slot()).await else { continue };
            personal_data::erase_letter(&mut connection, &subject, letter).await?;
            connection.commit().await?;
        }
        let has_rows = !(found.orders.is_empty() && found.letters.is_empty());
        Ok(ErasedInSlots {
            has_found: has_rows || found.has_unlabelled_letters || found.has_replay_answers,
            busy_orders: found.busy_orders.iter().map(ToString::to_string).collect(),
            missing: found.missing,
        })
    }

    pub(crate) async fn scan(&self, call: ScanErasures) -> Result<ScannedErasures, CallError> {
        Ok(ScannedErasures { erasures: store::erasures::scan(&mut self.database.connection().await?, call).await? })
    }

    pub(crate) async fn reopen(&self, call: ReopenErasures) -> Result<ReapplyErasuresResponse, CallError> {
        let since = call.since.and_then(|time| time.try_into().ok()).unwrap_or(UNIX_EPOCH);
        let erasures = store::erasures::reopen(&mut self.database.background_connection().await?, since).await?;
        Ok(ReapplyErasuresResponse { erasures })
    }
}

fn subject_of(erasure: Option<Erasure>) -> Result<Subject, Refusal> {
    let read = |erasure: Erasure| {
        Some(Subject {
            erasure: erasure.id.parse().ok()?,
            tenant: erasure.tenant_id,
            customer_digest: hex::decode(erasure.customer_digest).ok().filter(|digest| !digest.is_empty())?,
            request_time: erasure.request_time?.try_into().ok()?,
        })
    };
    erasure.and_then(read).ok_or_else(|| Refusal::invalid("erasure", "needs an id, a digest and a time"))
}
