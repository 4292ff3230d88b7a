//! A queue's command at its home. It runs as a caller's would; the inbox only says which kind of repeat it is.

use std::time::{Duration, SystemTime};

use homeward_proto::{
    Reason, Refusal,
    peer::{MessageName, MessageRun, Repeat, RunMessage, RunMode},
    v1::Order,
};
use tokio::time::Instant;

use super::{Commands, driver::Driver};
use crate::{
    call::{CallContext, CallError},
    domain::{
        CommandRequest, Commit, Key,
        lifecycle::{Received, receive},
    },
    ownership::slot_wait::SlotWait,
    store::{self, save::Outcome},
};

impl Commands {
    /// Fails only if the command has no final outcome yet.
    pub(crate) async fn run_message(&self, run: RunMessage, context: CallContext<'_>) -> Result<MessageRun, CallError> {
        let (is_rehearsal, name) = (run.mode() == RunMode::Rehearsal, run.name.unwrap_or_default());
        let command = run.command.ok_or_else(|| Refusal::invalid("command", "is required"))?;
        let mut request = CommandRequest::new(command, SystemTime::now())?;
        request.message = Some(name.clone());
        let answer = if is_rehearsal { self.rehearse(&request).await } else { self.execute(&request, context).await };
        let (is_repeat, rejection) = match answer {
            Ok((_, replayed)) => (replayed, None),
            Err(CallError::Refused(refusal))
                if refusal.reason().retry_after().is_none() && refusal.reason() != Reason::Internal =>
            {
                (refusal.is_replayed(), Some(refusal))
            }
            Err(for_now) => return Err(for_now),
        };
        let repeat = match is_repeat {
            false => Repeat::Unspecified,
            true if is_rehearsal || self.is_new_message(&request.key, &name, context.deadline).await? => Repeat::OfKey,
            true => Repeat::OfMessage,
        };
        Ok(MessageRun { repeat: repeat.into(), rejection })
    }

    async fn is_new_message(&self, key: &Key, name: &MessageName, deadline: Instant) -> Result<bool, CallError> {
        let wait = SlotWait::new(&self.database, key.slot(), deadline);
        loop {
            let added =
                store::inbox::add(&mut self.database.command_connection().await?, key, name, self.retention).await?;
            match added {
                Some(is_new) => return Ok(is_new),
                None => wait.until_worth_retrying().await?,
            }
        }
    }

    /// Makes the command's first commit, and rolls it back.
    async fn rehearse(&self, request: &CommandRequest) -> Result<(Order, bool), CallError> {
        let mut connection = self.database.background_connection().await?;
        let busy = || Refusal::new(Reason::Processing, "another command or a move has the order");
        let stored = store::keys::look_up(&mut connection, &request.key).await??;
        let mut driver = match receive(request, stored, |tenant| self.account_of(tenant))? {
            Received::New(command, _) => Driver::new(self, (command, Duration::ZERO), ""),
            Received::Replay(answer) => return Ok((answer?, true)),
            Received::Open(_, for_now) => return Err(for_now.into()),
            Received::Busy => return Err(busy().into()),
        };
        connection.begin().await?;
        let outcomes = store::save::save(&mut connection, &[&driver.writes_of(&Commit::default())]).await?;
        connection.roll_back().await?;
        let command = driver.into_command();
        match (outcomes[0], command.refusal) {
            (Outcome::Saved, None) => Ok((command.order, false)),
            (Outcome::Saved, Some(refusal)) => Err(refusal.into()),
            _ => Err(busy().into()),
        }
    }
}
