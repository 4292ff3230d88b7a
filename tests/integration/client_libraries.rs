//! Both libraries, installed from their packages, play `tests/clients/scenarios.json` against a real cluster.
//!
//! A scenario's routers are stand-ins. Each follows its script, whose last step repeats, and passes the rest on.

use std::{
    fs::{self, File},
    io,
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
    routing::get,
};
use futures::stream;
use homeward_proto::{Reason, Refusal};
use homeward_testbed::cluster::Member::Router;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpSocket, process::Command, sync::watch};

use crate::harness::{TestCluster, http_client, json_output, last_words, text, tool};

/// What a scenario's routers have seen.
#[derive(Default)]
struct Seen {
    requests: [usize; 3],
    /// When the last refusal lets the client come back.
    not_before: Option<Instant>,
    came_early: bool,
    renewals: watch::Sender<usize>,
}

async fn follow_script(
    script: &[Value],
    (seen, index): (&Mutex<Seen>, usize),
    real: SocketAddr,
    request: Request,
) -> Response {
    let step = {
        let mut seen = seen.lock();
        seen.requests[index] += 1;
        seen.came_early |= seen.not_before.take().is_some_and(|time| Instant::now() < time);
        text(&script[seen.requests[index].min(script.len()) - 1])
    };
    let problem = |reason| Refusal::new(reason, "as the script says").into_problem::<Body>();
    match step {
        "page" => return (StatusCode::BAD_GATEWAY, "<h1>Bad gateway</h1>").into_response(),
        "unauthenticated" => return problem(Reason::Unauthenticated),
        _ if request.headers().get("authorization").is_none_or(|it| it != "Bearer secret") => {
            return problem(Reason::PermissionDenied);
        }
        "hang" => std::future::pending().await,
        "ended" => return problem(Reason::ClaimLost),
        "expired" => return problem(Reason::KeyExpired),
        "newer" => return (StatusCode::CONFLICT, r#"{"reason": "NEWER"}"#).into_response(),
        "busy" => {
            seen.lock().not_before = Reason::Overloaded.retry_after().map(|least| Instant::now() + least);
            return problem(Reason::Overloaded);
        }
        _ => {}
    }
    let (head, body) = request.into_parts();
    let passed_on = http_client().request(head.method, format!("http://{real}{}", head.uri)).headers(head.headers);
    let answer = passed_on.body(to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
    let is_renewal = head.uri.path().ends_with("/renew") && answer.status().is_success();
    seen.lock().renewals.send_modify(|renewals| *renewals += usize::from(is_renewal));
    match step {
        "lose" => Body::from_stream(stream::iter([Err::<&str, _>(io::Error::other("lost"))])).into_response(),
        _ => (answer.status(), answer.headers().clone(), answer.bytes().await.unwrap()).into_response(),
    }
}

/// They serve until the test ends.
async fn start_routers(scenario: &Value, real: SocketAddr, seen: &Arc<Mutex<Seen>>) -> Vec<String> {
    let mut urls = Vec::new();
    for (index, script) in scenario["routers"].as_array().unwrap().iter().enumerate() {
        let (socket, script, seen) = (TcpSocket::new_v4().unwrap(), script.as_array().unwrap().clone(), seen.clone());
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        urls.push(format!("http://{}", socket.local_addr().unwrap()));
        if script == ["down"] {
            tokio::spawn(async move {
                std::future::pending::<()>().await;
                drop(socket)
            });
            continue;
        }
        let mut renewals = seen.lock().renewals.subscribe();
        let routes = axum::Router::new()
            .route("/two-renewals", get(async move || drop(renewals.wait_for(|&count| count >= 2).await)))
            .fallback(async move |request| follow_script(&script, (&seen, index), real, request).await);
        tokio::spawn(axum::serve(socket.listen(16).unwrap(), routes).into_future());
    }
    urls
}

/// Whether `found` has everything that `expected` has.
fn includes(found: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => {
            fields.contains_key("error") == found.get("error").is_some()
                && fields.iter().all(|(name, value)| includes(&found[name], value))
        }
        Value::Array(items) => found.as_array().is_some_and(|found| {
            found.len() == items.len() && found.iter().zip(items).all(|(found, item)| includes(found, item))
        }),
        _ => found == expected,
    }
}

async fn assert_plays_every_scenario(cluster: &TestCluster, language: &str, mut player: Command) {
    let order =
        r#""customer_id": "c-1", "items": [{"sku": "tea", "quantity": 2, "unit_price_minor": 450}], "currency": "USD""#;
    let table = fs::read_to_string("tests/clients/scenarios.json").unwrap().replace(r#""$base": "order""#, order);
    let (mut scenarios, mut seen) = (serde_json::from_str::<Vec<Value>>(&table).unwrap(), Vec::new());
    for (number, scenario) in scenarios.iter_mut().enumerate() {
        seen.push(Arc::default());
        scenario["urls"] = start_routers(scenario, cluster.address(Router("us")), &seen[number]).await.into();
        scenario["tenant"] = format!("{language} {number}/é").into();
    }
    let input = cluster.dir().join(language);
    fs::write(&input, json!(scenarios).to_string()).unwrap();
    player.stdin(File::open(input).unwrap()).env("no_proxy", "127.0.0.1").kill_on_drop(true);
    let played = json_output(&tokio::time::timeout(Duration::from_secs(180), player.output()).await.unwrap().unwrap());

    for (number, (scenario, seen)) in scenarios.iter().zip(seen).enumerate() {
        let (name, tenant) = (format!("{language}: {}", scenario["name"]), text(&scenario["tenant"]));
        for (place, call) in scenario["calls"].as_array().unwrap().iter().enumerate() {
            let outcome = &played[number]["outcomes"][place];
            assert!(includes(outcome, &call[2]), "{name}: {call} gave {outcome}");
        }
        let orders = cluster.count(&format!("orders where tenant_id = '{tenant}'")).await;
        let released = cluster.count(&format!("claims where tenant_id = '{tenant}' and state = 'released'")).await;
        let found = [orders, released, played[number]["runs"].as_i64().unwrap()];
        assert_eq!(found, ["orders", "released", "runs"].map(|count| scenario[count].as_i64().unwrap_or(0)), "{name}");
        let unknown = format!("claims where tenant_id = '{tenant}' and lease_end < now() + '1 s'");
        assert_eq!(cluster.count(&unknown).await, scenario["unknown"].as_i64().unwrap_or(0), "{name}");
        let seen = seen.lock();
        assert!(!seen.came_early, "{name}");
        for (index, expected) in scenario["requests"].as_array().into_iter().flatten().enumerate() {
            assert_eq!(seen.requests[index], *expected, "{name}");
        }
    }
}

async fn run(program: &str, args: &[&str], dir: &Path) {
    let output = Command::from(tool(program)).args(args).current_dir(dir).output().await.unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test(flavor = "multi_thread")]
async fn both_libraries_install_have_current_types_and_play_every_scenario() {
    let (cluster, root) = (TestCluster::new().await, Path::new(env!("CARGO_MANIFEST_DIR")));
    let (app, version) = (cluster.dir().join("app"), env!("CARGO_PKG_VERSION"));
    run("scripts/package-clients", &[app.to_str().unwrap()], root).await;
    let (wheel, tarball) =
        (format!("homeward_client-{version}-py3-none-any.whl"), format!("./homeward-client-{version}.tgz"));
    run("pip", &["install", "--no-index", "--disable-pip-version-check", "--target=.", &wheel], &app).await;
    run("npm", &["install", "--offline", "--no-audit", "--prefix=.", &tarball], &app).await;
    assert!(
        app.join("homeward_client/py.typed").exists()
            && app.join("node_modules/homeward-client/dist/index.d.ts").exists()
    );

    let description = http_client().get(format!("http://{}/openapi.json", cluster.address(Router("us")))).send().await;
    fs::write(app.join("openapi.json"), description.unwrap().bytes().await.unwrap()).unwrap();
    run(
        "sh",
        &["-c", r#"python3 "$0" --check <openapi.json"#, root.join("clients/generate_types.py").to_str().unwrap()],
        &app,
    )
    .await;

    for (language, program, script) in [("python", "python3", "play.py"), ("typescript", "node", "play.mjs")] {
        fs::copy(root.join("tests/clients").join(script), app.join(script)).unwrap();
        let mut player = Command::from(tool(program));
        player.arg(script).current_dir(&app);
        assert_plays_every_scenario(&cluster, language, player).await;
    }

    let mut manual = fs::read_to_string("docs/callers.md").unwrap();
    for (port, region) in [("7100", "us"), ("7120", "eu")] {
        manual = manual.replace(&format!("127.0.0.1:{port}"), &cluster.address(Router(region)).to_string());
    }
    for (fence, program, file) in [("```python\n", "python3", "example.py"), ("```js\n", "node", "example.mjs")] {
        fs::write(app.join(file), manual.split(fence).nth(1).unwrap().split("```").next().unwrap()).unwrap();
        assert_eq!(last_words(Command::from(tool(program)).arg(file).current_dir(&app)).await.1.trim(), "900 sent");
    }
}
