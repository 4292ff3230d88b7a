//! Orders and claims by HTTP and JSON. The client libraries' scenarios cover each route's success.

use std::fs;

use homeward_testbed::{
    cluster::Member::{Node, Router},
    issuers::TokenIssuer,
};
use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{TestCluster, create, http_client, last_words, problem_in, tool};

const ORDER: &str =
    r#"{"customerId": "c-1", "currency": "USD", "items": [{"sku": "tea", "quantity": 2, "unit_price_minor": "450"}]}"#;

#[tokio::test]
async fn one_key_serves_both_protocols_and_each_error_has_its_status() {
    let (cluster, client) = (TestCluster::paying(1, &[]).await, http_client());
    let url = |server, path: &str| format!("http://{}/v1/tenants/acme{path}", cluster.address(server));
    let send = async |method, path: &str, key: &str, body: &str| {
        let request = client.request(method, url(Node("eu", 0), path)).body(body.to_owned());
        if key.is_empty() { request } else { request.header("idempotency-key", key) }.send().await.unwrap()
    };
    let id = create(&cluster.orders(Router("us")), "k").await.unwrap().order.unwrap().id;
    let as_saved =
        format!("\u{feff}\r\n{}\r\n", ORDER.replacen('{', r#"{"tenant_id": "acme", "idempotency_key": "k", "#, 1));
    for (key, body) in [("k", ORDER), (r#""k""#, &as_saved)] {
        let replay = send(Method::POST, "/orders", key, body).await;
        assert_eq!(replay.headers()["idempotent-replayed"], "true");
        let replay: Value = replay.json().await.unwrap();
        assert_eq!((&replay["order"]["id"], &replay["order"]["total_minor"]), (&json!(id), &json!("900")));
    }
    let first = send(Method::POST, &format!("/orders/{id}/cancel"), "k", "").await;
    assert!(first.status().is_success() && !first.headers().contains_key("idempotent-replayed"));
    let page = send(Method::GET, "/orders?pageSize=1&allow_partial=true&status=ORDER_STATUS_CANCELLED", "", "").await;
    assert_eq!(page.json::<Value>().await.unwrap()["orders"][0]["id"], id);

    let with = |field: &str| ORDER.replacen('{', &format!("{{{field}, "), 1);
    let declined = with(r#""payment": {"payment_method": "pm_card_chargeDeclined"}"#);
    let claim = |attempt: &str| json!({"scope": "s", "attempt_id": attempt, "lease": "3600s"}).to_string();
    assert!(send(Method::POST, "/claims", "k", &claim("a")).await.status().is_success());
    for (method, path, key, body, expected) in [
        (Method::POST, "/orders", "k", with(r#""metadata": {"a": "b"}"#), (422, "PARAMETER_MISMATCH")),
        (Method::POST, "/orders", "declined", declined.clone(), (402, "PAYMENT_DECLINED")),
        (Method::POST, &format!("/orders/{id}/cancel"), "again", String::new(), (409, "INVALID_TRANSITION")),
        (Method::POST, "/claims", "k", claim("b"), (409, "PROCESSING")),
        (Method::GET, "/references?client_reference=none", "", String::new(), (404, "ORDER_NOT_FOUND")),
        (Method::GET, "/nowhere", "", String::new(), (404, "NOT_FOUND")),
        (Method::DELETE, "/orders", "", String::new(), (405, "INVALID_REQUEST")),
    ] {
        let (status, reason) = problem_in(send(method, path, key, &body).await).await;
        assert_eq!((status, &*reason), expected, "{path}");
    }
    assert_eq!(send(Method::POST, "/orders", "declined", &declined).await.headers()["idempotent-replayed"], "true");

    let note = |bytes| with(&format!(r#""metadata": {{"note": "{}"}}"#, "x".repeat(bytes)));
    for (method, path, key, body, cause) in [
        (Method::POST, "/orders", "", ORDER.to_owned(), "the Idempotency-Key header is required"),
        (Method::POST, "/orders", "new", "{".to_owned(), "body cannot be read"),
        (Method::POST, "/orders", "new", with(r#""colour": 1"#), "colour"),
        (
            Method::POST,
            "/orders",
            "new",
            ORDER.replace(r#""450""#, "null"),
            "items[0].unit_price_minor must be a number",
        ),
        (Method::POST, "/orders", "new", with(r#""tenant_id": "globex""#), "tenant_id differs from the path"),
        (Method::POST, "/orders", "new", with(r#""idempotency_key": "k""#), "idempotency_key differs"),
        (Method::POST, "/orders", "new", note(300 << 10), "request must be at most 256 KiB"),
        (Method::POST, "/orders", "new", note(512 << 10), "body must be at most 512 KiB"),
        (Method::POST, "/imports?dry_run=true", "new", ORDER.to_owned(), "query must be empty"),
        (
            Method::POST,
            "/imports",
            "new",
            with(r#""create_time": "2020-01-01T00:00:00Z", "captured_minor": -1"#),
            "provider_reference",
        ),
        (Method::GET, "/orders?customer=c-1", "", String::new(), "customer is no parameter"),
        (Method::GET, "/orders?page_size=1&pageSize=2", "", String::new(), "page_size must not be given twice"),
        (Method::GET, "/orders/%ff", "", String::new(), "path must be UTF-8"),
    ] {
        let problem: Value = send(method, path, key, &body).await.json().await.unwrap();
        assert!(problem["status"] == 400 && problem["detail"].as_str().unwrap().contains(cause), "{cause}: {problem}");
    }
    assert_eq!(cluster.count("orders").await, 2);

    let from_a_page =
        client.post(format!("http://{}/homeward.admin.v1.AdminService/GetStatus", cluster.address(Router("us"))));
    let from_a_page = from_a_page.header("origin", "https://site.example").body(vec![0; 5]).send().await.unwrap();
    assert_eq!(from_a_page.headers()["homeward-reason"], "PERMISSION_DENIED");
    let by_a_sites_name = client.get(url(Router("us"), "/orders")).header("host", "site.example").send().await.unwrap();
    assert_eq!(problem_in(by_a_sites_name).await, (403, "PERMISSION_DENIED".into()));

    let readme = fs::read_to_string("README.md").unwrap();
    let example =
        readme.split("```sh\n").find(|block| block.starts_with("order()")).unwrap().split("```").next().unwrap();
    let [us, eu] = ["us", "eu"].map(|region| cluster.address(Router(region)).port().to_string());
    let mut shell = Command::new("bash");
    shell.args(["-ec", &example.replace("7100", &us).replace("7120", &eu)]).env("no_proxy", "127.0.0.1");
    let (_, printed) = last_words(&mut shell).await;
    assert!(printed.contains(r#""replayed":false"#) && printed.contains(r#""replayed":true"#), "{printed}");
}

#[tokio::test]
async fn tokens_and_rates_hold_as_they_do_for_grpc() {
    let cluster = TestCluster::with(|options| {
        options.secure = true;
        options.router_flags.push("--tenant-rate-for=slow=1".into());
    })
    .await;
    let authority = Certificate::from_pem(cluster.keys().authority.certificate().as_bytes()).unwrap();
    let client = Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let post = |tenant: &str| {
        let url = format!("https://{}/v1/tenants/{tenant}/orders", cluster.address(Router("us")));
        client.post(url).header("idempotency-key", "k").body(ORDER)
    };
    let token = |role, tenant| {
        let mut claims = TokenIssuer::claims(role);
        claims["tenants"] = json!([tenant]);
        cluster.token(&claims)
    };
    let stranger = post("acme").body("not even read").send().await.unwrap();
    assert_eq!(stranger.headers()["www-authenticate"], "Bearer");
    assert_eq!(problem_in(stranger).await, (401, "UNAUTHENTICATED".into()));
    for token in [token("viewer", "acme"), token("caller", "globex")] {
        assert_eq!(
            problem_in(post("acme").bearer_auth(token).send().await.unwrap()).await,
            (403, "PERMISSION_DENIED".into())
        );
    }
    let burst = (0..20).map(|_| post("slow").bearer_auth(token("caller", "slow")).send());
    let mut answers = futures::future::try_join_all(burst).await.unwrap();
    answers.sort_by_key(reqwest::Response::status);
    assert!(answers[0].status().is_success());
    assert_eq!(problem_in(answers.pop().unwrap()).await, (429, "RATE_LIMITED".into()));
    let counted = r#"homeward_calls_total{outcome="PERMISSION_DENIED",rpc="CreateOrder"}"#;
    assert_eq!(cluster.metric(Router("us"), counted).await, 2.0);
}

/// One check is left out. It wants every request that fits the schema to succeed, but a total must also not be
/// negative, and a used key must get 422.
async fn assert_schemathesis_finds_no_fault(examples: u32, phases: &str) {
    let cluster = TestCluster::new().await;
    let mut run = Command::from(tool("schemathesis"));
    run.args(["run", &format!("http://{}/openapi.json", cluster.address(Router("us"))), "--phases", phases]);
    run.args(["--checks=all", "--exclude-checks=positive_data_acceptance", "--seed=1", "--request-timeout=60"]);
    run.args([&format!("--max-examples={examples}"), "--suppress-health-check=too_slow", "--no-color"]);
    let (code, printed) = last_words(run.current_dir(cluster.dir()).env("no_proxy", "127.0.0.1")).await;
    assert!(code == 0 && printed.contains("Tested: 18"), "{printed}");
}

#[tokio::test]
async fn schemathesis_finds_no_fault() {
    assert_schemathesis_finds_no_fault(5, "examples,coverage,fuzzing").await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn schemathesis_finds_no_fault_in_a_long_search() {
    assert_schemathesis_finds_no_fault(200, "examples,coverage,fuzzing,stateful").await;
}
