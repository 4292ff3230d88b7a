//! A quiet tenant beside each kind of flood. `scripts/bench neighbours` measures how much slower it gets.

use std::{iter::repeat_with, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use homeward_proto::{
    Reason,
    v1::{
        CancelOrderRequest, CreateOrderRequest, GetOrderRequest, ListOrdersRequest, MintKeysRequest,
        order_service_client::OrderServiceClient,
    },
};
use homeward_testbed::{
    cluster::{Member::Router, REGIONS},
    simulator::{Fault, Step},
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tonic::{Status, transport::Channel};

use crate::harness::{
    TENANT, TestCluster, eventually, fresh_key, http_client, order_request, paid_request, problem_in, refusal,
};

const QUIET: &str = "quiet";

type Orders = OrderServiceClient<Channel>;

/// With no retry, and on the connection of the flood.
async fn assert_serves_a_quiet_tenant(mut orders: Orders) {
    for region in REGIONS {
        let tenant_id = || QUIET.to_owned();
        let mint = MintKeysRequest { tenant_id: tenant_id(), region: region.into(), ..Default::default() };
        let key = orders.mint_keys(mint).await.unwrap().into_inner().keys.remove(0);
        let request = CreateOrderRequest { tenant_id: tenant_id(), ..order_request(&key) };
        let order_id = orders.create_order(request).await.unwrap().into_inner().order.unwrap().id;
        let get = GetOrderRequest { tenant_id: tenant_id(), order_id: order_id.clone(), ..Default::default() };
        orders.get_order(get).await.unwrap();
        orders.list_orders(ListOrdersRequest { tenant_id: tenant_id(), ..Default::default() }).await.unwrap();
        let cancel =
            CancelOrderRequest { tenant_id: tenant_id(), order_id, idempotency_key: key, reason: String::new() };
        orders.cancel_order(cancel).await.unwrap();
    }
}

/// Makes so many calls at once, and returns when one has been shed.
async fn flood<Call, T>(count: usize, call: impl Fn() -> Call) -> FuturesUnordered<JoinHandle<Result<(), Status>>>
where
    Call: Future<Output = Result<T, Status>> + Send + 'static,
{
    let mut calls: FuturesUnordered<_> =
        repeat_with(|| tokio::spawn(call().map(|it| it.map(drop)))).take(count).collect();
    loop {
        let answer = calls.next().await.unwrap_or_else(|| panic!("none of {count} calls is shed")).unwrap();
        if answer.is_err() {
            assert_eq!(refusal(answer).reason(), Reason::Overloaded);
            return calls;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_reads_slow_listings_and_stalled_payments_leave_room_for_another_tenant() {
    let cluster = TestCluster::with(|options| options.wan_delay = Some(Duration::from_millis(20))).await;
    let orders = cluster.orders(Router("us"));
    let ejections = || cluster.server_logs().matches("a node is out of use").count();
    let ejections_at_start = ejections();

    let metadata = [("note".into(), "x".repeat(250_000))].into();
    let large =
        cluster.place(CreateOrderRequest { metadata, ..order_request(&cluster.key_homed_in("eu").await) }).await;
    let read = || {
        let get = GetOrderRequest { tenant_id: TENANT.into(), order_id: large.id.clone(), ..Default::default() };
        let mut orders = orders.clone();
        tokio::spawn(async move { orders.get_order(get).await.map(drop) })
    };
    let mut reads: FuturesUnordered<_> = repeat_with(read).take(300).collect();
    drop(reads.next().await);
    assert_serves_a_quiet_tenant(orders.clone()).await;
    reads.count().await;

    // A listing by payment calls this function for each paid order, and no other listing does.
    cluster.place(paid_request(&cluster.key_homed_in("eu").await, "pm_card_visa")).await;
    let slow_down =
        "alter function storable_text rename to quick_text; create table hold (); insert into hold default values;
        create function storable_text(utf8 bytea) returns text language plpgsql volatile as $$ begin
            while utf8 = 'slow' and exists (select from hold) loop perform pg_sleep(0.05); end loop;
            return quick_text(utf8);
        end $$";
    cluster.execute("eu", slow_down).await;
    let listings = flood(8, || {
        let list =
            ListOrdersRequest { tenant_id: TENANT.into(), provider_reference: "slow".into(), ..Default::default() };
        let mut orders = orders.clone();
        async move { orders.list_orders(list).await }
    });
    let listings = listings.await;
    cluster.wait_until_held("eu").await;
    assert_serves_a_quiet_tenant(orders.clone()).await;
    assert_eq!(cluster.order(&large.id).await, large, "the tenant's own reads go on as well");
    cluster.release_orders_in("eu").await;
    listings.count().await;

    // Large orders, so that a few fill their tenant's share.
    let keys = parking_lot::Mutex::new(cluster.keys_homed_in("us", 120).await);
    (0..120).for_each(|_| cluster.provider().plan(Step::Create, Fault::StallBefore));
    let payments = flood(120, || {
        let request = paid_request(&keys.lock().pop().unwrap_or_else(fresh_key), "pm_card_visa");
        let (mut orders, metadata) = (orders.clone(), [("note".into(), "x".repeat(150_000))].into());
        async move { orders.create_order(CreateOrderRequest { metadata, ..request }).await }
    });
    let _payments = payments.await;
    eventually("payments wait for the provider", async || cluster.provider().stalled() > 0).await;
    assert_serves_a_quiet_tenant(orders.clone()).await;
    assert_eq!(ejections(), ejections_at_start);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_payments_by_http_1_leave_connections_for_another_tenant() {
    let cluster = TestCluster::with(|options| options.router_flags.push("--max-connections=32".into())).await;
    let post = |tenant: &str, payment: Value| {
        let items = json!([{"sku": "tea", "quantity": 1, "unit_price_minor": 450}]);
        let order = json!({"customer_id": "c", "currency": "USD", "items": items, "payment": payment});
        let url = format!("http://{}/v1/tenants/{tenant}/orders", cluster.address(Router("us")));
        http_client().post(url).header("idempotency-key", fresh_key()).json(&order).send()
    };
    let mut payments = Vec::new();
    let refused = loop {
        cluster.provider().plan(Step::Create, Fault::StallBefore);
        let payment = tokio::spawn(post(TENANT, json!({"payment_method": "pm_card_visa"})));
        let has_arrived = async || payment.is_finished() || cluster.provider().stalled() > payments.len();
        eventually("it stalls or is refused", has_arrived).await;
        if payment.is_finished() {
            break payment.await.unwrap().unwrap();
        }
        payments.push(payment);
    };
    assert_eq!(problem_in(refused).await, (503, "OVERLOADED".into()));
    assert_eq!(post(QUIET, Value::Null).await.unwrap().status(), 200);
    assert_serves_a_quiet_tenant(cluster.orders(Router("us"))).await;
}
