//! Choosing what a subscription takes, sending it past events, and ending it.

use std::time::Instant;

use homeward_proto::v1::{CreateOrderRequest, OrderStatus};
use homeward_testbed::{
    cluster::Member,
    load::{Load, LoadOptions},
};
use tokio_util::sync::CancellationToken;

use crate::harness::{
    Broker, TENANT, TestCluster, create_with_retries, eventually, order_request, paid_request, retrying_load, text,
};

#[tokio::test]
async fn its_tenants_types_and_rate_can_be_changed_and_its_removal_is_on_the_record() {
    let cluster = TestCluster::subscribed(&[]).await;
    let router = cluster.orders(Member::Router("us"));
    let place_for = async |tenant: &str, key: &str| {
        for request in [order_request(key), paid_request(&format!("paid {key}"), "pm_card_visa")] {
            create_with_retries(&router, CreateOrderRequest { tenant_id: tenant.into(), ..request }).await.unwrap();
        }
    };
    cluster.operate(&format!("subscription update sample --tenant {TENANT} --tenant 株式会社 --yes")).await;
    for tenant in ["globex", "株式会社", TENANT] {
        place_for(tenant, "first").await;
    }
    cluster.wait_for_effects(4).await;
    cluster.operate("subscription update sample --all-tenants --type shipped --rate 10 --yes").await;
    let orders = cluster.place_orders(24).await;
    let start = Instant::now();
    for order in &orders {
        cluster.set_status(order, OrderStatus::Shipped).await;
    }
    cluster.wait_for_effects(4 + 24).await;
    // Each node may start with two.
    assert!(start.elapsed().as_secs_f64() > (24.0 - 6.0) / 10.0, "it is over its rate");
    eventually("nothing else is sent", async || cluster.count("deliveries").await == 0).await;
    assert_eq!(cluster.consumer().inbox().effects.len(), 4 + 24);

    for (flags, fault) in [
        ("update sample --timeout 10us", "timeout_ms must be from 1000"),
        ("update sample --max-attempts 101", "max_attempts must be"),
        ("update sample --tenant *", "every tenant"),
        ("backfill sample --since 2999-01-01", "since must be in the past"),
        ("backfill other --since 1h", "no subscription of that name"),
    ] {
        assert!(cluster.refused(&format!("subscription {flags} --yes")).await.contains(fault), "{flags}");
    }

    cluster.operate("subscription update sample --type created,shipped --rate 0 --yes").await;
    let dead = cluster.make_dead_letters(3).await;
    cluster.set_status(&dead[0], OrderStatus::Shipped).await;
    assert_eq!(cluster.operate("subscription remove sample --as ann --yes").await["dropped_events"], "4");
    assert_eq!(
        cluster.operate("audit --actor ann").await["entries"][0]["detail"],
        "sample, which dropped 4 undelivered events"
    );
    cluster.wait_for_letters(0).await;
    let closed = cluster.letters("--state discarded").await;
    assert!(closed.len() == 3 && closed.iter().all(|letter| text(&letter["close_reason"]).contains("removed")));
    eventually("its events are gone", async || cluster.count("deliveries").await == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_backfill_keeps_each_orders_sequence_beside_live_changes_through_a_kill_and_a_rebalance() {
    backfill_through_faults(600, 60).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes five minutes; scripts/long-test runs it"]
async fn a_backfill_of_100_000_events_survives_a_kill_and_a_rebalance() {
    backfill_through_faults(100_000, 1000).await;
}

async fn backfill_through_faults(events: u64, rate: u32) {
    let cluster = TestCluster::with(|options| options.node_flags = vec!["--delivery-timeout=2s".into()]).await;
    let (consumer, stop) = (cluster.consumer(), CancellationToken::new());
    let options = LoadOptions { tenant: TENANT.into(), changes: 0.5, retries: false, ..retrying_load() };
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    for tenth in 1..=10 {
        eventually("there are more events", async || cluster.count("events").await as u64 >= events * tenth / 10).await;
    }
    stop.cancel();
    load.into_record().await;
    let wait_for_share = async |percent: u64| {
        eventually("more arrive", async || consumer.inbox().effects.len() as u64 >= events * percent / 100).await;
    };

    cluster.operate(&format!("subscription add sample --webhook {}/events --type all --yes", consumer.url())).await;
    cluster.operate("subscription backfill sample --since 24h --rate 1 --yes").await;
    assert!(cluster.refused("subscription backfill sample --since 1h --yes").await.contains("under way"));
    // At this rate it reaches these orders last, and yet their live events do not wait for it.
    let last = "select array(select id::text from orders where status = 2 order by slot desc limit 10)";
    let orders: Vec<String> = cluster.database("eu").await.query_one(last, &[]).await.unwrap().get(0);
    for order in &orders {
        cluster.set_status(order, OrderStatus::Shipped).await;
    }
    let shipped = || consumer.inbox().effects.iter().filter(|it| orders.contains(&it.order_id.to_string())).count();
    eventually("both of their events arrive", async || shipped() == 2 * orders.len()).await;
    assert!((consumer.inbox().effects.len() as u64) < events / 2, "it is over its rate");

    let listing = String::from_utf8(cluster.run("subscription list").await.stdout).unwrap();
    let since = listing.split_whitespace().skip_while(|word| *word != "since").nth(1).unwrap();
    let (start, faster) = (Instant::now(), format!("subscription backfill sample --since {since} --rate {rate} --yes"));
    cluster.operate(&faster).await;
    wait_for_share(15).await;
    cluster.operate("region drain eu --no-wait --yes").await;
    wait_for_share(25).await;
    for victim in [Member::Node("us", 0), Member::Postgres("ap")] {
        cluster.kill(victim).await.unwrap();
        cluster.start(victim).await.unwrap();
    }
    for percent in (40..=100).step_by(10) {
        wait_for_share(percent).await;
    }
    cluster.settle().await;
    eventually("it is done", async || {
        let backlog = cluster.operate("subscription list").await["subscriptions"][0]["backlog"].take();
        backlog["backfilled_slots"] == 4096 && backlog["waiting"] == "0"
    })
    .await;
    cluster.assert_got_every_event(consumer).await;
    let inbox = consumer.inbox();
    println!("{} events and {} repeats in {:.0?}", inbox.effects.len(), inbox.duplicates, start.elapsed());
}

#[tokio::test]
async fn a_backfill_takes_only_what_is_asked_and_a_broker_does_not_swallow_it() {
    let broker = Broker::fake().await;
    let cluster = broker.cluster().await;
    cluster.operate(&format!("subscription add queue --queue {} --tenant {TENANT} --yes", broker.url("events"))).await;
    let old = cluster.place_orders(2).await;
    broker.take_events(2).await;
    cluster.execute_everywhere("update events set create_time = create_time - interval '2 days'").await;
    cluster.set_status(&old[0], OrderStatus::Shipped).await;
    let foreign = CreateOrderRequest { tenant_id: "globex".into(), ..order_request("k") };
    create_with_retries(&cluster.orders(Member::Router("us")), foreign).await.unwrap();
    let live = broker.take_events(1).await;

    let done = cluster.operate("subscription backfill queue --since 24h --watch --yes").await;
    assert_eq!(done["backlog"]["backfilled_events"], "1");
    assert_eq!(broker.take_events(1).await, live);
}
