//! Stock clients that have none of Homeward's code or `.proto` files. `scripts/test` installs them.

use std::process::Output;

use homeward_testbed::cluster::Member::{self, Node, Router};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{TENANT, TestCluster, json_output, tool};

const CREATE_ORDER: &str = "homeward.v1.OrderService/CreateOrder";

#[tokio::test]
async fn grpcurl_and_python_need_only_reflection() {
    let cluster = TestCluster::new().await;
    let (router, node) = (cluster.address(Router("us")).to_string(), cluster.address(Node("eu", 0)).to_string());
    let request = request_json("order-1");

    for server in [&router, &node] {
        let services = String::from_utf8(grpcurl(&[server, "list"]).await.stdout).unwrap();
        assert!(services.contains("homeward.v1.OrderService") && !services.contains("PeerService"), "{services}");
        assert_eq!(json_output(&grpcurl(&[server, "grpc.health.v1.Health/Check"]).await)["status"], "SERVING");
    }
    let created = json_output(&grpcurl(&["-d", &request, &router, CREATE_ORDER]).await);
    assert_eq!(created["order"]["totalMinor"], "900");

    let replayed = python_create(&cluster, Node("ap", 0), "order-1", &[]).await;
    assert_eq!((&replayed["replayed"], &replayed["order"]["id"]), (&json!(true), &created["order"]["id"]));

    assert_eq!(python_create(&cluster, Router("eu"), "", &[]).await["error"], "INVALID_ARGUMENT");
    assert_eq!(cluster.count("orders").await, 1);
}

#[tokio::test]
async fn grpcurl_can_read_an_errors_details_through_reflection() {
    let cluster = TestCluster::with(|options| options.initialise = false).await;
    let router = cluster.address(Router("us")).to_string();
    for (key, details) in
        [("", ["INVALID_REQUEST", "fieldViolations"]), ("order-1", ["HOME_UNAVAILABLE", "retryDelay"])]
    {
        let complaint =
            String::from_utf8(grpcurl(&["-d", &request_json(key), &router, CREATE_ORDER]).await.stderr).unwrap();
        assert!(details.iter().all(|detail| complaint.contains(detail)), "{complaint}");
    }
}

#[tokio::test]
async fn the_service_config_carries_a_stock_client_through_two_failures_of_the_home() {
    let cluster = TestCluster::new().await;
    // A sequence keeps its count when the transaction dies.
    let fail_two_attempts_in_three = "
        create sequence attempts;
        create function fail() returns trigger language plpgsql as $$ begin
            if nextval('attempts') % 3 <> 0 then perform pg_terminate_backend(pg_backend_pid()), pg_sleep(5); end if;
            return new;
        end $$;
        create trigger fail before insert on orders for each row when (new.tenant_id = 'acme') execute function fail()";
    cluster.execute("ap", fail_two_attempts_in_three).await;
    let service_config = ["--service-config", "proto/service_config.json"];

    for server in [Router("us"), Node("eu", 0)] {
        // Without the config both failures reach the caller, so it is not the server that hides them below.
        let key = cluster.key_homed_in("ap").await;
        for expected in [json!("UNAVAILABLE"), json!("UNAVAILABLE"), Value::Null] {
            assert_eq!(python_create(&cluster, server, &key, &[]).await["error"], expected, "{server}");
        }
        let answer = python_create(&cluster, server, &cluster.key_homed_in("ap").await, &service_config).await;
        assert_eq!(answer["order"]["status"], "ORDER_STATUS_CONFIRMED", "{server}: {answer}");
    }
    assert_eq!(cluster.count_in("ap", "attempts where last_value = 12").await, 1);
    assert_eq!(cluster.count("orders").await, 4);
}

fn request_json(key: &str) -> String {
    let items = [json!({"sku": "tea", "quantity": 2, "unit_price_minor": 450})];
    json!({"tenant_id": TENANT, "idempotency_key": key, "customer_id": "c-1", "currency": "USD", "items": items})
        .to_string()
}

async fn grpcurl(args: &[&str]) -> Output {
    run_tool("grpcurl", &[&["-plaintext"], args].concat()).await
}

async fn python_create(cluster: &TestCluster, server: Member, key: &str, flags: &[&str]) -> Value {
    let (address, request) = (cluster.address(server).to_string(), request_json(key));
    json_output(
        &run_tool("python3", &[&["tests/python/call.py", &address, CREATE_ORDER, &request], flags].concat()).await,
    )
}

async fn run_tool(program: &str, args: &[&str]) -> Output {
    let output = Command::from(tool(program)).args(args).kill_on_drop(true).output().await;
    output.unwrap_or_else(|error| panic!("cannot run {program}: {error}; scripts/test installs it"))
}
