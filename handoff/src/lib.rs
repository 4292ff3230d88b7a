//! How a slot changes home: short of a loss or a repair, every change of a slot's row is one `step`, under its exclusive lock.
//!
//! ```text
//! source  serving(e) -> copying(m = e+1) -> frozen(m) -> released(m) -> cleaning -> elsewhere
//!                            '-- abort --------'-> serving(m+1)
//! target  elsewhere -> incoming(m) -> ready(m) -> serving(m)
//!                          '-- source served above m --'-> cleaning -> elsewhere
//! ```
//!
//! An epoch is never used twice, so a late or repeated message matches nothing. `model` checks this exhaustively.

#[cfg(test)]
mod model;

use homeward_proto::peer::{Phase, SlotState};

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The source starts a move.
    Start { target: &'a str },
    /// The source closes the slot to writes, to send the last changes.
    Freeze { epoch: u64 },
    /// The source gives up a move.
    Abort { epoch: u64 },
    /// The target is asked to take in a copy by a source with this row.
    Begin(&'a SlotState),
    /// The target applies a chunk. It checks its copy with the last one.
    Chunk { epoch: u64, number: u32, last: bool },
    /// Another region has had this row.
    Heard(&'a SlotState),
    /// The target's source has left the cluster, and will never say that it aborted.
    SourceRemoved { epoch: u64 },
    /// The last row of an old copy is deleted.
    Cleaned,
}

/// The slot's next row, or `None` if the event does not apply and must have no effect.
pub fn step(own: &SlotState, event: Event<'_>) -> Option<SlotState> {
    use Phase::{Cleaning, Copying, Elsewhere, Frozen, Incoming, Ready, Released, Serving};

    let moving = |phase: Phase| SlotState { phase: phase.into(), ..own.clone() };
    let settled = |phase: Phase, epoch: u64, owner: &str| SlotState {
        slot: own.slot,
        epoch,
        phase: phase.into(),
        owner: owner.to_owned(),
        ..SlotState::default()
    };
    let is_this_move = |other: &SlotState, phase| other.phase() == phase && other.epoch == own.epoch;
    let clean_up_after = |other: &SlotState| settled(Cleaning, other.last_served(), &other.owner);

    Some(match (own.phase(), event) {
        (Serving, Event::Start { target }) => {
            SlotState { epoch: own.epoch + 1, target: target.to_owned(), ..moving(Copying) }
        }
        (Copying, Event::Freeze { epoch }) if epoch == own.epoch => moving(Frozen),
        (Copying | Frozen, Event::Abort { epoch }) if epoch == own.epoch => settled(Serving, epoch + 1, &own.owner),
        // There is no way back from here.
        (Frozen, Event::Heard(target)) if is_this_move(target, Ready) => moving(Released),
        (Released, Event::Heard(other)) if other.last_served() >= own.epoch => clean_up_after(other),

        (Elsewhere, Event::Begin(source)) if source.epoch > own.epoch => {
            SlotState { phase: Incoming.into(), next_chunk: 0, ..source.clone() }
        }
        (Incoming, Event::Chunk { epoch, number, last }) if epoch == own.epoch && number == own.next_chunk => {
            if last {
                SlotState { next_chunk: 0, ..moving(Ready) }
            } else {
                SlotState { next_chunk: number + 1, ..own.clone() }
            }
        }
        (Ready, Event::Heard(source)) if is_this_move(source, Released) => settled(Serving, own.epoch, &own.target),
        // Nobody serves above this move's epoch unless its source aborted.
        (Incoming | Ready, Event::Heard(other)) if other.last_served() > own.epoch => clean_up_after(other),
        // Not from `Ready`: there the source may have released.
        (Incoming, Event::SourceRemoved { epoch }) if epoch == own.epoch => settled(Cleaning, epoch, ""),

        (Cleaning, Event::Cleaned) => moving(Elsewhere),
        _ => return None,
    })
}
