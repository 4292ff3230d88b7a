//! The order API, as its contract describes it.

use std::{collections::BTreeSet, iter::repeat_with, time::SystemTime};

use futures::future::join_all;
use homeward_proto::{
    Reason,
    v1::{
        CreateOrderRequest, GetOrderRequest, KeyState, LineItem, ListOrdersRequest, LookupKeyRequest, MintKeysRequest,
        Order, OrderStatus, PaymentState,
    },
};
use homeward_testbed::cluster::{
    Member::{Node, Postgres, Router},
    REGIONS,
};
use prost::Message;
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;

use crate::harness::{
    TENANT, TestCluster, channel, create, create_in_burst, create_with_retries, fresh_key, order_request, refusal,
};

#[tokio::test]
async fn two_hundred_first_calls_with_one_key_make_one_order() {
    let cluster = TestCluster::with(|options| options.nodes = 2).await;
    let servers: Vec<_> = cluster.layout().servers().map(|server| cluster.orders(server)).collect();
    let key = fresh_key();

    let answers = join_all(servers.iter().cycle().take(200).map(|server| create_in_burst(server, &key))).await;

    let order = create_with_retries(&servers[0], order_request(&key)).await.unwrap().order;
    assert!(answers.iter().flatten().filter(|answer| !answer.replayed).count() <= 1);
    for answer in answers {
        match answer {
            Ok(answer) => assert_eq!(answer.order, order),
            refused => assert_eq!(refusal(refused).reason(), Reason::Processing),
        }
    }
    for table in ["idempotency_keys", "orders", "events"] {
        assert_eq!(cluster.count(table).await, 1, "{table}");
    }
}

#[tokio::test]
async fn a_key_names_one_request_of_one_tenant() {
    let cluster = TestCluster::new().await;
    the_order_is_what_was_asked_for(&cluster).await;
    a_replay_is_the_same_bytes_however_the_request_is_spelled(&cluster).await;
    a_changed_request_is_refused_by_field(&cluster).await;
    the_key_may_come_as_metadata(&cluster).await;
    tenants_are_separate(&cluster).await;
    a_lookup_runs_nothing(&cluster).await;
    minted_keys_are_homed_where_they_say(&cluster).await;
}

async fn the_order_is_what_was_asked_for(cluster: &TestCluster) {
    let mut request = order_request(&cluster.key_homed_in("ap").await);
    request.items.push(LineItem { sku: "茶 ☕".into(), quantity: 3, unit_price_minor: 5 });
    request.metadata.insert("note".into(), "line one\nline 'two'".into());
    request.currency = "jpy".into();

    let created = create_with_retries(&cluster.orders(Router("us")), request.clone()).await.unwrap();

    assert_eq!(created.home_region, "ap");
    let order = created.order.unwrap();
    assert_eq!((&*order.tenant_id, &*order.customer_id, &*order.currency), (TENANT, "c-1", "JPY"));
    assert_eq!((&order.items, &order.metadata, order.total_minor), (&request.items, &request.metadata, 915));
    assert_eq!((order.status(), order.payment_state(), order.version), (OrderStatus::Confirmed, PaymentState::None, 1));
    for server in cluster.layout().servers() {
        let found = cluster.orders(server).get_order(get_request(TENANT, &order.id)).await.unwrap();
        assert_eq!(found.into_inner().order.as_ref(), Some(&order), "{server}");
    }
}

/// A `CreateOrderRequest` whose map keeps the order that it is given.
#[derive(Clone, Message)]
struct SpelledRequest {
    #[prost(string, tag = "1")]
    tenant_id: String,
    #[prost(string, tag = "2")]
    idempotency_key: String,
    #[prost(string, tag = "3")]
    customer_id: String,
    #[prost(string, tag = "4")]
    currency: String,
    #[prost(message, repeated, tag = "5")]
    items: Vec<LineItem>,
    /// A `String` encodes as field 1, so each is a map entry with an empty value.
    #[prost(message, repeated, tag = "6")]
    metadata: Vec<String>,
}

/// A `CreateOrderResponse` with its order as it was on the wire.
#[derive(Message)]
struct UndecodedResponse {
    #[prost(bytes, tag = "1")]
    order: Vec<u8>,
    #[prost(bool, tag = "2")]
    replayed: bool,
}

