//! Sends a wave's rows to its target in numbered chunks. One is on its way while the next fills.

use std::{mem, time::Duration};

use homeward_proto::peer::{Chunk, SlotState, TableRows};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Moves;

/// A chunk is sent once it has this much. With one more read it stays well below the 4 MiB of a peer message.
pub(super) const CHUNK_BYTES: usize = 512 << 10;
const CHUNK_WITHIN: Duration = Duration::from_secs(20);

pub(super) struct Chunks<'a> {
    moves: &'a Moves,
    copying: &'a [SlotState],
    /// Nothing that is sent was read before this.
    start: Instant,
    parts: Vec<TableRows>,
    bytes: usize,
    next_number: u32,
    on_its_way: Option<AbortOnDropHandle<anyhow::Result<Vec<SlotState>>>>,
}

impl<'a> Chunks<'a> {
    pub(super) fn new(moves: &'a Moves, copying: &'a [SlotState]) -> Self {
        Self { moves, copying, start: Instant::now(), parts: Vec::new(), bytes: 0, next_number: 0, on_its_way: None }
    }

    pub(super) async fn add(&mut self, rows: TableRows) -> anyhow::Result<()> {
        self.bytes += rows.deleted.iter().chain(&rows.inserted).map(Vec::len).sum::<usize>();
        match self.parts.last_mut() {
            Some(last) if last.table == rows.table && rows.deleted.is_empty() => last.inserted.extend(rows.inserted),
            _ => self.parts.push(rows),
        }
        if self.bytes >= CHUNK_BYTES {
            self.send(Chunk::default()).await?;
        }
        Ok(())
    }

    /// Sends off the rows so far, with what `rest` says, once the chunk before has arrived.
    pub(super) async fn send(&mut self, rest: Chunk) -> anyhow::Result<()> {
        self.arrival().await?;
        let epochs = self.copying.iter().map(|state| (state.slot, state.epoch)).collect();
        let chunk = Chunk { epochs, number: self.next_number, parts: mem::take(&mut self.parts), ..rest };
        (self.next_number, self.bytes) = (self.next_number + 1, 0);
        let (moves, target, start) = (self.moves.clone(), self.copying[0].target.clone(), self.start);
        let call = async move { Ok(moves.send(&target, chunk, start, CHUNK_WITHIN).await?.states) };
        self.on_its_way = Some(AbortOnDropHandle::new(tokio::spawn(call)));
        Ok(())
    }

    /// Waits for the chunk that is on its way, if one is, and returns the target's rows of the slots.
    pub(super) async fn arrival(&mut self) -> anyhow::Result<Vec<SlotState>> {
        match self.on_its_way.take() {
            Some(call) => call.await?,
            None => Ok(Vec::new()),
        }
    }
}
