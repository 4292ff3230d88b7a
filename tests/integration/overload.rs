//! Too many calls, and callers who leave early.

use std::{fs, iter::repeat_with, time::Duration};

use futures::{StreamExt, stream, stream::FuturesUnordered};
use homeward_proto::{Reason, v1::CreateOrderRequest};
use homeward_testbed::{
    cluster::{
        Member::{self, Node, Postgres, Router},
        REGIONS,
    },
    simulator::{Fault, Step},
};
use tokio::time::timeout;
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

use crate::harness::{
    TestCluster, assert_passes_audit, create, create_with_retries, eventually, fresh_key, order_request, paid_request,
    refusal, retrying_load, run_until,
};

const MAX_IN_FLIGHT: usize = 4;

#[tokio::test]
async fn a_full_server_sheds_calls_and_recovers() {
    let flags = vec![format!("--max-in-flight={MAX_IN_FLIGHT}")];
    let cluster =
        TestCluster::with(|options| (options.router_flags, options.node_flags) = (flags.clone(), flags)).await;
    for server in [Router("us"), Node("eu", 0)] {
        a_shed_call_is_told_when_to_retry(&cluster, server).await;
    }

    let record = run_until(&cluster, retrying_load(), |tally| {
        tally.orders >= 100 && tally.errors.contains_key(Reason::Overloaded.name())
    });
    assert_passes_audit(&cluster, &record.await).await;
}

async fn a_shed_call_is_told_when_to_retry(cluster: &TestCluster, server: Member) {
    const EXCESS: usize = 10;
    // The last place is kept for other tenants.
    let (orders, held) = (cluster.orders(server), MAX_IN_FLIGHT - 1);
    let pay = || {
        tokio::spawn({
            let mut orders = orders.clone();
            async move { orders.create_order(paid_request(&fresh_key(), "pm_card_visa")).await }
        })
    };
    (0..held).for_each(|_| cluster.provider().plan(Step::Create, Fault::StallBefore));
    let mut calls: FuturesUnordered<_> = repeat_with(pay).take(held + EXCESS).collect();
    for _ in 0..EXCESS {
        assert_eq!(refusal(calls.next().await.unwrap().unwrap()).reason(), Reason::Overloaded);
    }

    let key = fresh_key();
    let shed = create(&orders, &key).await;
    let status = shed.as_ref().unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    let delay = status.get_details_retry_info().unwrap().retry_delay.unwrap();
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), &delay.as_millis().to_string());
    assert_eq!(refusal(shed).reason(), Reason::Overloaded);
    cluster.status(server).await.expect("operators still get in");
    let other = CreateOrderRequest { tenant_id: "globex".into(), ..order_request(&key) };
    orders.clone().create_order(other).await.expect("so do other tenants");

    cluster.release_provider().await;
    calls.count().await;
    assert!(!create_with_retries(&orders, order_request(&key)).await.unwrap().replayed);
}

#[tokio::test]
async fn a_thousand_cancelled_calls_poison_no_connection() {
    const AT_ONCE: usize = 32;
    let cluster = TestCluster::new().await;
    let servers: Vec<_> = cluster.layout().servers().map(|server| cluster.orders(server)).collect();
    let keys: Vec<_> = repeat_with(fresh_key).take(1000).collect();

    let hurried = stream::iter(keys.iter().enumerate()).map(async |(index, key)| {
        let deadline = Duration::from_millis(1 + index as u64 % 20);
        let (mut orders, mut request) = (servers[index % servers.len()].clone(), Request::new(order_request(key)));
        request.set_timeout(deadline);
        timeout(deadline, orders.create_order(request)).await.ok()?.ok()?.into_inner().order
    });
    let first_answers: Vec<_> = hurried.buffered(AT_ONCE).collect().await;
    assert!(first_answers.contains(&None), "no call was cut short");

    let retries = stream::iter(keys.iter().zip(first_answers).enumerate());
    let retry = retries.for_each_concurrent(AT_ONCE, async |(index, (key, first))| {
        let retry = create_with_retries(&servers[(index + 1) % servers.len()], order_request(key)).await.unwrap();
        assert!(first.is_none() || first == retry.order);
    });
    retry.await;

    for table in ["idempotency_keys", "orders", "events"] {
        assert_eq!(cluster.count(table).await, 1000, "{table}");
    }
    let idle = "pg_stat_activity where state like 'idle in transaction%'";
    eventually("no transaction is idle", async || cluster.count(idle).await == 0).await;
    for region in REGIONS {
        let log = fs::read_to_string(cluster.log_of(Postgres(region))).unwrap();
        assert!(!log.contains("idle-in-transaction timeout"), "Postgres had to end a transaction in {region}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_large_orders_for_a_hung_region_is_not_kept_in_memory() {
    const SENT_MB: usize = 500;
    let cluster = TestCluster::new().await;
    let (router, key) = (cluster.orders(Router("us")), cluster.key_homed_in("eu").await);
    let large = CreateOrderRequest { metadata: [("note".into(), "x".repeat(250_000))].into(), ..order_request(&key) };
    cluster.suspend(Node("eu", 0)).unwrap();
    let flood = stream::iter(0..SENT_MB * 4).for_each_concurrent(500, async |_| {
        let mut request = Request::new(large.clone());
        request.set_timeout(Duration::from_millis(200));
        router.clone().create_order(request).await.unwrap_err();
    });
    flood.await;

    let peak_mb = cluster.peak_mb(Router("us"));
    assert!(peak_mb < SENT_MB / 2, "the router held {peak_mb} MB");
    create_with_retries(&router, order_request(&cluster.key_homed_in("us").await)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_home_that_is_behind_sheds_new_orders_and_finishes_those_that_it_took() {
    const SENT: usize = 600;
    let cluster = TestCluster::with(|options| options.node_flags.push("--write-lanes=1".into())).await;
    let (router, keys) = (cluster.orders(Router("eu")), cluster.keys_homed_in("us", SENT).await);
    cluster.hold_orders_in("us").await;
    let send = |key: String| {
        let router = router.clone();
        tokio::spawn(async move {
            match create(&router, &key).await {
                // On a slow machine the hold outlasts the node's wait for a commit. That order was taken, and must finish.
                Err(status)
                    if matches!(
                        refusal::<()>(Err(status.clone())).reason(),
                        Reason::Processing | Reason::HomeUnavailable
                    ) =>
                {
                    create_with_retries(&router, order_request(&key)).await
                }
                answer => answer,
            }
        })
    };
    let mut calls: FuturesUnordered<_> = keys.into_iter().map(send).collect();
    let mut answers = Vec::new();
    let is_behind =
        |answer: &Result<_, Status>| answer.as_ref().is_err_and(|status| status.message().contains("is behind"));
    while !answers.last().is_some_and(is_behind) {
        answers.push(calls.next().await.expect("some call is shed").unwrap());
    }

    cluster.release_orders_in("us").await;
    answers.extend(calls.map(Result::unwrap).collect::<Vec<_>>().await);
    let (made, shed): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert_eq!(shed.into_iter().map(refusal).find(|refusal| refusal.reason() != Reason::Overloaded), None);
    assert!(made.len() > 256, "{}", made.len());
    assert_eq!(cluster.count("orders").await, made.len() as i64);
}
