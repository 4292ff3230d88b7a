//! A consumer's outage costs its events nothing, and one tenant's trouble costs the others nothing.

use std::time::{Duration, Instant, SystemTime};

use futures::future::join_all;
use homeward_proto::v1::{CreateOrderRequest, LineItem, OrderStatus};
use homeward_testbed::{
    cluster::{Member, REGIONS},
    consumer::{Consumer, ConsumerFaults},
    load::{Load, LoadOptions},
};
use tokio_util::sync::CancellationToken;

use crate::harness::{
    Nginx, Sandbox, TENANT, TestCluster, create_with_retries, eventually, fresh_key, order_request, retrying_load, text,
};

fn failing_with(status: u16) -> ConsumerFaults {
    ConsumerFaults { status: Some(status), ..ConsumerFaults::default() }
}

fn order_of(tenant: &str, key: &str) -> CreateOrderRequest {
    CreateOrderRequest { tenant_id: tenant.into(), ..order_request(key) }
}

async fn place_all(cluster: &TestCluster, requests: impl IntoIterator<Item = CreateOrderRequest>) {
    let router = cluster.orders(Member::Router("us"));
    for placed in join_all(requests.into_iter().map(|request| create_with_retries(&router, request))).await {
        placed.unwrap();
    }
}

async fn listing(cluster: &TestCluster) -> String {
    String::from_utf8(cluster.run("subscription list").await.stdout).unwrap()
}

#[tokio::test]
async fn a_proxys_answers_bury_nothing_and_an_events_own_fault_is_buried_with_its_answer() {
    let cluster = TestCluster::subscribed(&["--max-attempts=1"]).await;
    let (consumer, mut events) = (cluster.consumer(), 0);
    for status in [404, 502] {
        *consumer.faults() = ConsumerFaults { answer: "about a tenant".into(), ..failing_with(status) };
        let orders = cluster.place_orders(20).await;
        cluster.set_status(&orders[0], OrderStatus::Shipped).await;
        eventually("it is an outage", async || listing(&cluster).await.contains("all events fail since 2")).await;
        let shown = listing(&cluster).await;
        assert!(shown.contains(&format!("HTTP {status}")) && !shown.contains("about a tenant"), "{shown}");
        let probed = consumer.inbox().requests + 3;
        eventually("it is probed", async || consumer.inbox().requests >= probed).await;

        *consumer.faults() = ConsumerFaults::default();
        events += 21;
        cluster.wait_for_effects(events).await;
        eventually("the outage is over", async || listing(&cluster).await.contains("sample  ok")).await;
    }
    cluster.assert_got_every_event(consumer).await;
    assert_eq!(cluster.count("dead_letters").await, 0);

    // The event of one tenant fails while those of another get through.
    cluster.operate("subscription update sample --max-attempts 3 --yes").await;
    let answer = format!("SKU <b>té</b> is unknown{}", "!".repeat(100_000));
    *consumer.faults() = ConsumerFaults { answer, only_tenant: Some("globex".into()), ..failing_with(500) };
    place_all(&cluster, [order_of("globex", "k")]).await;
    eventually("it is a fault", async || listing(&cluster).await.contains("1 event failing since 2")).await;
    eventually("it is buried", async || !cluster.place_orders(3).await.is_empty() && cluster.open_letters().await == 1)
        .await;
    let letter = cluster.letters("--class transient").await.remove(0);
    let error = text(&letter["error"]);
    assert!(
        error.starts_with("the webhook answered HTTP 500: SKU <b>té</b> is unknown!") && error.len() < 600,
        "{error}"
    );
    assert_eq!(letter["attempts"], 3);

    *consumer.faults() =
        ConsumerFaults { refusal: Some("UNKNOWN_SKU".into()), only_tenant: Some("globex".into()), ..failing_with(404) };
    place_all(&cluster, [order_of("globex", "refused")]).await;
    cluster.wait_for_letters(2).await;
    assert_eq!(cluster.letters("--class business --cause UNKNOWN_SKU").await.len(), 1);
}

