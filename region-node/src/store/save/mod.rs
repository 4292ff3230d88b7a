//! The one way that a command changes anything: its key's record, its order, its progress, its event and its timeline,
//! together. Many commands share one statement, and each is saved whole or not at all.

mod plain_orders;
mod rows;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use homeward_proto::{admin::Transition, levels};
use prost::Message;

use super::{Batched, Connection, Database, StoreError};
use crate::{domain::Command, metrics::METRICS};

pub(crate) struct Save {
    pub(crate) command: Arc<Command>,
    /// The timeline's next line.
    pub(crate) transition: Option<Transition>,
    /// If the command is open: how long until recovery may take it, and whether this node has it until then.
    pub(crate) due_in: Duration,
    pub(crate) is_leased: bool,
    /// If it rests: whether that is for the bank or the customer.
    pub(crate) is_waiting: bool,
    /// When to ask the provider about the order, although no event has come.
    pub(crate) check_time: Option<SystemTime>,
    pub(crate) key_retention: Duration,
    /// The database's level, or the order's if that is higher.
    pub(crate) level: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Saved,
    /// Someone else has changed the command or its order, or has used its key.
    Stale,
    /// The slot is not served here, or its row is being changed.
    Fenced,
}

impl Save {
    /// Not for an import, which has no event to tell its timeline's first step.
    fn makes_order_at_once(&self) -> bool {
        self.command.saved.order_version == 0 && !self.command.is_open() && self.command.event.is_some()
    }

    fn is_plain_order(&self) -> bool {
        self.makes_order_at_once() && self.command.progress.message.is_none()
    }

    /// An order that is made in one commit keeps its only step in its own row, without what its id and its event tell.
    fn origin(&self) -> Option<Vec<u8>> {
        let step = self.transition.as_ref().filter(|_| self.makes_order_at_once())?;
        let (actor, region, note) = (step.actor.clone(), step.region.clone(), step.note.clone());
        Some(match self.level {
            levels::FIRST => Transition { time: None, ..step.clone() }.encode_to_vec(),
            _ => Transition { actor, region, note, ..Transition::default() }.encode_to_vec(),
        })
    }
}

impl Batched for Save {
    type Output = Outcome;
    const NAME: &str = "command writer";

    fn tenant(&self) -> &str {
        &self.command.key.tenant
    }

    fn identity(&self) -> impl Ord {
        &self.command.key
    }

    fn bytes(&self) -> usize {
        self.command.order.encoded_len()
    }

    async fn run(database: &Database, batch: &[&Self]) -> Result<Vec<Outcome>, StoreError> {
        METRICS.batch_size.record(batch.len() as u64, &[]);
        let outcomes = save(&mut database.batch_connection().await?, batch).await;
        let outcomes = outcomes.inspect_err(|_| database.note_failed_write())?;
        if batch.iter().any(|save| save.command.event.is_some() || !save.command.earlier_events.is_empty()) {
            database.announce_events();
        }
        Ok(outcomes)
    }
}

/// Writes an order that needs new pages, and takes it back.
pub(crate) async fn rehearse(connection: &mut Connection) -> Result<(), StoreError> {
    let sql = "select save_plain_orders(
            array[slot], array[id], '{\"\"}', array[id::text], '{\"\"}', array[noise], '{\"\"}', '{\"\"}', '{0}', array[now()],
            '{\"\"}', '{\"\"}', '', 0
        )
        from (select slot, gen_random_uuid() as id from slots where phase = 'serving' limit 1) any_slot,
            (select string_agg(uuid_send(gen_random_uuid()), '') as noise from generate_series(1, 2048)) incompressible";
    connection.begin().await?;
    connection.query("set local lock_timeout = '500ms'", &[]).await?;
    connection.query(sql, &[]).await?;
    connection.roll_back().await
}

/// The batch must not be empty.
pub(crate) async fn save(connection: &mut Connection, batch: &[&Save]) -> Result<Vec<Outcome>, StoreError> {
    let refused = match batch.iter().all(|save| save.is_plain_order()) {
        true => plain_orders::save(connection, batch).await?,
        false => rows::save(connection, batch).await?,
    };
    let mut outcomes = vec![Outcome::Saved; batch.len()];
    for (name, outcome) in [("fenced", Outcome::Fenced), ("stale", Outcome::Stale)] {
        refused.get::<_, Vec<i32>>(name).into_iter().for_each(|number| outcomes[number as usize - 1] = outcome);
    }
    Ok(outcomes)
}
