//! What this server last heard of each region's history, and what others say that they have heard of its own.
//!
//! All of it comes in answers from the regions' configured addresses. A copy of a database can call anyone, but nobody
//! calls a copy.

use std::{collections::BTreeMap, mem};

use homeward_proto::peer::{Mark, Marks, Sender, Testimony};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Witness(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    marks: Marks,
    /// This server's region, once it has recalled what that region had stored.
    speaks_for: String,
    own_mark: Option<Mark>,
    /// About this node's region, by the address that gave it.
    fetched: BTreeMap<String, Testimony>,
}

impl Witness {
    /// For a node, whose database keeps the marks across restarts. They replace what was heard without them.
    pub fn recall(&self, region: &str, mut stored: Marks) {
        // A database is no witness of itself, and a copy's marks of itself were never the region's.
        stored.marks.remove(region);
        let mut memory = self.0.lock();
        memory.marks.marks.extend(stored.marks);
        region.clone_into(&mut memory.speaks_for);
    }

    pub fn has_recalled(&self) -> bool {
        !self.0.lock().speaks_for.is_empty()
    }

    pub fn marks(&self) -> Marks {
        self.0.lock().marks.clone()
    }

    /// The mark that this node has last written to its database.
    pub fn own_mark(&self) -> Option<Mark> {
        self.0.lock().own_mark.clone()
    }

    pub fn set_own_mark(&self, mark: Mark) {
        self.0.lock().own_mark = Some(mark);
    }

    pub fn testimony(&self, region: &str) -> Testimony {
        let memory = self.0.lock();
        Testimony { mark: memory.marks.marks.get(region).cloned(), witness: memory.speaks_for.clone() }
    }

    /// What the nodes that this one probes have said of its region since the last call.
    pub fn take_fetched(&self) -> Vec<Testimony> {
        mem::take(&mut self.0.lock().fetched).into_values().collect()
    }

    pub(crate) fn keep_fetched(&self, address: &str, testimony: Testimony) {
        self.0.lock().fetched.insert(address.to_owned(), testimony);
    }

    pub(crate) fn as_sender(&self) -> Sender {
        let memory = self.0.lock();
        Sender { region: memory.speaks_for.clone(), mark: memory.own_mark.clone() }
    }

    /// `given` is the testimony that the probe carried. A probe with an outdated one was not checked against the stored
    /// marks, so its `mark` is not recorded.
    pub(crate) fn note(&self, region: &str, given: &Testimony, mark: Mark) {
        let mut memory = self.0.lock();
        if memory.speaks_for == given.witness {
            memory.marks.marks.insert(region.to_owned(), mark);
        }
    }
}
