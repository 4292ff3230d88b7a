//! Running the `homeward` command, and other programs.

use std::{
    env,
    path::PathBuf,
    process::{Command, Output},
};

use serde_json::Value;

use super::{ENTRANCE, TestCluster, text};

/// `TEST_BINARY` names another, such as an earlier release.
pub(crate) fn binary() -> PathBuf {
    env::var_os("TEST_BINARY").map_or(env!("CARGO_BIN_EXE_homeward").into(), PathBuf::from)
}

pub(crate) fn homeward_command(args: &[&str]) -> Command {
    let mut command = homeward_testbed::cluster::homeward_command(&binary());
    command.args(args);
    command
}

/// Runs `homeward` to its end.
pub(crate) async fn homeward(args: &[&str]) -> Output {
    tokio::process::Command::from(homeward_command(args)).kill_on_drop(true).output().await.unwrap()
}

/// What a command printed as JSON. Panics if the command failed.
#[track_caller]
pub(crate) fn json_output(output: &Output) -> Value {
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in:\n{stdout}"))
}

/// Whether `doctor` or `backup verify` passed, and what it found that is not in order, a line for each.
pub(crate) async fn findings(command: &str, database_url: &str) -> (bool, String) {
    let output =
        homeward(&command.split(' ').chain(["--json", "--database-url", database_url]).collect::<Vec<_>>()).await;
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["passed"], output.status.success());
    let faults = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "ok");
    let line = |finding: &Value| ["severity", "check", "message"].map(|name| text(&finding[name])).join(" ") + "\n";
    (output.status.success(), faults.map(line).collect())
}

/// Looks first where `scripts/test` installs, so that a plain `cargo test` works after it has run once.
pub(crate) fn tool(program: &str) -> Command {
    let installed =
        ["python/bin", "bin"].map(|dir| PathBuf::from(format!("{}/target/tools/{dir}", env!("CARGO_MANIFEST_DIR"))));
    let path = env::join_paths(installed.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut command = Command::new(program);
    command.env("PATH", path);
    command
}

impl TestCluster {
    /// Runs `homeward {words}` against the cluster.
    pub(crate) async fn run(&self, words: &str) -> Output {
        let endpoint = format!("--endpoint={}", self.address(ENTRANCE));
        homeward(&words.split(' ').chain([&*endpoint]).collect::<Vec<_>>()).await
    }

    /// The JSON of a command that must succeed.
    pub(crate) async fn operate(&self, words: &str) -> Value {
        json_output(&self.run(&format!("{words} --json")).await)
    }

    /// The message of a command that must fail.
    pub(crate) async fn refused(&self, words: &str) -> String {
        let output = self.run(words).await;
        assert!(!output.status.success(), "`{words}` succeeded");
        String::from_utf8(output.stderr).unwrap()
    }
}