async fn a_replay_is_the_same_bytes_however_the_request_is_spelled(cluster: &TestCluster) {
    let CreateOrderRequest { tenant_id, idempotency_key, customer_id, currency, items, .. } =
        order_request(&fresh_key());
    let metadata = ('a'..='h').map(String::from).collect();
    let mut request = SpelledRequest { tenant_id, idempotency_key, customer_id, currency, items, metadata };
    let send = async |server, request: &SpelledRequest| -> UndecodedResponse {
        let mut grpc = Grpc::new(channel(cluster.address(server)));
        grpc.ready().await.unwrap();
        let path = "/homeward.v1.OrderService/CreateOrder".parse().unwrap();
        grpc.unary(Request::new(request.clone()), path, ProstCodec::default()).await.unwrap().into_inner()
    };

    let first = send(Router("us"), &request).await;
    assert_eq!((first.replayed, Order::decode(&*first.order).unwrap().metadata.len()), (false, 8));
    request.currency = "uSd".into();
    for server in cluster.layout().servers() {
        request.metadata.rotate_left(1);
        let replay = send(server, &request).await;
        assert_eq!((replay.replayed, &replay.order), (true, &first.order), "{server}");
    }
}

async fn a_changed_request_is_refused_by_field(cluster: &TestCluster) {
    let (key, mut orders) = (fresh_key(), cluster.orders(Node("eu", 0)));
    let first = create(&orders, &key).await.unwrap().order.unwrap();
    let mut changed = CreateOrderRequest { currency: "EUR".into(), ..order_request(&key) };
    changed.items[0].quantity += 1;

    let answer = orders.create_order(changed).await;

    assert_eq!(answer.as_ref().unwrap_err().code(), Code::InvalidArgument);
    let refused = refusal(answer);
    assert_eq!((refused.reason(), &refused.details["order_id"]), (Reason::ParameterMismatch, &first.id));
    assert_eq!(refused.violations.iter().map(|violation| &violation.field).collect::<Vec<_>>(), ["currency", "items"]);
    assert_eq!(create(&orders, &key).await.unwrap().order, Some(first));
}

async fn the_key_may_come_as_metadata(cluster: &TestCluster) {
    let (key, orders) = (fresh_key(), cluster.orders(Router("ap")));
    let send = async |key_in_message: &str| {
        let mut request = Request::new(order_request(key_in_message));
        request.metadata_mut().insert("idempotency-key", key.parse().unwrap());
        orders.clone().create_order(request).await.map(|response| response.into_inner().order)
    };

    let first = send("").await.unwrap();
    assert_eq!(send(&key).await.unwrap(), first);
    assert_eq!(create(&orders, &key).await.unwrap().order, first);
    let refused = refusal(send("another-key").await);
    assert_eq!((refused.reason(), &*refused.violations[0].field), (Reason::InvalidRequest, "idempotency_key"));
}

async fn tenants_are_separate(cluster: &TestCluster) {
    let (key, mut orders) = (fresh_key(), cluster.orders(Router("us")));
    let ours = create(&orders, &key).await.unwrap().order.unwrap();

    let request = CreateOrderRequest { tenant_id: "rival".into(), ..order_request(&key) };
    let theirs = orders.create_order(request).await.unwrap().into_inner();

    assert!(!theirs.replayed);
    assert_eq!(refusal(orders.get_order(get_request("rival", &ours.id)).await).reason(), Reason::OrderNotFound);
    assert_eq!(list_pages(cluster, list_request("rival", 0)).await, [[theirs.order.unwrap().id]]);
}

async fn a_lookup_runs_nothing(cluster: &TestCluster) {
    let (key, orders) = (cluster.key_homed_in("eu").await, cluster.orders(Router("ap")));
    let request = LookupKeyRequest { tenant_id: TENANT.into(), idempotency_key: key.clone(), ..Default::default() };
    let look_up = async || orders.clone().lookup_key(request.clone()).await.unwrap().into_inner();

    let unseen = look_up().await;
    assert_eq!((unseen.state(), &*unseen.order_id, &*unseen.home_region), (KeyState::NotSeen, "", "eu"));
    let created = create(&orders, &key).await.unwrap();
    assert!(!created.replayed);
    let seen = look_up().await;
    assert_eq!((seen.state(), &seen.order_id), (KeyState::Succeeded, &created.order.unwrap().id));
    assert!(SystemTime::try_from(seen.expire_time.unwrap()).unwrap() > SystemTime::now());
}

