//! A directory and a range of ports that belong to one test.

use std::{
    env, fs,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    path::Path,
    thread,
};

use homeward_testbed::cluster::{Layout, MAX_NODES, PORT_SPAN};
use nix::sys::statvfs::statvfs;
use tempfile::TempDir;

/// Below the ports that the system gives to outgoing connections.
const PORTS: Range<u16> = 21000..32000;
const MEMORY: &str = "/dev/shm";
/// Enough for every test that runs at once.
const MEMORY_WANTED: u64 = 4 << 30;
const LOG_LINES_SHOWN: usize = 15;

/// The directory is kept if the test fails.
pub(crate) struct Sandbox {
    dir: TempDir,
    port_base: u16,
    /// Whoever listens on a range's last port owns the range: a lock that holds across processes, and dies with one.
    _claim: TcpListener,
}

impl Sandbox {
    /// In memory if there is room, because making and deleting databases is much of a test's time.
    pub(crate) fn new() -> Self {
        let has_room =
            statvfs(MEMORY).is_ok_and(|disk| disk.blocks_available() * disk.fragment_size() >= MEMORY_WANTED);
        if has_room { Self::under(MEMORY.as_ref()) } else { Self::on_disk() }
    }

    pub(crate) fn on_disk() -> Self {
        Self::under(&env::temp_dir())
    }

    fn under(parent: &Path) -> Self {
        let claim = |port_base| {
            let claim = TcpListener::bind((Ipv4Addr::LOCALHOST, port_base + PORT_SPAN - 1)).ok()?;
            Layout::new(port_base, MAX_NODES, true).unwrap().check_ports_are_free().ok()?;
            Some((port_base, claim))
        };
        let (port_base, claim) = PORTS.step_by(PORT_SPAN.into()).find_map(claim).expect("a free range of ports");
        Self { dir: TempDir::with_prefix_in("homeward-test-", parent).unwrap(), port_base, _claim: claim }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn port_base(&self) -> u16 {
        self.port_base
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            self.dir.disable_cleanup(true);
            for log in fs::read_dir(self.dir().join("logs")).into_iter().flatten().flatten() {
                let text = String::from_utf8_lossy(&fs::read(log.path()).unwrap_or_default()).into_owned();
                let lines: Vec<_> = text.lines().collect();
                let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                eprintln!("{} ends with:\n{last}\n", log.file_name().display());
            }
            eprintln!("this test's logs and databases are kept in {}", self.dir().display());
        }
    }
}
