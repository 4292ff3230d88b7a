//! Bad input names its field, consumes no key, and disturbs no other call.

use std::iter::repeat_with;

use futures::future::join_all;
use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    v1::{
        CreateOrderRequest, CreateOrderResponse, GetOrderRequest, LineItem, ListOrdersRequest, LookupKeyRequest,
        MintKeysRequest,
    },
};
use homeward_testbed::cluster::Member::{self, Node, Router};
use prost::Message;
use tonic::{Code, Request, Status, client::Grpc};
use tonic_prost::ProstCodec;

use crate::harness::{TENANT, TestCluster, channel, create, create_in_burst, fresh_key, order_request, refusal};

type Spoil = fn(&mut CreateOrderRequest);

/// Each way to spoil a request, and the field that must be blamed.
const BAD_ORDERS: &[(&str, Spoil)] = &[
    ("tenant_id", |request| request.tenant_id.clear()),
    ("tenant_id", |request| request.tenant_id = "t".repeat(256)),
    ("tenant_id", |request| request.tenant_id.push('\0')),
    ("tenant_id", |request| request.tenant_id.push(' ')),
    ("idempotency_key", |request| request.idempotency_key.clear()),
    ("idempotency_key", |request| request.idempotency_key = "é".repeat(128)),
    ("idempotency_key", |request| request.idempotency_key.insert(0, ' ')),
    ("idempotency_key", |request| request.idempotency_key.push(' ')),
    ("idempotency_key", |request| request.idempotency_key.insert(4, '\n')),
    ("customer_id", |request| request.customer_id.clear()),
    ("customer_id", |request| request.customer_id = "c".repeat(256)),
    ("customer_id", |request| request.customer_id.push('\0')),
    ("currency", |request| request.currency.clear()),
    ("currency", |request| request.currency = "dollars".into()),
    ("currency", |request| request.currency = "XXX".into()),
    ("items", |request| request.items.clear()),
    ("items", |request| request.items = vec![item(1, 1); 501]),
    ("items", |request| request.items = vec![item(2, i64::MAX)]),
    ("items", |request| request.items.push(item(1, i64::MAX))),
    ("items[0].sku", |request| request.items[0].sku.clear()),
    ("items[0].sku", |request| request.items[0].sku = "s".repeat(256)),
    ("items[0].sku", |request| request.items[0].sku.push('\0')),
    ("items[1].quantity", |request| request.items.push(item(0, 1))),
    ("items[1].quantity", |request| request.items.push(item(-1, 1))),
    ("items[1].unit_price_minor", |request| request.items.push(item(1, -1))),
    ("metadata", |request| request.metadata = (0..65).map(|n| (n.to_string(), String::new())).collect()),
    ("metadata", |request| request.metadata = [(String::new(), "v".into())].into()),
    ("metadata", |request| request.metadata = [("k".repeat(256), "v".into())].into()),
    ("metadata", |request| request.metadata = [("k".into(), "\0".into())].into()),
    ("client_reference", |request| request.client_reference = "r".repeat(256)),
    ("payment.payment_method", |request| request.payment = Some(Default::default())),
    ("payment.payment_method", |request| {
        request.payment.get_or_insert_default().payment_method = "4242 4242 4242 4242".into()
    }),
    ("request", |request| request.metadata = [("k".into(), "v".repeat(256 << 10))].into()),
];

fn item(quantity: i64, unit_price_minor: i64) -> LineItem {
    LineItem { sku: "tea".into(), quantity, unit_price_minor }
}

#[tokio::test]
async fn bad_input_is_refused_by_field_and_does_nothing() {
    let cluster = TestCluster::new().await;
    for server in [Router("us"), Node("eu", 0)] {
        a_bad_order_leaves_its_key_unused(&cluster, server).await;
        every_call_names_all_its_faults(&cluster, server).await;
    }
    an_order_at_every_limit_is_accepted(&cluster).await;
    bad_orders_do_not_disturb_good_ones(&cluster).await;
}

async fn a_bad_order_leaves_its_key_unused(cluster: &TestCluster, server: Member) {
    let (key, keys_before) = (fresh_key(), cluster.count("idempotency_keys").await);
    for (index, (field, spoil)) in BAD_ORDERS.iter().enumerate() {
        let mut request = order_request(&key);
        spoil(&mut request);
        assert_eq!(blamed_fields(cluster, server, "CreateOrder", request).await, [*field], "case {index}");
    }
    assert_eq!(cluster.count("idempotency_keys").await, keys_before);
    assert!(!create(&cluster.orders(server), &key).await.unwrap().replayed);
}

async fn every_call_names_all_its_faults(cluster: &TestCluster, server: Member) {
    let fields = blamed_fields(cluster, server, "CreateOrder", CreateOrderRequest::default()).await;
    assert_eq!(fields, ["tenant_id", "idempotency_key", "customer_id", "currency", "items"]);
    // Bytes encode as field 1, where a tenant must be UTF-8.
    assert_eq!(blamed_fields(cluster, server, "CreateOrder", vec![0xff_u8]).await, ["request"]);

    let get = GetOrderRequest { order_id: "order-1".into(), ..GetOrderRequest::default() };
    assert_eq!(blamed_fields(cluster, server, "GetOrder", get).await, ["tenant_id", "order_id"]);
    let list = ListOrdersRequest {
        tenant_id: TENANT.into(),
        page_size: -1,
        page_token: "next".into(),
        status: 99,
        ..Default::default()
    };
    assert_eq!(blamed_fields(cluster, server, "ListOrders", list).await, ["page_size", "status", "page_token"]);
    let lookup = LookupKeyRequest::default();
    assert_eq!(blamed_fields(cluster, server, "LookupKey", lookup).await, ["tenant_id", "idempotency_key"]);
    let mint = |count, region: &str| MintKeysRequest {
        tenant_id: TENANT.into(),
        count,
        region: region.into(),
        with_references: false,
    };
    assert_eq!(blamed_fields(cluster, server, "MintKeys", mint(1001, "")).await, ["count"]);
    assert_eq!(blamed_fields(cluster, server, "MintKeys", mint(1, "mars")).await, ["region"]);
}