async fn minted_keys_are_homed_where_they_say(cluster: &TestCluster) {
    let mut orders = cluster.orders(Router("eu"));
    for region in ["", "ap"] {
        let request =
            MintKeysRequest { tenant_id: TENANT.into(), count: 10, region: region.into(), with_references: false };
        let minted = orders.mint_keys(request).await.unwrap().into_inner();
        assert!(region.is_empty() || minted.home_region == region, "{minted:?}");
        assert_eq!(minted.keys.len(), 10);
        for key in &minted.keys {
            let created = create(&orders, key).await.unwrap();
            assert_eq!((created.replayed, &created.home_region), (false, &minted.home_region));
        }
    }
}

#[tokio::test]
async fn a_listing_covers_every_region_or_fails() {
    let cluster = TestCluster::new().await;

    let newest_first = create_many(&cluster, 45, order_request("")).await;
    for region in REGIONS {
        assert!(cluster.count_in(region, "orders").await > 0, "no order in {region}");
    }
    let pages = list_pages(&cluster, list_request(TENANT, 7)).await;
    assert_eq!(pages, newest_first.chunks(7).collect::<Vec<_>>());
    let of_status = |status: OrderStatus| ListOrdersRequest { status: status.into(), ..list_request(TENANT, 0) };
    assert_eq!(list_pages(&cluster, of_status(OrderStatus::Confirmed)).await.concat(), newest_first);
    assert_eq!(list_pages(&cluster, of_status(OrderStatus::Shipped)).await.concat(), [""; 0]);

    // Together these pass the 4 MiB that this client, like any stock one, accepts in a message.
    let metadata = [("drawing".into(), "x".repeat(200 << 10))].into();
    let large = CreateOrderRequest { tenant_id: "bulky".into(), metadata, ..order_request("") };
    let newest_first = create_many(&cluster, 25, large).await;
    assert_eq!(list_pages(&cluster, list_request("bulky", 1000)).await.concat(), newest_first);

    cluster.kill(Postgres("ap")).await.unwrap();
    let refused = refusal(cluster.orders(Router("us")).list_orders(list_request(TENANT, 0)).await);
    assert_eq!((refused.reason(), &*refused.details["home_region"]), (Reason::HomeUnavailable, "ap"));
}

/// Returns the orders' ids, newest first.
async fn create_many(cluster: &TestCluster, count: usize, request: CreateOrderRequest) -> Vec<String> {
    let (orders, mut ids) = (cluster.orders(Router("us")), BTreeSet::new());
    for idempotency_key in repeat_with(fresh_key).take(count) {
        let created = create_with_retries(&orders, CreateOrderRequest { idempotency_key, ..request.clone() }).await;
        ids.insert(created.unwrap().order.unwrap().id);
    }
    ids.into_iter().rev().collect()
}

/// The ids on each page. Each page is asked of another server.
async fn list_pages(cluster: &TestCluster, mut request: ListOrdersRequest) -> Vec<Vec<String>> {
    let (servers, mut pages): (Vec<_>, _) = (cluster.layout().servers().collect(), Vec::new());
    loop {
        let mut orders = cluster.orders(servers[pages.len() % servers.len()]);
        let page = orders.list_orders(request.clone()).await.unwrap().into_inner();
        pages.push(page.orders.into_iter().map(|order| order.id).collect());
        if page.next_page_token.is_empty() {
            return pages;
        }
        request.page_token = page.next_page_token;
    }
}

fn list_request(tenant: &str, page_size: i32) -> ListOrdersRequest {
    ListOrdersRequest { tenant_id: tenant.into(), page_size, ..ListOrdersRequest::default() }
}

fn get_request(tenant: &str, order_id: &str) -> GetOrderRequest {
    GetOrderRequest { tenant_id: tenant.into(), order_id: order_id.into(), ..GetOrderRequest::default() }
}
