use std::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

#[derive(Clone, Debug)]
pub struct LoadOptions {
    pub tenant: String,
    /// `None` runs until cancelled.
    pub duration: Option<Duration>,
    /// Callers, each with one order in flight at most.
    pub concurrency: NonZeroU16,
    /// New orders a second. With `None`, a caller starts its next order as soon as it can.
    pub rate: Option<NonZeroU32>,
    /// Mix in races, lost answers, early deadlines, changed payloads, late replays and reads.
    pub retries: bool,
    /// After each new order, send this many earlier keys again.
    pub replays: u16,
    /// Never retry, so that the rate is all that the cluster is offered.
    pub once: bool,
    /// Create orders by HTTP and JSON.
    pub http: bool,
    /// Take keys from `MintKeys`.
    pub mint: bool,
    /// The share of orders that are paid for, from 0 to 1.
    pub payments: f64,
    /// The share of paid orders that are only authorised at first.
    pub holds: f64,
    /// The share of paid orders whose customer must pass 3-D Secure, on the simulator's page.
    pub challenges: f64,
    /// The share of paid orders that get partial refunds, which race each other.
    pub refunds: f64,
    /// The share of orders that have a client reference.
    pub references: f64,
    /// The share of orders that are then shipped and delivered, or cancelled.
    pub changes: f64,
    /// No card is declined, no reference is contested, and no order is cancelled.
    pub whole_life: bool,
    /// Subscribe the cluster's sample consumer, and audit what it gets.
    pub events: bool,
    /// Fixes what is done with the first key, the second, and so on. The keys themselves are new in every run.
    pub seed: u64,
}
