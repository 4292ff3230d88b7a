//! Sharing what is scarce between those who want it, and noticing when this process is short of CPU.

mod fair_queue;
mod lane;
mod stalls;
mod starvation;

pub(crate) use self::starvation::{RunDelays, Verdict};
pub use self::{
    fair_queue::{FairQueue, Full, Party, Share},
    lane::Lane,
    stalls::{CpuWait, Stalls},
    starvation::timeout_while_running,
};
