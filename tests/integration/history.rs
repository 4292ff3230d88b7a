//! A database that has gone back in time, or is gone, serves nothing until an operator accepts the loss.

use std::{fs, process::Command};

use homeward_proto::Reason;
use homeward_testbed::cluster::{
    Member::{Node, Postgres, Router},
    promote_standby,
};

use crate::harness::{TestCluster, create, create_with_retries, eventually, keys_in, order_request, refusal, text};

impl TestCluster {
    pub(crate) async fn back_up(&self, region: &'static str) {
        self.terminate(Postgres(region)).await.unwrap();
        let copied = Command::new("cp").arg("-a").args([self.dir().join(region), self.dir().join("backup")]).status();
        assert!(copied.unwrap().success());
        self.start(Postgres(region)).await.unwrap();
        self.wait_until_healthy().await.unwrap();
    }

    pub(crate) async fn restore(&self, region: &'static str) {
        self.terminate(Postgres(region)).await.unwrap();
        fs::remove_dir_all(self.dir().join(region)).unwrap();
        fs::rename(self.dir().join("backup"), self.dir().join(region)).unwrap();
        self.start(Postgres(region)).await.unwrap();
    }
}

/// Retries a lost key from the first moment, which must never run, until the cause is shown.
async fn assert_is_noticed(cluster: &TestCluster, lost_key: &str) {
    eventually("it is noticed", async || {
        let refusal = refusal(create(&cluster.orders(Node("us", 0)), lost_key).await);
        assert_eq!(refusal.reason(), Reason::HomeUnavailable);
        refusal.message.contains("gone back in time")
    })
    .await;
}

/// Until the other regions have stored two more of its beats than it had.
async fn wait_until_witnessed(cluster: &TestCluster) {
    for region in ["us", "eu"] {
        cluster.wait_for_beats(region, 4).await;
    }
}

#[tokio::test]
async fn a_restored_database_serves_nothing_until_its_loss_is_accepted() {
    let cluster = TestCluster::new().await;
    let (router, keys) = (cluster.orders(Router("ap")), cluster.keys_homed_in("us", 2).await);
    let kept = create(&router, &keys[0]).await.unwrap().order;
    cluster.back_up("us").await;

    // After the backup: an order, a slot that leaves with one, and a slot that comes.
    let lost = create_with_retries(&router, order_request(&keys[1])).await.unwrap().order;
    let (leaving, coming) = (cluster.slot_in("us").await, cluster.slot_in("eu").await);
    let moved_key = keys_in(leaving).next().unwrap();
    let moved = create_with_retries(&router, order_request(&moved_key)).await.unwrap().order;
    cluster.operate(&format!("rebalance pin {leaving} eu --yes")).await;
    cluster.operate(&format!("rebalance pin {coming} us --yes")).await;
    assert!(cluster.refused("region accept-loss us --reason r --yes").await.contains("shows no loss"));
    cluster.restore("us").await;
    assert_is_noticed(&cluster, &keys[1]).await;
    cluster.kill(Node("us", 0)).await.unwrap();
    cluster.start(Node("us", 0)).await.unwrap();
    assert_is_noticed(&cluster, &keys[1]).await;

    let plan = cluster.operate("region accept-loss us --dry-run").await;
    assert!(
        plan["kind"] == "LOSS_KIND_WENT_BACK" && plan["consequences"].to_string().contains("a second charge"),
        "{plan:#}"
    );
    assert_is_noticed(&cluster, &keys[1]).await;
    cluster.operate("region accept-loss us --reason ticket-7 --as ann --yes").await;
    cluster.settle().await;

    let retry = async |key: &str| create_with_retries(&router, order_request(key)).await.unwrap();
    assert_eq!((retry(&keys[0]).await.order, retry(&moved_key).await.order), (kept, moved));
    assert_ne!(retry(&keys[1]).await.order, lost);
    assert_eq!(retry(&keys_in(coming).next().unwrap()).await.home_region, "us");
    let entry = cluster.operate("audit --actor ann").await["entries"][0].take();
    assert_eq!(["action", "reason", "result"].map(|name| text(&entry[name])), ["region.accept-loss", "ticket-7", "OK"]);
}

