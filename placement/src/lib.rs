//! Where things live. Everything has a slot, and a slot has one home region.
//!
//! Nothing here does I/O. The slot function and the layout of an id are part of the stored format.

mod id;
mod ownership;
mod rendezvous;
mod slot;

pub use id::{AttemptId, AuditId, ErasureId, Id, IdKind, InvalidId, InvalidOrderId, LetterId, OrderId, ReplayId};
pub use ownership::OwnershipMap;
pub use rendezvous::{PlacementError, place};
pub use slot::Slot;
