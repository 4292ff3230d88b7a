//! Copies a wave's rows to its target, and has each one checked there.
//!
//! Rows are read in key order without a snapshot, while writes go on. Each write is in the change log, and a changed
//! key is sent again as a delete and, if it still has one, its present row.
//!
//! A second pass then compares the two ends, range by range. A check leaves out the keys that wait in the log, and each
//! batch of changes has a check of its own. So the freeze has only the last changes to send and to check.

use std::{
    iter, mem,
    time::{Duration, SystemTime},
};

use anyhow::{bail, ensure};
use homeward_proto::{
    levels,
    peer::{Chunk, RowCheck, RowRange, SlotState, TableRows, Topology},
};
use tokio::time::Instant;

use super::{
    Moves,
    chunks::{CHUNK_BYTES, Chunks},
    ledger::numbers,
    pace::Pace,
};
use crate::store::{
    self, Connection, StoreError,
    slot_tables::{Scope, SlotTable},
};

pub(super) const ROWS_PER_READ: usize = 1000;
const CHANGES_PER_READ: usize = 500;
/// About how much one check covers.
const RANGE_BYTES: usize = 4 << 20;
/// Catching up may take as long as the copy has so far, or this if that is longer.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(10);
/// The changed keys that one check may name, so that it fits into a message.
const MOST_LEFT_OUT: usize = 4 * CHANGES_PER_READ;
const TRIES_PER_RANGE: usize = 5;
const CHANGES_TOO_FAST: &str = "its rows change faster than they can be copied";

/// What the first pass has learnt of a table, for the second to divide it by.
#[derive(Default)]
struct Layout {
    /// Slots that one check covers together.
    groups: Vec<Vec<i16>>,
    /// The other slots, each with the number of rows in each of its ranges.
    large: Vec<(i16, Vec<i64>)>,
}

pub(super) struct Copy<'a> {
    moves: &'a Moves,
    tables: &'a [SlotTable],
    copying: &'a [SlotState],
    pace: &'a Pace,
    /// Zero for no limit.
    rows_per_second: u32,
    /// Release 1 knows only one check: of whole slots, inside the freeze.
    is_checked_at_the_end: bool,
    /// To other waves' freezes.
    gives_way: bool,
    chunks: Chunks<'a>,
    server_start_time: Option<SystemTime>,
    pub(super) start: Instant,
}

impl<'a> Copy<'a> {
    pub(super) fn new(
        moves: &'a Moves,
        topology: &Topology,
        tables: &'a [SlotTable],
        copying: &'a [SlotState],
        pace: &'a Pace,
    ) -> Self {
        Self {
            moves,
            tables,
            copying,
            pace,
            rows_per_second: topology.move_rate,
            is_checked_at_the_end: topology.level <= levels::FIRST,
            gives_way: true,
            chunks: Chunks::new(moves, copying),
            server_start_time: None,
            start: Instant::now(),
        }
    }

    pub(super) async fn send_bulk(&mut self) -> anyhow::Result<()> {
        self.server_start_time = Some(store::membership::server_start_time(&mut self.connection().await?).await?);
        // A slot counts as a row, so that the rate also paces a cluster that is nearly empty.
        self.pace.wait_for(self.copying.len(), self.rows_per_second).await;
        let mut layouts = Vec::new();
        for table in self.tables {
            layouts.push(self.add_table(table).await?);
        }
        // Unpaced, or the log could outgrow the copy.
        self.rows_per_second = 0;
        if !self.is_checked_at_the_end {
            self.check_bulk(layouts).await?;
        }
        self.catch_up().await?;
        self.chunks.arrival().await.map(drop)
    }

    /// Only a drained log, and two ends with nothing else to do, make for a short freeze. Keep the result until it ends.
    pub(super) async fn prepare_freeze(&mut self) -> anyhow::Result<impl Sized + use<>> {
        self.gives_way = false;
        let lull = self.moves.lull.begin().await;
        self.chunks.send(Chunk { freeze_follows: !self.is_checked_at_the_end, ..Chunk::default() }).await?;
        self.chunks.arrival().await?;
        self.catch_up().await?;
        self.chunks.arrival().await.map(|_| lull)
    }

    /// Call only once the slots are frozen. Returns the target's rows, which are ready.
    pub(super) async fn send_last(mut self) -> anyhow::Result<Vec<SlotState>> {
        let checks = loop {
            match self.add_changes().await? {
                (CHANGES_PER_READ, checks) => self.chunks.send(Chunk { checks, ..Chunk::default() }).await?,
                (_, checks) => break checks,
            }
        };
        let mut last = Chunk { checks, ..Chunk::default() };
        let mut connection = self.connection().await?;
        // A standby may lack writes that were copied, and their entries in the log.
        let server_start_time = store::membership::server_start_time(&mut connection).await?;
        ensure!(self.server_start_time == Some(server_start_time), "its database restarted or failed over meanwhile");
        let tables = store::slot_tables::all(&mut connection).await?;
        let is_same = store::slot_tables::schema(&tables) == store::slot_tables::schema(self.tables);
        ensure!(is_same, "its database's schema changed meanwhile");
        if self.is_checked_at_the_end {
            last.sums = store::checksums::of_whole_slots(&mut connection, &tables, &numbers(self.copying)).await?;
        } else {
            last.is_last = true;
        }
        // Read after the freeze, so that no row is of a later level.
        let level = store::membership::level(&mut connection).await?;
        last.of_level = if level > levels::FIRST { level } else { 0 };
        drop(connection);
        self.chunks.send(last).await?;
        self.chunks.arrival().await
    }

