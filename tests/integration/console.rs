//! The operator console: in a real browser, and as other sites and other roles meet it.

use homeward_proto::v1::{ClaimRequest, CreateOrderRequest, KeyState, order_service_client::OrderServiceClient};
use homeward_testbed::{
    cluster::Member::{Node, Router},
    issuers::TokenIssuer,
    simulator::Fault,
};
use reqwest::{Client, StatusCode, redirect::Policy};

use crate::harness::{
    Browser, TENANT, TestCluster, claim_request, create_with_retries, eventually, fresh_key, homeward, order_request,
    text, with_retries,
};

/// As a key, a reference and a customer. It would run, if a page took it for markup.
const HOSTILE: &str = r#""><img src=x onerror="document.title='ran'">&amp;"#;

#[tokio::test]
async fn an_operator_finds_orders_settles_payments_and_replays_dead_letters_in_a_browser() {
    let cluster = TestCluster::subscribed(&["--lease=1s"]).await;
    let (_console, url) = cluster.start_console(&[]).await;
    let mut browser = Browser::open(&url);
    browser.play(&["empty"]).await;

    let request = CreateOrderRequest {
        customer_id: HOSTILE.into(),
        client_reference: HOSTILE.repeat(2),
        ..order_request(HOSTILE)
    };
    let mut order_id = String::new();
    for region in ["us", "eu"] {
        order_id =
            create_with_retries(&cluster.orders(Router(region)), request.clone()).await.unwrap().order.unwrap().id;
    }
    let changed = CreateOrderRequest { currency: "EUR".into(), ..request };
    create_with_retries(&cluster.orders(Node("ap", 0)), changed).await.unwrap_err();
    cluster.wait_for_effects(1).await;
    cluster.make_dead_letters(40).await;
    let [key, _, intent] = cluster.unknown_payment(Fault::GoDownAfter).await;
    browser.play(&["traffic"]).await;
    browser.play(&["search", HOSTILE, &order_id, &intent]).await;
    browser.play(&["settle_payment", &intent]).await;
    cluster.assert_settles(&key, KeyState::Succeeded).await;
    browser.play(&["triage"]).await;
    browser.play(&["replay"]).await;
    // The first order, the paid one, and all but the discarded dead letter.
    cluster.wait_for_effects(1 + 1 + 39).await;
    assert_eq!(cluster.count("replays").await, 1);

    cluster.make_dead_letters(1).await;
    cluster.consumer().faults().status = Some(400);
    cluster
        .wait_for_replay(&cluster.start_replay("--subscription sample").await, "fails", |it| it["failed"] == 1)
        .await;
    browser.play(&["failed_replay", text(&cluster.letters("").await[0]["id"])]).await;

    cluster.fall_silent(ClaimRequest { note: HOSTILE.into(), ..claim_request("payout-1") }).await;
    browser.play(&["settle_claim", HOSTILE]).await;
    assert_eq!(cluster.get_claim("payout-1", b"pay 5").await.result, b"paid\nin full");

    cluster.provider().faults().down = false;
    let (one, other) = (cluster.place_paid("pm_card_visa").await.id, cluster.place_paid("pm_card_visa").await.id);
    for (order, key, amount) in [(&one, "return-1", 200), (&one, "goodwill", 50), (&other, "goodwill", 50)] {
        with_retries(|| cluster.refund(order, key, amount)).await.unwrap();
    }
    browser.play(&["refunded_order", &one, "return-1", "goodwill"]).await;
    assert_eq!(cluster.operate("timeline --tenant acme --key return-1").await["order"]["id"], one);
    assert!(cluster.refused("timeline --tenant acme --key goodwill").await.contains(&other));
    assert!(cluster.refused("timeline --tenant other --key return-1").await.contains("ORDER_NOT_FOUND"));
    assert_eq!(cluster.operate(&format!("order get {one}")).await["order"]["refunded_minor"], "250");
}

#[tokio::test]
async fn an_operator_rebalances_in_a_browser_and_is_told_of_whatever_is_down_or_left_undone() {
    let cluster = TestCluster::new().await;
    let (_console, url) = cluster.start_console(&[]).await;
    let mut browser = Browser::open(&url);
    browser.play(&["rebalance", HOSTILE]).await;
    assert_eq!(cluster.operate("status").await["regions"][0]["weight"], 1.1);

    // The console's first two servers.
    cluster.terminate(Router("us")).await.unwrap();
    cluster.suspend(Router("eu")).unwrap();
    browser.play(&["silent_router"]).await;
    cluster.resume(Router("eu")).unwrap();

    cluster.operate("rebalance pause --yes").await;
    cluster.operate("region drain us --yes --no-wait").await;
    cluster.kill(Node("us", 0)).await.unwrap();
    browser.play(&["blocked_drain"]).await;
    browser.play(&["abort_drain"]).await;
    let found = cluster
        .operate("audit --actor ANN --action abort --text ops-42 --result OK --since 1h --until 2999-01-01")
        .await;
    assert_eq!(found["entries"].as_array().unwrap().len(), 1);
    assert_eq!(cluster.operate("audit --until 1h").await["entries"], serde_json::json!([]));
    assert_eq!(cluster.operate("audit --since 2999-01-01").await["entries"], serde_json::json!([]));
}

