//! The operator console: in a real browser, and as other sites and other roles meet it.

use std::process::Output;

use homeward_proto::v1::{ClaimRequest, CreateOrderRequest, KeyState};
use homeward_testbed::{
    cluster::Member::{Node, Router},
    issuers::TokenIssuer,
    simulator::Fault,
};
use reqwest::{Client, StatusCode, redirect::Policy};

use crate::harness::{
    TestCluster, claim_request, create_with_retries, eventually, fresh_key, homeward, order_request, tool,
};

/// As a key, a reference and a customer. It would run, if a page took it for markup.
const HOSTILE: &str = r#""><img src=x onerror="document.title='ran'">&amp;"#;

/// The screenshots go to `target/tmp/console`.
async fn browse(url: &str, journey: &str, facts: &[&str]) {
    let mut command = tokio::process::Command::from(tool("python3"));
    command.args(["tests/python/browse_console.py", url, concat!(env!("CARGO_TARGET_TMPDIR"), "/console"), journey]);
    let Output { status, stderr, .. } = command.args(facts).kill_on_drop(true).output().await.unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
}

#[tokio::test]
async fn an_operator_does_every_job_in_a_browser_and_is_told_of_a_region_that_is_down() {
    let cluster = TestCluster::subscribed(&["--lease=1s"]).await;
    let (_console, url) = cluster.start_console(&[]).await;
    browse(&url, "empty", &[]).await;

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
    browse(&url, "work", &[HOSTILE, &order_id, &intent]).await;
    cluster.fall_silent(ClaimRequest { note: HOSTILE.into(), ..claim_request("payout-1") }).await;
    browse(&url, "claim", &[HOSTILE]).await;

    cluster.settle().await;
    assert_eq!(cluster.get_claim("payout-1", b"pay 5").await.result, b"paid\nin full");
    cluster.assert_settles(&key, KeyState::Succeeded).await;
    // The first order, the paid one, and all but the discarded dead letter.
    cluster.wait_for_effects(1 + 1 + 39).await;
    assert_eq!(cluster.operate("status").await["regions"][0]["weight"], 1.1);

    // The console's first server goes too.
    for member in [Router("us"), Node("us", 0)] {
        cluster.kill(member).await.unwrap();
    }
    browse(&url, "outage", &[]).await;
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

    for (pass, status) in [(&*fresh_key(), StatusCode::FORBIDDEN), (pass, StatusCode::SEE_OTHER)] {
        let answer = post("/sign-in", "").header("origin", &url).form(&[("pass", pass)]).send().await.unwrap();
        assert_eq!(answer.status(), status);
    }

    let (viewer, operator) = (cookie_of("viewer").await, cookie_of("operator").await);
    let pause = async |cookie: &str, origin: &str| {
        let form = [("action", "pause"), ("confirmed", "true")];
        post("/rebalance", cookie).header("origin", origin).form(&form).send().await.unwrap().status()
    };
    let shows_pause =
        async || get("/rebalance", &viewer).send().await.unwrap().text().await.unwrap().contains("Resume");
    assert_eq!(pause(&viewer, &url).await, StatusCode::FORBIDDEN);
    assert_eq!(pause(&operator, "http://other.example").await, StatusCode::FORBIDDEN);
    let rebound = get("/audit", &operator).header("host", "other.example").send().await.unwrap();
    assert_eq!(rebound.status(), StatusCode::FORBIDDEN);
    assert!(!shows_pause().await);
    let old_page = get("/rebalance", &operator).send().await.unwrap().text().await.unwrap();
    let old_version = old_page.split(r#"name="base_version" value=""#).nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(pause(&operator, &url).await, StatusCode::SEE_OTHER);
    eventually("the pause shows", shows_pause).await;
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