#[tokio::test]
async fn other_regions_notice_it_although_every_server_has_restarted() {
    let cluster = TestCluster::new().await;
    let key = cluster.key_homed_in("us").await;
    cluster.back_up("us").await;
    create_with_retries(&cluster.orders(Router("ap")), order_request(&key)).await.unwrap();
    wait_until_witnessed(&cluster).await;
    for server in cluster.layout().servers() {
        cluster.kill(server).await.unwrap();
    }
    cluster.restore("us").await;
    cluster.start(Node("eu", 0)).await.unwrap();
    eventually("the witness is up", async || {
        cluster.fetch(Node("eu", 0), "/readyz").await.is_some_and(|(status, _)| status == 200)
    })
    .await;
    cluster.start(Node("us", 0)).await.unwrap();
    assert_is_noticed(&cluster, &key).await;
    assert_eq!(cluster.count_in("us", "orders").await, 0);
}

#[tokio::test]
async fn a_promoted_replica_that_lagged_is_noticed_and_loss_can_follow_loss() {
    let cluster = TestCluster::new().await;
    let key = cluster.key_homed_in("us").await;
    cluster.back_up("us").await;
    create_with_retries(&cluster.orders(Router("ap")), order_request(&key)).await.unwrap();
    fs::write(cluster.dir().join("backup/standby.signal"), "").unwrap();
    cluster.restore("us").await;
    // A passing problem is no ground to give a region up.
    let is_refused = async || cluster.refused("region accept-loss us --dry-run").await.contains("stop its nodes");
    eventually("the node's problem is the reason", is_refused).await;
    promote_standby(&cluster.database("us").await).await.unwrap();
    assert_is_noticed(&cluster, &key).await;

    // A second loss, of a region that the first has taken to an epoch that no other has stored. That epoch is also
    // ahead of the clock, as it would be after a verdict from a router whose clock was an hour fast.
    let ahead = "update slots set epoch = (extract(epoch from now())::bigint + 3600) << 20 where phase = 'serving'";
    assert!(cluster.database("us").await.execute(ahead, &[]).await.unwrap() > 0);
    cluster.operate("region accept-loss us --reason lag --yes").await;
    cluster.settle().await;
    cluster.stop_site("us").await.unwrap();
    cluster.operate("region accept-loss us --reason fire --yes").await;
    create_with_retries(&cluster.orders(Router("eu")), order_request(&key)).await.unwrap();
    // And a third, of an heir whose slots the last region still takes for the first one's.
    cluster.stop_site("eu").await.unwrap();
    cluster.operate("region accept-loss eu --reason flood --yes").await;
    assert_eq!(cluster.operate("verify").await["slots_with_one_home"], 4096);
}

#[tokio::test]
async fn operators_work_without_slot_zeros_home_and_can_give_it_up() {
    let cluster = TestCluster::subscribed(&[]).await;
    cluster.operate("rebalance pin 0 us --yes").await;
    cluster.settle().await;
    cluster.make_dead_letters(20).await;
    let (router, [lost_key, kept_key]) =
        (cluster.orders(Router("ap")), [cluster.key_homed_in("us").await, cluster.key_homed_in("eu").await]);
    let (lost, kept) =
        (create(&router, &lost_key).await.unwrap().order, create(&router, &kept_key).await.unwrap().order);
    cluster.stop_site("us").await.unwrap();

    eventually("the outage is shown", async || {
        cluster.operate("status").await["keys_unavailable_percent"].as_f64() > Some(30.0)
    })
    .await;
    for command in ["audit", "dlq list", "dlq group", "reconcile list", "replay status", "subscription list"] {
        assert!(cluster.operate(command).await["gaps"].to_string().contains("region us"), "{command}");
    }
    for command in ["region list", "rebalance status", &format!("timeline --tenant acme --key {kept_key}")] {
        cluster.operate(command).await;
    }
    cluster.assert_replay_becomes(&cluster.start_replay("--rate 100").await, "DONE").await;
    assert!(cluster.refused("rebalance pause --yes").await.contains("slot 0's home"));

    assert_eq!(cluster.operate("region accept-loss us --reason fire --yes").await["kind"], "LOSS_KIND_GONE");
    assert_eq!(cluster.operate("verify").await["slots_with_one_home"], 4096);
    assert_eq!(create_with_retries(&router, order_request(&kept_key)).await.unwrap().order, kept);
    let again = create_with_retries(&router, order_request(&lost_key)).await.unwrap().order;
    assert_ne!(again, lost);
    cluster.operate("rebalance pause --yes").await;

    // It was only out of reach after all.
    cluster.start_site("us").await.unwrap();
    assert_eq!(
        create_with_retries(&cluster.orders(Node("us", 0)), order_request(&lost_key)).await.unwrap().order,
        again
    );
    cluster.wait_until_unready(Node("us", 0), "given up for lost").await;
}
