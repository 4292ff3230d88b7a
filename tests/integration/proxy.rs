//! `homeward proxy`, in front of services that know nothing of it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::SocketAddr,
};

use futures::future::{join, join_all};
use homeward_runtime::PeerRole;
use homeward_testbed::{
    cluster::{Member::Router, Tethered},
    issuers::TokenIssuer,
    proxy::{Link, Proxy},
};
use nix::sys::signal::Signal;
use reqwest::{Certificate, Client, Method, StatusCode};
use serde_json::{Value, json};
use tokio::{net::TcpStream, process::Command};

use crate::harness::{
    Sandbox, Service, TestCluster, eventually, homeward, homeward_command, http_client, last_words, problem_in, tool,
};

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_requests_with_one_key_through_three_regions_reach_the_service_once() {
    let (cluster, service, client) = (TestCluster::new().await, Service::started(), http_client());
    let proxies = cluster.start_proxies(service.address, &["--tenant=acme"]).await;
    let until_answered = async |turn: usize| loop {
        let request = client.post(format!("http://{}/held", proxies.address(turn % 3))).header("idempotency-key", "k");
        let response = request.body("amount=5").send().await.unwrap();
        if response.status() == StatusCode::CREATED {
            return (response.headers().contains_key("idempotent-replayed"), response.text().await.unwrap());
        }
        let (status, reason) = problem_in(response).await;
        // On a busy machine the cluster may be slow to answer.
        assert!(matches!((status, &*reason), (409, "PROCESSING") | (503, _)), "{status} {reason}");
        service.set_open(true);
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    };
    let answers = join_all((0..200).map(until_answered)).await;
    assert_eq!(service.requests(), ["POST /held 8"]);
    assert_eq!(answers.iter().filter(|(is_replay, _)| !is_replay).count(), 1);
    assert_eq!(BTreeSet::from_iter(answers.iter().map(|(_, body)| &**body)), ["1"].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_response_goes_only_to_its_own_request_and_all_else_streams_through() {
    let (cluster, service, client) = (TestCluster::new().await, Service::started(), http_client());
    let proxies = cluster
        .start_proxies(service.address, &["--tenant=acme", "--require-key=/charges/", "--max-request-kib=4"])
        .await;
    let to = |region, method, path: &str| client.request(method, format!("http://{}{path}", proxies.address(region)));
    let post = |path: &str, key: &str| to(0, Method::POST, path).header("idempotency-key", key).bearer_auth("ann");

    let first = post("/charges?a=%2e", "k")
        .header("connection", "x-hop")
        .header("x-hop", "1")
        .header("x-forwarded-for", "10.0.0.1");
    let first = first.send().await.unwrap();
    assert_eq!(first.headers()["set-cookie"], "session=secret");
    let seen = service.last_headers();
    assert_eq!([&seen["host"], &seen["x-forwarded-for"]], [&*proxies.address(0).to_string(), "10.0.0.1, 127.0.0.1"]);
    assert!(seen["authorization"] == "Bearer ann" && !seen.contains_key("x-hop"));
    let replay = to(2, Method::POST, "/charges?a=%2e")
        .header("idempotency-key", r#""k""#)
        .bearer_auth("ann")
        .send()
        .await
        .unwrap();
    assert_eq!([&replay.headers()["idempotent-replayed"], &replay.headers()["location"]], ["true", "/charges/1"]);
    assert!(!replay.headers().contains_key("set-cookie"));
    assert_eq!((replay.status(), replay.text().await.unwrap()), (StatusCode::CREATED, "1".into()));
    assert_eq!(
        cluster.count("claims where position('secret' in result) > 0 or position('ann' in record) > 0").await,
        0
    );

    let anonymous = |method| to(1, method, "/charges?a=%2e").header("idempotency-key", "k");
    for different in [
        post("/charges?a=%2e", "k").body("more"),
        post("/charges", "k"),
        post("/charges?a=%2e", "k").header("cookie", "session=bob"),
        anonymous(Method::POST),
        anonymous(Method::POST).bearer_auth("bob"),
        anonymous(Method::PATCH).bearer_auth("ann"),
    ] {
        assert_eq!(problem_in(different.send().await.unwrap()).await, (422, "PARAMETER_MISMATCH".into()));
    }
    for (refused, status) in [
        (to(0, Method::POST, "/charges"), 400),
        (to(0, Method::PATCH, "/charges/1"), 400),
        (post("/other", r#""open"#), 400),
        (post("/other", "large").body(vec![0; 4097]), 413),
    ] {
        assert_eq!(problem_in(refused.send().await.unwrap()).await, (status, "INVALID_REQUEST".into()));
    }
    assert_eq!(service.requests(), ["POST /charges?a=%2e 0"]);

    for (status, is_stored) in [(401, false), (408, false), (429, false), (400, true), (500, true)] {
        let send = async || post(&format!("/status/{status}"), &status.to_string()).send().await.unwrap();
        let (first, second) = (send().await, send().await);
        assert_eq!([first.status(), second.status()], [status; 2]);
        assert_eq!(first.text().await.unwrap() == second.text().await.unwrap(), is_stored, "{status}");
    }
    assert_eq!(post("/large", "l").send().await.unwrap().bytes().await.unwrap().len(), Service::LARGE_BYTES);
    assert_eq!(problem_in(post("/large", "l").send().await.unwrap()).await, (410, "RESPONSE_NOT_STORED".into()));

    let before = service.requests().len();
    for (method, path) in [(Method::GET, "/charges"), (Method::PUT, "/charges"), (Method::PUT, "/charges")] {
        to(1, method, path).header("idempotency-key", "k").send().await.unwrap().error_for_status().unwrap();
    }
    to(1, Method::POST, "/charges-report").body(vec![0; 3 << 20]).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(
        service.requests()[before..],
        ["GET /charges 0", "PUT /charges 0", "PUT /charges 0", "POST /charges-report 3145728"]
    );
    let mut stream = to(1, Method::GET, "/stream").send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "start");
    service.set_open(true);
    assert_eq!(stream.text().await.unwrap(), "end");
}

#[tokio::test(flavor = "multi_thread")]
async fn stripes_library_charges_once_through_the_proxy_and_twice_without_it() {
    let (cluster, sandbox, client) = (TestCluster::new().await, Sandbox::new(), http_client());
    let stripe = SocketAddr::from(([127, 0, 0, 1], sandbox.port_base()));
    let mut server = tool("python3");
    server.args(["tests/python/serve_localstripe.py", &stripe.port().to_string()]);
    let _server =
        Tethered::spawn(server.stderr(File::create(sandbox.dir().join("log")).unwrap()), Signal::SIGKILL).unwrap();
    let charges = async || {
        let list = client.get(format!("http://{stripe}/v1/charges")).bearer_auth("sk_test_any").send().await.ok()?;
        list.json::<Value>().await.ok()?["data"].as_array().cloned()
    };
    eventually("localstripe answers", async || charges().await.is_some()).await;
    let proxies = cluster.start_proxies(stripe, &["--tenant=acme"]).await;

    for (target, total) in [(proxies.address(0), 1), (stripe, 3)] {
        let before = charges().await.unwrap().len();
        let link = Proxy::start(([127, 0, 0, 1], 0).into(), target, Default::default()).await.unwrap();
        link.set(Link::SwallowingResponses);
        let mut caller = Command::from(tool("python3"));
        caller
            .arg("tests/python/charge_with_stripe.py")
            .args([stripe, link.address()].map(|address| format!("http://{address}")));
        // Changing the link closes the connection only once it has swallowed the answer.
        let lose_first_answer = async {
            eventually("an answer is lost", async || link.has_swallowed()).await;
            assert_eq!(charges().await.unwrap().len(), before + 1);
            link.set(Link::Open);
        };
        let ((code, printed), ()) = join(last_words(caller.env("no_proxy", "127.0.0.1")), lose_first_answer).await;
        let charges = charges().await.unwrap();
        assert!(
            code == 0 && charges.iter().any(|charge| printed.starts_with(charge["id"].as_str().unwrap())),
            "{printed}"
        );
        assert_eq!(charges.len(), total);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_tls_takes_tenants_from_a_gateway_and_follows_its_token_file() {
    let (cluster, service) = (TestCluster::secure().await, Service::started());
    let [inner, outer, metrics] = [1, 2, 3].map(|offset| format!("127.0.0.1:{}", service.address.port() + offset));
    let (token_file, config, ca) =
        (cluster.dir().join("proxy.token"), cluster.dir().join("proxy.toml"), cluster.keys().ca_file());
    fs::write(&token_file, cluster.token(&TokenIssuer::claims("viewer"))).unwrap();
    let (_, certificate) = &cluster.keys().settings(PeerRole::Router)[0];
    let settings = json!({
        "tenant_header": "X-Tenant", "identity_header": ["x-user"], "endpoint": [cluster.address(Router("eu"))],
        "ca": ca, "token_file": token_file, "tls_cert": certificate, "tls_key": certificate,
    });
    fs::write(&config, toml::to_string(&settings).unwrap()).unwrap();
    let start = |flags: &[String]| {
        let mut command = homeward_command(&["proxy", "--config", config.to_str().unwrap()]);
        let log = File::options().create(true).append(true).open(cluster.dir().join("logs/proxy.log")).unwrap();
        Tethered::spawn(command.args(flags).stderr(log), Signal::SIGKILL).unwrap()
    };
    // The second has the first as its upstream, to show that an upstream may have TLS too.
    let _inner = start(&[
        format!("--upstream=http://{}", service.address),
        format!("--listen={inner}"),
        format!("--metrics-listen={metrics}"),
    ]);
    let _outer = start(&[
        format!("--upstream=https://{inner}"),
        format!("--listen={outer}"),
        format!("--upstream-ca={}", ca.display()),
    ]);
    for address in [&inner, &outer, &metrics] {
        eventually("it listens", async || TcpStream::connect(address).await.is_ok()).await;
    }
    let authority = Certificate::from_pem(&fs::read(&ca).unwrap()).unwrap();
    let client = Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let post = || client.post(format!("https://{inner}/")).header("idempotency-key", "k").header("x-user", "ann");

    let refused = post().header("x-tenant", "a").send().await.unwrap();
    assert_eq!(problem_in(refused).await, (503, "HOME_UNAVAILABLE".into()), "the caller cannot mend the proxy's token");
    fs::write(&token_file, cluster.token(&TokenIssuer::claims("caller"))).unwrap();
    let body_for = async |tenant, token| {
        post().header("x-tenant", tenant).bearer_auth(token).send().await.unwrap().text().await.unwrap()
    };
    eventually("the new token is used", async || body_for("a", "old").await == "1").await;
    assert_eq!([body_for("a", "refreshed").await, body_for("b", "old").await], ["1", "2"]);
    for unclear in [post(), post().header("x-tenant", "a").header("x-tenant", "b")] {
        assert_eq!(problem_in(unclear.send().await.unwrap()).await, (400, "INVALID_REQUEST".into()));
    }
    assert_eq!(client.get(format!("https://{outer}/")).send().await.unwrap().text().await.unwrap(), "3");
    assert_eq!(service.last_headers()["x-forwarded-proto"], "https");

    let exposed = client.get(format!("https://{metrics}/metrics")).send().await.unwrap().text().await.unwrap();
    assert!(exposed.contains(r#"homeward_proxy_requests_total{outcome="FORWARDED"} 2"#), "{exposed}");
    let manual = fs::read_to_string("docs/proxy.md").unwrap();
    for name in exposed.lines().filter_map(|line| line.strip_prefix("# TYPE homeward_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`homeward_{name}`")), "{name}");
    }

    for (flags, cause) in [
        (&["--upstream=http://127.0.0.1:1"][..], "set one of `tenant` and `tenant_header`"),
        (&["--upstream=127.0.0.1:1", "--tenant=a"], "must be http:// or https://"),
        (&["--upstream=http://127.0.0.1:1", "--tenant=a", "--listen=192.0.2.1:0"], "without TLS"),
    ] {
        let complaint = String::from_utf8(homeward(&[&["proxy"], flags].concat()).await.stderr).unwrap();
        assert!(complaint.contains(cause), "{complaint}");
    }
}
