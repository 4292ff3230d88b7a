//! Erasing a customer: everywhere, whatever happens meanwhile, and without forgetting a key.

use std::{env, path::Path, process::Command};

use homeward_proto::{
    Reason,
    admin::RefreshPaymentRequest,
    v1::{
        Address, AmendOrderRequest, CancelOrderRequest, CreateOrderRequest, Order, OrderStatus, RefundOrderRequest,
        UpdateOrderStatusRequest,
    },
};
use homeward_testbed::{
    cluster::{Member, REGIONS},
    consumer::ConsumerFaults,
    simulator::{Fault, Step},
};
use serde_json::{Value, json};

use crate::harness::{
    Broker, Gate, TENANT, TestCluster, create_command, create_with_retries, envelope, eventually, fresh_key, keys_in,
    order_request, paid_request, refusal, text,
};

/// It is in everything that must go.
const SECRET: &str = "lovelace";
const CUSTOMER: &str = "ada.lovelace@example.com";

fn hers(request: CreateOrderRequest) -> CreateOrderRequest {
    let shipping_address = Some(Address { name: SECRET.into(), ..Address::default() });
    let metadata = [("note".to_owned(), SECRET.to_owned())].into();
    CreateOrderRequest { customer_id: CUSTOMER.into(), shipping_address, metadata, ..request }
}

fn amendment(order: &Order) -> AmendOrderRequest {
    let (tenant_id, order_id, idempotency_key) = (TENANT.into(), order.id.clone(), fresh_key());
    let shipping_address = Some(Address { city: format!("{SECRET} town"), ..Address::default() });
    AmendOrderRequest { tenant_id, order_id, idempotency_key, shipping_address, ..Default::default() }
}

/// The tables whose rows have the secret in a dump of any region, as text or as bytes.
fn tables_with_secret(cluster: &TestCluster) -> Vec<String> {
    let pg_dump = env::var_os("POSTGRES_BIN").map_or("pg_dump".into(), |dir| Path::new(&dir).join("pg_dump"));
    let (mut tables, in_hex) = (Vec::new(), hex::encode(SECRET));
    for region in REGIONS {
        let dump = Command::new(&pg_dump).arg("--data-only").arg(cluster.database_url(region)).output().unwrap();
        assert!(dump.status.success(), "{dump:?}");
        for table in String::from_utf8(dump.stdout).unwrap().split("\nCOPY public.").skip(1) {
            if table.contains(SECRET) || table.contains(&in_hex) {
                tables.push(table.split(' ').next().unwrap().to_owned());
            }
        }
    }
    tables.sort();
    tables.dedup();
    tables
}

async fn wait_for_erasure(cluster: &TestCluster, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let newest = async || cluster.operate("customer erasures").await["erasures"][0].take();
    eventually(&format!("the erasure {what}"), async || holds(&newest().await)).await;
    newest().await
}

async fn wait_until_blocked_by(cluster: &TestCluster, cause: &str) {
    let erasure = wait_for_erasure(cluster, cause, |erasure| erasure["blockers"].to_string().contains(cause)).await;
    assert_eq!(erasure["finish_time"], Value::Null);
}