#[tokio::test]
async fn retry_after_is_heeded_in_seconds_and_as_a_date() {
    const WAIT: Duration = Duration::from_secs(4);
    let cluster = TestCluster::subscribed(&["--max-attempts=1"]).await;
    let consumer = cluster.consumer();
    for (events, status) in [(1, 429), (2, 503)] {
        let start = Instant::now();
        // A date drops the fraction of its second.
        let date = httpdate::fmt_http_date(SystemTime::now() + WAIT + Duration::from_secs(1));
        let retry_after = Some(if status == 429 { WAIT.as_secs().to_string() } else { date });
        *consumer.faults() = ConsumerFaults { retry_after, ..failing_with(status) };
        cluster.place_orders(1).await;
        eventually("it has failed", async || cluster.count("deliveries where last_error <> ''").await == 1).await;
        *consumer.faults() = ConsumerFaults::default();
        cluster.wait_for_effects(events).await;
        assert!(start.elapsed() >= WAIT, "{status}");
    }

    // An hour's wait for one tenant is none for another, and ends when an operator resumes the subscription.
    let (only_tenant, retry_after) = (Some(TENANT.to_owned()), Some("3600".to_owned()));
    *consumer.faults() = ConsumerFaults { only_tenant, retry_after, ..failing_with(429) };
    cluster.place_orders(60).await;
    eventually("every region sees an outage", async || cluster.count("outages").await == 3).await;
    place_all(&cluster, (0..6).map(|_| order_of("globex", &fresh_key()))).await;
    cluster.wait_for_effects(2 + 6).await;

    // A new URL ends the old one's waits once, and its own are heeded. Ending those too would resend without rest.
    let url = format!("{}/events", consumer.url());
    cluster.operate(&format!("subscription update sample --url {url}?new --yes")).await;
    let asked_anew = "deliveries where revision > 0 and due_time > now() + '1 minute'";
    eventually("the new URL has asked for a wait", async || cluster.count(asked_anew).await >= 9).await;
    place_all(&cluster, (0..6).map(|_| order_of("globex", &fresh_key()))).await;
    cluster.wait_for_effects(2 + 12).await;
    assert_eq!(cluster.count("deliveries where claim > 4").await, 0, "each try is two claims");

    *consumer.faults() = ConsumerFaults::default();
    cluster.operate("subscription pause sample --yes").await;
    cluster.operate("subscription resume sample --yes").await;
    cluster.wait_for_effects(2 + 12 + 60).await;
}

#[tokio::test]
async fn a_tenant_that_recovers_is_tried_again_while_another_stays_down() {
    let cluster = TestCluster::subscribed(&["--max-attempts=100"]).await;
    *cluster.consumer().faults() = failing_with(503);
    place_all(&cluster, (0..3).map(|_| order_of("small", &fresh_key()))).await;
    eventually("they have failed", async || cluster.count("deliveries where last_error <> ''").await == 3).await;
    cluster.place_orders(60).await;
    eventually("every region sees an outage", async || cluster.count("outages").await == 3).await;
    // More than the probes can try within the test.
    cluster.place_orders(150).await;
    cluster.consumer().faults().only_tenant = Some(TENANT.into());
    cluster.wait_for_effects(3).await;
}

