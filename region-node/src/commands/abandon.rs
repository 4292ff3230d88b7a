//! `AbandonKey`. It races `CreateOrder` for the key's record, and a driver for the command's version; one of them wins.

use homeward_proto::{
    Reason, Refusal,
    v1::{AbandonKeyRequest, AbandonKeyResponse, KeyState},
};

use super::{
    Commands,
    driver::{Driver, Lost},
};
use crate::{
    call::{CallContext, CallError},
    domain::{Key, KeyRecord, Operation},
    ownership::slot_wait::SlotWait,
    store,
};

impl Commands {
    pub(crate) async fn abandon(
        &self,
        request: AbandonKeyRequest,
        context: CallContext<'_>,
    ) -> Result<AbandonKeyResponse, CallError> {
        let key = Key { tenant: request.tenant_id, operation: Operation::Create, text: request.idempotency_key };
        let wait = SlotWait::new(&self.database, key.slot(), context.deadline);
        loop {
            store::keys::seal(&mut self.database.command_connection_for(&key.tenant).await?, &key).await?;
            let record = store::keys::look_up(&mut self.database.command_connection_for(&key.tenant).await?, &key)
                .await??
                .record;
            if let Some(record) = record
                && let Some(state) = self.stop_if_harmless(&key.tenant, &record, context.actor).await?
            {
                return Ok(AbandonKeyResponse {
                    state: state.into(),
                    order_id: record.order_id.map(|id| id.to_string()).unwrap_or_default(),
                });
            }
            wait.until_worth_retrying().await?;
        }
    }

    /// The key's state afterwards, or `None` if its command moved on meanwhile.
    async fn stop_if_harmless(
        &self,
        tenant: &str,
        record: &KeyRecord,
        actor: &str,
    ) -> Result<Option<KeyState>, CallError> {
        let (KeyState::Processing | KeyState::Unknown, Some(order)) = (record.state, record.order_id) else {
            return Ok(Some(record.shown_state()));
        };
        let open = store::commands::open_for(&mut self.database.command_connection_for(tenant).await?, order).await??;
        let Some(open) = open.filter(|(command, _)| command.key.operation == Operation::Create) else {
            return Ok(None);
        };
        let mut driver = Driver::new(self, open, actor);
        let result = match driver.command_mut().abandon() {
            Some(decision) => driver.run(decision).await,
            None => Ok(()),
        };
        match result {
            Ok(()) if driver.command.is_open() && driver.command.progress.is_abandoned => {
                Err(Refusal::new(Reason::Processing, "the payment is being cancelled at the provider; ask again")
                    .into())
            }
            Ok(()) => Ok(Some(driver.command.state)),
            Err(Lost::Unsaved(why)) => Err(why),
            Err(Lost::TakenOver) => Ok(None),
        }
    }
}