#[tokio::test]
async fn an_erasure_reaches_every_table_outlasts_commands_moves_and_outages_and_forgets_no_key() {
    let broker = Broker::fake().await;
    let cluster = broker.cluster().await;
    cluster.operate(&format!("subscription add sample --webhook {}/events --yes", cluster.consumer().url())).await;
    let mut router = cluster.orders(Member::Router("ap"));
    let (moving, tenant_id) = (cluster.slot_in("us").await, || TENANT.to_owned());
    let mut requests = vec![hers(order_request(&keys_in(moving).next().unwrap()))];
    for region in REGIONS {
        requests.push(hers(paid_request(&cluster.key_homed_in(region).await, "pm_card_visa")));
    }
    let mut orders = Vec::new();
    for request in &requests {
        orders.push(cluster.place(request.clone()).await);
    }
    let bystander = cluster.place(order_request(&fresh_key())).await;
    let amend = amendment(&orders[0]);
    router.amend_order(amend.clone()).await.unwrap();
    let (order_id, idempotency_key) = (|index: usize| orders[index].id.clone(), || "k".to_owned());
    let cancel = CancelOrderRequest {
        tenant_id: tenant_id(),
        order_id: order_id(1),
        idempotency_key: idempotency_key(),
        reason: SECRET.into(),
    };
    router.cancel_order(cancel).await.unwrap();
    let refund = RefundOrderRequest {
        tenant_id: tenant_id(),
        order_id: order_id(2),
        idempotency_key: idempotency_key(),
        amount_minor: 100,
        reason: SECRET.into(),
    };
    router.refund_order(refund.clone()).await.unwrap();
    let refresh = RefreshPaymentRequest { order_id: order_id(2), request_id: "r".into() };
    cluster.admin(Member::Router("ap")).refresh_payment(refresh).await.unwrap();
    cluster.wait_for_effects(6).await;

    // Dead letters: an event whose consumer quotes it, also in a replay, and commands of every kind of fault.
    *cluster.consumer().faults() =
        ConsumerFaults { status: Some(400), answer: format!("who is {SECRET}?"), ..Default::default() };
    let (status, tracking) = (OrderStatus::Shipped.into(), SECRET.to_owned());
    let ship = UpdateOrderStatusRequest {
        tenant_id: tenant_id(),
        order_id: order_id(3),
        idempotency_key: idempotency_key(),
        status,
        tracking,
    };
    router.update_order_status(ship).await.unwrap();
    cluster.wait_for_letters(1).await;
    let replay = cluster.start_replay("--subscription sample").await;
    cluster.wait_for_replay(&replay, "fails", |replay| replay["failed"] == 1).await;
    *cluster.consumer().faults() = ConsumerFaults::default();
    let mut invalid = create_command("m-1", "invalid");
    (invalid["data"]["customer_id"], invalid["data"]["currency"]) = (json!(CUSTOMER), json!("?"));
    let too_late =
        json!({"tenant_id": TENANT, "idempotency_key": "q", "order_id": order_id(1), "metadata": {SECRET: 1}});
    let cut_short = invalid.to_string().replace("currency", "\"");
    let messages =
        [invalid.to_string(), envelope("m-2", "amend_order", too_late).to_string(), cut_short.clone(), "{".to_owned()];
    broker.send("g", &messages).await;
    cluster.wait_for_letters(5).await;
    let everywhere = ["dead_letters", "events", "idempotency_keys", "orders", "replay_items", "timeline"];
    assert_eq!(tables_with_secret(&cluster), everywhere);

    // A payment is open, and a slot of hers has a copy at a target that is then killed.
    cluster.provider().plan(Step::Confirm, Fault::StallAfter);
    requests.push(hers(paid_request(&cluster.key_homed_in("ap").await, "pm_card_visa")));
    let (mut caller, request) = (router.clone(), requests[4].clone());
    let paying = tokio::spawn(async move { caller.create_order(request).await });
    cluster.wait_until_stalled(1).await;
    let gate = Gate::before(&cluster, "us", "cleaning").await;
    cluster.operate(&format!("rebalance pin {moving} eu --no-wait --yes")).await;
    gate.reached().await;
    let plan = cluster.operate(&format!("customer erase --tenant {TENANT} --customer {CUSTOMER} --dry-run")).await;
    assert_eq!(plan["orders"].as_array().unwrap().len(), 5);
    cluster.kill(Member::Node("eu", 0)).await.unwrap();
    cluster
        .operate(&format!(
            "customer erase --tenant {TENANT} --customer {CUSTOMER} --reason from:{CUSTOMER} --no-wait --yes"
        ))
        .await;
    wait_until_blocked_by(&cluster, "region eu is unavailable").await;
    cluster.start(Member::Node("eu", 0)).await.unwrap();
    wait_until_blocked_by(&cluster, "a command is open").await;
    cluster.release_provider().await;
    drop(paying.await);
    wait_until_blocked_by(&cluster, "region us still has a copy").await;
    gate.open().await;
    let erasure = wait_for_erasure(&cluster, "finishes", |erasure| erasure["finish_time"].is_string()).await;
    assert_eq!(tables_with_secret(&cluster), [""; 0]);
    assert_eq!([&erasure["orders"], &erasure["dead_letters"]], ["5", "4"]);
    assert!(!cluster.server_logs().contains(SECRET));
    let audit = cluster.operate("audit").await;
    assert_eq!(
        [&audit["entries"][0]["action"], &audit["entries"][0]["detail"]],
        [&json!("customer.erase"), &erasure["id"]]
    );

    for (index, request) in requests.iter().enumerate() {
        let expired = refusal(create_with_retries(&router, request.clone()).await);
        assert_eq!(expired.reason(), Reason::KeyExpired);
        assert!(orders.get(index).is_none_or(|order| order.id == expired.details["order_id"]));
    }
    assert_eq!(refusal(router.amend_order(amend).await).reason(), Reason::KeyExpired);
    assert_eq!(refusal(router.refund_order(refund).await).reason(), Reason::KeyExpired);
    assert_eq!(refusal(router.amend_order(amendment(&orders[0])).await).reason(), Reason::InvalidTransition);
    assert_eq!((cluster.count("orders").await, cluster.provider().ledger().intents().len()), (6, 4));
    assert_eq!(cluster.order(&bystander.id).await, bystander);
    let erased = cluster.order(&orders[2].id).await;
    assert!(erased.erase_time.is_some() && erased.items == orders[2].items, "{erased:#?}");
    cluster.refund(&erased.id, "more", 50).await.unwrap();
    cluster.assert_sums(&erased.id, 900, 150).await;

    // Her event can still be replayed, and only the command that names nobody is still open beside it.
    let open = cluster.letters("--subscription sample").await;
    let shown = cluster.operate(&format!("dlq show {} --payload", text(&open[0]["id"]))).await;
    let event: Value = serde_json::from_str(text(&shown["payload"])).unwrap();
    assert_eq!(
        [&event["data"]["order"]["status"], &event["data"]["order"]["total_minor"]],
        ["ORDER_STATUS_SHIPPED", "900"]
    );
    assert_eq!(cluster.open_letters().await, 2);

    // An amendment that was still on its way keeps nothing, and another tenant's broken message is not hers.
    let late = json!({"tenant_id": TENANT, "idempotency_key": "r", "order_id": order_id(0), "metadata": {"a": SECRET}});
    broker.send("g", &[envelope("m-3", "amend_order", late).to_string()]).await;
    eventually("it is a dead letter", async || cluster.count("dead_letters").await == 6).await;
    assert_eq!(tables_with_secret(&cluster), [""; 0]);
    broker.send("g", &[cut_short.replace(TENANT, "globex")]).await;
    cluster.wait_for_letters(3).await;
    let again = format!("customer erase --tenant {TENANT} --customer {CUSTOMER} --reason again --yes");
    assert_eq!(cluster.operate(&again).await["erasure"]["dead_letters"], "0");
}

