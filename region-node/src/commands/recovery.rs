//! Goes on with commands whose node has died, or whose rest is over. A driver asks the provider before it acts.

use std::time::Duration;

use homeward_runtime::{Pass, Worker, until_next_tick};
use tokio::time::Instant;

use super::{Commands, MAX_DRIVERS, driver::Driver};
use crate::{
    metrics::{METRICS, next_count},
    store::{self, Head},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const COMMANDS_PER_PASS: usize = 64;
/// Recovery starts no more while this many drivers run, so that a backlog leaves room for new orders.
const YIELD_AT: u32 = MAX_DRIVERS / 2;
/// A command that is still processing after this long counts as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Recovery {
    commands: Commands,
    next_count: Instant,
    head: Head,
}

impl Recovery {
    pub(super) fn new(commands: Commands) -> Self {
        Self { commands, next_count: Instant::now(), head: Head::default() }
    }
}

impl Worker for Recovery {
    const NAME: &str = "recovery";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let commands = &self.commands;
        if commands.membership.check_ready().is_err() {
            return Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY)));
        }
        let mut connection = commands.database.command_connection().await?;
        if Instant::now() >= self.next_count {
            let (start, backlog) = (Instant::now(), store::commands::backlog(&mut connection, STUCK_AFTER).await);
            self.next_count = next_count(start);
            let backlog = backlog?;
            METRICS.stuck_commands.record(backlog.stuck, &[]);
            METRICS.unknown_outcomes.record(backlog.unknown, &[]);
            METRICS.oldest_unknown.record(backlog.oldest_unknown.as_secs_f64(), &[]);
        }
        if commands.drivers.in_use() > YIELD_AT || !commands.membership.has_writable_slots() {
            return Ok(Pass::IdleFor(until_next_tick(LOOK_EVERY)));
        }
        let due = store::commands::take_due(&mut connection, &mut self.head, COMMANDS_PER_PASS as i64, commands.lease)
            .await?;
        let pass =
            if due.len() == COMMANDS_PER_PASS { Pass::MoreWaiting } else { Pass::IdleFor(until_next_tick(LOOK_EVERY)) };
        for taken in due {
            METRICS.recoveries.add(1, &[]);
            drop(Driver::new(commands, taken, "recovery").resume(commands.room_for_driver("", true, 1)?));
        }
        Ok(pass)
    }
}