    async fn add_table(&mut self, table: &SlotTable) -> anyhow::Result<Layout> {
        let slots = numbers(self.copying);
        let counts = table.count(&mut self.connection().await?, &slots, 1).await?;
        let (mut layout, mut group, mut group_bytes) = (Layout::default(), Vec::new(), 0);
        for (slot, count) in slots.into_iter().zip(counts) {
            let (ranges, bytes_after) =
                if count > 0 { self.add_rows(table, Scope::Slot(slot)).await? } else { Default::default() };
            if !ranges.is_empty() {
                layout.large.push((slot, ranges));
                continue;
            }
            group.push(slot);
            group_bytes += bytes_after;
            if group_bytes >= RANGE_BYTES {
                layout.groups.push(mem::take(&mut group));
                group_bytes = 0;
            }
        }
        layout.groups.extend((!group.is_empty()).then_some(group));
        Ok(layout)
    }

    /// Returns the number of rows in each full range, and the bytes after the last.
    async fn add_rows(&mut self, table: &SlotTable, scope: Scope<'_>) -> anyhow::Result<(Vec<i64>, usize)> {
        let most =
            if self.rows_per_second == 0 { ROWS_PER_READ } else { ROWS_PER_READ.min(self.rows_per_second as usize) };
        let (mut after, mut max_rows) = (None, most);
        let (mut ranges, mut range_rows, mut range_bytes) = (Vec::new(), 0, 0);
        loop {
            let rows =
                table.read(&mut self.connection().await?, scope, after.as_deref(), (max_rows, CHUNK_BYTES)).await?;
            let bytes = rows.iter().map(Vec::len).sum::<usize>();
            let is_last = rows.len() < max_rows && bytes < CHUNK_BYTES;
            // Postgres prepares all the rows that are asked for, so ask for fewer when they are large.
            (after, max_rows) = (rows.last().cloned(), most.min(2 * rows.len()));
            (range_rows, range_bytes) = (range_rows + rows.len() as i64, range_bytes + bytes);
            if range_bytes >= RANGE_BYTES {
                ranges.push(range_rows);
                (range_rows, range_bytes) = (0, 0);
            }
            self.pace.wait_for(rows.len(), self.rows_per_second).await;
            self.chunks.add(TableRows { table: table.name.clone(), deleted: Vec::new(), inserted: rows }).await?;
            if is_last {
                return Ok((ranges, range_bytes));
            }
        }
    }

    /// The log is drained before each check, so that few keys have to be left out of it.
    async fn check_bulk(&mut self, layouts: Vec<Layout>) -> anyhow::Result<()> {
        for (table, layout) in self.tables.iter().zip(layouts) {
            for group in layout.groups {
                self.check_range(table, &group, Vec::new(), i64::MAX).await?;
            }
            for (slot, ranges) in layout.large {
                let (mut after, last) = (Vec::new(), ranges[ranges.len() - 1]);
                for max_rows in ranges.into_iter().chain(iter::repeat(last)) {
                    let Some(last_row) = self.check_range(table, &[slot], after, max_rows).await? else { break };
                    after = last_row;
                }
            }
        }
        Ok(())
    }

    /// Returns the range's last row, if it is full and more may follow.
    async fn check_range(
        &mut self,
        table: &SlotTable,
        slots: &[i16],
        after: Vec<u8>,
        max_rows: i64,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let range = RowRange { slots: slots.iter().map(|&slot| slot as u32).collect(), after, max_rows };
        for _ in 0..TRIES_PER_RANGE {
            self.catch_up().await?;
            let mut check = RowCheck { range: Some(range.clone()), ..RowCheck::default() };
            let last_row = store::checksums::fill_in(&mut self.connection().await?, table, &mut check).await?;
            if check.changed.len() <= MOST_LEFT_OUT {
                let is_full = check.sum.as_ref().is_some_and(|sum| sum.rows == max_rows);
                self.chunks.send(Chunk { checks: vec![check], ..Chunk::default() }).await?;
                return Ok(last_row.filter(|_| is_full));
            }
        }
        bail!(CHANGES_TOO_FAST)
    }

    async fn catch_up(&mut self) -> anyhow::Result<()> {
        let give_up = Instant::now() + self.start.elapsed().max(CATCH_UP_WITHIN);
        loop {
            let (changes, checks) = self.add_changes().await?;
            if changes > 0 {
                self.chunks.send(Chunk { checks, ..Chunk::default() }).await?;
            }
            if changes < CHANGES_PER_READ {
                return Ok(());
            }
            ensure!(Instant::now() < give_up, CHANGES_TOO_FAST);
        }
    }

    /// Takes a batch from the change log. Returns its length, and checks that must be sent before any other row is.
    async fn add_changes(&mut self) -> anyhow::Result<(usize, Vec<RowCheck>)> {
        let mut changed =
            store::slot_changes::take(&mut self.connection().await?, self.tables, self.copying, CHANGES_PER_READ)
                .await?;
        let (changes, mut checks) = (changed.values().map(Vec::len).sum(), Vec::new());
        for table in self.tables {
            let Some(keys) = changed.remove(&table.name) else { continue };
            self.chunks.add(TableRows { table: table.name.clone(), deleted: keys.clone(), inserted: vec![] }).await?;
            self.add_rows(table, Scope::Keys(&keys)).await?;
            if !self.is_checked_at_the_end {
                let slots = self.copying.iter().map(|state| state.slot).collect();
                let range = Some(RowRange { slots, ..RowRange::default() });
                let mut check = RowCheck { keys, range, ..RowCheck::default() };
                store::checksums::fill_in(&mut self.connection().await?, table, &mut check).await?;
                checks.push(check);
            }
        }
        Ok((changes, checks))
    }

    async fn connection(&self) -> Result<Connection, StoreError> {
        if self.gives_way {
            drop(self.moves.lull.bulk_step().await);
        }
        self.moves.database.move_connection().await
    }
}
