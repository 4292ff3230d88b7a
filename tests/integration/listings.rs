//! Finding orders: filters, partial pages, exports, and the analysts' view.

use std::{fs, time::Duration};

use futures::future::join_all;
use homeward_placement::OrderId;
use homeward_proto::{
    Reason, json,
    v1::{Adjustment, AdjustmentKind, CreateOrderRequest, ListOrdersRequest, MintKeysRequest, Order, OrderStatus},
};
use homeward_testbed::cluster::{Member, REGIONS};
use serde_json::Value;

use crate::harness::{TENANT, TestCluster, eventually, fresh_key, order_request, refusal, text};

const FORMULA: &str = "=1+1,\"é\"\n";

async fn listed(cluster: &TestCluster, flags: &str) -> Vec<String> {
    let page = cluster.operate(&format!("order list --tenant {TENANT} {flags}")).await;
    page["orders"].as_array().unwrap().iter().map(|order| text(&order["id"]).to_owned()).collect()
}

fn time_of(order: &Order) -> String {
    order.create_time.unwrap().to_string()
}

#[tokio::test]
async fn orders_are_found_by_each_filter_exported_and_shown_to_analysts() {
    let cluster = TestCluster::paying(1, &[]).await;
    let mut adas = Vec::new();
    for region in REGIONS {
        let request = order_request(&cluster.key_homed_in(region).await);
        adas.insert(0, cluster.place(CreateOrderRequest { customer_id: "ada".into(), ..request.clone() }).await);
        cluster.place(CreateOrderRequest { customer_id: "ada".into(), tenant_id: "globex".into(), ..request }).await;
    }
    let tax = Adjustment { kind: AdjustmentKind::Tax.into(), amount_minor: 70, label: String::new() };
    let odd = CreateOrderRequest { customer_id: FORMULA.into(), adjustments: vec![tax], ..order_request(&fresh_key()) };
    let (odd, paid) = (cluster.place(odd).await, cluster.place_paid("pm_card_visa").await);
    cluster.refund(&paid.id, "k", 100).await.unwrap();
    cluster.set_status(&adas[1].id, OrderStatus::Shipped).await;

    let ids = |orders: &[&Order]| Vec::from_iter(orders.iter().map(|order| order.id.clone()));
    let [newest, middle, oldest] = [&adas[0], &adas[1], &adas[2]];
    let just_after = humantime::format_rfc3339_micros(
        middle.id.parse::<OrderId>().unwrap().create_time() + Duration::from_micros(1),
    );
    let payment = format!("--provider-reference {}", paid.provider_reference);
    for (flags, expected) in [
        ("--customer ada".to_owned(), ids(&[newest, middle, oldest])),
        ("--customer Ada".to_owned(), vec![]),
        ("--customer ada --status confirmed".to_owned(), ids(&[newest, oldest])),
        (format!("--customer ada --page-size 1 --page-token {}", newest.id), ids(&[middle])),
        ("--status confirmed".to_owned(), ids(&[&paid, &odd, newest, oldest])),
        (format!("--since {} --until {}", time_of(middle), time_of(&odd)), ids(&[newest, middle])),
        (format!("--until {just_after}"), ids(&[middle, oldest])),
        (format!("--customer ada --since {just_after}"), ids(&[newest])),
        (payment.clone(), ids(&[&paid])),
        (format!("{payment} --customer ada"), vec![]),
    ] {
        assert_eq!(listed(&cluster, &flags).await, expected, "{flags}");
    }
    assert_eq!(cluster.operate(&format!("order list --tenant globex {payment}")).await["orders"], Value::Array(vec![]));
    assert!(
        cluster.refused("order list --tenant acme --since 1h --until 2h").await.contains("end_time must not be before")
    );

    let sheet = cluster.run(&format!("order export --tenant {TENANT} --since {}", time_of(&odd))).await;
    let mut sheet = csv::Reader::from_reader(&*sheet.stdout);
    let (header, rows) = (sheet.headers().unwrap().clone(), Vec::from_iter(sheet.records().map(Result::unwrap)));
    let column = |name| Vec::from_iter(rows.iter().map(|row| &row[header.iter().position(|it| it == name).unwrap()]));
    assert_eq!(column("order_id"), [&paid.id, &odd.id]);
    assert_eq!(column("customer_id"), ["c-1", &format!("'{FORMULA}")]);
    assert_eq!([column("tax_minor"), column("refunded_minor")], [["0", "70"], ["100", "0"]]);

    let view = "select order_id::text, status, payment_state, customer_id, total_minor, captured_minor, refunded_minor
                from served_orders where provider_reference is not null";
    let mut shown = Vec::new();
    for region in REGIONS {
        for row in cluster.database(region).await.query(view, &[]).await.unwrap() {
            shown.push(([0, 1, 2, 3].map(|i| row.get::<_, String>(i)), [4, 5, 6].map(|i| row.get::<_, i64>(i))));
        }
    }
    assert_eq!(shown, [([&paid.id, "CONFIRMED", "CHARGED", "c-1"].map(String::from), [900, 900, 100])]);

    // More than a page, and a copy of an order in a slot that is served elsewhere.
    let router = cluster.orders(Member::Router("us"));
    let large = |_| CreateOrderRequest {
        metadata: [("note".into(), "x".repeat(200_000))].into(),
        ..order_request(&fresh_key())
    };
    for request in (0..8).map(large) {
        cluster.place(request).await;
    }
    let stray = "insert into orders (slot, id, tenant_id, status, version, document, customer_digest)
        select (select min(slot) from slots where phase = 'elsewhere'), id, tenant_id, status, version, document, customer_digest
        from orders where customer_id = 'ada' and tenant_id = 'acme'";
    cluster.execute("us", stray).await;
    assert_eq!((cluster.count("orders").await, cluster.count("served_orders").await), (17, 16));
    let file = cluster.dir().join("orders.JSONL");
    assert!(cluster.run(&format!("order export --tenant {TENANT} --output {}", file.display())).await.status.success());
    let exported: Vec<Order> =
        fs::read_to_string(&file).unwrap().lines().map(|line| json::from_str(line).unwrap()).collect();
    assert_eq!(
        Vec::from_iter(exported.iter().map(|order| order.id.clone()))[8..],
        ids(&[&paid, &odd, newest, middle, oldest])
    );
    assert_eq!((exported.len(), &exported[9]), (13, &odd));

    // A slot that its backfill has not reached would silently lack orders.
    let by_customer = ListOrdersRequest {
        tenant_id: TENANT.into(),
        customer_id: "ada".into(),
        allow_partial: true,
        ..Default::default()
    };
    let slot = cluster.slot_in("ap").await;
    cluster
        .execute(
            "ap",
            &format!(
                "alter table backfill_progress add constraint held check (slot <> {slot}) not valid;
                                    delete from backfill_progress where slot = {slot}"
            ),
        )
        .await;
    assert_eq!(refusal(router.clone().list_orders(by_customer.clone()).await).reason(), Reason::UpgradePending);
    cluster
        .execute(
            "ap",
            &format!(
                "alter table backfill_progress drop constraint held;
        insert into backfill_progress (slot, name, done) values ({slot}, 'order columns', true) on conflict do nothing"
            ),
        )
        .await;

    // A page is full even if one region has all of it.
    let mint = MintKeysRequest { tenant_id: "local".into(), count: 100, ..Default::default() };
    let keys = cluster.orders(Member::Router("us")).mint_keys(mint).await.unwrap().into_inner().keys;
    join_all(
        keys.iter().map(|key| cluster.place(CreateOrderRequest { tenant_id: "local".into(), ..order_request(key) })),
    )
    .await;
    let page = cluster.operate("order list --tenant local --page-size 99").await;
    assert_eq!(page["orders"].as_array().unwrap().len(), 99);

    cluster.kill(Member::Node("eu", 0)).await.unwrap();
    eventually("a listing fails", async || {
        !cluster.run("order list --tenant acme --customer ada").await.status.success()
    })
    .await;
    let partial = router.clone().list_orders(by_customer).await.unwrap().into_inner();
    assert_eq!((partial.orders, partial.unreachable), (vec![newest.clone(), oldest.clone()], vec!["eu".to_owned()]));
    let failed = cluster.refused(&format!("order export --tenant {TENANT} --output {}", file.display())).await;
    assert!(failed.contains("region eu is unavailable"), "{failed}");
    assert_eq!(fs::read_to_string(&file).unwrap().lines().count(), 13, "an export that fails leaves the old file");
}
