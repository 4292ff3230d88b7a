use std::time::Duration;

use tokio::time::{Instant, sleep};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Repeats `attempt` while it gives `Ok(Err(why_not_yet))`, and gives the last of those once `limit` has passed.
/// An outer error is one that waiting cannot mend, and ends the wait at once.
pub(crate) async fn wait_for<T, NotYet, Attempt>(
    limit: Duration,
    mut attempt: impl FnMut() -> Attempt,
) -> anyhow::Result<Result<T, NotYet>>
where
    Attempt: Future<Output = anyhow::Result<Result<T, NotYet>>>,
{
    let deadline = Instant::now() + limit;
    loop {
        let start = Instant::now();
        let outcome = attempt().await?;
        if outcome.is_ok() || Instant::now() >= deadline {
            return Ok(outcome);
        }
        // A costly attempt would otherwise take the processor from what it waits for.
        sleep((2 * start.elapsed()).clamp(POLL_INTERVAL, 10 * POLL_INTERVAL)).await;
    }
}
