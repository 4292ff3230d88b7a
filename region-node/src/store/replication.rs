//! Making sure that what a node has read will outlive a failover.
//!
//! A primary can show a row that no standby has yet, and a deposed primary still answers reads. So before it answers from
//! a read, the node makes a small write and waits for a standby to confirm it. One such write serves every caller that was
//! waiting when it began.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Mutex, time::timeout};

use super::{Connection, StoreError, pools::Pool, primary::Primary, standbys};

const STANDBY_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Barrier {
    primary: Arc<Primary>,
    pool: Pool,
    /// When the last write began, and how it ended.
    last: Mutex<(Instant, Result<(), StoreError>)>,
}

impl Barrier {
    pub(super) fn new(primary: Arc<Primary>, pool: Pool) -> Self {
        Self { primary, pool, last: Mutex::new((Instant::now(), Ok(()))) }
    }

    pub(super) async fn pass(&self, start: Instant) -> Result<(), StoreError> {
        if self.primary.is_synchronous() == Some(false) {
            return self.primary.check_unchanged_since(start);
        }
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if last.0 <= asked {
            let commit = async {
                standbys::await_acknowledgement(&mut Connection::new(self.pool.get().await?, self.primary.clone()))
                    .await
            };
            let silent = |_| StoreError::Unavailable("no standby has acknowledged a commit in time".to_owned());
            *last = (Instant::now(), timeout(STANDBY_WITHIN, commit).await.map_err(silent).flatten());
        }
        last.1.clone()?;
        self.primary.check_unchanged_since(start)
    }
}
