//! A token for one tenant learns nothing of another, from any RPC or page.

use std::{fs, time::SystemTime};

use homeward_placement::OrderId;
use homeward_proto::{
    PUBLIC_DESCRIPTORS,
    admin::AuditEntry,
    v1::{CreateOrderRequest, order_service_client::OrderServiceClient},
};
use homeward_testbed::{
    cluster::Member::Router,
    issuers::TokenIssuer,
    simulator::{Fault, Step},
};
use prost::Message;
use prost_reflect::DescriptorPool;
use reqwest::{Client, redirect::Policy};
use serde_json::{Map, Value, json};
use tonic::IntoRequest;

use crate::harness::{TENANT, TestCluster, call_by_name, paid_request, refusal, text};

const OTHER: &str = "globex";

/// A cluster in which operators have worked on a payment and a dead letter of each tenant.
struct Scene {
    cluster: TestCluster,
    /// Of [`OTHER`].
    order_id: String,
    letter_id: String,
    replay_id: String,
    /// What must not show, unless the request itself had it.
    secrets: Vec<String>,
}

impl Scene {
    async fn set() -> Self {
        let cluster = TestCluster::secure().await;
        let keys = format!(
            "--ca {} --token-file {}",
            cluster.keys().ca_file().display(),
            cluster.keys().token_files()["operator"].display()
        );
        let operate = async |words: &str| cluster.operate(&format!("{words} {keys}")).await;
        operate(&format!("subscription add sample --webhook {}/events --yes", cluster.consumer().url())).await;
        for (name, tenants) in [("theirs", OTHER.to_owned()), ("shared", format!("{OTHER} --tenant {TENANT}"))] {
            let url = cluster.consumer().url();
            operate(&format!(
                "subscription add {name} --webhook {url}/canary --type disputed --tenant {tenants} --yes"
            ))
            .await;
        }
        operate("rebalance pause --yes").await;
        cluster.consumer().faults().status = Some(400);
        let caller = cluster.token(&TokenIssuer::claims("caller"));
        let mut orders = OrderServiceClient::new(cluster.connect_with(cluster.address(Router("us")), Some(&caller)));

        let mut facts = Vec::new();
        for tenant in [TENANT, OTHER] {
            let request = |key: &str| CreateOrderRequest {
                tenant_id: tenant.into(),
                customer_id: format!("customer-of-{tenant}"),
                ..paid_request(key, "pm_card_visa")
            };
            cluster.provider().faults().down = false;
            cluster.provider().plan(Step::Confirm, Fault::GoDownAfter);
            let order_id =
                refusal(orders.create_order(request(&format!("key-of-{tenant}"))).await).details["order_id"].clone();
            let intent = cluster.provider().ledger().intents().last().unwrap().id.clone();
            operate(&format!(
                "reconcile resolve {order_id} --intent {intent} --saw succeeded --evidence ticket-of-{tenant} --yes"
            ))
            .await;
            cluster.wait_for_letters(1).await;
            let letter_id = text(&operate("dlq list").await["dead_letters"][0]["id"]).to_owned();
            let replay = operate(&format!("replay create --tenant {tenant} --reason replay-of-{tenant} --yes")).await;
            operate(&format!("dlq discard {letter_id} --reason discard-of-{tenant} --yes")).await;
            facts = vec![order_id, letter_id, text(&replay["replay"]["id"]).to_owned(), intent];
        }

        // As release 1 stored it.
        let slot = cluster.slot_in("us").await;
        let id = OrderId::generate(slot, SystemTime::now());
        let old = AuditEntry {
            id: id.to_string(),
            detail: "an older entry".into(),
            result: "OK".into(),
            ..Default::default()
        };
        let insert = "insert into audit_log values ($1, true, $2, '', $3)";
        cluster
            .database("us")
            .await
            .execute(insert, &[&i16::from(slot), &id.uuid(), &old.encode_to_vec()])
            .await
            .unwrap();
        assert!(operate("audit").await.to_string().contains("an older entry"));

        let secrets = [facts.clone(), vec![format!("of-{OTHER}"), OTHER.into(), "an older entry".into()]].concat();
        let [order_id, letter_id, replay_id, _] = facts.try_into().unwrap();
        Self { cluster, order_id, letter_id, replay_id, secrets }
    }

    fn token(&self) -> String {
        let mut claims = TokenIssuer::claims("viewer");
        (claims["tenants"], claims["roles"]) = (json!([TENANT]), json!(["caller", "viewer", "operator", "approver"]));
        self.cluster.token(&claims)
    }

