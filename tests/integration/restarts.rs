//! Servers stop and start under load, and say when they can take calls.

use std::fs;

use homeward_testbed::{cluster::Member, load::Load};
use tokio_util::sync::CancellationToken;

use crate::harness::{TestCluster, assert_passes_audit, create, eventually, retrying_load, wait_for_more_orders};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_rolling_restart_of_every_server_fails_no_order() {
    let cluster = TestCluster::with(|options| (options.nodes, options.secure) = (2, true)).await;
    let stop = CancellationToken::new();
    let load = Load::start(&cluster.file(), retrying_load(), &stop).await.unwrap();
    for server in cluster.layout().servers() {
        wait_for_more_orders(&load, 50).await;
        cluster.terminate(server).await.unwrap();
        let log = fs::read_to_string(cluster.log_of(server)).unwrap();
        assert!(log.contains("draining") && !log.contains("unfinished") && !log.contains("essential"), "{log}");
        cluster.start(server).await.unwrap();
        cluster.wait_until_healthy().await.unwrap();
    }
    stop.cancel();
    let record = load.into_record().await;
    assert_eq!(record.summary().tally.given_up, 0);
    assert_passes_audit(&cluster, &record).await;
}

#[tokio::test]
async fn a_server_is_unready_without_its_database_or_while_it_drains_and_live_throughout() {
    let cluster = TestCluster::on_disk(|_| {}).await;
    let (node, router) = (Member::Node("us", 0), Member::Router("us"));
    let says = async |server, status, words| {
        let is_so = async || {
            cluster.fetch(server, "/readyz").await.is_some_and(|answer| answer.0 == status && answer.1.contains(words))
        };
        eventually(&format!("{server} says {words}"), is_so).await;
        assert_eq!(cluster.fetch(server, "/livez").await.unwrap().0, 200);
    };
    cluster.kill(Member::Postgres("us")).await.unwrap();
    says(node, 503, "database").await;
    says(router, 200, "ready").await;
    cluster.start(Member::Postgres("us")).await.unwrap();
    says(node, 200, "ready").await;
    cluster.wait_until_healthy().await.unwrap();

    let key = cluster.key_homed_in("us").await;
    cluster.hold_orders_in("us").await;
    let client = cluster.orders(router);
    let (answer, ()) = tokio::join!(create(&client, &key), async {
        cluster.wait_until_held("us").await;
        let (stopped, ()) = tokio::join!(cluster.terminate(router), async {
            says(router, 503, "draining").await;
            cluster.release_orders_in("us").await;
        });
        stopped.unwrap();
    });
    assert!(!answer.unwrap().replayed, "a call in progress is answered before the server stops");
}

#[tokio::test]
async fn a_drain_ends_at_its_deadline() {
    let cluster = TestCluster::with(|options| options.router_flags.push("--drain-timeout=200ms".into())).await;
    let (router, key) = (Member::Router("us"), cluster.key_homed_in("us").await);
    cluster.hold_orders_in("us").await;
    let client = cluster.orders(router);
    let (answer, ()) = tokio::join!(create(&client, &key), async {
        cluster.wait_until_held("us").await;
        cluster.terminate(router).await.unwrap();
    });
    assert!(answer.is_err());
    assert!(fs::read_to_string(cluster.log_of(router)).unwrap().contains("stopping with work unfinished"));
}
