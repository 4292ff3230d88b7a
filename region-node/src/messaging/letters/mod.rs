//! Dead letters, of events and of commands alike, as their slot's home keeps them.
//!
//! An event's dead letter stands for its delivery, which stays in the outbox and holds back the order's later events
//! until the letter is replayed or discarded.

mod janitor;
mod repair;
mod resend;

use std::sync::Arc;

use homeward_client::Homes;
use homeward_placement::{LetterId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{DeadLetter, GetDeadLetterRequest, GetDeadLetterResponse, LetterState},
    peer::{DiscardLetters, DiscardedLetters, Done, ScanLetters, ScannedLetters, StoreLetter},
};
use tokio::time::{Instant, sleep};

pub(crate) use self::janitor::Janitor;
use super::transports::Transports;
use crate::{
    call::CallError,
    call::{parse_id, parse_optional_id},
    domain::{Operation, Queued},
    ownership::membership::Membership,
    ownership::slot_wait::{RECHECK_EVERY, SlotWait, WAIT_FOR_SLOT},
    store::{
        self, Connection, Database, StoreError,
        letters::{Followers, Right},
    },
};

/// What a replay of commands names as its consumer.
const NODE_VERSION: &str = env!("CARGO_PKG_VERSION");
/// In the refusal to send a dead letter now: how long its consumer asked to be left alone.
pub(super) const RETRY_AFTER_MS: &str = "retry_after_ms";
/// Each may take a slot lock, so this is no larger than a batch of orders.
const LETTERS_AT_ONCE: usize = 256;

pub(crate) struct Letters {
    database: Database,
    homes: Homes,
    membership: Arc<Membership>,
    transports: Arc<Transports>,
}

impl Letters {
    pub(super) fn new(
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        transports: Arc<Transports>,
    ) -> Self {
        Self { database, homes, membership, transports }
    }

    pub(crate) async fn store(&self, mut stored: StoreLetter, deadline: Instant) -> Result<Done, CallError> {
        let letter = stored.letter.get_or_insert_default();
        let (id, operation) = (parse_id(&letter.id)?, Queued::key_of(letter).map(|key| key.operation));
        // These have columns, which must not refuse a letter. Its payload keeps the text as it came.
        if self.membership.of_server(|server| server.setup.unfit().is_some()) == Some(true) {
            for text in [&mut letter.tenant_id, &mut letter.r#type].into_iter().filter(|text| !text.is_ascii()) {
                *text = text.escape_default().to_string();
            }
        }
        let mut connection = SlotWait::new(&self.database, id.slot(), deadline).begin().await?;
        store::letters::insert(&mut connection, &[(id, stored)]).await?;
        if let Some(Operation::Amend(order)) = operation {
            store::personal_data::erase_late_amendment(&mut connection, id, order).await?;
        }
        connection.commit().await?;
        Ok(Done {})
    }

    pub(crate) async fn scan(&self, scan: ScanLetters) -> Result<ScannedLetters, CallError> {
        let before = parse_optional_id(&scan.before_id)?;
        let found = store::letter_scans::scan(&mut self.database.background_connection().await?, &scan, before).await?;
        Ok(ScannedLetters { node_version: NODE_VERSION.to_owned(), ..found })
    }

    pub(crate) async fn get(&self, request: GetDeadLetterRequest) -> Result<GetDeadLetterResponse, CallError> {
        let StoreLetter { letter, payload, .. } = self.letter(parse_id(&request.id)?).await?;
        Ok(GetDeadLetterResponse {
            dead_letter: letter,
            payload: if request.with_payload { payload } else { String::new() },
        })
    }

    pub(crate) async fn discard(
        &self,
        request: DiscardLetters,
        deadline: Instant,
    ) -> Result<DiscardedLetters, CallError> {
        let mut waiting = request.ids.iter().map(|id| parse_id(id)).collect::<Result<Vec<_>, _>>()?;
        if waiting.len() > LETTERS_AT_ONCE {
            return Err(Refusal::invalid("ids", format!("must have at most {LETTERS_AT_ONCE} entries")).into());
        }
        let slots_of = |ids: &[LetterId]| ids.iter().map(|id| id.slot().into()).collect::<Vec<_>>();
        let (mut done, give_up) = (DiscardedLetters::default(), deadline.min(Instant::now() + WAIT_FOR_SLOT));
        loop {
            let mut connection = self.database.background_connection().await?;
            connection.begin().await?;
            let served = store::slots::fence(&mut connection, &slots_of(&waiting)).await?;
            let ready: Vec<_> = waiting.extract_if(.., |id| served.contains(&id.slot().into())).collect();
            done.count += self.discard_in(&mut connection, &ready, &request.actor, &request.reason).await?.len() as u32;
            done.missing.extend(store::slots::not_home(&mut connection, &slots_of(&waiting)).await?);
            connection.commit().await?;
            drop(connection);
            // What is left is at home here, in a slot that is closed for the moment. If it stays so, the count tells.
            waiting.retain(|id| done.missing.iter().all(|redirect| redirect.slot != u32::from(id.slot())));
            if waiting.is_empty() || Instant::now() >= give_up {
                return Ok(done);
            }
            sleep(RECHECK_EVERY).await;
        }
    }

    /// Releases what they held at this region's share of the default rate.
    async fn discard_in(
        &self,
        connection: &mut Connection,
        ids: &[LetterId],
        actor: &str,
        reason: &str,
    ) -> Result<Vec<LetterId>, StoreError> {
        let share = self.membership.slots_owned().unwrap_or(0).max(1) as f64 / Slot::COUNT as f64;
        let followers = Followers::ReleasedAt { per_second: self.homes.default_replay_rate() * share };
        let (state, closed_by, close_reason) = (LetterState::Discarded.into(), actor.to_owned(), reason.to_owned());
        let change = DeadLetter { state, closed_by, close_reason, ..DeadLetter::default() };
        store::letters::change(connection, ids, Right::Unclaimed, &change, followers).await
    }

    async fn letter(&self, id: LetterId) -> Result<StoreLetter, CallError> {
        let found = store::letters::get(&mut self.database.background_connection().await?, id).await??;
        Ok(found.ok_or_else(|| Refusal::new(Reason::NotFound, format!("there is no dead letter {id}")))?)
    }

    /// False if the letter is closed, or someone else has it.
    async fn change_letter(
        &self,
        id: LetterId,
        right: Right,
        change: &DeadLetter,
        followers: Followers,
        deadline: Instant,
    ) -> Result<bool, CallError> {
        let mut connection = SlotWait::new(&self.database, id.slot(), deadline).begin().await?;
        let changed = store::letters::change(&mut connection, &[id], right, change, followers).await?;
        connection.commit().await?;
        Ok(!changed.is_empty())
    }
}
