//! What a server refuses in order to stay safe: an open port, an unverified database, and one tenant's flood.

use std::{fs, process::Stdio};

use futures::StreamExt;
use homeward_proto::{Reason, v1::CreateOrderRequest};
use homeward_runtime::PeerRole;
use homeward_testbed::{
    cluster::{Member, Tethered},
    issuers::Authority,
};
use nix::sys::signal::Signal;

use crate::harness::{
    Sandbox, TestCluster, assert_passes_audit, eventually, fresh_key, homeward, homeward_command, order_request,
    refusal, retrying_load, run_until,
};

/// No machine has this address, so a server that gets past its guard fails to bind, and no port is ever opened.
/// Where a guard stands before a connection, the tests use 0.0.0.0, which would still stay on this machine.
const NOT_LOOPBACK: &str = "192.0.2.1:7100";

#[tokio::test]
async fn a_server_listens_off_loopback_only_with_tls_and_tokens_or_when_told_it_is_insecure() {
    let cluster = TestCluster::secure().await;
    let error_of = async |role: PeerRole, settings: std::ops::Range<usize>, flags: &[&str]| {
        let mut command =
            homeward_command(&[role.name().trim_start_matches("homeward-"), "--region=us", "--seed=us=127.0.0.1:1"]);
        command.env("HOMEWARD_DATABASE_URL", "postgres://nobody@127.0.0.1:1/none");
        command.env("HOMEWARD_LISTEN", "127.0.0.1:0").env("HOMEWARD_PEER_LISTEN", "127.0.0.1:0");
        command.args(flags).envs(cluster.keys().settings(role)[settings].iter().cloned());
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
        // A worker may log a line after it.
        String::from_utf8(output.stderr).unwrap().lines().find(|line| line.starts_with("error: ")).unwrap().to_owned()
    };
    let (none, tls, tokens, both) = (0..0, 0..3, 3..6, 0..6);
    let [public, peer, metrics] =
        ["listen", "peer-listen", "metrics-listen"].map(|flag| format!("--{flag}={NOT_LOOPBACK}"));
    for (role, settings, flags, expected) in [
        (PeerRole::Router, none.clone(), vec![&*public], "without TLS (`tls_cert`) and authentication"),
        (PeerRole::Router, tls.clone(), vec![&public], "without authentication"),
        (PeerRole::Router, tokens.clone(), vec![&public], "without TLS"),
        (PeerRole::Router, tokens.clone(), vec![&metrics], "without TLS"),
        (PeerRole::Node, tokens, vec![&peer], "without TLS"),
        (PeerRole::Node, both, vec![&public], "cannot listen on"),
        (PeerRole::Router, none, vec![&public, "--insecure"], "cannot listen on"),
        (PeerRole::Router, 0..2, vec![], "TLS needs `tls_cert`, `tls_key` and `peer_ca`"),
        (PeerRole::Router, 3..5, vec![], "must be set together"),
        (PeerRole::Router, tls, vec!["--tls-cert=/no/such.pem"], "cannot read /no/such.pem"),
        (PeerRole::Router, 3..6, vec!["--jwks=http://0.0.0.0:1/keys"], "must be https"),
    ] {
        let error = error_of(role, settings, &flags).await;
        assert!(error.contains(expected), "{flags:?}: {error}");
    }

    let token = cluster.keys().token_files()["viewer"].display().to_string();
    let output = homeward(&["status", "--endpoint", "0.0.0.0:1", "--token-file", &token]).await;
    assert!(String::from_utf8_lossy(&output.stderr).contains("refusing to send a token"), "{output:?}");
}

#[tokio::test]
async fn a_secure_cluster_passes_the_audit_and_verifies_its_databases_certificate() {
    let cluster = TestCluster::secure().await;
    assert_passes_audit(&cluster, &run_until(&cluster, retrying_load(), |tally| tally.orders >= 100).await).await;
    let connections = |ssl| {
        format!("pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'homeward' and ssl = {ssl}")
    };
    assert!(cluster.count_in("us", &connections(true)).await > 0);
    assert_eq!(cluster.count(&connections(false)).await, 0);

    let sandbox = Sandbox::new();
    let (other_ca, ca) = (sandbox.dir().join("other.pem"), cluster.keys().ca_file());
    fs::write(&other_ca, Authority::generate().unwrap().certificate()).unwrap();
    let url = cluster.file().regions[0].database_url.clone().unwrap();
    // The certificate is for 127.0.0.1, not for this name.
    let by_name = format!("{}?hostaddr=127.0.0.1&", url.split_once('?').unwrap().0.replace("127.0.0.1", "db.invalid"));
    let by_address = format!("{}?", url.split_once('?').unwrap().0);
    for (index, (url, expected)) in [
        (format!("{by_address}sslmode=verify-full&sslrootcert={}", other_ca.display()), "UnknownIssuer"),
        (format!("{by_address}sslmode=require"), "UnknownIssuer"),
        (format!("{by_name}sslmode=verify-full&sslrootcert={}", ca.display()), "not valid for name"),
        (format!("{by_name}sslmode=verify-ca&sslrootcert={}", other_ca.display()), "UnknownIssuer"),
        (format!("{by_name}sslmode=verify-ca&sslrootcert={}", ca.display()), "adopting a topology"),
    ]
    .into_iter()
    .enumerate()
    {
        let log = sandbox.dir().join(format!("{index}.log"));
        let mut node = homeward_command(&["node", "--region=us", "--listen=127.0.0.1:0", "--peer-listen=127.0.0.1:0"]);
        node.env("HOMEWARD_DATABASE_URL", &url).stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap());
        let _node = Tethered::spawn(&mut node, Signal::SIGKILL).unwrap();
        eventually(&format!("log {index} says {expected}"), async || {
            fs::read_to_string(&log).unwrap().contains(expected)
        })
        .await;
    }
}

#[tokio::test]
async fn one_tenants_flood_is_refused_while_others_are_served() {
    let flags = ["--tenant-rate=20", "--tenant-rate-for=whale=1000"].map(String::from);
    let cluster = TestCluster::with(|options| options.router_flags = flags.into()).await;
    let router = cluster.orders(Member::Router("us"));
    let burst = async |tenant: &str, calls| {
        let call = |_| {
            let (mut router, request) =
                (router.clone(), CreateOrderRequest { tenant_id: tenant.into(), ..order_request(&fresh_key()) });
            async move { router.create_order(request).await }
        };
        // With more at once, a debug router on a busy machine is late for its own probes, and gives up its nodes.
        let answers: Vec<_> = futures::stream::iter(0..calls).map(call).buffer_unordered(50).collect().await;
        answers.into_iter().filter(Result::is_err).map(|answer| refusal(answer).reason()).collect::<Vec<_>>()
    };
    let (flood, quiet, whale) = tokio::join!(burst("flood", 1000), burst("quiet", 20), burst("whale", 200));
    assert!(!flood.is_empty() && flood.iter().all(|&reason| reason == Reason::RateLimited), "{flood:?}");
    assert_eq!((quiet, whale), (vec![], vec![]));
    assert_eq!(cluster.count("orders where tenant_id = 'flood'").await as usize, 1000 - flood.len());
    assert_eq!(cluster.metric(Member::Router("us"), "homeward_rate_limited_calls_total").await as usize, flood.len());
}
