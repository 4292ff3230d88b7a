//! The command engine: it carries out what `domain::lifecycle` decides.
//!
//! ```text
//! request | provider's answer | timer | operator  ->  decide  ->  commit, in a batch with others  ->  effect
//! ```
//!
//! A command with no outside step ends in its first commit. Any other first commits `processing`, a lease and its frozen
//! request. A `Driver` then takes its steps, in a task of its own. Whatever dies, the record says how far it came, and
//! `Recovery` goes on from there.

mod abandon;
mod claims;
mod comparisons;
mod driver;
mod effects;
mod imports;
mod listing;
mod messages;
mod news;
mod queries;
mod reconcile;
mod recovery;
mod references;
mod requests;
mod stripe;
mod sweeper;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use homeward_client::Homes;
use homeward_proto::{Reason, Refusal, levels, v1::PaymentState, weights::weight_of};
use homeward_runtime::{FairQueue, Party, Share, Stage};
use prost::Message;

pub(crate) use self::{claims::Claims, queries::Queries};
use self::{
    comparisons::Comparisons,
    recovery::Recovery,
    stripe::{Account, Stripe},
    sweeper::Sweeper,
};
use crate::{
    domain::{Command, payment::ProviderError},
    ownership::membership::Membership,
    settings::CommandSettings,
    store::{Batcher, Database, commands::Renewal, keys::Lookup, references::Claim, save::Save},
};

/// Commands that one node drives at once. Each is a task and an order in memory, and holds no connection while it waits.
/// A large order counts as several.
const MAX_DRIVERS: u32 = 4096;

#[derive(Clone)]
pub(crate) struct Commands(Arc<Shared>);

pub(crate) struct Shared {
    database: Database,
    homes: Homes,
    membership: Arc<Membership>,
    provider: Option<Stripe>,
    writer: Batcher<Save>,
    lookups: Batcher<Lookup>,
    references: Batcher<Claim>,
    renewals: Batcher<Renewal>,
    /// How many creates in a row have been retries, as most are after an outage.
    replays_in_a_row: AtomicUsize,
    stage: Stage,
    drivers: FairQueue,
    lease: Duration,
    confirm_within: Duration,
    refund_within: Duration,
    hold_warning: Duration,
    retention: Duration,
}

impl Commands {
    /// The drivers' stage must stop before the background one, which does their writing.
    pub(crate) fn start(
        settings: CommandSettings<'_>,
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        drivers: Stage,
        background: &Stage,
    ) -> anyhow::Result<Self> {
        let CommandSettings { payments, key_retention } = settings;
        background.drive(Sweeper::new(database.clone(), membership.clone(), key_retention));
        let commands = Self(Arc::new(Shared {
            provider: Stripe::new(payments, homes.clone())?,
            writer: Batcher::on_write_lanes(&database, background),
            lookups: Batcher::start(&database, 2, background),
            references: Batcher::start(&database, 1, background),
            renewals: Batcher::start(&database, 1, background),
            replays_in_a_row: 0.into(),
            stage: drivers,
            drivers: FairQueue::new(MAX_DRIVERS, 0),
            lease: payments.lease,
            confirm_within: payments.confirm_within,
            refund_within: payments.refund_within,
            hold_warning: payments.hold_warning,
            retention: key_retention,
            database,
            homes,
            membership,
        }));
        commands.stage.drive(commands.membership.unless_a_copy(Recovery::new(commands.clone())));
        if commands.provider.is_some() {
            commands.start_following_provider(payments.payments_poll_every);
            let comparisons = Comparisons::new(commands.clone(), payments.reconcile_every);
            commands.stage.drive(commands.membership.unless_a_copy(comparisons));
        }
        Ok(commands)
    }

    /// The provider account for a tenant's new payment.
    fn account_of(&self, tenant: &str) -> Result<String, Refusal> {
        let unconfigured = || Refusal::invalid("payment", "cannot be made: no provider is configured");
        let account = self.provider.as_ref().and_then(|it| it.account_of(tenant)).ok_or_else(unconfigured)?;
        // Release 1 would go on with the payment in the default account.
        if !account.is_empty() && self.membership.database_level() == levels::FIRST {
            return Err(levels::pending("a tenant's own provider account", levels::FIRST));
        }
        Ok(account.to_owned())
    }

    fn account(&self, name: &str) -> Result<Arc<Account>, ProviderError> {
        let missing = || match name {
            "" => "this node has no `payments_secret`".to_owned(),
            name => format!("this node has no secret for the account {name}"),
        };
        self.provider.as_ref().and_then(|it| it.account(name)).ok_or_else(|| ProviderError::NotRun(missing()))
    }

    /// For the workers that came with level 2.
    fn may_follow_provider(&self) -> bool {
        let node = &self.membership;
        node.check_ready().is_ok() && node.database_level() > levels::FIRST && node.has_writable_slots()
    }

    /// A tenant's payments have one share, and its commands that need no provider have another.
    fn room_for_driver(&self, tenant: &str, is_paid: bool, weight: u32) -> Result<Share, Refusal> {
        let full = |_| Refusal::new(Reason::Overloaded, "too many commands are in progress at the home");
        self.drivers.try_enter(Party::of((tenant, is_paid)), weight).map_err(full)
    }

    /// `None` for a command that needs no driver.
    fn room_for_new(&self, command @ Command { order, .. }: &Command) -> Result<Option<Share>, Refusal> {
        let is_paid = order.payment_state() != PaymentState::None;
        command
            .is_open()
            .then(|| self.room_for_driver(&order.tenant_id, is_paid, weight_of(order.encoded_len())))
            .transpose()
    }
}

impl std::ops::Deref for Commands {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
