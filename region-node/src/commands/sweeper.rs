//! Compacts expired keys and claims to tombstones. It only saves space: a key answers `KEY_EXPIRED` swept or not.

use std::{sync::Arc, time::Duration};

use homeward_runtime::{Pass, Worker};

use crate::{
    ownership::membership::Membership,
    store::{self, Database, Head},
};

/// Each key may take a slot lock, so this is no larger than a batch of orders.
const KEYS_PER_PASS: i64 = 256;
const LONGEST_REST: Duration = Duration::from_secs(10);

pub(super) struct Sweeper {
    database: Database,
    membership: Arc<Membership>,
    rest: Duration,
    next_key: Head,
    next_claim: Head,
}

impl Sweeper {
    pub(super) fn new(database: Database, membership: Arc<Membership>, retention: Duration) -> Self {
        Self {
            database,
            membership,
            rest: (retention / 2).min(LONGEST_REST),
            next_key: Head::default(),
            next_claim: Head::default(),
        }
    }
}

impl Worker for Sweeper {
    const NAME: &str = "key sweeper";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        if !self.membership.has_writable_slots() {
            return Ok(Pass::IdleFor(self.rest));
        }
        let mut connection = self.database.connection().await?;
        let keys = store::keys::sweep(&mut connection, &mut self.next_key, KEYS_PER_PASS).await?;
        let claims = store::claims::sweep(&mut connection, &mut self.next_claim, KEYS_PER_PASS).await?;
        Ok(if keys.max(claims) > KEYS_PER_PASS / 2 { Pass::MoreWaiting } else { Pass::IdleFor(self.rest) })
    }
}
