//! Switching over from another system while its callers are still retrying.

use std::{fs, time::SystemTime};

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason,
    v1::{CreateOrderRequest, OrderStatus, PaymentState},
};
use homeward_testbed::{cluster::Member, simulator::Intent};
use serde_json::{Value, json};

use crate::harness::{TestCluster, create_with_retries, order_request, paid_request, refusal, text};

const LONG_AGO: &str = "2024-02-29T12:00:00.250Z";

/// As `order_request`, with these further fields.
fn line(key: &str, more: Value) -> String {
    let items = json!([{"sku": "tea", "quantity": 2, "unit_price_minor": 450}]);
    let mut line = json!({"idempotency_key": key, "customer_id": "c-1", "currency": "usd", "items": items, "create_time": LONG_AGO});
    line.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    line.to_string()
}

/// Each line's result, and the summary.
async fn import(cluster: &TestCluster, lines: &[String], flags: &str) -> (Vec<Value>, String) {
    let file = cluster.dir().join("old.jsonl");
    fs::write(&file, format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"))).unwrap();
    let output =
        cluster.run(format!("order import --tenant acme --json --file {} {flags}", file.display()).trim_end()).await;
    let results =
        String::from_utf8(output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    (results, String::from_utf8(output.stderr).unwrap().lines().next().unwrap().to_owned())
}

#[tokio::test]
async fn an_imported_order_replays_is_neither_charged_nor_announced_and_can_be_refunded() {
    let cluster = TestCluster::following_provider(&[]).await;
    let router = cluster.orders(Member::Router("eu"));
    let own = cluster
        .place(CreateOrderRequest { client_reference: "taken".into(), ..paid_request("own", "pm_card_visa") })
        .await;
    // The first was made by another cluster, and the second was charged for more than its order.
    let (ours, elsewhere) = (cluster.intent_of(&own), OrderId::generate(Slot::FIRST, SystemTime::now()).to_string());
    let tags = ours.metadata.iter().map(|(name, value)| (name.clone(), value.replace(&own.id, &elsewhere)));
    cluster.provider().ledger().put(Intent { id: "pi_old_1".into(), metadata: tags.collect(), ..ours.clone() });
    let (id, metadata) = ("pi_old_2".into(), [].into());
    cluster.provider().ledger().put(Intent { id, metadata, amount: 1000, ..ours });
    let refunds = json!([{"provider_reference": "re_old", "amount_minor": 900}]);
    let good = [
        line("plain", json!({})),
        line("paid", json!({"provider_reference": "pi_old_1", "status": "ORDER_STATUS_SHIPPED", "tracking": "t-1"})),
        line(
            "named",
            json!({"provider_reference": "pi_old_2", "client_reference": "r-1", "payment": {"payment_method": "pm_card_visa"}}),
        ),
        line(
            "undone",
            json!({"provider_reference": "pi_old_3", "status": "ORDER_STATUS_CANCELLED", "refunds": refunds}),
        ),
    ];
    let bad = [
        (line("a", json!({"client_reference": "taken"})), "has this client_reference"),
        (line("own", json!({"customer_id": "other"})), "customer_id differs"),
        (line("b", json!({"payment": {"payment_method": "pm_card_visa"}})), "provider_reference is required"),
        (line("c", json!({"create_time": "2999-01-01T00:00:00Z"})), "create_time must not be in the future"),
        (line("d", json!({"create_time": null})), "create_time is required"),
        (line("e", json!({"create_time": "yesterday"})), "line 10 is not an order: create_time: "),
        (line("f", json!({"status": "ORDER_STATUS_PENDING"})), "status must be CONFIRMED"),
        (
            line("g", json!({"provider_reference": "pi", "captured_minor": 1, "refunds": refunds})),
            "refunds must not add up",
        ),
    ];
    let lines = Vec::from_iter(good.iter().cloned().chain(bad.iter().map(|(line, _)| line.clone())));
    let mut results = Vec::new();
    for (flags, made, orders) in [("--dry-run", "to import", 1), ("", "imported", 6)] {
        let summary;
        (results, summary) = import(&cluster, &lines, flags).await;
        assert_eq!(summary, format!("4 {made}, 0 replayed, 8 refused, 0 not settled yet."), "{results:#?}");
        for (result, (_, why)) in results[good.len()..].iter().zip(&bad) {
            assert!(text(&result["error"]["message"]).contains(why), "{result}");
        }
        assert_eq!(results[2]["order"]["payment_state"], "PAYMENT_STATE_CHARGED");
        // The order that lost its reference is kept as failed, like that of any create.
        assert_eq!(cluster.count("orders").await, orders);
    }
    assert!(import(&cluster, &good, "").await.1.starts_with("0 imported, 4 replayed"));
    let charged_twice = [line(
        "own",
        json!({"provider_reference": "pi_2nd", "client_reference": "taken", "payment": {"payment_method": "pm_card_visa"}}),
    )];
    for flags in ["--dry-run", ""] {
        let error = import(&cluster, &charged_twice, flags).await.0[0]["error"].take();
        assert!(
            error["reason"] == "PARAMETER_MISMATCH" && text(&error["message"]).contains(&own.provider_reference),
            "{error}"
        );
    }

    let named = |request| CreateOrderRequest { client_reference: "r-1".into(), ..request };
    let mut replayed = Vec::new();
    for retry in [
        order_request("plain"),
        paid_request("paid", "pm_any"),
        named(paid_request("named", "pm_card_visa")),
        paid_request("undone", "pm_any"),
    ] {
        let answer = create_with_retries(&router, retry).await.unwrap();
        assert!(answer.replayed);
        replayed.push(answer.order.unwrap());
    }
    for (order, result) in replayed.iter().zip(&results) {
        assert_eq!(homeward_proto::json::to_value(order).unwrap(), result["order"]);
        assert_eq!((result["order"]["create_time"].as_str(), &cluster.order(&order.id).await), (Some(LONG_AGO), order));
    }
    let [_, paid, with_reference, undone] = &replayed[..] else { unreachable!() };
    assert_eq!(
        (paid.status(), undone.payment_state(), undone.refunded_minor),
        (OrderStatus::Shipped, PaymentState::Refunded, 900)
    );
    let other_card = create_with_retries(&router, named(paid_request("named", "pm_other"))).await;
    assert_eq!(refusal(other_card).reason(), Reason::ParameterMismatch);
    assert_eq!(
        refusal(create_with_retries(&router, named(order_request("new"))).await).reason(),
        Reason::DuplicateReference
    );
    assert_eq!(cluster.provider().ledger().intents().len(), 3);
    assert_eq!(cluster.count("events where idempotency_key not in ('own', 'new')").await, 0);
    let timeline = cluster.operate(&format!("timeline --order {}", paid.id)).await;
    assert_eq!(timeline["transitions"][0]["note"], "imported");

    cluster.refund(&paid.id, "k", 200).await.unwrap();
    cluster.refund_by_hand(paid, 100).await;
    cluster.wait_for_order(&paid.id, "hears of the refund by hand", |order| order.refunded_minor == 300).await;
    cluster.assert_sums(&paid.id, 900, 300).await;
    cluster.assert_events(&paid.id, &["refunded", "refunded"]).await;
    cluster.cancel(Member::Router("us"), &with_reference.id, "k").await.unwrap();
    let cancelled = cluster.order(&with_reference.id).await;
    assert_eq!((cancelled.refunded_minor, cancelled.refunds[0].amount_minor), (900, 900));
    assert_eq!(cluster.operate("reconcile report").await["differences"], json!([]));
}
