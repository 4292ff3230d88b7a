//! A node's connections. Each kind of work has its own pool, so that commands, reads, listings, moves, events and
//! replays cannot starve each other, or make the database look dead.

use std::{sync::Arc, time::Duration};

use deadpool::{Runtime, Status};

use super::{
    primary::{Connector, Primary},
    session::Settings,
};

pub(super) const GENERAL_CONNECTIONS: usize = 4;
pub(super) const LISTING_CONNECTIONS: usize = 3;
pub(super) const COMMAND_CONNECTIONS: usize = 2;
/// These two are in the pool of batches, beside one for each lane.
const REFERENCE_CONNECTIONS: usize = 1;
pub(super) const LONE_WRITE_CONNECTIONS: usize = 2;
const MOVE_CONNECTIONS: usize = 4;
const RELAY_CONNECTIONS: usize = 2;
const LETTER_CONNECTIONS: usize = 2;
/// The most that a node opens with the default of two write lanes: its pools, the monitor's and the barrier's, and two
/// to look for the primary, to migrate or to build an index.
pub(crate) const CONNECTIONS_PER_NODE: usize = 2
    + (GENERAL_CONNECTIONS
        + LISTING_CONNECTIONS
        + COMMAND_CONNECTIONS
        + REFERENCE_CONNECTIONS
        + LONE_WRITE_CONNECTIONS)
    + (MOVE_CONNECTIONS + RELAY_CONNECTIONS + LETTER_CONNECTIONS)
    + 2
    + 2;
const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// The monitor also checks for a pooler, and commits.
pub(super) const SEARCH_WITHIN: Duration = Duration::from_secs(3);
pub(super) const BORROW_WITHIN: Duration = Duration::from_secs(2);

/// Short, because a whole batch waits for one held key. The batch's plan does not depend on its values.
const BATCH_SESSION: Settings<'_> = &[("lock_timeout", "100ms"), ("plan_cache_mode", "force_generic_plan")];
/// Planning would cost a statement as much as running it. A bitmap scan would read a whole queue to take its head.
const COMMAND_SESSION: Settings<'_> =
    &[("lock_timeout", "1s"), ("plan_cache_mode", "force_generic_plan"), ("enable_bitmapscan", "off")];
/// A plan takes every slot to be of average size. A bitmap scan would read and sort all of a large one for each page.
const MOVE_SESSION: Settings<'_> = &[("lock_timeout", "1s"), ("enable_bitmapscan", "off")];
const GENERAL_SESSION: Settings<'_> = &[("lock_timeout", "1s")];

pub(super) type Pool = deadpool::managed::Pool<Connector>;

pub(super) struct Pools {
    pub(super) batches: Pool,
    pub(super) general: Pool,
    pub(super) listings: Pool,
    pub(super) commands: Pool,
    pub(super) moves: Pool,
    pub(super) relay: Pool,
    pub(super) letters: Pool,
    pub(super) monitor: Pool,
    pub(super) barrier: Pool,
}

impl Pools {
    pub(super) fn new(primary: &Arc<Primary>, write_lanes: usize) -> anyhow::Result<Self> {
        let pool = |size, settings, is_monitor| {
            Pool::builder(Connector { primary: primary.clone(), settings, is_monitor })
                .max_size(size)
                .runtime(Runtime::Tokio1)
                .create_timeout(Some(if is_monitor { SEARCH_WITHIN } else { CONNECT_WITHIN }))
                .wait_timeout(Some(BORROW_WITHIN))
                .build()
        };
        let checked = |size, settings| pool(size, settings, false);
        Ok(Self {
            batches: checked(write_lanes + REFERENCE_CONNECTIONS + LONE_WRITE_CONNECTIONS, BATCH_SESSION)?,
            general: checked(GENERAL_CONNECTIONS, GENERAL_SESSION)?,
            listings: checked(LISTING_CONNECTIONS, GENERAL_SESSION)?,
            commands: checked(COMMAND_CONNECTIONS, COMMAND_SESSION)?,
            moves: checked(MOVE_CONNECTIONS, MOVE_SESSION)?,
            relay: checked(RELAY_CONNECTIONS, COMMAND_SESSION)?,
            letters: checked(LETTER_CONNECTIONS, GENERAL_SESSION)?,
            barrier: checked(1, GENERAL_SESSION)?,
            monitor: pool(1, GENERAL_SESSION, true)?,
        })
    }

    pub(super) fn statuses(&self) -> [(&'static str, Status); 7] {
        [
            ("batches", self.batches.status()),
            ("general", self.general.status()),
            ("listings", self.listings.status()),
            ("commands", self.commands.status()),
            ("moves", self.moves.status()),
            ("relay", self.relay.status()),
            ("letters", self.letters.status()),
        ]
    }
}
