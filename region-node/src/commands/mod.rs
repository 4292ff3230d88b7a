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
mod driver;
mod effects;
mod listing;
mod messages;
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
use homeward_proto::{Reason, Refusal, v1::PaymentState};
use homeward_runtime::Stage;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::queries::Queries;
use self::{recovery::Recovery, stripe::Stripe, sweeper::Sweeper};
use crate::{
    domain::Command,
    ownership::membership::Membership,
    settings::CommandSettings,
    store::{Batcher, Database, commands::Renewal, keys::Lookup, references::Claim, save::Save},
};

/// Commands that one node drives at once. Each is a task and an order in memory, and holds no connection while it waits.
const MAX_DRIVERS: usize = 4096;
const KEPT_FOR_UNPAID: usize = 1024;

#[derive(Clone)]
pub(crate) struct Commands(Arc<Shared>);

pub(crate) struct Shared {
    database: Database,
    homes: Homes,
    membership: Arc<Membership>,
    provider: Option<Stripe>,
    writer: Batcher<Save>,
    lookups: Batcher<Lookup>,
    claims: Batcher<Claim>,
    renewals: Batcher<Renewal>,
    /// How many creates in a row have been retries, as most are after an outage.
    replays_in_a_row: AtomicUsize,
    stage: Stage,
    drivers: Arc<Semaphore>,
    lease: Duration,
    confirm_within: Duration,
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
        let CommandSettings { payments, key_retention, write_lanes } = settings;
        background.drive(Sweeper::new(database.clone(), membership.clone(), key_retention));
        let commands = Self(Arc::new(Shared {
            provider: Stripe::new(payments)?,
            writer: Batcher::start(&database, write_lanes.into(), background),
            lookups: Batcher::start(&database, 2, background),
            claims: Batcher::start(&database, 1, background),
            renewals: Batcher::start(&database, 1, background),
            replays_in_a_row: 0.into(),
            stage: drivers,
            drivers: Arc::new(Semaphore::new(MAX_DRIVERS)),
            lease: payments.lease,
            confirm_within: payments.confirm_within,
            retention: key_retention,
            database,
            homes,
            membership,
        }));
        commands.stage.drive(commands.membership.unless_a_copy(Recovery::new(commands.clone())));
        Ok(commands)
    }

    fn room_for_driver(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.drivers.clone().try_acquire_owned().map_err(|_| too_many())
    }

    /// `None` for a command that needs no driver. The last places are kept for those that need no provider.
    fn room_for_new(&self, command: &Command) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        if command.is_open()
            && command.order.payment_state() != PaymentState::None
            && self.drivers.available_permits() <= KEPT_FOR_UNPAID
        {
            return Err(too_many());
        }
        command.is_open().then(|| self.room_for_driver()).transpose()
    }
}

fn too_many() -> Refusal {
    Refusal::new(Reason::Overloaded, "too many commands are in progress at the home")
}

impl std::ops::Deref for Commands {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