#[tokio::test]
async fn a_tenant_whose_events_hang_or_fail_holds_up_no_other_and_large_orders_take_more_room() {
    // No event times out within the test, so none can make room for another.
    let cluster = TestCluster::subscribed(&["--delivery-timeout=10m", "--deliveries-at-once=32"]).await;
    let consumer = cluster.consumer();
    let keys = cluster.keys_homed_in("us", 100).await;
    *consumer.faults() =
        ConsumerFaults { only_tenant: Some(TENANT.into()), latency_ms: 600_000, ..ConsumerFaults::default() };
    cluster.operate("subscription pause sample --yes").await;
    let item = |number| LineItem { sku: format!("{number:0>250}"), quantity: 1, ..LineItem::default() };
    let large = |key| CreateOrderRequest { items: (0..200).map(item).collect(), ..order_request(key) };
    place_all(&cluster, cluster.keys_homed_in("eu", 20).await.iter().map(|key| large(key))).await;
    place_all(&cluster, keys.iter().map(|key| order_request(key))).await;
    cluster.operate("subscription resume sample --yes").await;

    let place_others = async || place_all(&cluster, (0..60).map(|_| order_of("globex", &fresh_key()))).await;
    place_others().await;
    cluster.wait_for_effects(60).await;
    let in_flight = format!("deliveries where claim > 0 and tenant_id = '{TENANT}'");
    // Three quarters of the places, of which an order of 50 KiB takes four.
    assert_eq!([cluster.count_in("us", &in_flight).await, cluster.count_in("eu", &in_flight).await], [24, 6]);

    // A third tenant's events fail, which looks like an outage, and its probes then hang too.
    *consumer.faults() = ConsumerFaults { only_tenant: Some("initech".into()), ..failing_with(503) };
    place_all(&cluster, (0..100).map(|_| order_of("initech", &fresh_key()))).await;
    eventually("every region sees an outage", async || cluster.count("outages").await == 3).await;
    consumer.faults().latency_ms = 600_000;
    place_all(&cluster, (0..30).map(|_| order_of("initech", &fresh_key()))).await;
    place_others().await;
    let of_others = "deliveries where tenant_id = 'globex'";
    eventually("the others' events arrive", async || cluster.count(of_others).await == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes seven minutes; scripts/long-test runs it"]
async fn behind_nginx_a_consumer_is_down_for_five_minutes_and_then_has_a_wrong_secret_for_one() {
    let (cluster, sandbox) = (TestCluster::new().await, Sandbox::new());
    let nginx = Nginx::start(&sandbox).await;
    let start = |secret: &str| Consumer::start(nginx.upstream, secret, &sandbox.dir().join("inbox.jsonl")).unwrap();
    let secret = cluster.file().webhook_secret.unwrap();
    cluster.operate(&format!("subscription add shop --webhook {}/events --yes", nginx.url)).await;
    let (consumer, stop) = (start(&secret), CancellationToken::new());
    let options = LoadOptions { changes: 0.5, rate: Some(50.try_into().unwrap()), ..retrying_load() };
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    eventually("events arrive", async || consumer.inbox().effects.len() > 200).await;

    // The lengths are what is being tested.
    let last_for = async |minutes, status| {
        tokio::time::sleep(Duration::from_mins(minutes)).await;
        assert!(listing(&cluster).await.contains(&format!("HTTP {status}")));
        assert_eq!(cluster.count("dead_letters").await, 0);
    };
    drop(consumer);
    last_for(5, 502).await;
    place_all(&cluster, [order_of("poisoned", "k")]).await;
    let consumer = start(&format!("whsec_{}", "A".repeat(32)));
    last_for(1, 401).await;
    drop(consumer);
    let upstream = nginx.upstream;
    eventually("its port is free", async || std::net::TcpListener::bind(upstream).is_ok()).await;
    let consumer = start(&secret);
    *consumer.faults() = ConsumerFaults { only_tenant: Some("poisoned".into()), ..failing_with(500) };

    cluster.wait_for_letters(1).await;
    stop.cancel();
    load.into_record().await;
    eventually("the rest arrives", async || cluster.count("deliveries").await == 1).await;
    assert_eq!(cluster.letters("").await[0]["tenant_id"], "poisoned");
    consumer.faults().status = None;
    cluster.assert_replay_becomes(&cluster.start_replay("--rate 10").await, "DONE").await;
    cluster.assert_got_every_event(&consumer).await;

    // The first second has the events that were in flight, and those that show the outage.
    let failures = [nginx.times_of(502), nginx.times_of(401)].concat();
    let probes: Vec<_> = failures.iter().filter(|&&time| time > failures[0] + 1.0).collect();
    let busiest = probes
        .iter()
        .map(|&&from| probes.iter().filter(|&&&time| (from..from + 1.0).contains(&time)).count())
        .max()
        .unwrap();
    println!(
        "{} events; {} failed requests, and at most {busiest} in a second",
        consumer.inbox().effects.len(),
        failures.len()
    );
    assert!(busiest < 2 * REGIONS.len());
}
