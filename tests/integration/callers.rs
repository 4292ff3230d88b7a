//! The example callers, and files of orders.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use homeward_proto::{json, v1::KeyState};
use homeward_testbed::{
    cluster::Member::{Node, Router},
    simulator::{Fault, Step},
};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::harness::{
    Broker, TestCluster, create_command, examples, fresh_key, homeward, homeward_command, last_words, order_request,
    text,
};

fn rust_example() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_homeward")).with_file_name("create-order")
}

#[tokio::test]
async fn the_examples_keep_their_key_through_dead_routers_and_lost_answers() {
    let (cluster, generated) = (TestCluster::paying(1, &[]).await, TempDir::new().unwrap());
    let routers = ["us", "eu", "ap"].map(|region| cluster.address(Router(region)).to_string());
    cluster.kill(Router("us")).await.unwrap();
    for example in examples(".".as_ref(), &rust_example(), generated.path()) {
        let order = async |key: &str, card| last_words(example().args([key, card]).args(&routers)).await;

        // The second router dies too, while the payment is under way.
        let key = fresh_key();
        cluster.provider().plan(Step::Confirm, Fault::StallAfter);
        let (answer, ()) = tokio::join!(order(&key, "pm_card_visa"), async {
            cluster.wait_until_stalled(1).await;
            cluster.kill(Router("eu")).await.unwrap();
            cluster.release_provider().await;
        });
        let id = cluster.assert_settles(&key, KeyState::Succeeded).await.id;
        assert_eq!(answer, (0, format!("ordered {id}\n")));
        cluster.start(Router("eu")).await.unwrap();

        let (code, words) = order(&key, "pm_card_mastercard").await;
        assert!(code == 4 && words.starts_with("unsettled PARAMETER_MISMATCH"), "{words}");
        let declined = fresh_key();
        let (code, words) = order(&declined, "pm_card_chargeDeclined").await;
        assert!(code == 3 && words.starts_with("failed PAYMENT_DECLINED"), "{words}");

        for region in ["us", "eu", "ap"] {
            cluster.execute(region, "update idempotency_keys set expire_time = now()").await;
        }
        assert_eq!(order(&key, "pm_card_visa").await, answer);
        let (code, words) = order(&declined, "pm_card_chargeDeclined").await;
        assert!(code == 3 && words.starts_with("failed KEY_EXPIRED"), "{words}");
    }
    assert_eq!(cluster.count("orders").await, 4);
}

#[tokio::test]
async fn the_examples_use_tls_and_a_token() {
    let (cluster, generated) = (TestCluster::secure().await, TempDir::new().unwrap());
    let args = ["order-1", "pm_card_visa", &cluster.address(Router("us")).to_string()];
    for example in examples(".".as_ref(), &rust_example(), generated.path()) {
        for (role, expected) in [("caller", "ordered "), ("viewer", "unsettled PERMISSION_DENIED")] {
            let keys = [
                ("HOMEWARD_CA", cluster.keys().ca_file()),
                ("HOMEWARD_TOKEN_FILE", cluster.keys().token_files()[role].clone()),
            ];
            let (_, words) = last_words(example().args(args).envs(keys)).await;
            assert!(words.starts_with(expected), "{words}");
        }
        let (_, words) =
            last_words(example().args(args).env("HOMEWARD_TOKEN_FILE", &cluster.keys().token_files()["caller"])).await;
        assert!(words.contains("a token needs TLS"), "{words}");
    }
    assert_eq!(cluster.count("orders").await, 1);
}

#[tokio::test]
async fn a_file_of_orders_has_a_result_for_each_line_and_can_be_run_again() {
    let (cluster, file) = (TestCluster::new().await, NamedTempFile::new().unwrap());
    let endpoint = format!("--endpoint={}", cluster.address(Router("ap")));
    let args = ["order", "create", "--json", &endpoint, "--file", file.path().to_str().unwrap()];
    let run = async || {
        let output = homeward(&args).await;
        let results = str::from_utf8(&output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap());
        (output.status.success(), results.collect::<Vec<Value>>())
    };
    let line = |key: &String| json::to_value(&order_request(key)).unwrap().to_string();

    // The run is killed while a key of a stopped region holds it up.
    let keys = [cluster.keys_homed_in("ap", 100).await, cluster.keys_homed_in("eu", 100).await].concat();
    fs::write(&file, keys.iter().map(line).collect::<Vec<_>>().join("\r\n\r\n")).unwrap();
    cluster.kill(Node("eu", 0)).await.unwrap();
    let mut first = Command::from(homeward_command(&args)).stdout(Stdio::piped()).spawn().unwrap();
    let first_result = BufReader::new(first.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    first.kill().await.unwrap();
    cluster.start(Node("eu", 0)).await.unwrap();
    cluster.wait_until_healthy().await.unwrap();

    let (is_whole, results) = run().await;
    assert!(is_whole && first_result.contains(text(&results[0]["order"]["id"])));
    assert_eq!(results.iter().map(|result| text(&result["idempotency_key"])).collect::<Vec<_>>(), keys);
    assert_eq!([&results[0]["replayed"], &results[199]["replayed"]], [true, false]);
    assert_eq!((&results[199]["line"], cluster.count("orders").await), (&json!(399), 200));

    let good = fs::read_to_string("examples/orders.jsonl").unwrap();
    let (changed, keyless) = (good.lines().next().unwrap().replace("tea", "pot"), line(&String::new()));
    fs::write(&file, format!("{good}{{\"broken\n{changed}\n{keyless}\n{}", line(&fresh_key()))).unwrap();
    let (is_whole, results) = run().await;
    let reasons: Vec<_> = results.iter().map(|result| result["error"]["reason"].as_str().unwrap_or("OK")).collect();
    assert_eq!(reasons, ["OK", "OK", "OK", "INVALID_REQUEST", "PARAMETER_MISMATCH", "INVALID_REQUEST", "OK"]);
    assert_eq!((is_whole, cluster.count("orders").await), (false, 204));
}

#[tokio::test]
async fn an_empty_price_is_refused_from_a_file_and_from_a_queue() {
    let (broker, file) = (Broker::fake().await, NamedTempFile::new().unwrap());
    let cluster = broker.cluster().await;
    let mut command = create_command("m-1", "k");
    command["data"]["payment"].take();
    command["data"]["items"][0]["unitPriceMinor"].take();
    let cause = "items[0].unit_price_minor must be a number, not null";

    fs::write(&file, command["data"].to_string()).unwrap();
    assert!(cluster.refused(&format!("order create --file {}", file.path().display())).await.contains(cause));
    broker.send("g", &[command]).await;
    broker.wait_until_empty().await;
    assert_eq!(cluster.count("orders").await, 0);
    assert_eq!(cluster.letters("").await[0]["error"], cause);
}
