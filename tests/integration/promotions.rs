//! A new primary that no commit waited for serves if it can be shown to have them all, and only then.

use std::{net::SocketAddr, time::Duration};

use homeward_proto::Reason;
use homeward_testbed::{
    cluster::{
        DatabaseCopy,
        Member::{Node, Postgres, Router},
        promote_standby,
    },
    load::{Load, LoadOptions},
    proxy::{Link, Proxy},
};
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;

use crate::harness::{
    TestCluster, assert_passes_audit, create, create_with_retries, eventually, order_request, refusal, retrying_load,
    wait_for_more_orders,
};

/// An asynchronous standby of `us`.
struct Replica {
    copy: DatabaseCopy,
    link: Proxy,
}

impl Replica {
    async fn start(cluster: &TestCluster) -> Self {
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let link = Proxy::start(any_port, cluster.address(Postgres("us")), Duration::ZERO).await.unwrap();
        let copy = cluster.copy_database("us", Some(link.address())).await.unwrap();
        eventually("it streams", async || {
            cluster.count_in("us", "pg_stat_replication where state = 'streaming'").await == 1
        })
        .await;
        cluster.wait_for_beats("us", 6).await;
        Self { copy, link }
    }

    /// Call it once the primary has stopped. The replica then answers at the primary's address.
    async fn take_over(&self, cluster: &TestCluster) -> Proxy {
        promote_standby(&self.copy.connect().await.unwrap()).await.unwrap();
        Proxy::start(cluster.address(Postgres("us")), self.copy.address(), Duration::ZERO).await.unwrap()
    }
}

