//! Every event reaches every subscription, in its order's sequence.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use homeward_proto::v1::{CreateOrderRequest, OrderStatus};
use homeward_testbed::{
    cluster::Member,
    load::{Load, LoadOptions},
    serve_http,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::harness::{
    Broker, Sandbox, TENANT, TestCluster, assert_passes_audit, create, eventually, order_request, retrying_load, text,
    tool,
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn under_kills_and_a_rebalance_every_event_arrives_in_order() {
    let cluster =
        TestCluster::paying(2, &["--delivery-timeout=2s", "--retry-backoff=100ms", "--max-attempts=100"]).await;
    let stop = CancellationToken::new();
    let options = LoadOptions {
        events: true,
        changes: 0.7,
        payments: 0.2,
        concurrency: 8.try_into().unwrap(),
        ..retrying_load()
    };
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    let more_changes = async || {
        let before = load.progress().changes;
        eventually("more orders are changed", async || load.progress().changes > before + 40).await;
    };
    // Slow, so that every kill finds events in flight and others behind them.
    cluster.consumer().faults().latency_ms = 100;
    for victim in [Member::Node("us", 0), Member::Postgres("eu"), Member::Node("ap", 1)] {
        more_changes().await;
        cluster.kill(victim).await.unwrap();
        cluster.start(victim).await.unwrap();
    }
    cluster.wait_until_healthy().await.unwrap();
    cluster.consumer().faults().status = Some(503);
    cluster.consumer().faults().only_type = Some("created".into());
    more_changes().await;
    cluster.operate("region drain eu --no-wait --yes").await;
    cluster.consumer().faults().status = None;
    cluster.settle().await;
    more_changes().await;
    stop.cancel();

    assert_passes_audit(&cluster, &load.into_record().await).await;
    eventually("finished deliveries are pruned", async || cluster.count("deliveries").await == 0).await;
    // Its subscription names no type.
    cluster.wait_for_effects(cluster.count("events where type <> 'cancelling'").await as usize).await;
}

#[tokio::test]
async fn a_webhook_is_a_cloud_event_that_the_standards_own_package_verifies() {
    let (sandbox, requests) = (Sandbox::new(), Arc::new(Mutex::new(Vec::new())));
    let (recorded, url) = (requests.clone(), format!("http://127.0.0.1:{}/", sandbox.port_base()));
    let record = async move |headers: HeaderMap, body: String| recorded.lock().unwrap().push((headers, body));
    let _server =
        serve_http((Ipv4Addr::LOCALHOST, sandbox.port_base()).into(), Router::new().route("/", post(record))).unwrap();
    let [old, new, other] = ["A", "B", "C"].map(|letter| format!("whsec_{}", letter.repeat(32)));
    let cluster = TestCluster::with(|options| {
        options.node_flags = vec![format!("--webhook-secret={old},default={new},billing={other}")];
        options.webhook = Some(url);
    })
    .await;
    let request =
        CreateOrderRequest { metadata: [("note".into(), "é\n\u{ffff}".into())].into(), ..order_request("k") };
    let order = cluster.orders(Member::Router("us")).create_order(request).await.unwrap().into_inner().order.unwrap();
    eventually("the event arrives", async || !requests.lock().unwrap().is_empty()).await;

    let (headers, body) = requests.lock().unwrap().remove(0);
    let headers: BTreeMap<_, _> =
        headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    let verifies = |secret: &str, body: &str| {
        let arguments = ["tests/python/verify_webhook.py", secret, &json!(headers).to_string(), body];
        let output = tool("python3").args(arguments).output().unwrap();
        assert!(
            output.status.success() || String::from_utf8_lossy(&output.stderr).contains("No matching signature"),
            "{output:?}"
        );
        output.status.success()
    };
    assert!(verifies(&old, &body) && verifies(&new, &body));
    assert!(!verifies(&other, &body) && !verifies(&new, &body.replace("tea", "gin")));

    let event: Value = serde_json::from_str(&body).unwrap();
    let attributes =
        ["specversion", "id", "type", "subject", "tenantid", "idempotencykey", "schemaversion", "traceparent"];
    let expected =
        ["1.0", headers["webhook-id"], "homeward.order.created", &order.id, TENANT, "k", "1", headers["traceparent"]];
    assert_eq!(attributes.map(|name| text(&event[name])), expected);
    assert_eq!(homeward_proto::json::read::<homeward_proto::v1::Order>(&event["data"]["order"]).unwrap(), order);
}

#[tokio::test]
async fn an_event_whose_commit_comes_late_is_not_skipped() {
    let cluster = TestCluster::subscribed(&[]).await;
    let (router, keys) = (cluster.orders(Member::Router("us")), cluster.keys_homed_in("us", 2).await);
    cluster.hold_orders_in("us").await;
    let (late, ()) = tokio::join!(create(&router, &keys[0]), async {
        cluster.wait_until_held("us").await;
        let only_the_first =
            "create or replace function hold() returns trigger language plpgsql as $$ begin return null; end $$";
        cluster.execute("us", only_the_first).await;
        create(&router, &keys[1]).await.unwrap();
        cluster.wait_for_effects(1).await;
        cluster.release_orders_in("us").await;
    });
    cluster.wait_for_effects(2).await;
    assert_eq!(cluster.consumer().inbox().effects[1].order_id.to_string(), late.unwrap().order.unwrap().id);
}

#[tokio::test]
async fn a_hung_or_dead_subscription_holds_up_no_other_and_spends_no_attempts() {
    let cluster = TestCluster::subscribed(&["--delivery-timeout=5m", "--max-attempts=1"]).await;
    let sandbox = Sandbox::new();
    let hang = Router::new().route("/", post(std::future::pending::<()>));
    let _hung = serve_http((Ipv4Addr::LOCALHOST, sandbox.port_base()).into(), hang).unwrap();
    for (name, port) in [("hung", sandbox.port_base()), ("dead", sandbox.port_base() + 1)] {
        cluster
            .operate(&format!("subscription add {name} --webhook http://127.0.0.1:{port}/ --type Created --yes"))
            .await;
    }
    let orders = cluster.place_orders(500).await;
    cluster.set_status(&orders[0], OrderStatus::Shipped).await;
    cluster.wait_for_effects(501).await;

    let backlog_of =
        async |index: usize| cluster.operate("subscription list").await["subscriptions"][index]["backlog"].take();
    eventually("the problem is shown", async || text(&backlog_of(0).await["problem"]).contains("cannot connect")).await;
    assert_eq!([&backlog_of(0).await["waiting"], &backlog_of(1).await["waiting"]], ["500", "500"]);
    // A short outage expires nothing, however old the backlog is.
    // The table is locked first, since a courier takes the same rows in another order.
    let age = "lock table deliveries in exclusive mode; update deliveries set create_time = now() - interval '4 days'";
    for region in cluster.layout().regions() {
        cluster.execute(region, age).await;
    }
    let tries =
        async || cluster.metric_of_nodes(r#"homeward_downstream_duration_seconds_count{outcome="unreachable""#).await;
    let before = tries().await;
    eventually("it is tried again", async || tries().await > before + 1.0).await;
    assert_eq!(cluster.count("deliveries where attempts > 0").await + cluster.count("dead_letters").await, 0);

    cluster.operate(&format!("subscription update dead --url {}/canary --yes", cluster.consumer().url())).await;
    eventually("its events arrive", async || cluster.consumer().inbox().canaries == 500).await;
    cluster.operate("subscription remove hung --yes").await;
    eventually("a removed subscription's events go", async || cluster.count("deliveries").await == 0).await;

    for (flags, fault) in [
        ("sample --webhook http://127.0.0.1:1/", "another subscription has that name"),
        ("x --webhook http://0.0.0.0:1/", "url must be https"),
        ("x --webhook https://me:hunter2@127.0.0.1:1/", "must not hold a password"),
        ("x --queue http://127.0.0.1:1/1/plain", "FIFO"),
        ("x --webhook http://127.0.0.1:1/ --type paid", "event_types must be among"),
    ] {
        assert!(cluster.refused(&format!("subscription add {flags} --yes")).await.contains(fault), "{flags}");
    }
    assert!(!cluster.operate("audit").await.to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_result_is_stored_although_its_row_is_edited_at_that_moment() {
    let (sandbox, (arrive, mut arrivals)) = (Sandbox::new(), mpsc::channel(1));
    let ask_the_test = async move || {
        let (answer, answered) = oneshot::channel::<StatusCode>();
        arrive.send(answer).await.unwrap();
        answered.await.unwrap()
    };
    let address = (Ipv4Addr::LOCALHOST, sandbox.port_base()).into();
    let _server = serve_http(address, Router::new().route("/", post(ask_the_test))).unwrap();
    let cluster = TestCluster::with(|options| {
        // The lease outlasts the test, so it cannot make up for a lost result.
        options.node_flags = vec!["--delivery-timeout=5m".into(), "--retry-backoff=100ms".into()];
        options.webhook = Some(format!("http://{address}/"));
    })
    .await;
    let (router, key) = (cluster.orders(Member::Router("us")), cluster.key_homed_in("us").await);
    let order = create(&router, &key).await.unwrap().order.unwrap();
    cluster.set_status(&order.id, OrderStatus::Shipped).await;
    cluster.set_status(&order.id, OrderStatus::Delivered).await;

    let editor = cluster.database("us").await;
    for (answer, edited_version, outcome) in [
        (StatusCode::SERVICE_UNAVAILABLE, 1, "order_version = 1 and last_failure_time is not null"),
        (StatusCode::OK, 1, "order_version = 2 and due_time is not null"),
        (StatusCode::OK, 3, "order_version = 3 and due_time is not null"),
    ] {
        eventually("an event arrives", async || !arrivals.is_empty()).await;
        let edit = format!("begin; update deliveries set last_error = '' where order_version = {edited_version}");
        editor.batch_execute(&edit).await.unwrap();
        arrivals.try_recv().unwrap().send(answer).unwrap();
        let waiting = "pg_stat_activity where wait_event = 'transactionid'";
        eventually("the result waits for the edit", async || cluster.count_in("us", waiting).await > 0).await;
        editor.batch_execute("commit").await.unwrap();
        eventually(outcome, async || cluster.count_in("us", &format!("deliveries where {outcome}")).await == 1).await;
    }
}

#[tokio::test]
async fn entries_that_a_broker_fails_or_omits_are_sent_again_in_order() {
    let broker = Broker::fake().await;
    let cluster = broker.cluster().await;
    cluster.operate(&format!("subscription add queue --queue {} --yes", broker.url("events"))).await;
    cluster.operate("subscription pause queue --yes").await;
    let orders = cluster.place_orders(30).await;
    for order in &orders {
        cluster.set_status(order, OrderStatus::Shipped).await;
    }
    assert_eq!(broker.calls("SendMessageBatch"), 0);
    broker.state().fake.next_entries = ["ok", "ok", "fail", "ok", "ok", "ok", "omit"].into();
    cluster.operate("subscription resume queue --yes").await;

    assert_in_order(&broker.take_events(60).await, &orders);
    let entries = broker.state().fake.entries.clone();
    let ids: BTreeSet<_> = entries.iter().map(|entry| text(&entry["MessageDeduplicationId"])).collect();
    assert_eq!((entries.len(), ids.len()), (62, 60), "a retry keeps its deduplication id");
    assert!(entries.iter().all(|entry| orders.iter().any(|order| entry["MessageGroupId"] == **order)));
    assert!(broker.calls("SendMessageBatch") < 62);
}

#[tokio::test]
async fn a_broker_does_not_swallow_a_replay_within_its_five_minutes() {
    let broker = Broker::fake().await;
    let cluster = broker.cluster().await;
    cluster.operate(&format!("subscription add queue --queue {} --yes", broker.url("events"))).await;
    broker.state().fake.next_entries = ["refuse"].into();
    let odd = CreateOrderRequest { customer_id: "\u{1}\u{fffe}\u{ffff}".into(), ..order_request("k") };
    cluster.orders(Member::Router("us")).create_order(odd).await.unwrap();
    cluster.wait_for_letters(1).await;
    let letter = cluster.letters("--class poison").await.remove(0);
    // As if the broker had taken it after all.
    broker.state().fake.remember(&broker.url("events"), text(&letter["event_id"]));

    cluster.assert_replay_becomes(&cluster.start_replay("--subscription queue").await, "DONE").await;
    assert_eq!(broker.take_events(1).await[0]["id"], letter["event_id"]);
}

#[tokio::test]
async fn moto_takes_each_orders_events_in_order() {
    let broker = Broker::moto().await;
    let cluster = broker.cluster().await;
    cluster.operate(&format!("subscription add queue --queue {} --yes", broker.url("events"))).await;
    let orders = cluster.place_orders(6).await;
    for order in &orders {
        cluster.set_status(order, OrderStatus::Shipped).await;
    }
    assert_in_order(&broker.take_events(12).await, &orders);
}

fn assert_in_order(events: &[Value], orders: &[String]) {
    for order in orders {
        let types: Vec<_> =
            events.iter().filter(|event| event["subject"] == **order).map(|event| text(&event["type"])).collect();
        assert_eq!(types, ["homeward.order.created", "homeward.order.shipped"]);
    }
}
