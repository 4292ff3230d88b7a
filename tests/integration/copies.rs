//! A copy of a region's database is not the region.

use std::fs;

use homeward_placement::Slot;
use homeward_proto::{
    Reply,
    peer::{Describe, Mark, Testimony},
    v1::{Order, OrderStatus, UpdateOrderStatusRequest},
};
use homeward_testbed::cluster::{
    DatabaseCopy,
    Member::{Node, Router},
    promote_standby,
};

use crate::harness::{
    TENANT, TestCluster, create_with_retries, eventually, findings, fresh_key, homeward, keys_in, order_request,
    peer_call, text,
};

async fn place(cluster: &TestCluster, keys: &[String]) -> Vec<Order> {
    let router = cluster.orders(Router("ap"));
    let calls = keys.iter().map(|key| create_with_retries(&router, order_request(key)));
    futures::future::join_all(calls).await.into_iter().map(|answer| answer.unwrap().order.unwrap()).collect()
}

async fn count_in_copy(copy: &DatabaseCopy, rows: &str) -> i64 {
    copy.connect().await.unwrap().query_one(&format!("select count(*) from {rows}"), &[]).await.unwrap().get(0)
}

fn own_peer_address(cluster: &TestCluster) -> String {
    format!("--peer=eu={}", cluster.layout().copy_addresses().peer)
}

#[derive(Clone, Copy, PartialEq)]
enum Drill {
    Stale,
    /// It has every mark that anyone has heard.
    Fresh,
    /// And it takes itself for its region's address.
    FreshAndSelfAssured,
}

/// Drains `eu` while its real node is paused, and a node runs on a copy.
async fn assert_drill_is_harmless(drill: Drill, cause: &str) {
    let cluster = TestCluster::subscribed(&["--max-attempts=100"]).await;
    for command in ["rebalance pin 0 us --yes", "rebalance pause --yes", "region drain eu --yes --no-wait"] {
        cluster.operate(command).await;
    }
    cluster.consumer().faults().status = Some(503);
    let keys = cluster.keys_homed_in("eu", 40).await;
    let mut orders = place(&cluster, &keys[..20]).await;
    let mut copy = None;
    if drill == Drill::Stale {
        copy = Some(cluster.copy_database("eu", None).await.unwrap());
    }
    orders.extend(place(&cluster, &keys[20..]).await);
    cluster.wait_for_beats("eu", 3).await;
    cluster.suspend(Node("eu", 0)).unwrap();
    let copy = match copy {
        Some(stale) => stale,
        None => cluster.copy_database("eu", None).await.unwrap(),
    };
    copy.connect().await.unwrap().batch_execute("update deliveries set due_time = now()").await.unwrap();

    let served_by_others = async || cluster.count("slots where phase = 'serving' and owner <> 'eu'").await;
    let (served, requests) = (served_by_others().await, cluster.consumer().inbox().requests);
    let flags = Vec::from_iter((drill == Drill::FreshAndSelfAssured).then(|| own_peer_address(&cluster)));
    let node = cluster.start_node_on(&copy, &flags).unwrap();
    cluster.operate("rebalance resume --yes").await;
    eventually("the copy is stopped, or does harm", async || {
        fs::read_to_string(cluster.log_of_node_on_copy()).unwrap().contains(cause) || served_by_others().await != served
    })
    .await;
    assert_eq!(served_by_others().await, served);
    assert_eq!(cluster.count("slots where phase in ('incoming', 'ready')").await, 0);
    if drill != Drill::FreshAndSelfAssured {
        assert_eq!(cluster.consumer().inbox().requests, requests, "the copy sent events");
    }

    // The copy's node is still there while the real one hands its slots over.
    cluster.resume(Node("eu", 0)).unwrap();
    cluster.settle().await;
    assert_eq!(place(&cluster, &keys).await, orders);
    eventually("the copy knows that it is behind", async || {
        count_in_copy(&copy, "membership where went_back").await == 1
    })
    .await;
    drop(node);
}

