//! What operators do with unknown outcomes, and what they can see of an order.

use homeward_proto::v1::{CreateOrderRequest, KeyState};
use homeward_testbed::{
    cluster::Member::{Node, Router},
    simulator::{Fault, Intent, Step},
};
use serde_json::{Value, json};

use crate::harness::{TENANT, TestCluster, create, create_with_retries, eventually, fresh_key, paid_request, refusal};

#[tokio::test]
async fn an_unknown_outcome_is_settled_whole_by_a_retry_a_check_or_an_operator() {
    let cluster = TestCluster::paying(1, &[]).await;
    let [key, id, _] = cluster.unknown_payment(Fault::GoDownAfter).await;
    let listed = &cluster.operate("reconcile list").await["commands"][0];
    assert_eq!(
        [&listed["order"]["id"], &listed["order"]["total_minor"], &listed["state"]],
        [&*id, "900", "KEY_STATE_UNKNOWN"]
    );
    assert!(listed["evidence"].as_str().unwrap().starts_with("no word from the provider"), "{listed}");
    eventually("it is counted", async || cluster.metric(Node("us", 0), "homeward_unknown_outcomes").await == 1.0).await;
    cluster.provider().faults().down = false;
    create_with_retries(&cluster.orders(Router("eu")), paid_request(&key, "pm_card_visa")).await.unwrap();
    cluster.assert_settles(&key, KeyState::Succeeded).await;

    let [key, id, _] = cluster.unknown_payment(Fault::GoDownAfter).await;
    cluster.provider().faults().down = false;
    assert_eq!(cluster.operate(&format!("reconcile check {id}")).await["command"]["state"], "KEY_STATE_SUCCEEDED");
    cluster.assert_settles(&key, KeyState::Succeeded).await;
    assert!(cluster.refused(&format!("reconcile check {id}")).await.contains("has no open command"));

    let resolve = |id: &str, intent: &str, saw: &str| {
        format!("reconcile resolve {id} --intent {intent} --saw {saw} --evidence ticket-9 --as ada --yes")
    };
    let [key, id, intent] = cluster.unknown_payment(Fault::GoDownAfter).await;
    assert!(cluster.refused(&resolve(&id, "pi_other", "succeeded")).await.contains("not this order's intent"));
    assert!(cluster.refused(&resolve(&id, &intent, "refunded")).await.contains("is a payment"));
    cluster.operate(&resolve(&id, &intent, "succeeded")).await;
    cluster.assert_settles(&key, KeyState::Succeeded).await;
    let entry = &cluster.operate("audit --actor ada").await["entries"][0];
    let detail = format!("order {id}: intent {intent} is succeeded: ticket-9 (unchecked: the provider gave no answer)");
    assert_eq!([&entry["action"], &entry["detail"], &entry["result"]], ["reconcile.resolve", &detail, "OK"]);

    let [key, _, _] = cluster.unknown_payment(Fault::GoDownBefore).await;
    let unconfirmed = cluster.provider().ledger().intents().last().unwrap().clone();
    cluster.provider().ledger().put(Intent { status: "canceled".into(), ..unconfirmed.clone() });
    let fail = resolve(&unconfirmed.metadata["homeward_order_id"], &unconfirmed.id, "canceled");
    assert!(cluster.refused(&fail).await.contains("it cannot be checked"));
    cluster.operate(&format!("{fail} --without-provider")).await;
    cluster.assert_settles(&key, KeyState::Failed).await;
    assert_eq!(cluster.operate("reconcile list --all").await["commands"], json!([]));
}

#[tokio::test]
async fn an_operator_cannot_fail_an_order_whose_intent_the_provider_has_not_cancelled() {
    let cluster = TestCluster::paying(1, &[]).await;
    let id = refusal(cluster.orders(Router("us")).create_order(paid_request("k", "pm_card_processing")).await).details
        ["order_id"]
        .clone();
    let intent = cluster.order(&id).await.provider_reference;
    for saw in ["canceled", "succeeded"] {
        let refused = cluster
            .refused(&format!("reconcile resolve {id} --intent {intent} --saw {saw} --evidence hunch --yes"))
            .await;
        assert!(refused.contains("the provider says that it is processing"), "{refused}");
    }
    cluster.wait_for_key("k", KeyState::Unknown).await;
}

