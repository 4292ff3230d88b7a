//! Clearing the way for a freeze. Its many short steps would each wait behind a long one of another wave.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// Nothing but speed rests on a lull, so nobody waits long for one, or during one.
const LONGEST_WAIT: Duration = Duration::from_millis(300);

#[derive(Clone, Default)]
pub(super) struct Lull {
    steps: Arc<RwLock<()>>,
    /// For each wave that another region is freezing, by its first slot.
    for_sources: Arc<Mutex<BTreeMap<u32, AbortOnDropHandle<()>>>>,
}

impl Lull {
    /// Hold it for one step of copying or cleaning.
    pub(super) async fn bulk_step(&self) -> Option<OwnedRwLockReadGuard<()>> {
        timeout(LONGEST_WAIT, self.steps.clone().read_owned()).await.ok()
    }

    pub(super) async fn begin(&self) -> Option<OwnedRwLockWriteGuard<()>> {
        timeout(LONGEST_WAIT, self.steps.clone().write_owned()).await.ok()
    }

    /// At the target of a slot that is about to be frozen.
    pub(super) async fn begin_for(&self, slot: u32) {
        let lull = self.begin().await;
        let hold = tokio::spawn(async move {
            sleep(LONGEST_WAIT).await;
            drop(lull);
        });
        self.for_sources.lock().insert(slot, AbortOnDropHandle::new(hold));
    }

    pub(super) fn is_for(&self, is_meant: impl Fn(u32) -> bool) -> bool {
        self.for_sources.lock().keys().any(|&slot| is_meant(slot))
    }

    pub(super) fn end_for(&self, is_meant: impl Fn(u32) -> bool) {
        self.for_sources.lock().retain(|&slot, _| !is_meant(slot));
    }
}