async fn beats_in(database: &Client) -> i64 {
    database.query_one("select sum(beats)::bigint from lives", &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn a_standby_that_has_yet_to_replay_a_vacuum_is_promoted() {
    let cluster = TestCluster::new().await;
    let (replica, primary) = (Replica::start(&cluster).await, cluster.database("us").await);
    let standby = replica.copy.connect().await.unwrap();
    let is_true = async |query: &str| standby.query_one(query, &[]).await.unwrap().get(0);
    standby.batch_execute("select pg_wal_replay_pause()").await.unwrap();
    eventually("replay pauses", async || is_true("select pg_get_wal_replay_pause_state() = 'paused'").await).await;

    primary.batch_execute("create table churn as select generate_series(1, 10) n").await.unwrap();
    primary.batch_execute("delete from churn").await.unwrap();
    eventually("the deleted rows are removed", async || {
        primary.batch_execute("vacuum churn").await.unwrap();
        primary.query_one("select pg_relation_size('churn') = 0", &[]).await.unwrap().get(0)
    })
    .await;
    let end: String = primary.query_one("select pg_current_wal_lsn()::text", &[]).await.unwrap().get(0);
    eventually("all has arrived", async || is_true(&format!("select pg_last_wal_receive_lsn() >= '{end}'")).await)
        .await;

    promote_standby(&standby).await.unwrap();
    assert_eq!(standby.execute("insert into churn values (1)", &[]).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn promotions_that_lose_nothing_need_no_operator() {
    let cluster =
        TestCluster::on_disk(|options| (options.nodes, options.node_flags) = (2, vec!["--lease=1s".into()])).await;
    let stop = CancellationToken::new();
    let options = LoadOptions { payments: 0.3, references: 0.2, rate: 100.try_into().ok(), ..retrying_load() };
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    let keys = cluster.keys_homed_in("us", 3).await;
    let assert_serves = async |key| {
        for node in cluster.layout().nodes("us") {
            eventually("it is ready", async || cluster.fetch(node, "/readyz").await.unwrap().0 == 200).await;
        }
        create_with_retries(&cluster.orders(Router("ap")), order_request(key)).await.unwrap();
        wait_for_more_orders(&load, 50).await;
    };
    for (crashes, key) in [false, true].into_iter().zip(&keys) {
        wait_for_more_orders(&load, 20).await;
        cluster.promote_in_place("us", crashes).await.unwrap();
        assert_serves(key).await;
    }

    let replica = Replica::start(&cluster).await;
    cluster.terminate(Postgres("us")).await.unwrap();
    let _address = replica.take_over(&cluster).await;
    assert_serves(&keys[2]).await;
    stop.cancel();
    let record = load.into_record().await;
    eventually("every command has finished", async || cluster.count("commands where due_time is not null").await == 0)
        .await;
    assert_passes_audit(&cluster, &record).await;
    eventually("the receipts are deleted", async || cluster.count("receipts").await == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_replica_that_lacks_only_the_last_order_is_noticed() {
    let cluster = TestCluster::new().await;
    let (replica, router) = (Replica::start(&cluster).await, cluster.orders(Router("ap")));
    let (primary, standby) = (cluster.database("us").await, replica.copy.connect().await.unwrap());
    // Until no beat falls between the cut and the pause, so that the marks show nothing.
    let mut keys = cluster.keys_homed_in("us", 100).await.into_iter();
    let lost_key = loop {
        let (key, before) = (keys.next().unwrap(), beats_in(&primary).await);
        eventually("a beat arrives", async || beats_in(&standby).await > before).await;
        replica.link.set(Link::SwallowingResponses);
        create_with_retries(&router, order_request(&key)).await.unwrap();
        cluster.suspend(Node("us", 0)).unwrap();
        if beats_in(&primary).await == beats_in(&standby).await {
            break key;
        }
        cluster.resume(Node("us", 0)).unwrap();
        replica.link.set(Link::Open);
    };
    cluster.kill(Postgres("us")).await.unwrap();
    let _address = replica.take_over(&cluster).await;
    cluster.resume(Node("us", 0)).unwrap();

    eventually("it is noticed", async || {
        let refusal = refusal(create(&cluster.orders(Node("us", 0)), &lost_key).await);
        assert_eq!(refusal.reason(), Reason::HomeUnavailable);
        refusal.message.contains("it has gone back in time")
    })
    .await;
    assert_eq!(cluster.metric(Node("us", 0), "homeward_went_back").await, 1.0);
    cluster.operate("region accept-loss us --reason lag --yes").await;
    assert!(!create_with_retries(&router, order_request(&lost_key)).await.unwrap().replayed);
}

#[tokio::test]
async fn after_a_promotion_the_region_waits_for_every_node_that_had_not_stopped() {
    const WAITING: &str = "has not confirmed that its commits are there";
    let cluster = TestCluster::with(|options| options.nodes = 4).await;
    let (replica, key) = (Replica::start(&cluster).await, cluster.key_homed_in("us").await);
    let [survivor, stopped, paused, dead] = [0, 1, 2, 3].map(|index| Node("us", index));
    eventually("every node has seen the standby", async || {
        cluster.count_in("us", "lives where exposed_on is not null").await == 4
    })
    .await;
    cluster.terminate(stopped).await.unwrap();
    cluster.suspend(paused).unwrap();
    cluster.kill(dead).await.unwrap();
    cluster.terminate(Postgres("us")).await.unwrap();
    let _address = replica.take_over(&cluster).await;
    cluster.wait_until_unready(survivor, WAITING).await;
    let unconfirmed = async || cluster.count_in("us", "lives where exposed_on is not null").await;
    assert_eq!(unconfirmed().await, 2);

    cluster.resume(paused).unwrap();
    eventually("the paused node confirms", async || unconfirmed().await == 1).await;
    // A new run of the dead node knows nothing of what the last one acknowledged.
    cluster.start(dead).await.unwrap();
    cluster.wait_until_unready(dead, WAITING).await;
    assert_eq!(refusal(create(&cluster.orders(Router("ap")), &key).await).reason(), Reason::HomeUnavailable);

    assert_eq!(cluster.operate("region accept-loss us --reason crash --yes").await["kind"], "LOSS_KIND_WENT_BACK");
    create_with_retries(&cluster.orders(Router("ap")), order_request(&key)).await.unwrap();
}

#[tokio::test]
async fn receipts_that_a_long_transaction_held_back_are_cleared() {
    let cluster = TestCluster::new().await;
    let (long, writer) = (cluster.database("us").await, cluster.database("us").await);
    long.batch_execute("begin; select pg_current_xact_id()").await.unwrap();
    let writes = "do $$ begin
        perform set_config('homeward.life', (select id::text from lives order by beat_time desc limit 1), false);
        for write in 1..12000 loop perform leave_receipt(); set local synchronous_commit = off; commit; end loop;
    end $$";
    writer.batch_execute(writes).await.unwrap();
    cluster.wait_for_beats("us", 2).await;
    assert!(cluster.count_in("us", "receipts").await >= 12000);

    long.batch_execute("commit").await.unwrap();
    eventually("they are gone", async || cluster.count_in("us", "receipts").await == 0).await;
}