#[tokio::test]
async fn erasures_are_applied_again_after_a_restore_and_spare_what_came_later() {
    let cluster = TestCluster::new().await;
    let request = hers(order_request(&cluster.key_homed_in("us").await));
    let old = cluster.place(request.clone()).await;
    let namesake = cluster.place(CreateOrderRequest { tenant_id: "globex".into(), ..request }).await;
    cluster.back_up("us").await;
    let erase = format!("customer erase --tenant {TENANT} --customer {CUSTOMER} --reason asked --yes");
    assert_eq!(cluster.operate(&erase).await["erasure"]["orders"], "1");
    let later = cluster.place(hers(order_request(&cluster.key_homed_in("eu").await))).await;

    cluster.restore("us").await;
    cluster.wait_until_unready(Member::Node("us", 0), "gone back in time").await;
    cluster.operate("region accept-loss us --reason restored --yes").await;
    cluster.settle().await;
    assert_eq!(cluster.order(&old.id).await, old);
    assert_eq!(cluster.operate("customer reapply-erasures --since 1h").await["erasures"], "1");
    assert_eq!(cluster.order(&old.id).await.customer_id, "");
    assert_eq!(cluster.order(&later.id).await, later);
    assert_eq!(cluster.count(&format!("orders where id = '{}' and customer_id = '{CUSTOMER}'", namesake.id)).await, 1);
    assert_eq!(cluster.count("erasures where finish_time is not null").await, 3);
}
