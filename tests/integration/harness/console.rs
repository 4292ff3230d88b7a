use std::{
    fs::{self, File},
    process::Stdio,
};

use homeward_testbed::cluster::{Member::Router, REGIONS, Tethered};
use nix::sys::signal::Signal;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

use super::{TestCluster, eventually, homeward_command, tool};

/// Chromium, which plays the journeys of `tests/python/browse_console`. Its screenshots go to `target/tmp/console`.
pub(crate) struct Browser(Child);

impl Browser {
    pub(crate) fn open(url: &str) -> Self {
        let mut command = Command::from(tool("python3"));
        command.args(["-B", "tests/python/browse_console", url, concat!(env!("CARGO_TARGET_TMPDIR"), "/console")]);
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()
                .unwrap(),
        )
    }

    /// A journey's name, and then its facts.
    pub(crate) async fn play(&mut self, journey: &[&str]) {
        let (order, mut answer) = (serde_json::to_string(journey).unwrap() + "\n", String::new());
        // If the program has ended, its errors say why.
        let _ = self.0.stdin.as_mut().unwrap().write_all(order.as_bytes()).await;
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut answer).await.unwrap();
        if answer != "done\n" {
            self.0.stderr.as_mut().unwrap().read_to_string(&mut answer).await.unwrap();
            panic!("{}: {answer}", journey[0]);
        }
    }
}

impl TestCluster {
    /// Returns the address that it printed too.
    pub(crate) async fn start_console(&self, flags: &[String]) -> (Tethered, String) {
        let routers = REGIONS.map(|region| self.address(Router(region)).to_string()).join(",");
        let address = self.layout().console_address().to_string();
        let mut command = homeward_command(&["console", "--as=ann", "--listen", &address, "--endpoint", &routers]);
        let output = self.dir().join("console.log");
        let console =
            Tethered::spawn(command.args(flags).stdout(File::create(&output).unwrap()), Signal::SIGKILL).unwrap();
        let printed = || fs::read_to_string(&output).unwrap();
        eventually("the console listens", async || printed().ends_with('\n')).await;
        (console, printed().split_whitespace().last().unwrap().to_owned())
    }
}
