//! A repair is a new dead letter that takes the original's place. The original keeps its payload and its errors.

use std::time::Duration;

use homeward_placement::{LetterId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{DeadLetter, LetterState, RepairDeadLetterRequest, RepairDeadLetterResponse},
    peer::StoreLetter,
    v1::KeyState,
    validation::Faults,
};
use serde_json::Value;
use tokio::time::Instant;

use super::Letters;
use crate::{
    call::CallContext,
    call::CallError,
    call::parse_id,
    domain::{Operation, Queued},
    ownership::slot_wait::SlotWait,
    store::{self, letters::Followers},
};

const LONGEST_CLAIM: Duration = Duration::from_secs(10);

impl Letters {
    pub(crate) async fn repair(
        &self,
        RepairDeadLetterRequest { id, payload, reason, .. }: RepairDeadLetterRequest,
        CallContext { actor, deadline }: CallContext<'_>,
    ) -> Result<RepairDeadLetterResponse, CallError> {
        let id = parse_id(&id)?;
        let StoreLetter { letter, subscription_id, payload: old_payload } = self.letter(id).await?;
        let original = letter.unwrap_or_default();
        let payload = payload.trim_start_matches('\u{feff}').to_owned();
        let mut faults = Faults::default();
        faults.unless(reason.is_empty() || !reason.trim().is_empty(), "reason", "must not be blank");
        faults.unless(
            !says_the_same(&payload, &old_payload),
            "payload",
            "changes nothing; a replay can send it as it is",
        );
        faults.finish()?;
        let (slot, heading) = match subscription_id {
            0 => self.check_command(&original, &payload).await?,
            _ => (id.slot(), check_event(&original, &payload)?),
        };
        // Derived, so that an interrupted repair can be run again.
        let new_id = LetterId::derive(slot, id.create_time(), &format!("{id} {payload}"));
        let (old_key, new_key) = (Queued::key_of(&original), Queued::key_of(&heading).filter(|_| subscription_id == 0));
        let new = DeadLetter {
            id: new_id.to_string(),
            state: LetterState::Open.into(),
            repairs: original.id.clone(),
            first_seen_time: original.first_seen_time,
            error_class: original.error_class,
            cause: "REPAIRED".to_owned(),
            error: format!("a repair of: {}", original.error.trim_start_matches("a repair of: ")),
            ..heading
        };
        let taken = || Refusal::conflict(format!("dead letter {id} is closed, or a replay or a repair has it"));
        if original.repaired_by != new.id {
            let mut connection = SlotWait::new(&self.database, id.slot(), deadline).begin().await?;
            let lease = deadline.saturating_duration_since(Instant::now()).min(LONGEST_CLAIM);
            let right = store::letters::claim(&mut connection, id, None, lease).await?;
            let right = right.ok_or_else(taken)?;
            if let Some(new_key) = new_key.filter(|new_key| old_key.as_ref() != Some(new_key)) {
                let old_key = old_key.map_or(id.to_string(), |key| key.to_string());
                if !store::letters::name_successor(&mut connection, id.slot(), &old_key, &new_key.to_string()).await? {
                    let why = "an earlier repair has given this command another key; a second one could run it twice";
                    return Err(Refusal::conflict(why).into());
                }
            }
            connection.commit().await?;
            drop(connection);
            // First, so that no crash leaves the message without an open letter. Only one of the two can have an effect.
            self.homes
                .call(slot, StoreLetter { letter: Some(new.clone()), payload, subscription_id }, deadline)
                .await?;
            let (state, repaired_by) = (LetterState::Repaired.into(), new.id.clone());
            let change = DeadLetter {
                state,
                repaired_by,
                closed_by: actor.to_owned(),
                close_reason: reason,
                ..DeadLetter::default()
            };
            self.change_letter(id, right, &change, Followers::StayHeld, deadline)
                .await?
                .then_some(())
                .ok_or_else(taken)?;
        }
        Ok(RepairDeadLetterResponse { dead_letter: Some(new) })
    }

    /// A command's dead letter is in its key's slot, so the old key's record is here.
    async fn check_command(&self, original: &DeadLetter, payload: &str) -> Result<(Slot, DeadLetter), CallError> {
        let Queued { heading, run, .. } = Queued::read(payload);
        let (slot, _) =
            run.map_err(|failure| Refusal::invalid("payload", format!("cannot be run: {}", failure.text)))?;
        // A tenant that was missing or invalid is no tenant, and may be mended.
        let mut faults = Faults::default();
        faults.identifier("tenant_id", &original.tenant_id);
        if faults.finish().is_ok() && heading.tenant_id != original.tenant_id {
            return Err(Refusal::invalid("payload", "must keep the command's tenant").into());
        }
        if let Some(old_key) =
            Queued::key_of(original).filter(|old_key| Queued::key_of(&heading).as_ref() != Some(old_key))
        {
            let record =
                store::keys::look_up(&mut self.database.background_connection().await?, &old_key).await??.record;
            let state = record.map_or(KeyState::NotSeen, |record| record.state);
            // Such a key is scoped to its order, and cannot be sealed. Its order's id was wrong.
            let only_mends_its_order = state == KeyState::NotSeen
                && old_key.operation != Operation::Create
                && (&old_key.tenant, &old_key.text) == (&heading.tenant_id, &heading.idempotency_key);
            if !matches!(state, KeyState::Abandoned | KeyState::Failed) && !only_mends_its_order {
                let can_be_sealed = state == KeyState::NotSeen && old_key.operation == Operation::Create;
                return Err(Refusal::new(
                    Reason::ClusterConflict,
                    format!(
                        "the key may change only once the old one is abandoned or failed, and it is {}{}",
                        state.name(),
                        if can_be_sealed { "; `homeward key abandon` seals it" } else { "" }
                    ),
                )
                .into());
            }
        }
        Ok((slot, heading))
    }
}

/// Whatever an editor has done to its layout and its line ends.
fn says_the_same(payload: &str, other: &str) -> bool {
    let read = |text: &str| serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok();
    read(payload).is_some_and(|json| Some(json) == read(other))
}

/// The consumer's inbox must still know it for the same event.
fn check_event(original: &DeadLetter, payload: &str) -> Result<DeadLetter, Refusal> {
    let envelope: Value =
        serde_json::from_str(payload).map_err(|error| Refusal::invalid("payload", format!("is not JSON: {error}")))?;
    for (name, kept) in [("id", &original.event_id), ("type", &original.r#type), ("subject", &original.order_id)] {
        if envelope[name] != **kept {
            return Err(Refusal::invalid("payload", format!("must keep the event's {name}, {kept}")));
        }
    }
    if [&envelope["tenantid"], &envelope["data"]["order"]["tenant_id"]]
        .iter()
        .any(|tenant| **tenant != *original.tenant_id)
        || envelope["data"]["order"].get("tenantId").is_some()
    {
        return Err(Refusal::invalid(
            "payload",
            "must keep the event's tenant, as tenantid and as data.order.tenant_id",
        ));
    }
    Ok(DeadLetter { attempts: 0, replay_id: String::new(), replay_error: String::new(), ..original.clone() })
}
