//! Moving slots toward their wanted homes. `homeward_handoff` has the rules; this has the I/O.
//!
//! Everything is driven from the `slots` table, so a crash at any point leaves work that some worker finds:
//!
//! | Phase | Who acts |
//! | --- | --- |
//! | serving but wanted elsewhere, copying, frozen | `Sender`, on the one node that holds the lease |
//! | released, incoming, ready | `Settler`, which compares rows with the other side |
//! | cleaning | `Cleaner` |

mod chunks;
mod cleaner;
mod copy;
mod ledger;
mod loss;
mod lull;
mod merge;
mod pace;
mod plan;
mod problems;
mod receive;
mod report;
mod sender;
mod settler;
mod wave;

use std::{sync::Arc, time::Duration};

use homeward_client::Homes;
use homeward_proto::PeerCall;
use homeward_runtime::Stage;
use tokio::time::Instant;

use self::{cleaner::Cleaner, problems::Reporting, sender::Sender, settler::Settler};
use crate::{ownership::membership::Membership, store::Database};

/// Slots that change phase in one transaction. Each takes a lock, as in a batch of orders.
const MAX_SLOTS_AT_ONCE: usize = 256;
/// While a move is under way.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Moves {
    database: Database,
    homes: Homes,
    membership: Arc<Membership>,
    freeze_timeout: Duration,
    lull: lull::Lull,
}

impl Moves {
    pub(crate) fn start(
        database: Database,
        homes: Homes,
        membership: Arc<Membership>,
        freeze_timeout: Duration,
        stage: &Stage,
    ) -> Self {
        let moves = Self { database, homes, membership, freeze_timeout, lull: Default::default() };
        stage.drive(moves.membership.unless_a_copy(Reporting::new(Sender::new(moves.clone()), &moves.database)));
        stage.drive(moves.membership.unless_a_copy(Reporting::new(Settler::new(moves.clone()), &moves.database)));
        stage.drive(Reporting::new(Cleaner(moves.clone()), &moves.database));
        moves
    }

    /// Sends a move's message, which rests on what was read since `start`.
    async fn send<C: PeerCall>(
        &self,
        region: &str,
        message: C,
        start: Instant,
        within: Duration,
    ) -> anyhow::Result<C::Success> {
        self.database.await_replication(start.into_std()).await?;
        Ok(self.homes.call_region(region, message, Instant::now() + within).await?)
    }
}