async fn an_order_at_every_limit_is_accepted(cluster: &TestCluster) {
    let longest = "é".repeat(127) + "x";
    let mut items = vec![LineItem { sku: longest.clone(), quantity: 1, unit_price_minor: 0 }; 500];
    items[0].unit_price_minor = i64::MAX;
    let request = CreateOrderRequest {
        tenant_id: longest.clone(),
        customer_id: longest.clone(),
        items,
        metadata: (0..64).map(|n| (format!("{n:0255}"), "v".repeat(1500))).collect(),
        ..order_request(&longest)
    };
    let order = cluster.orders(Router("ap")).create_order(request).await.unwrap().into_inner().order.unwrap();
    assert_eq!((order.total_minor, order.items.len(), order.metadata.len()), (i64::MAX, 500, 64));
}

async fn bad_orders_do_not_disturb_good_ones(cluster: &TestCluster) {
    let orders = cluster.orders(Router("us"));
    let pairs = BAD_ORDERS.iter().zip(repeat_with(fresh_key)).map(async |((_, spoil), key)| {
        let (mut same_connection, mut bad) = (orders.clone(), order_request(&key));
        spoil(&mut bad);
        tokio::join!(same_connection.create_order(bad), create(&orders, &key))
    });
    for (bad, good) in join_all(pairs).await {
        assert_eq!(refusal(bad).reason(), Reason::InvalidRequest);
        assert!(!good.unwrap().replayed);
    }
}

/// Expects a trailers-only `INVALID_REQUEST`.
async fn blamed_fields(
    cluster: &TestCluster,
    server: Member,
    method: &str,
    request: impl Message + 'static,
) -> Vec<String> {
    let mut grpc = Grpc::new(channel(cluster.address(server)));
    grpc.ready().await.unwrap();
    let path = format!("/homeward.v1.OrderService/{method}").parse().unwrap();
    // A streaming call returns at the first headers, so it fails here only if they hold the status.
    let answer = grpc.server_streaming(Request::new(request), path, ProstCodec::<_, ()>::default()).await;
    let status = answer.expect_err("the error should be trailers-only");
    let refused = Refusal::from_status(&status).unwrap_or_else(|| panic!("no ErrorInfo in {status:?}"));
    assert_eq!((status.code(), refused.reason()), (Code::InvalidArgument, Reason::InvalidRequest));
    refused.violations.into_iter().map(|violation| violation.field).collect()
}

#[tokio::test]
async fn a_key_that_postgres_cannot_write_spares_the_rest_of_its_batch() {
    let cluster = TestCluster::new().await;
    a_refused_row_fails_alone(&cluster).await;
    a_held_key_waits_alone(&cluster).await;
}

async fn a_refused_row_fails_alone(cluster: &TestCluster) {
    let key = cluster.key_homed_in("eu").await;
    let refuse_that_key = format!(
        "create function refuse() returns trigger language plpgsql as $$ begin raise 'planted'; end $$;
         create trigger refuse before insert on events for each row when (new.idempotency_key = '{key}')
         execute function refuse()"
    );
    cluster.execute("eu", &refuse_that_key).await;

    assert_eq!(refusal(create_among_neighbours(cluster, &key).await).reason(), Reason::Internal);

    cluster.execute("eu", "drop trigger refuse on events").await;
    assert!(!create(&cluster.orders(Router("us")), &key).await.unwrap().replayed);
}

async fn a_held_key_waits_alone(cluster: &TestCluster) {
    let (key, holder) = (cluster.key_homed_in("eu").await, cluster.database("eu").await);
    let hold = format!(
        "begin;
         insert into idempotency_keys (slot, tenant_id, operation, key, state)
         values ({}, '{TENANT}', 'create', '{key}', 'succeeded')",
        Slot::of_key(TENANT, &key)
    );
    holder.batch_execute(&hold).await.unwrap();

    assert_eq!(refusal(create_among_neighbours(cluster, &key).await).reason(), Reason::Processing);

    holder.batch_execute("rollback").await.unwrap();
    assert!(!create(&cluster.orders(Router("us")), &key).await.unwrap().replayed);
}

/// Sends `key` in the middle of a burst of other keys of region eu, each of which must succeed at its first try.
async fn create_among_neighbours(cluster: &TestCluster, key: &str) -> Result<CreateOrderResponse, Status> {
    const PLACE: usize = 30;
    let (orders, mut keys) = (cluster.orders(Router("us")), cluster.keys_homed_in("eu", 2 * PLACE).await);
    keys.insert(PLACE, key.into());
    let mut answers = join_all(keys.iter().map(|key| create_in_burst(&orders, key))).await;
    let answer = answers.remove(PLACE);
    assert!(answers.into_iter().all(|neighbour| !neighbour.unwrap().replayed));
    answer
}
