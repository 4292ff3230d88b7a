//! Reads a wave's rows and sends them in numbered chunks. It holds one chunk at a time, however large a slot is.
//!
//! Rows are read in key order without a snapshot, while writes go on. Each write is in the change log, and a changed
//! key is sent again as a delete and, if it still has one, its present row.

use std::{collections::BTreeMap, mem, time::Duration};

use homeward_proto::{
    levels,
    peer::{Chunk, SlotState, TableRows},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Moves, ledger::numbers};
use crate::store::{
    self, Connection, StoreError,
    slot_tables::{Scope, SlotTable},
};

/// A chunk is sent once it has this much. With one more read it stays well below the 4 MiB of a peer message.
pub(super) const CHUNK_BYTES: usize = 512 << 10;
pub(super) const ROWS_PER_READ: usize = 1000;
const CHANGES_PER_READ: i64 = 500;
/// Catching up may take as long as the bulk copy did, or this if that is longer.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(10);
const CHUNK_WITHIN: Duration = Duration::from_secs(20);

/// Spreads the rows of all of a node's waves over time.
#[derive(Default)]
pub(super) struct Pace(Mutex<Option<Instant>>);

impl Pace {
    async fn wait_for(&self, rows: usize, per_second: u32) {
        if per_second > 0 {
            let now = Instant::now();
            let turn = {
                let mut next_turn = self.0.lock();
                let turn = next_turn.map_or(now, |next| next.max(now));
                *next_turn = Some(turn + Duration::from_secs(rows as u64) / per_second);
                turn
            };
            sleep_until(turn).await;
        }
    }
}

pub(super) struct Copy<'a> {
    moves: &'a Moves,
    tables: &'a [SlotTable],
    copying: &'a [SlotState],
    pace: &'a Pace,
    /// Zero for no limit.
    rows_per_second: u32,
    parts: Vec<TableRows>,
    bytes: usize,
    next_number: u32,
    pub(super) start: Instant,
}

impl<'a> Copy<'a> {
    pub(super) fn new(
        moves: &'a Moves,
        tables: &'a [SlotTable],
        copying: &'a [SlotState],
        pace: &'a Pace,
        rows_per_second: u32,
    ) -> Self {
        Self {
            moves,
            tables,
            copying,
            pace,
            rows_per_second,
            parts: Vec::new(),
            bytes: 0,
            next_number: 0,
            start: Instant::now(),
        }
    }

    pub(super) async fn send_bulk(&mut self) -> anyhow::Result<()> {
        let (start, slots) = (Instant::now(), numbers(self.copying));
        // A slot counts as a row, so that the rate also paces a cluster that is nearly empty.
        self.pace.wait_for(slots.len(), self.rows_per_second).await;
        for table in self.tables {
            let counts = table.count(&mut self.connection().await?, &slots, 1).await?;
            for (&slot, count) in slots.iter().zip(counts) {
                if count > 0 {
                    self.add_rows(table, Scope::Slot(slot)).await?;
                }
            }
        }
        // Unpaced, or the log could outgrow the copy. Only a drained log makes for a short freeze.
        self.rows_per_second = 0;
        let give_up = Instant::now() + start.elapsed().max(CATCH_UP_WITHIN);
        loop {
            let changes = self.add_changes().await?;
            if !self.parts.is_empty() {
                self.send(Chunk::default()).await?;
            }
            if changes < CHANGES_PER_READ as usize {
                return Ok(());
            }
            anyhow::ensure!(Instant::now() < give_up, "its rows change faster than they can be copied");
        }
    }

    /// Call only once the slots are frozen. Returns the target's rows, which are ready.
    pub(super) async fn send_last(mut self) -> anyhow::Result<Vec<SlotState>> {
        while self.add_changes().await? > 0 {}
        // Of the tables as they are now, so that one added by a migration meanwhile fails the check.
        let tables = store::slot_tables::all(&mut self.connection().await?).await?;
        let sums = store::slot_tables::sums(&mut self.connection().await?, &tables, &numbers(self.copying)).await?;
        // Read after the freeze, so that no row is of a later level.
        let level = store::membership::level(&mut self.connection().await?).await?;
        self.send(Chunk { sums, of_level: if level > levels::FIRST { level } else { 0 }, ..Chunk::default() }).await
    }

    async fn add_rows(&mut self, table: &SlotTable, scope: Scope<'_>) -> anyhow::Result<()> {
        let most =
            if self.rows_per_second == 0 { ROWS_PER_READ } else { ROWS_PER_READ.min(self.rows_per_second as usize) };
        let (mut after, mut max_rows) = (None, most);
        loop {
            let rows =
                table.read(&mut self.connection().await?, scope, after.as_deref(), (max_rows, CHUNK_BYTES)).await?;
            let is_last = rows.len() < max_rows && rows.iter().map(Vec::len).sum::<usize>() < CHUNK_BYTES;
            // Postgres prepares all the rows that are asked for, so ask for fewer when they are large.
            (after, max_rows) = (rows.last().cloned(), most.min(2 * rows.len()));
            self.add(table, Vec::new(), rows).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Takes a batch from the change log of each table, and says how many entries that was.
    async fn add_changes(&mut self) -> anyhow::Result<usize> {
        let (slots, mut taken) = (numbers(self.copying), 0);
        let changed = store::slot_tables::with_changes(&mut self.connection().await?, &slots).await?;
        for table in self.tables.iter().filter(|table| changed.contains(&table.name)) {
            let keys = table.take_changes(&mut self.connection().await?, &slots, CHANGES_PER_READ).await?;
            taken += keys.len();
            self.add(table, keys.clone(), Vec::new()).await?;
            self.add_rows(table, Scope::Keys(&keys)).await?;
        }
        Ok(taken)
    }

    async fn add(&mut self, table: &SlotTable, deleted: Vec<Vec<u8>>, inserted: Vec<Vec<u8>>) -> anyhow::Result<()> {
        self.pace.wait_for(inserted.len(), self.rows_per_second).await;
        self.bytes += deleted.iter().chain(&inserted).map(Vec::len).sum::<usize>();
        match self.parts.last_mut() {
            Some(last) if last.table == table.name && deleted.is_empty() => last.inserted.extend(inserted),
            _ => self.parts.push(TableRows { table: table.name.clone(), deleted, inserted }),
        }
        if self.bytes >= CHUNK_BYTES {
            self.send(Chunk::default()).await?;
        }
        Ok(())
    }

    /// `ending` has what only the last chunk says.
    async fn send(&mut self, ending: Chunk) -> anyhow::Result<Vec<SlotState>> {
        let epochs: BTreeMap<_, _> = self.copying.iter().map(|state| (state.slot, state.epoch)).collect();
        let chunk = Chunk { epochs, number: self.next_number, parts: mem::take(&mut self.parts), ..ending };
        (self.next_number, self.bytes) = (self.next_number + 1, 0);
        Ok(self.moves.send(&self.copying[0].target, chunk, self.start, CHUNK_WITHIN).await?.states)
    }

    async fn connection(&self) -> Result<Connection, StoreError> {
        self.moves.database.move_connection().await
    }
}
