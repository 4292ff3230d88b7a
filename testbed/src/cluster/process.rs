//! One member's process, through any number of deaths and restarts.

use std::{
    fs::{self, File},
    future::ready,
    path::PathBuf,
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::{Member, Tethered, wait::wait_for};

/// Longer than a server's own drain timeout.
const EXIT_WITHIN: Duration = Duration::from_secs(20);
const LOG_LINES_IN_ERROR: usize = 8;

type Launcher = Box<dyn Fn() -> anyhow::Result<Command> + Send + Sync>;

pub(super) struct Process {
    member: Member,
    launcher: Launcher,
    log: PathBuf,
    /// `None` before the first start and after a requested stop. A process that died stays here.
    child: Mutex<Option<Tethered>>,
}

impl Process {
    pub(super) fn new(member: Member, launcher: Launcher, log: PathBuf) -> Self {
        Self { member, launcher, log, child: Mutex::new(None) }
    }

    pub(super) fn command(&self) -> anyhow::Result<Command> {
        (self.launcher)()
    }

    /// Does nothing while the process runs.
    pub(super) fn spawn(&self) -> anyhow::Result<()> {
        let mut child = self.child.lock();
        if child.as_mut().is_some_and(|child| child.exit_status().is_none()) {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.with_context(|| format!("cannot write {}", self.log.display()))?;
        let mut command = self.command()?;
        command.stdout(log.try_clone()?).stderr(log);
        // On SIGQUIT Postgres ends its backends and frees its shared memory, which SIGKILL would leave behind.
        let last_signal = if self.member.is_postgres() { Signal::SIGQUIT } else { Signal::SIGKILL };
        let spawned = Tethered::spawn(&mut command, last_signal);
        *child = Some(spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?);
        Ok(())
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.child.lock().as_mut().and_then(|child| child.exit_status().is_none().then(|| child.pid()))
    }

    /// How the process ended, if it was not asked to.
    pub(super) fn death(&self) -> Option<ExitStatus> {
        self.child.lock().as_mut()?.exit_status()
    }

    pub(super) fn check_alive(&self) -> anyhow::Result<()> {
        match self.death() {
            Some(status) => bail!("{} ended ({status}). {}", self.member, self.end_of_log()),
            None => Ok(()),
        }
    }

    pub(super) fn signal_with_children(&self, signal: Signal) -> anyhow::Result<()> {
        let signalled = self.child.lock().as_mut().map_or(Ok(()), |child| child.signal_with_children(signal));
        signalled.with_context(|| format!("cannot run pgrep to find the children of {}", self.member))
    }

    pub(super) async fn kill(&self) -> anyhow::Result<()> {
        let Some(victim) = self.pid() else { return Ok(()) };
        self.signal_with_children(Signal::SIGKILL)?;
        // By its id, because the supervisor may already have started a successor.
        let has_gone = || async { Ok((self.pid() != Some(victim)).then_some(()).context("it outlives SIGKILL")) };
        wait_for(EXIT_WITHIN, has_gone).await?.with_context(|| format!("cannot kill {}", self.member))
    }

    /// Asks the process to finish its work and exit, and ends it if it does not.
    pub(super) async fn terminate(&self) {
        // Taken out first, so that the supervisor does not take its exit for a death.
        let Some(mut child) = self.child.lock().take() else { return };
        // On SIGTERM Postgres would wait for every client to leave.
        child.signal(if self.member.is_postgres() { Signal::SIGINT } else { Signal::SIGTERM });
        child.signal(Signal::SIGCONT);
        let _ = wait_for(EXIT_WITHIN, || ready(Ok(child.exit_status().ok_or(())))).await;
    }

    pub(super) fn end_of_log(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let mut last: Vec<_> = log.lines().rev().take(LOG_LINES_IN_ERROR).collect();
        last.reverse();
        format!("{} ends with:\n{}", self.log.display(), last.join("\n"))
    }
}
