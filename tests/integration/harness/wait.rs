use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// Only a failing test waits this long, so it can allow for a very busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// A look may start a process or survey every slot, and so slow all tests. So it is followed by twice its own time.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Waits until `holds` is true. `what` completes "timed out waiting until ...".
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        let (mut pause, mut look) = (FIRST_PAUSE, Instant::now());
        while !holds().await {
            sleep(pause.max(LONGEST_REST.min(2 * look.elapsed()))).await;
            (pause, look) = (LONGEST_PAUSE.min(pause * 5 / 4), Instant::now());
        }
    };
    assert!(timeout(PATIENCE, poll).await.is_ok(), "timed out waiting until {what}");
}
