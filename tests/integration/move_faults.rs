//! A fault at every step of a move. One slot goes back and forth between two regions, taking orders all the while.

use std::time::Duration;

use homeward_placement::Slot;
use homeward_proto::v1::Order;
use homeward_testbed::{cluster::Member, proxy::Link};

use crate::harness::{Gate, TestCluster, create, create_with_retries, eventually, keys_in, order_request};

#[derive(Clone, Copy, Debug)]
enum Side {
    Source,
    Target,
}

/// Each commit of a move, in order.
const STEPS: [(Side, &str); 9] = [
    (Side::Source, "copying"),
    (Side::Target, "incoming"),
    (Side::Target, "chunk"),
    (Side::Source, "frozen"),
    (Side::Target, "ready"),
    (Side::Source, "released"),
    (Side::Target, "serving"),
    (Side::Source, "cleaning"),
    (Side::Source, "elsewhere"),
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The held commit then goes through, and nobody hears of it.
    KillNode(Side),
    /// On the side that is held, the commit is lost.
    KillPostgres(Side),
    CutLinks,
}

#[tokio::test]
async fn a_move_survives_the_death_of_its_source_at_every_step() {
    break_every_step(Fault::KillNode(Side::Source)).await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_move_survives_the_death_of_its_target_at_every_step() {
    break_every_step(Fault::KillNode(Side::Target)).await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_move_survives_the_death_of_the_sources_postgres_at_every_step() {
    break_every_step(Fault::KillPostgres(Side::Source)).await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_move_survives_the_death_of_the_targets_postgres_at_every_step() {
    break_every_step(Fault::KillPostgres(Side::Target)).await;
}

#[tokio::test]
async fn a_move_survives_a_cut_link_at_every_step() {
    break_every_step(Fault::CutLinks).await;
}

async fn break_every_step(fault: Fault) {
    let cluster = match fault {
        Fault::KillPostgres(_) => TestCluster::on_disk(|_| {}).await,
        _ => {
            TestCluster::with(|options| options.wan_delay = matches!(fault, Fault::CutLinks).then_some(Duration::ZERO))
                .await
        }
    };
    let (slot, router) = (cluster.slot_in("us").await, cluster.orders(Member::Router("ap")));
    let mut keys = keys_in(slot);
    let mut place_order = || {
        let (key, router) = (keys.next().unwrap(), router.clone());
        tokio::spawn(
            async move { (create_with_retries(&router, order_request(&key)).await.unwrap().order.unwrap(), key) },
        )
    };
    let mut orders = vec![place_order().await.unwrap()];

    for ((side, step), [source, target]) in STEPS.into_iter().zip([["us", "eu"], ["eu", "us"]].into_iter().cycle()) {
        eprintln!("{fault:?} before {step}");
        let region_of = |side| if matches!(side, Side::Source) { source } else { target };
        let gate = Gate::before(&cluster, region_of(side), step).await;
        cluster.operate(&format!("rebalance pin {slot} {target} --no-wait --yes")).await;
        gate.reached().await;
        let in_mid_move = place_order();

        match fault {
            Fault::KillNode(side) => {
                cluster.kill(Member::Node(region_of(side), 0)).await.unwrap();
                gate.open().await;
                cluster.start(Member::Node(region_of(side), 0)).await.unwrap();
            }
            Fault::KillPostgres(side) => {
                cluster.kill(Member::Postgres(region_of(side))).await.unwrap();
                cluster.start(Member::Postgres(region_of(side))).await.unwrap();
                gate.open().await;
            }
            Fault::CutLinks => {
                let set_links = |link| [source, target].map(|region| cluster.set_links_into(region, link).unwrap());
                set_links(Link::Cut);
                wait_until_cut_off(&cluster, source, target).await;
                gate.open().await;
                set_links(Link::Open);
            }
        }
        orders.push(in_mid_move.await.unwrap());
        cluster.settle().await;
        assert_all_at_home(&cluster, &orders, target).await;
    }
}

async fn wait_until_cut_off(cluster: &TestCluster, region: &'static str, from: &str) {
    eventually("the cut is noticed", async || {
        let status = cluster.status(Member::Node(region, 0)).await.unwrap();
        status.regions.iter().any(|region| region.name == from && !region.healthy)
    })
    .await;
}

async fn assert_all_at_home(cluster: &TestCluster, orders: &[(Order, String)], home: &str) {
    let router = cluster.orders(Member::Router("ap"));
    for (order, key) in orders {
        let answer = create_with_retries(&router, order_request(key)).await.unwrap();
        assert_eq!((answer.order.as_ref(), answer.replayed, &*answer.home_region), (Some(order), true, home));
    }
    for table in ["orders", "idempotency_keys", "events"] {
        assert_eq!(cluster.count(table).await, orders.len() as i64, "{table}");
    }
}

#[tokio::test]
async fn a_freeze_is_rolled_back_when_the_target_hangs_and_the_slot_is_served_again() {
    let cluster = TestCluster::new().await;
    let (slot, router) = (cluster.slot_in("us").await, cluster.orders(Member::Router("us")));
    let gate = Gate::before(&cluster, "us", "frozen").await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    gate.reached().await;
    cluster.suspend(Member::Node("eu", 0)).unwrap();
    gate.open().await;

    let key = keys_in(slot).next().unwrap();
    let answer = create_with_retries(&router, order_request(&key)).await.unwrap();
    assert_eq!(answer.home_region, "us");
    cluster.wait_until_blocked_by("region eu").await;

    cluster.resume(Member::Node("eu", 0)).unwrap();
    cluster.settle().await;
    assert_all_at_home(&cluster, &[(answer.order.unwrap(), key)], "eu").await;
}

#[tokio::test]
async fn a_second_node_finishes_the_move_of_one_that_hangs_in_mid_freeze() {
    let cluster = TestCluster::with(|options| options.nodes = 2).await;
    let slot = cluster.slot_in("us").await;
    let key = keys_in(slot).next().unwrap();
    let order = create(&cluster.orders(Member::Router("us")), &key).await.unwrap().order.unwrap();
    // With its sibling stopped, node 0 is sure to be the one that sends.
    cluster.terminate(Member::Node("us", 1)).await.unwrap();
    let gate = Gate::before(&cluster, "us", "frozen").await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    gate.reached().await;
    cluster.suspend(Member::Node("us", 0)).unwrap();
    gate.open().await;

    cluster.start(Member::Node("us", 1)).await.unwrap();
    wait_until_served(&cluster, slot, "eu").await;
    cluster.resume(Member::Node("us", 0)).unwrap();
    cluster.settle().await;
    assert_all_at_home(&cluster, &[(order, key)], "eu").await;
}

async fn wait_until_served(cluster: &TestCluster, slot: Slot, region: &str) {
    let serving = format!("slots where slot = {slot} and phase = 'serving'");
    eventually("the slot is served", async || cluster.count_in(region, &serving).await == 1).await;
}

#[tokio::test]
async fn a_handover_that_is_stuck_after_the_release_says_why() {
    let cluster = TestCluster::new().await;
    let slot = cluster.slot_in("us").await;
    cluster
        .execute(
            "eu",
            &format!("alter table slots add constraint planted check (slot <> {slot} or phase <> 'serving')"),
        )
        .await;
    cluster.operate(&format!("rebalance pin {slot} eu --no-wait --yes")).await;
    cluster.wait_until_blocked_by("region eu: the database refused a statement").await;
    cluster.execute("eu", "alter table slots drop constraint planted").await;
    cluster.settle().await;
}
