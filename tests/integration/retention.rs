//! What a retention deletes, and what it must leave.

use homeward_proto::{
    Reason,
    v1::{CreateOrderRequest, GetOrderRequest, OrderStatus},
};
use homeward_testbed::cluster::{Member, REGIONS};
use serde_json::json;

use crate::harness::{
    TENANT, TestCluster, create_with_retries, eventually, findings, order_request, paid_request, refusal,
};

#[tokio::test]
async fn retention_deletes_content_and_leaves_keys_references_and_whatever_is_still_needed() {
    let flags = ["event", "command", "timeline", "order"].map(|kind| format!("--{kind}-retention=1s"));
    let cluster = TestCluster::following_provider(&flags.each_ref().map(String::as_str)).await;
    let router = cluster.orders(Member::Router("us"));
    let with = |reference: &str, request| CreateOrderRequest { client_reference: reference.into(), ..request };
    let requests =
        [with("sold", paid_request("sold", "pm_card_visa")), order_request("open"), order_request("retried")];
    let mut orders = Vec::new();
    for request in &requests {
        orders.push(cluster.place(request.clone()).await);
    }
    let declined = with("declined", paid_request("declined", "pm_card_chargeDeclined"));
    assert_eq!(refusal(create_with_retries(&router, declined).await).reason(), Reason::PaymentDeclined);
    cluster.set_status(&orders[0].id, OrderStatus::Shipped).await;
    cluster.set_status(&orders[0].id, OrderStatus::Delivered).await;
    cluster.cancel(Member::Router("us"), &orders[2].id, "k").await.unwrap();
    cluster.wait_for_effects(7).await;
    cluster.operate("subscription pause sample --yes").await;
    let unannounced = cluster.place(order_request("unannounced")).await;
    cluster.cancel(Member::Router("us"), &unannounced.id, "k").await.unwrap();

    let left =
        async || [cluster.count("events").await, cluster.count("commands").await, cluster.count("timeline").await];
    eventually("only the events that wait are left", async || left().await == [2, 0, 0]).await;
    assert_eq!(cluster.count("orders").await, 5, "their keys must still replay");
    assert_eq!(cluster.place(requests[0].clone()).await, orders[0]);
    let timeline = cluster.operate(&format!("timeline --order {}", orders[1].id)).await;
    assert_eq!(timeline["transitions"][0]["idempotency_key"], "open");

    cluster.execute_everywhere("update idempotency_keys set expire_time = now() where key <> 'retried'").await;
    eventually("the closed orders are deleted", async || cluster.count("deleted_orders").await == 2).await;
    let kept = "orders where create_key in ('open', 'retried', 'unannounced')";
    assert_eq!((cluster.count(kept).await, cluster.count("orders").await), (3, 3));

    let expired = refusal(create_with_retries(&router, requests[0].clone()).await);
    assert_eq!((expired.reason(), &expired.details["order_id"]), (Reason::KeyExpired, &orders[0].id));
    let words = format!(
        "order create --tenant acme --key {} --customer c --currency USD --item tea:1:1",
        requests[0].idempotency_key
    );
    let complaint = cluster.refused(&words).await;
    assert!(complaint.contains("KEY_EXPIRED") && complaint.contains(&orders[0].id), "{complaint}");
    let get = GetOrderRequest { tenant_id: TENANT.into(), client_reference: "sold".into(), ..Default::default() };
    let gone = refusal(router.clone().get_order(get).await);
    assert_eq!((gone.reason(), &*gone.details["final_status"]), (Reason::OrderNotFound, "DELIVERED"));
    let again = refusal(create_with_retries(&router, with("sold", order_request("again"))).await);
    assert!(again.reason() == Reason::DuplicateReference && !again.message.contains("lost"), "{again}");
    assert!(cluster.refused("reference release --tenant acme --reference sold --dry-run").await.contains("not lost"));
    cluster.place(with("declined", order_request("second try"))).await;
    assert_eq!(cluster.operate("reconcile report").await["differences"], json!([]));
    for region in REGIONS {
        let (is_sound, faults) = findings("backup verify", &cluster.database_url(region)).await;
        assert!(is_sound, "{faults}");
    }

    cluster.operate("subscription resume sample --yes").await;
    eventually("it goes once it is announced", async || cluster.count("deleted_orders").await == 3).await;
    assert_eq!(
        cluster.consumer().inbox().effects.iter().filter(|it| it.order_id.to_string() == unannounced.id).count(),
        2
    );
}