#[tokio::test]
async fn the_console_lends_nobody_a_right_and_obeys_no_other_site() {
    let cluster = TestCluster::secure().await;
    let keys = [("ca", cluster.keys().ca_file()), ("token-file", cluster.keys().token_files()["operator"].clone())];
    let (_console, printed) =
        cluster.start_console(&keys.map(|(flag, path)| format!("--{flag}={}", path.display()))).await;
    let (url, pass) = printed.split_once("/sign-in?pass=").map(|(url, pass)| (url.to_owned(), pass)).unwrap();
    let client = Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
    let get = |path: &str, cookie: &str| client.get(format!("{url}{path}")).header("cookie", cookie);
    let post = |path: &str, cookie: &str| client.post(format!("{url}{path}")).header("cookie", cookie);
    let sign_in = |token: String| post("/sign-in", "").header("origin", &url).form(&[("token", token)]).send();
    let cookie_of = async |role: &str| {
        let token = cluster.token(&TokenIssuer::claims(role));
        let cookie = sign_in(token.clone()).await.unwrap().headers()["set-cookie"].to_str().unwrap().to_owned();
        assert!(cookie.contains("HttpOnly") && !cookie.contains(&token), "{cookie}");
        cookie.split(';').next().unwrap().to_owned()
    };

    assert_eq!(get("/audit", "").send().await.unwrap().headers()["location"], "/sign-in?next=%2Faudit");
    for token in ["nonsense".to_owned(), cluster.token(&TokenIssuer::claims("caller"))] {
        let refused = sign_in(token).await.unwrap();
        assert_eq!((refused.status(), refused.headers().get("set-cookie")), (StatusCode::FORBIDDEN, None));
    }

    let mut browser = Browser::open(&url);
    let use_pass = async |pass: &str| {
        post("/sign-in", "").header("origin", &url).form(&[("pass", pass)]).send().await.unwrap().status()
    };
    assert_eq!(use_pass(&fresh_key()).await, StatusCode::FORBIDDEN);
    browser.play(&["one_use_address", &printed]).await;
    assert_eq!(use_pass(pass).await, StatusCode::FORBIDDEN);

    let (viewer, operator) = (cookie_of("viewer").await, cookie_of("operator").await);
    let second_click = post("/sign-in", &viewer).header("origin", &url).form(&[("pass", pass)]).send().await.unwrap();
    assert_eq!((second_click.status(), second_click.headers().get("set-cookie")), (StatusCode::SEE_OTHER, None));
    let pause = async |cookie: &str, origin: &str| {
        let form = [("action", "pause"), ("confirmed", "true")];
        post("/rebalance", cookie).header("origin", origin).form(&form).send().await.unwrap().status()
    };
    let shows_pause =
        async || get("/rebalance", &viewer).send().await.unwrap().text().await.unwrap().contains("Paused");
    assert_eq!(pause(&viewer, &url).await, StatusCode::FORBIDDEN);
    assert_eq!(pause(&operator, "http://other.example").await, StatusCode::FORBIDDEN);
    let rebound = get("/audit", &operator).header("host", "other.example").send().await.unwrap();
    assert_eq!(rebound.status(), StatusCode::FORBIDDEN);
    assert!(!shows_pause().await);
    let old_page = get("/rebalance", &operator).send().await.unwrap().text().await.unwrap();
    let old_version = old_page.split(r#"name="base_version" value=""#).nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(pause(&operator, &url).await, StatusCode::SEE_OTHER);
    eventually("the pause shows", shows_pause).await;
    browser.play(&["viewer", &cluster.token(&TokenIssuer::claims("viewer"))]).await;
    let caller =
        cluster.connect_with(cluster.address(Router("us")), Some(&cluster.token(&TokenIssuer::claims("caller"))));
    let create = async || OrderServiceClient::new(caller.clone()).create_order(order_request("order-1")).await;
    let order_id = with_retries(create).await.unwrap().into_inner().order.unwrap().id;
    let mut of_one_tenant = TokenIssuer::claims("viewer");
    of_one_tenant["tenants"] = serde_json::json!([TENANT]);
    browser.play(&["one_tenant", &cluster.token(&of_one_tenant), "order-1", &order_id]).await;

    let stale = [("action", "weights"), ("weight.us", "2"), ("base_version", old_version)];
    let refused = post("/rebalance", &operator).header("origin", &url).form(&stale).send().await.unwrap();
    assert_eq!(refused.status(), StatusCode::CONFLICT);

    let audit = get("/audit", &viewer).send().await.unwrap().text().await.unwrap();
    assert!(audit.contains("PERMISSION_DENIED") && !audit.contains("unverified"), "{audit}");
    post("/sign-out", &viewer).header("origin", &url).send().await.unwrap();
    assert_eq!(get("/audit", &viewer).send().await.unwrap().status(), StatusCode::SEE_OTHER);

    assert_eq!(pause(&viewer, &url).await, StatusCode::FORBIDDEN);

    let complaint = homeward(&["console", "--listen=192.0.2.1:0"]).await.stderr;
    assert!(String::from_utf8_lossy(&complaint).contains("without TLS"));
}
