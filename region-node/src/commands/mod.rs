//! Commands that change an order, or that have steps outside the database.
//!
//! Such a command first commits `processing`, a lease and its frozen request. A `Driver` then takes its steps, in a
//! task of its own, and saves after each. Whatever dies, the record says how far it came, and `Recovery` goes on.

mod abandon;
mod driver;
mod listing;
mod messages;
mod pay;
mod reconcile;
mod recovery;
mod reference;
mod refund;
mod requests;
mod wish;

use std::{sync::Arc, time::Duration};

use homeward_client::Homes;
use homeward_proto::{Reason, Refusal, v1::PaymentState};
use homeward_runtime::Stage;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::requests::Asker;
use crate::{domain::Command, membership::Membership, provider::Provider, settings::PaymentSettings, store::Database};

/// Commands that one node drives at once. Each is a task and an order in memory, and holds no connection while it waits.
const MAX_DRIVERS: usize = 4096;
const KEPT_FOR_UNPAID: usize = 1024;

#[derive(Clone)]
pub(crate) struct Commands(Arc<Shared>);

pub(crate) struct Shared {
    database: Database,
    homes: Homes,
    provider: Option<Provider>,
    stage: Stage,
    drivers: Arc<Semaphore>,
    lease: Duration,
    confirm_within: Duration,
    retention: Duration,
}

impl Commands {
    pub(crate) fn start(
        settings: &PaymentSettings,
        retention: Duration,
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        stage: Stage,
    ) -> anyhow::Result<Self> {
        let (provider, drivers) = (Provider::new(settings)?, Arc::new(Semaphore::new(MAX_DRIVERS)));
        let PaymentSettings { lease, confirm_within, .. } = *settings;
        let commands =
            Self(Arc::new(Shared { database, homes, provider, stage, drivers, lease, confirm_within, retention }));
        commands.stage.drive(membership.unless_a_copy(recovery::Recovery::new(commands.clone(), membership.clone())));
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
