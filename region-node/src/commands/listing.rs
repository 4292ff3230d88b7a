//! What operators read: commands, and the provider's intents to compare them with.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use homeward_proto::{
    Reason, Refusal, admin,
    peer::{Intents, ReadIntents, ScanCommands, ScannedCommands},
    v1::Order,
};

use super::Commands;
use crate::{
    call::{CallError, parse_optional_id},
    domain::{Command, payment::ProviderError},
    store,
};

const READS_AT_ONCE: usize = 4;

impl Commands {
    pub(crate) async fn scan(&self, scan: ScanCommands) -> Result<ScannedCommands, CallError> {
        let before = parse_optional_id(&scan.before_order_id)?;
        let (found, missing) = store::commands::scan(&mut self.database.connection().await?, &scan, before).await?;
        Ok(ScannedCommands { commands: found.into_iter().map(|(command, age)| view(command, age)).collect(), missing })
    }

    pub(crate) async fn read_intents(&self, read: ReadIntents) -> Result<Intents, CallError> {
        let unconfigured = || Refusal::conflict("no payment provider is configured");
        let provider = self.provider.as_ref().ok_or_else(unconfigured)?;
        let unavailable = |error: ProviderError| Refusal::new(Reason::HomeUnavailable, error.to_string());
        if read.ids.is_empty() {
            let page = provider.list_intents(read.created_since, &read.starting_after).await.map_err(unavailable)?;
            return Ok(Intents { intents: page.data.into_iter().map(Into::into).collect(), more: page.has_more });
        }
        let get = |id: String| async move {
            match provider.get_intent(&id).await {
                Err(ProviderError::Refused(_)) => Ok(None),
                found => found.map(Some),
            }
        };
        let found: Vec<_> =
            stream::iter(read.ids).map(get).buffered(READS_AT_ONCE).try_collect().await.map_err(unavailable)?;
        Ok(Intents { intents: found.into_iter().flatten().map(Into::into).collect(), more: false })
    }
}

pub(super) fn view(command: Command, age: Duration) -> admin::Command {
    admin::Command {
        order: Some(Order { items: Vec::new(), metadata: Default::default(), ..command.order }),
        command: command.key.operation.name().to_owned(),
        idempotency_key: command.key.text,
        state: command.state.into(),
        age_seconds: age.as_secs().try_into().unwrap_or(u32::MAX),
        evidence: command.progress.evidence,
    }
}
