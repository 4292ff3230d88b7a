//! What operators read: commands, and the provider's intents to compare them with.

use std::time::Duration;

use homeward_proto::{
    Reason, Refusal, admin,
    peer::{Intents, Listing, ReadIntents, ScanCommands, ScannedCommands},
    v1::Order,
};

use super::Commands;
use crate::{
    call::{CallError, parse_optional_id},
    domain::{Command, payment::ProviderError},
    store,
};

impl Commands {
    pub(crate) async fn scan(&self, scan: ScanCommands) -> Result<ScannedCommands, CallError> {
        let before = parse_optional_id(&scan.before_order_id)?;
        let (found, missing) =
            store::commands::scan(&mut self.database.listing_connection("").await?, &scan, before).await?;
        Ok(ScannedCommands { commands: found.into_iter().map(|(command, age)| view(command, age)).collect(), missing })
    }

    pub(crate) async fn read_intents(&self, read: ReadIntents) -> Result<Intents, CallError> {
        let unconfigured = || Refusal::conflict("no payment provider is configured");
        let accounts = self.provider.as_ref().ok_or_else(unconfigured)?.account_names();
        let next_account = accounts.iter().find(|&name| *name > read.account).cloned().unwrap_or_default();
        // There is no default account, so go on to the first named one.
        if read.account.is_empty() && read.ids.is_empty() && !accounts.contains(&read.account) {
            return Ok(Intents { next_account, ..Intents::default() });
        }
        let unavailable = |error: ProviderError| Refusal::new(Reason::HomeUnavailable, error.to_string());
        let account = self.account(&read.account).map_err(unavailable)?;
        let found = if read.ids.is_empty() {
            account.list(&read).await
        } else {
            account.get_all(read.ids, read.listing == Listing::Disputes as i32).await
        };
        Ok(Intents { next_account, ..found.map_err(unavailable)? })
    }
}

pub(super) fn view(command: Command, age: Duration) -> admin::Command {
    admin::Command {
        amount_minor: command.amount_minor(),
        order: Some(Order {
            items: Vec::new(),
            adjustments: Vec::new(),
            refunds: Vec::new(),
            metadata: Default::default(),
            shipping_address: None,
            ..command.order
        }),
        command: command.key.operation.name().to_owned(),
        idempotency_key: command.key.text,
        state: command.state.into(),
        age_seconds: age.as_secs().try_into().unwrap_or(u32::MAX),
        evidence: command.progress.evidence,
    }
}
