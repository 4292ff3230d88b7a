//! Following work that the nodes do. Watching changes nothing, so it can be stopped and started at will.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tonic::{Response, Status};

use crate::{
    output::printable_lines,
    remote::{Remote, is_final},
};

const POLL_EVERY: Duration = Duration::from_millis(300);
/// Long enough for the server that is being asked to restart.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

pub(crate) trait Watched {
    fn is_done(&self) -> bool;
    fn blockers(&self) -> &[String];
    fn show_on(&self, bar: &ProgressBar);
}

/// Returns the first answer that is done.
pub(crate) async fn watch<T: Watched>(
    remote: &Remote,
    bar: &ProgressBar,
    mut ask: impl AsyncFnMut() -> Result<Response<T>, Status>,
) -> anyhow::Result<T> {
    let (mut blockers, mut last_answer) = (Vec::new(), Instant::now());
    loop {
        match ask().await {
            Err(status) if !is_final(&status) && last_answer.elapsed() < GIVE_UP_AFTER => {
                bar.set_message("no answer; the nodes go on regardless")
            }
            answer => {
                let status = remote.answer(answer)?;
                if status.is_done() {
                    bar.finish_and_clear();
                    return Ok(status);
                }
                last_answer = Instant::now();
                status.show_on(bar);
                // Printed, not drawn, so that they reach a log too.
                for blocker in status.blockers().iter().filter(|blocker| !blockers.contains(*blocker)) {
                    bar.suspend(|| eprintln!("waiting: {}", printable_lines(blocker)));
                }
                blockers = status.blockers().to_vec();
            }
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