#[tokio::test]
async fn the_report_finds_each_kind_of_difference_and_keeps_text_as_text() {
    let cluster = TestCluster::paying(1, &[]).await;
    let router = cluster.orders(Router("us"));
    let formula = || CreateOrderRequest {
        customer_id: "=HYPERLINK(\"x\",\"y\")".into(),
        ..paid_request(&fresh_key(), "pm_card_visa")
    };
    futures::future::try_join_all((0..120).map(|_| create_with_retries(&router, formula()))).await.unwrap();
    refusal(create_with_retries(&router, paid_request("declined", "pm_card_chargeDeclined")).await);
    let clean = cluster.operate("reconcile report").await;
    assert_eq!(
        [&clean["charges_checked"], &clean["orders_checked"], &clean["differences"]],
        [&json!(120), &json!(120), &json!([])]
    );

    let intents = cluster.provider().ledger().intents().to_vec();
    for planted in [
        Intent { status: "canceled".into(), ..intents[0].clone() },
        Intent { amount: 901, ..intents[1].clone() },
        Intent { id: "pi_second".into(), ..intents[2].clone() },
        Intent { id: "pi_stranger".into(), metadata: [].into(), ..intents[3].clone() },
        Intent { status: "succeeded".into(), ..intents[120].clone() },
    ] {
        cluster.provider().ledger().put(planted);
    }
    let output = cluster.run("reconcile report --json").await;
    assert!(!output.status.success());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let found = report["differences"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| ["kind", "intent_id"].map(|name| each[name].as_str().unwrap()));
    let expected = [
        ["DIFFERENCE_KIND_CHARGE_WITHOUT_ORDER", "pi_second"],
        ["DIFFERENCE_KIND_CHARGE_WITHOUT_ORDER", &intents[120].id],
        ["DIFFERENCE_KIND_WRONG_AMOUNT", &intents[1].id],
        ["DIFFERENCE_KIND_ORDER_WITHOUT_CHARGE", &intents[0].id],
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert_eq!(report["other_charges"], 1);
    let csv = String::from_utf8(cluster.run("reconcile report --csv").await.stdout).unwrap();
    assert!(csv.contains(&format!(r#","'=HYPERLINK(""x"",""y"")","{}",900,"USD",901,"USD""#, intents[1].id)), "{csv}");
}

#[tokio::test]
async fn a_timeline_has_every_step_with_its_actor_region_and_trace() {
    let cluster = TestCluster::paying(1, &[]).await;
    let key = cluster.key_homed_in("us").await;
    let create_paid = format!(
        "order create --tenant {TENANT} --key {key} --customer c --currency usd --item tea:1:900 --reference cart --payment-method pm_card_visa"
    );
    cluster.provider().plan(Step::Confirm, Fault::GoDownAfter);
    assert!(cluster.refused(&create_paid).await.contains("OUTCOME_UNKNOWN"));
    cluster.provider().faults().down = false;
    let id = cluster.wait_for_key(&key, KeyState::Succeeded).await;
    cluster.operate(&format!("order cancel {id} --tenant {TENANT} --key c-1 --reason damaged --as ada --yes")).await;

    let timeline = cluster.operate(&format!("timeline --order {id}")).await;
    for name in [format!("--key {key}"), "--reference cart".to_owned()] {
        assert_eq!(cluster.operate(&format!("timeline --tenant {TENANT} {name}")).await, timeline);
    }
    let steps = timeline["transitions"].as_array().unwrap();
    let text = |step: &Value, name: &str| step[name].as_str().unwrap().splitn(3, '_').last().unwrap().to_owned();
    let mut states: Vec<_> = steps
        .iter()
        .map(|step| ["actor", "key_state", "order_status", "payment_state"].map(|name| text(step, name)).join(" "))
        .collect();
    states.dedup();
    states.retain(|state| state != "recovery UNKNOWN PENDING UNKNOWN");
    let expected = [
        " PROCESSING PENDING PENDING",
        " UNKNOWN PENDING UNKNOWN",
        "recovery SUCCEEDED CONFIRMED CHARGED",
        "ada PROCESSING CANCELLING REFUNDING",
        "ada SUCCEEDED CANCELLED REFUNDED",
    ];
    assert_eq!(states, expected);
    assert!(
        steps
            .iter()
            .all(|step| step["region"] == "us" && step["time"].is_string() && text(step, "trace_id").len() == 32)
    );
    assert!(
        steps.iter().filter(|step| step["command"] == "create").all(|step| step["trace_id"] == steps[0]["trace_id"])
    );
    assert!(steps.iter().any(|step| step["note"] == "cancel: damaged"));

    let plain = create(&cluster.orders(Router("eu")), "plain").await.unwrap();
    let steps = &cluster.operate(&format!("timeline --tenant {TENANT} --key plain")).await["transitions"];
    assert_eq!([&steps[0]["region"], &steps[0]["order_status"]], [&*plain.home_region, "ORDER_STATUS_CONFIRMED"]);
    assert!(cluster.refused(&format!("timeline --tenant globex --order {id}")).await.contains("ORDER_NOT_FOUND"));
}
