//! `homeward dev`, run as a user runs it.

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::PermissionsExt,
    process::Command,
    time::Duration,
};

use homeward_proto::Reason;
use homeward_testbed::ClusterFile;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{Dev, Sandbox, create, eventually, homeward, refusal};

#[tokio::test]
async fn it_serves_the_printed_commands_restarts_dead_children_and_stops_them_all() {
    let sandbox = Sandbox::new();
    // Under root, Postgres runs as another user, who cannot pass through this directory.
    fs::set_permissions(sandbox.dir(), Permissions::from_mode(0o700)).unwrap();
    let dev = Dev::start(sandbox.dir(), sandbox.port_base(), &[]).await;

    let output = dev.output();
    let pasted = output.lines().filter(|line| line.contains("order create")).map(run_in_shell).collect::<Vec<_>>();
    assert!(pasted[0].contains("Created") && pasted[1].contains("Replayed"), "{pasted:?}");

    let (key, first) = dev.create_in("us").await;
    let before = dev.file().regions.remove(0).pids.unwrap();
    // Only Postgres' first process: its backends and its lock file are left for the restart to deal with.
    let victims = [before.router, before.nodes[0], before.postgres];
    victims.iter().for_each(|&pid| kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).unwrap());
    dev.assert_replays(&key, &first).await;
    let is_current = async || dev.pids().iter().all(|pid| !victims.contains(pid) && is_running(*pid));
    eventually("cluster.json has the new processes", is_current).await;

    let pids = dev.pids();
    assert!(dev.end_with(Signal::SIGINT).await.success());
    assert!(!pids.into_iter().any(is_running));
    assert!(!sandbox.dir().join(ClusterFile::NAME).exists());
}

#[tokio::test]
async fn it_keeps_its_data_through_a_kill_other_settings_and_a_wiped_region() {
    let (sandbox, other_ports) = (Sandbox::new(), Sandbox::new());
    let dev = Dev::start(sandbox.dir(), sandbox.port_base(), &[]).await;
    let ((us_key, us_order), (eu_key, eu_order)) = (dev.create_in("us").await, dev.create_in("eu").await);
    let pids = dev.pids();
    dev.end_with(Signal::SIGKILL).await;
    eventually("no child is left", async || !pids.iter().copied().any(is_running)).await;

    let dev = Dev::start(sandbox.dir(), other_ports.port_base(), &["--nodes=2", "--wan-delay=100ms"]).await;
    assert_eq!(dev.pids().len(), 12);
    let round_trip = Duration::from_millis(200);
    assert!(dev.assert_replays(&eu_key, &eu_order).await >= round_trip);
    eventually("a local call is quicker", async || dev.assert_replays(&us_key, &us_order).await < round_trip).await;
    assert!(dev.end_with(Signal::SIGTERM).await.success());

    fs::remove_dir_all(sandbox.dir().join("eu")).unwrap();
    let dev = Dev::start(sandbox.dir(), sandbox.port_base(), &[]).await;
    assert!(dev.output().contains("region eu was wiped"), "{}", dev.output());
    dev.assert_replays(&us_key, &us_order).await;
    assert_eq!(refusal(create(&dev.orders(), &eu_key).await).reason(), Reason::HomeUnavailable);
}

#[tokio::test]
async fn the_release_archive_runs_a_cluster_and_its_console_outside_the_checkout() {
    let sandbox = Sandbox::new();
    let mut release = Command::new("scripts/release");
    let built = release.arg(sandbox.dir()).env("RELEASE_BINARY", env!("CARGO_BIN_EXE_homeward")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let in_sandbox = |line: &str| run_in_shell(&format!("cd '{}' && {line}", sandbox.dir().display()));
    assert!(in_sandbox("sha256sum -c *.sha256 && tar -xzf *.tar.gz --strip-components=1").ends_with("OK\n"));

    let mut unpacked = homeward_testbed::cluster::homeward_command(&sandbox.dir().join("homeward"));
    unpacked.current_dir(sandbox.dir());
    let dev = Dev::start_from(unpacked, sandbox.dir(), sandbox.port_base(), &[]).await;
    let create =
        format!("./homeward order create --file examples/orders.jsonl --endpoint {}", dev.file().regions[0].router);
    assert_eq!(in_sandbox(&create).matches("created").count(), 3);
    let console = reqwest::Client::builder().no_proxy().build().unwrap().get(dev.file().console.unwrap());
    let overview = async || console.try_clone().unwrap().send().await.unwrap().text().await.unwrap();
    eventually("the console shows three healthy regions", async || overview().await.matches(">healthy<").count() == 3)
        .await;

    let complete = "source completions/homeward.bash; COMP_WORDS=(homeward node --key-r); COMP_CWORD=2; \
        _homeward homeward --key-r node; echo $COMPREPLY";
    assert_eq!(in_sandbox(&format!("bash -c '{complete}'")), "--key-retention\n");
}

#[tokio::test]
async fn it_says_why_it_cannot_start() {
    let sandbox = Sandbox::new();
    let (dir, port_base) = (sandbox.dir().to_str().unwrap(), sandbox.port_base().to_string());
    let assert_fails = async |flags: &[&str], reason: &str| {
        let output = homeward(&[&["dev", "--dir", dir, "--port-base", &port_base], flags].concat()).await;
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && complaint.contains(reason), "{complaint}");
    };

    assert_fails(&["--nodes=5"], "1 to 4 nodes").await;
    assert_fails(&["--postgres-bin", dir], "install it").await;
    assert_fails(&["--key-retention=1ms"], "must be from 1s to 100years").await;

    let dev = Dev::start(sandbox.dir(), sandbox.port_base(), &[]).await;
    assert_fails(&[], "already running").await;
    assert!(dev.pids().into_iter().all(is_running));
    dev.end_with(Signal::SIGINT).await;

    let squatter = TcpListener::bind((Ipv4Addr::LOCALHOST, sandbox.port_base() + 21)).unwrap();
    assert_fails(&[], &format!("{} is busy", squatter.local_addr().unwrap())).await;
}

fn run_in_shell(line: &str) -> String {
    String::from_utf8(Command::new("sh").args(["-c", line]).output().unwrap().stdout).unwrap()
}

/// An orphan that has exited stays a zombie where nothing reaps it, as in many containers.
fn is_running(pid: u32) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|&state| state != b'Z')
}
