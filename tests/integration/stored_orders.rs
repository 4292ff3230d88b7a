//! How an order is stored: once, with columns to query, and in commits that it shares.

use futures::future::join_all;
use homeward_proto::v1::{CreateOrderRequest, Order, OrderStatus, UpdateOrderStatusRequest};
use homeward_testbed::{
    cluster::{Member, REGIONS},
    simulator::{Fault, Step},
};
use prost::Message;
use serde_json::Value;

use crate::harness::{TENANT, TestCluster, create_with_retries, eventually, fresh_key, in_burst, paid_request, text};

impl TestCluster {
    pub(crate) async fn assert_columns_match_documents(&self) {
        let sql = "select document, customer_id, total_minor, currency, create_time, provider_reference from orders";
        let mut paid = 0;
        for region in REGIONS {
            for row in self.database(region).await.query(sql, &[]).await.unwrap() {
                let order = Order::decode(row.get::<_, &[u8]>(0)).unwrap();
                let from_columns = Order {
                    customer_id: row.get(1),
                    total_minor: row.get(2),
                    currency: row.get(3),
                    create_time: Some(row.get::<_, std::time::SystemTime>(4).into()),
                    provider_reference: row.get::<_, Option<_>>(5).unwrap_or_default(),
                    ..order.clone()
                };
                assert_eq!(from_columns, order);
                paid += usize::from(!order.provider_reference.is_empty());
            }
        }
        assert!(paid > 0);
        let unlinked = "orders o where customer_digest is distinct from customer_digest(convert_to(customer_id, 'UTF8'))
            or not exists (select from idempotency_keys where (slot, operation, key, order_id) = (o.slot, 'create', create_key, o.id))";
        assert_eq!(self.count(unlinked).await, 0);
    }
}

#[tokio::test]
async fn an_order_is_stored_once_and_its_answers_and_events_stay_as_they_were() {
    let cluster = TestCluster::subscribed(&[]).await;
    assert_eq!(cluster.operate("upgrade status").await["done"], true);
    cluster.operate("subscription pause sample --yes").await;
    let mut request =
        CreateOrderRequest { customer_id: "客 \\1".into(), ..paid_request(&fresh_key(), "pm_card_visa") };
    request.items[0].sku = "rare-tea".into();
    let router = cluster.orders(Member::Router("ap"));
    let created = create_with_retries(&router, request.clone()).await.unwrap().order.unwrap();
    cluster.set_status(&created.id, OrderStatus::Shipped).await;
    cluster.set_status(&created.id, OrderStatus::Delivered).await;

    for (column, copies) in [("orders.document", 1), ("events.document", 0), ("idempotency_keys.answer", 0)] {
        let table = column.split('.').next().unwrap();
        assert_eq!(cluster.count(&format!("{table} where position('rare-tea' in {column}) > 0")).await, copies);
    }
    assert_eq!(create_with_retries(&router, request).await.unwrap().order.unwrap(), created);
    cluster.consumer().faults().status = Some(400);
    cluster.operate("subscription resume sample --yes").await;
    cluster.wait_for_letters(1).await;
    let shown = cluster.operate(&format!("dlq show {} --payload", text(&cluster.letters("").await[0]["id"]))).await;
    let event: Value = serde_json::from_str(text(&shown["payload"])).unwrap();
    assert_eq!(event["data"]["order"], homeward_proto::json::to_value(&created).unwrap());

    cluster.assert_columns_match_documents().await;
    // As if release 1 had paid for it.
    for region in REGIONS {
        let forget = "update orders set provider_reference = null; delete from backfill_progress where slot in (select slot from orders)";
        cluster.execute(region, forget).await;
        cluster.kill(Member::Node(region, 0)).await.unwrap();
        cluster.start(Member::Node(region, 0)).await.unwrap();
    }
    cluster.wait_until_healthy().await.unwrap();
    assert_eq!(cluster.operate("upgrade finish --yes").await["backfills"][0]["rows_filled"], "1");
    cluster.assert_columns_match_documents().await;
    // A damaged order has no columns, and stops nothing.
    for damaged in [r"\x1a01ff", r"\x1a7f", r"\xffff"] {
        let unread = format!("order_columns(gen_random_uuid(), '{damaged}') where customer_id is null");
        assert_eq!(cluster.count_in("us", &unread).await, 1);
    }
}

#[tokio::test]
async fn payments_share_commits_and_one_whose_order_is_locked_holds_up_no_other() {
    const ORDERS: usize = 40;
    let cluster = TestCluster::new().await;
    (0..ORDERS).for_each(|_| cluster.provider().plan(Step::Confirm, Fault::StallAfter));
    let (router, keys) = (cluster.orders(Member::Router("ap")), cluster.keys_homed_in("us", ORDERS).await);
    let calls = join_all(keys.iter().map(|key| create_with_retries(&router, paid_request(key, "pm_card_visa"))));
    let meanwhile = async {
        cluster.wait_until_stalled(ORDERS).await;
        let holder = cluster.database("us").await;
        holder.batch_execute("begin; select from orders limit 1 for update").await.unwrap();
        cluster.release_provider().await;
        let confirmed = async || cluster.count_in("us", "orders where status = 2").await == ORDERS as i64 - 1;
        eventually("all the others are confirmed", confirmed).await;
        holder.batch_execute("commit").await.unwrap();
    };
    let (answers, ()) = tokio::join!(calls, meanwhile);
    assert!(answers.into_iter().all(|answer| answer.unwrap().order.unwrap().status() == OrderStatus::Confirmed));
    let accepting_commits = "(select distinct xmin::text from timeline where step = 1) commits";
    assert!(cluster.count_in("us", accepting_commits).await < ORDERS as i64);

    // The same holds for commands that share a key's text, as they may on different orders.
    let holder = cluster.database("us").await;
    holder.batch_execute("begin; select from orders limit 1 for update").await.unwrap();
    let ids =
        holder.query_one("select array(select id::text from orders)", &[]).await.unwrap().get::<_, Vec<String>>(0);
    let (tenant_id, idempotency_key, status) = (TENANT.to_owned(), "ship".to_owned(), OrderStatus::Shipped.into());
    let ship =
        UpdateOrderStatusRequest { tenant_id, idempotency_key, status, order_id: String::new(), ..Default::default() };
    let ship = async |order_id| {
        let request = UpdateOrderStatusRequest { order_id, ..ship.clone() };
        in_burst(async || router.clone().update_order_status(request.clone()).await).await
    };
    assert_eq!(join_all(ids.into_iter().map(ship)).await.iter().flatten().count(), ORDERS - 1);
}