#[tokio::test]
async fn a_stale_copy_sends_no_slot_and_no_event() {
    assert_drill_is_harmless(Drill::Stale, "gone back in time").await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_copy_taken_a_moment_ago_sends_no_slot_and_no_event() {
    assert_drill_is_harmless(Drill::Fresh, "no moves, recovery, events or queue").await;
}

#[tokio::test]
async fn a_copy_that_takes_itself_for_the_region_has_its_moves_refused() {
    assert_drill_is_harmless(Drill::FreshAndSelfAssured, "not confirmed that this node is region eu's").await;
}

#[tokio::test]
async fn a_copys_word_does_not_stop_the_region() {
    let cluster = TestCluster::new().await;
    let (key, status) = (cluster.key_homed_in("eu").await, cluster.status(Router("us")).await.unwrap());
    // Paused, so that the copy is not behind, and lives long enough to store what it has heard of itself.
    cluster.suspend(Node("eu", 0)).unwrap();
    let copy = cluster.copy_database("eu", None).await.unwrap();
    let node = cluster.start_node_on(&copy, &[own_peer_address(&cluster)]).unwrap();
    let heard_itself = "lives where position(id::text::bytea in witnessed) > 0";
    let before = count_in_copy(&copy, heard_itself).await;
    eventually("the copy is its own witness", async || count_in_copy(&copy, heard_itself).await > before).await;
    drop(node);
    cluster.resume(Node("eu", 0)).unwrap();
    cluster.wait_until_healthy().await.unwrap();

    let _node = cluster.start_node_on(&copy, &[]).unwrap();
    let marked = "membership where went_back";
    eventually("one of them is marked", async || count_in_copy(&copy, marked).await + cluster.count(marked).await > 0)
        .await;
    cluster.wait_for_beats("us", 3).await;
    assert_eq!(cluster.count(marked).await, 0);

    let incarnation =
        cluster.database("eu").await.query_one("select incarnation::text from membership", &[]).await.unwrap().get(0);
    let mark = Mark { incarnation, era: 0, life: fresh_key(), beats: 1 };
    let push = async |witness: &str, region: &str| {
        let testimony = Some(Testimony { mark: Some(mark.clone()), witness: witness.into() });
        let probe = Describe { testimony, region: region.into(), ..Describe::default() };
        let Reply::Description(node) = peer_call(cluster.peer_address("eu"), &status.cluster_id, probe).await else {
            panic!()
        };
        assert_ne!(node.database_problem, "", "whoever has heard of that mark must stay away");
        node.went_back
    };
    // A router, a node of another region, and a node of release 1 on a copy of this one.
    for (witness, region) in [("", ""), ("us", "us"), ("eu", "")] {
        assert!(!push(witness, region).await);
    }
    create_with_retries(&cluster.orders(Router("us")), order_request(&key)).await.unwrap();
    assert!(push("us", "").await, "another region's node of release 1 has no other way to tell");
}

#[tokio::test]
async fn a_slot_with_two_homes_is_reported_and_merged_with_no_order_lost() {
    let cluster = TestCluster::subscribed(&[]).await;
    let slot = cluster.slot_in("eu").await;
    let keys: Vec<_> = keys_in(slot).take(3).collect();
    let [only_in_eu, first_of_two] = &place(&cluster, &keys[..2]).await[..] else { panic!() };

    // What a drill with release 1 leaves: `us` serves a stale copy of some hundred slots, and `eu` does not know.
    cluster.operate("rebalance pause --yes").await;
    let taken = "slot in (select slot from slots where owner = 'eu' order by slot desc limit 300)";
    cluster
        .execute("us", &format!("update slots set (phase, epoch, owner) = ('serving', 2, 'us') where {taken}"))
        .await;
    eventually("it is reported", async || cluster.operate("status").await["slots_with_two_homes"] == 300).await;
    assert!(
        String::from_utf8(cluster.run("status").await.stdout).unwrap().contains("WARNING: two homes serve 300 slots")
    );
    assert_eq!(cluster.metric(Router("ap"), "homeward_slots_with_two_homes").await, 300.0);
    let [second_of_two, only_in_us] = &place(&cluster, &keys[1..]).await[..] else { panic!() };
    assert_ne!(first_of_two.id, second_of_two.id);
    // An order that both have, and that has gone further in the home that will yield.
    let row: Vec<u8> = cluster
        .database("eu")
        .await
        .query_one("select convert_to(o::text, 'UTF8') from orders o where id::text = $1", &[&only_in_eu.id])
        .await
        .unwrap()
        .get(0);
    cluster
        .database("us")
        .await
        .execute("insert into orders select (convert_from($1, 'UTF8')::orders).*", &[&row])
        .await
        .unwrap();
    let ship = UpdateOrderStatusRequest {
        tenant_id: TENANT.into(),
        idempotency_key: fresh_key(),
        order_id: only_in_eu.id.clone(),
        status: OrderStatus::Shipped.into(),
        ..Default::default()
    };
    let cluster_id = cluster.status(Router("ap")).await.unwrap().cluster_id;
    assert!(matches!(peer_call(cluster.peer_address("eu"), &cluster_id, ship).await, Reply::UpdateOrderStatus(_)));

    assert_eq!(cluster.operate("slot repair --dry-run").await["slots_left"], 300);
    let repair = cluster.operate("slot repair --reason drill --as ann --yes").await;
    let conflict = ["kind", "tenant_id", "order_id", "other_order_id"].map(|name| text(&repair["conflicts"][0][name]));
    assert_eq!(conflict, ["CONFLICT_KIND_KEY_RAN_TWICE", TENANT, &second_of_two.id, &first_of_two.id]);
    assert_eq!((repair["conflicts"].as_array().unwrap().len(), &repair["slots_left"]), (1, &0.into()));
    let entry = cluster.operate("audit --actor ann").await["entries"][0].take();
    assert_eq!(["action", "reason", "result"].map(|name| text(&entry[name])), ["slot.repair", "drill", "OK"]);
    assert!(text(&entry["detail"]).contains("from eu into us"), "{entry}");

    cluster.operate("rebalance resume --yes").await;
    cluster.settle().await;
    assert_eq!(place(&cluster, &keys).await, [only_in_eu, second_of_two, only_in_us].map(Order::clone));
    assert_eq!(cluster.order(&first_of_two.id).await, *first_of_two);
    assert_eq!(cluster.order(&only_in_eu.id).await.status(), OrderStatus::Shipped);
    eventually("the report ends", async || cluster.operate("status").await["warnings"] == serde_json::json!([])).await;
}

#[tokio::test]
async fn a_move_that_a_lost_region_left_half_done_is_cleaned_up() {
    let cluster = TestCluster::new().await;
    let last = cluster.slot_in("ap").await;
    let served_by_ap = format!("select max(slot) from slots where owner = 'ap' and slot < {last}");
    let other =
        Slot::new(cluster.database("ap").await.query_one(&served_by_ap, &[]).await.unwrap().get::<_, i16>(0)).unwrap();
    cluster.stop_site("us").await.unwrap();
    // Both went on from `us` to `ap`, and `eu` never heard how its own move with `us` had ended.
    let rows = format!(
        "update slots set (phase, epoch, owner, target) = ('ready', 2, 'us', 'eu') where slot = {last};
         update slots set (phase, epoch, owner, target) = ('released', 2, 'eu', 'us') where slot = {other}"
    );
    cluster.execute("ap", &format!("update slots set epoch = 4 where slot in ({last}, {other})")).await;
    cluster.execute("eu", &rows).await;
    cluster.operate("region accept-loss us --reason fire --yes").await;

    let unsettled = format!("slots where slot in ({last}, {other}) and phase <> 'elsewhere'");
    eventually("the rows are settled", async || cluster.count_in("eu", &unsettled).await == 0).await;
    cluster.operate("region drain eu --yes").await;
    eventually("it can be removed", async || cluster.run("region remove eu --yes").await.status.success()).await;
}

#[tokio::test]
async fn a_backup_is_verified_without_a_write_and_its_damage_is_named() {
    let cluster = TestCluster::new().await;
    let keys = cluster.keys_homed_in("eu", 5).await;
    place(&cluster, &keys).await;
    // A standby takes no write.
    let copy = cluster.copy_database("eu", Some(cluster.layout().copy_addresses().peer)).await.unwrap();
    assert_eq!(findings("backup verify", &copy.url()).await, (true, String::new()));
    let words = homeward(&["backup", "verify", "--database-url", &copy.url()]).await.stdout;
    let words = String::from_utf8(words).unwrap();
    assert!(words.contains("eu of cluster") && words.contains("5 orders and 5 keys"), "{words}");

    let database = copy.connect().await.unwrap();
    promote_standby(&database).await.unwrap();
    let damage = "delete from orders where id = (select id from orders order by id limit 1);
        update orders set document = 'x' where id in (select id from orders order by id limit 2);
        delete from slots where slot = (select min(slot) from slots where phase = 'elsewhere')";
    database.batch_execute(damage).await.unwrap();
    let expected = "failure slots it has rows for 4095 slots, not 4096\nfailure orders 1 keys have no order; 2 orders are damaged\n";
    assert_eq!(findings("backup verify", &copy.url()).await, (false, expected.to_owned()));
    let (passed, found) = findings("backup verify", &copy.url().replace("/postgres", "/template1")).await;
    assert!(!passed && found.contains("does not have Homeward's tables"), "{found}");
}
