//! Lost answers, dead processes and hung regions: a key runs once, and only its own region's keys suffer.

use std::time::Duration;

use futures::future::join_all;
use homeward_proto::{
    Reason,
    v1::{LookupKeyRequest, MintKeysRequest, order_service_client::OrderServiceClient},
};
use homeward_testbed::{
    cluster::Member::{self, Node, Postgres, Router},
    load::{Load, LoadOptions, audit},
    proxy::{Link, Proxy},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::harness::{TENANT, TestCluster, channel, create, create_with_retries, eventually, order_request, refusal};

const REGION_AP: [Member; 3] = [Router("ap"), Node("ap", 0), Postgres("ap")];
const ONE_SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn an_answer_lost_on_its_way_to_the_caller_is_replayed_in_another_region() {
    let cluster = TestCluster::new().await;
    let key = cluster.key_homed_in("ap").await;
    let any_port = "127.0.0.1:0".parse().unwrap();
    let proxy = Proxy::start(any_port, cluster.address(Router("us")), Duration::ZERO).await.unwrap();
    let through_proxy = OrderServiceClient::new(channel(proxy.address()));
    let lookup = LookupKeyRequest { tenant_id: TENANT.into(), idempotency_key: key.clone(), ..Default::default() };
    through_proxy.clone().lookup_key(lookup).await.unwrap();

    proxy.set(Link::SwallowingResponses);
    let cut_after_the_commit = async {
        eventually("the order is committed", async || cluster.count_in("ap", "orders").await == 1).await;
        proxy.set(Link::Cut);
    };
    let (first, ()) = tokio::join!(create(&through_proxy, &key), cut_after_the_commit);

    first.expect_err("the answer is lost");
    assert_replays_the_only_order(&cluster, Router("eu"), &key).await;
}

#[tokio::test]
async fn an_answer_lost_between_regions_is_replayed_in_another_region() {
    let cluster = TestCluster::with(|options| options.wan_delay = Some(Duration::ZERO)).await;
    let key = cluster.key_homed_in("ap").await;

    cluster.set_links_into("ap", Link::SwallowingResponses).unwrap();
    let first = refusal(create(&cluster.orders(Router("us")), &key).await);
    assert!(first.reason().retry_after().is_some(), "{first}");
    eventually("the order is committed", async || cluster.count_in("ap", "orders").await == 1).await;

    cluster.set_links_into("ap", Link::Open).unwrap();
    assert_replays_the_only_order(&cluster, Router("eu"), &key).await;
}

#[tokio::test]
async fn an_attempt_that_crashes_before_its_commit_does_not_block_the_retry() {
    let cluster = TestCluster::new().await;
    let (key, orders) = (cluster.key_homed_in("eu").await, cluster.orders(Router("us")));
    let stall_commits = "
        create function stall() returns trigger language plpgsql as 'begin perform pg_sleep(600); return null; end';
        create constraint trigger stall after insert on orders initially deferred for each row execute function stall()";
    cluster.execute("eu", stall_commits).await;

    let crash_in_the_commit = async {
        let stalled = "pg_stat_activity where wait_event = 'PgSleep'";
        eventually("the order is about to commit", async || cluster.count_in("eu", stalled).await > 0).await;
        cluster.kill(Postgres("eu")).await.unwrap();
    };
    let (first, ()) = tokio::join!(create(&orders, &key), crash_in_the_commit);
    let first = refusal(first);
    assert!(first.reason().retry_after().is_some(), "{first}");

    cluster.start(Postgres("eu")).await.unwrap();
    assert_eq!(cluster.count("idempotency_keys").await, 0);
    cluster.execute("eu", "drop trigger stall on orders").await;
    assert!(!create_with_retries(&orders, order_request(&key)).await.unwrap().replayed);
    assert_replays_the_only_order(&cluster, Router("ap"), &key).await;
}

#[tokio::test]
async fn kills_under_load_lose_no_order_double_none_and_heal_by_themselves() {
    let (cluster, stop) = (TestCluster::on_disk(|_| {}).await, CancellationToken::new());
    let options =
        LoadOptions { tenant: TENANT.into(), concurrency: 32.try_into().unwrap(), ..crate::harness::retrying_load() };
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    let takes_more_orders = async |region| {
        eventually("the database answers", async || cluster.connect_to_database(region).await.is_ok()).await;
        let before = cluster.count_in(region, "orders").await;
        eventually("the region takes more orders", async || cluster.count_in(region, "orders").await > before + 50)
            .await;
    };

    let victims = [Node("us", 0), Postgres("eu"), Node("ap", 0), Postgres("us")];
    let kill_each = async {
        takes_more_orders("us").await;
        for victim in victims {
            cluster.kill(victim).await.unwrap();
            takes_more_orders(victim.region()).await;
        }
    };
    let mut restarted = Vec::new();
    tokio::select! {
        never = cluster.supervise(|restart| restarted.push(restart.member)) => match never {},
        () = kill_each => {}
    }
    stop.cancel();
    let record = load.into_record().await;

    let (verdict, tally) = (audit(&cluster.file(), &record).await.unwrap(), record.summary().tally);
    assert!(verdict.passed() && verdict.skipped_checks.is_empty(), "{verdict:#?}");
    assert!(tally.errors.contains_key("HOME_UNAVAILABLE"), "no caller met a fault: {tally:?}");
    // Postgres may need a second start, if the first comes before its old backends have gone.
    restarted.dedup();
    assert_eq!(restarted, victims);
}

#[tokio::test]
async fn a_dead_region_refuses_its_own_keys_at_once_and_spoils_no_others() {
    check_outage_of_ap(&REGION_AP, &[Router("us"), Node("eu", 0)]).await;
}

#[tokio::test]
async fn a_dead_database_refuses_its_own_keys_at_once_and_spoils_no_others() {
    check_outage_of_ap(&[Postgres("ap")], &[Router("us"), Router("ap"), Node("ap", 0)]).await;
}

async fn check_outage_of_ap(victims: &[Member], survivors: &[Member]) {
    let cluster = TestCluster::new().await;
    let (old_key, new_key) = (cluster.key_homed_in("ap").await, cluster.key_homed_in("ap").await);
    let before = create(&cluster.orders(Router("us")), &old_key).await.unwrap();
    for &victim in victims {
        cluster.kill(victim).await.unwrap();
    }

    let mut served_meanwhile = 0;
    for &server in survivors {
        let mut orders = cluster.orders(server);
        for key in [&old_key, &new_key] {
            let start = Instant::now();
            let refused = refusal(create(&orders, key).await);
            assert!(start.elapsed() < ONE_SECOND, "{server} took {:?}", start.elapsed());
            assert_eq!((refused.reason(), &*refused.details["home_region"]), (Reason::HomeUnavailable, "ap"));
        }
        let mint =
            MintKeysRequest { tenant_id: TENANT.into(), count: 30, region: String::new(), with_references: false };
        let mut keys = orders.mint_keys(mint).await.unwrap().into_inner().keys;
        keys.extend([cluster.key_homed_in("us").await, cluster.key_homed_in("eu").await]);
        served_meanwhile += create_all(&cluster, server, &keys).await;
    }
    assert_eq!(served_meanwhile, 32 * survivors.len() as i64);
    assert_eq!(cluster.count_in("us", "orders").await + cluster.count_in("eu", "orders").await, served_meanwhile);

    for &victim in victims {
        cluster.start(victim).await.unwrap();
    }
    let orders = cluster.orders(Router("eu"));
    let after = create_with_retries(&orders, order_request(&old_key)).await.unwrap();
    assert_eq!((after.replayed, after.order), (true, before.order));
    create_with_retries(&orders, order_request(&new_key)).await.unwrap();
    assert_eq!(cluster.count_in("ap", "orders").await, 2);
}

#[tokio::test]
async fn a_hung_region_does_not_slow_calls_to_the_others() {
    let cluster = TestCluster::new().await;
    let orders = cluster.orders(Router("us"));
    let stuck_keys = cluster.keys_homed_in("ap", 100).await;
    let (old_keys, new_keys) = (cluster.keys_homed_in("eu", 10).await, cluster.keys_homed_in("eu", 10).await);
    create_all(&cluster, Router("us"), &old_keys).await;
    REGION_AP.into_iter().try_for_each(|member| cluster.suspend(member)).unwrap();

    // These share a connection with the stuck calls, and follow them. Replays are timed, as they wait for no disk.
    let others = async {
        let start = Instant::now();
        let replays = join_all(old_keys.iter().map(|key| create(&orders, key))).await;
        assert!(start.elapsed() < ONE_SECOND, "took {:?}", start.elapsed());
        assert!(replays.into_iter().all(|replay| replay.unwrap().replayed));
        assert_eq!(create_all(&cluster, Router("us"), &new_keys).await, 10);
    };
    let (stuck, ()) = tokio::join!(biased; join_all(stuck_keys.iter().map(|key| create(&orders, key))), others);
    for refused in stuck.into_iter().map(refusal) {
        assert!(matches!(refused.reason(), Reason::HomeUnavailable | Reason::Processing), "{refused}");
    }

    // The region wakes to the calls in its sockets, which now race with their retries.
    REGION_AP.into_iter().try_for_each(|member| cluster.resume(member)).unwrap();
    for retry in join_all(stuck_keys.iter().map(|key| create_with_retries(&orders, order_request(key)))).await {
        retry.unwrap();
    }
    assert_eq!((cluster.count_in("ap", "orders").await, cluster.count("orders").await), (100, 120));
}

#[tokio::test]
async fn a_region_with_two_nodes_hides_the_loss_of_either() {
    let cluster = TestCluster::with(|options| options.nodes = 2).await;
    let serve_ten = async || create_all(&cluster, Router("us"), &cluster.keys_homed_in("eu", 10).await).await;
    let health_becomes = async |expected: [bool; 2]| {
        let is_so = async || {
            let status = cluster.status(Router("us")).await.unwrap();
            let eu = status.regions.iter().find(|region| region.name == "eu").unwrap();
            eu.nodes.iter().map(|node| node.healthy).eq(expected)
        };
        eventually(&format!("the health of eu's nodes is {expected:?}"), is_so).await;
    };

    cluster.kill(Node("eu", 0)).await.unwrap();
    serve_ten().await;
    health_becomes([false, true]).await;
    cluster.start(Node("eu", 0)).await.unwrap();
    health_becomes([true, true]).await;

    cluster.suspend(Node("eu", 1)).unwrap();
    serve_ten().await;
    health_becomes([true, false]).await;
    cluster.resume(Node("eu", 1)).unwrap();
    health_becomes([true, true]).await;

    tokio::join!(serve_ten(), cluster.terminate(Node("eu", 0))).1.unwrap();
    serve_ten().await;
    assert_eq!(cluster.count("orders").await, 40);
}

/// Sends every key at once, with no retry, and expects each to succeed. Returns how many made a new order.
async fn create_all(cluster: &TestCluster, server: Member, keys: &[String]) -> i64 {
    let orders = cluster.orders(server);
    let answers = join_all(keys.iter().map(|key| create(&orders, key))).await;
    answers.into_iter().map(|answer| i64::from(!answer.unwrap().replayed)).sum()
}

async fn assert_replays_the_only_order(cluster: &TestCluster, server: Member, key: &str) {
    let retry = create_with_retries(&cluster.orders(server), order_request(key)).await.unwrap();
    assert!(retry.replayed);
    let that_order = format!("orders where id = '{}'", retry.order.unwrap().id);
    assert_eq!(cluster.count_in(&retry.home_region, &that_order).await, 1);
    assert_eq!((cluster.count("orders").await, cluster.count("events").await), (1, 1));
}