    #[track_caller]
    fn assert_shows_nothing(&self, request: &str, answer: &str) {
        let leaked: Vec<_> =
            self.secrets.iter().filter(|secret| answer.contains(*secret) && !request.contains(*secret)).collect();
        assert!(leaked.is_empty(), "{request} shows {leaked:?}");
    }
}

#[tokio::test]
async fn no_rpc_and_no_page_shows_another_tenants_data() {
    let scene = Scene::set().await;
    let (cluster, token) = (&scene.cluster, scene.token());

    let page_sizes = [json!({"page_size": 1}), json!({})];
    let mut own_entries = Vec::new();
    for size in page_sizes {
        let (mut request, mut actions) = (size, Vec::new());
        loop {
            let page = serde_json::from_str::<Value>(&call(cluster, &token, "ListAudit", &request).await).unwrap();
            scene.assert_shows_nothing("ListAudit", &page.to_string());
            actions.extend(
                page["entries"].as_array().into_iter().flatten().map(|entry| text(&entry["action"]).to_owned()),
            );
            match page.get("nextPageToken") {
                Some(next) => request["page_token"] = next.clone(),
                None => break own_entries.push(actions),
            }
        }
    }
    let expected = ["dlq.discard", "replay.create", "reconcile.resolve", "rebalance.pause", "cluster.init"];
    assert_eq!(own_entries, [expected; 2]);

    let (_console, url) = cluster.start_console(&[format!("--ca={}", cluster.keys().ca_file().display())]).await;
    let browser = Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
    let sign_in =
        browser.post(format!("{url}/sign-in")).header("origin", &url).form(&[("token", &token)]).send().await.unwrap();
    let cookie = sign_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let routes = fs::read_to_string("src/console/pages/mod.rs").unwrap();
    let pages = routes
        .lines()
        .filter(|line| line.contains(".route(") && line.contains("get("))
        .map(|line| line.split('"').nth(1).unwrap());
    let mut shown = String::new();
    for page in pages {
        let id = match page.split('/').nth(1) {
            Some("replays") => &scene.replay_id,
            Some("orders") => &scene.order_id,
            _ => &scene.letter_id,
        };
        let page = page.replace("{order_id}", &scene.order_id).replace("{id}", id).replace("{name}", "sample");
        let (order, own) = (format!("q={}", scene.order_id), format!("tenant={TENANT}&state=discarded"));
        for query in [
            String::new(),
            order.clone(),
            format!("{order}&{own}"),
            own,
            format!("tenant={OTHER}&state=discarded&q=key-of-{OTHER}"),
        ] {
            let path = format!("{page}?{query}");
            let html = browser
                .get(format!("{url}{path}"))
                .header("cookie", cookie)
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap();
            scene.assert_shows_nothing(&path, &html);
            shown += &html;
        }
    }
    assert!(shown.contains(&format!("ticket-of-{TENANT}")), "the pages show the token's own tenant");

    // Last, because each refused change is recorded with what was asked for.
    let pool = DescriptorPool::decode(PUBLIC_DESCRIPTORS).unwrap();
    for rpc in pool
        .services()
        .flat_map(|service| service.methods().collect::<Vec<_>>())
        .filter(|rpc| rpc.name() != "ListAudit")
    {
        for tenant in ["", TENANT, OTHER] {
            let state = "LETTER_STATE_DISCARDED";
            let id = if rpc.name().contains("Replay") { &scene.replay_id } else { &scene.letter_id };
            let known = json!({
                "tenant_id": tenant, "order_id": scene.order_id, "id": id, "filter": {"tenant_id": tenant, "state": state},
                "since": "2020-01-01T00:00:00Z", "include_processing": true, "dry_run": true,
            });
            let fields = known
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .filter(|(name, _)| rpc.input().get_field_by_name(name).is_some());
            let request = Value::Object(Map::from_iter(fields));
            scene.assert_shows_nothing(
                &format!("{} {request}", rpc.name()),
                &call(cluster, &token, rpc.name(), &request).await,
            );
        }
    }
}

/// The answer as JSON, or the error as text.
async fn call(cluster: &TestCluster, token: &str, name: &str, request: &Value) -> String {
    match call_by_name(
        cluster.connect_with(cluster.address(Router("ap")), Some(token)),
        name,
        request.clone().into_request(),
    )
    .await
    {
        Ok(answer) => answer.to_string(),
        Err(status) => format!("{} {}", status.message(), String::from_utf8_lossy(status.details())),
    }
}
