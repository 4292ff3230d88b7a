use std::fs::{self, File};

use homeward_testbed::cluster::{Member::Router, REGIONS, Tethered};
use nix::sys::signal::Signal;

use super::{TestCluster, eventually, homeward_command};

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
