//! What health, minting and errors say while a region answers but cannot write, or a server stands still.

use std::collections::BTreeSet;

use homeward_proto::{
    Reason,
    v1::{CreateOrderRequest, MintKeysRequest, MintKeysResponse},
};
use homeward_testbed::cluster::Member::{Node, Router};

use crate::harness::{TENANT, TestCluster, create, create_with_retries, eventually, order_request, refusal, text};

async fn mint_in_us(cluster: &TestCluster) -> MintKeysResponse {
    let request = MintKeysRequest { tenant_id: TENANT.into(), count: 10, with_references: true, region: String::new() };
    cluster.orders(Router("us")).mint_keys(request).await.unwrap().into_inner()
}

#[tokio::test]
async fn a_region_that_cannot_write_says_so_gets_no_minted_keys_and_still_serves_reads() {
    let cluster = TestCluster::new().await;
    let (router, keys) = (cluster.orders(Router("us")), cluster.keys_homed_in("us", 2).await);
    let (old, locker) = (cluster.place(order_request(&keys[0])).await, cluster.database("us").await);
    let failing = |on: &str| {
        format!(
            "create or replace function fail() returns trigger language plpgsql as
                $$ begin raise disk_full using message = 'No space left on device'; end $$;
             create trigger fail before insert on orders for each row when ({on}) execute function fail()"
        )
    };
    let is_healthy = async || cluster.status(Router("us")).await.unwrap().slots_available == 4096;
    for (fault, cause, cure) in [
        ("begin; lock table orders in share mode".to_owned(), "a lock was held", "rollback"),
        (failing("true"), "No space left", "drop trigger fail on orders"),
    ] {
        locker.batch_execute(&fault).await.unwrap();
        create(&router, &keys[1]).await.unwrap_err();
        cluster.wait_until_unready(Node("us", 0), cause).await;
        eventually("the router has heard", async || !is_healthy().await).await;
        eventually("the command line, which asks another server, says why", async || {
            let status = String::from_utf8(cluster.run("status").await.stdout).unwrap();
            status.contains("it cannot write orders") && status.contains(cause)
        })
        .await;
        assert_eq!(cluster.metric(Node("us", 0), "homeward_writes_failing").await, 1.0);
        assert_ne!(mint_in_us(&cluster).await.home_region, "us");
        assert!(cluster.refused("key mint --tenant acme --region us").await.contains(cause));
        assert_eq!(cluster.order(&old.id).await, old);

        locker.batch_execute(cure).await.unwrap();
        eventually("it is well again, with no call to show it", is_healthy).await;
        assert_eq!(mint_in_us(&cluster).await.home_region, "us");
    }

    // One tenant's failing orders are not the region's trouble.
    let count_checks = "create sequence checks; create function count_check() returns trigger language plpgsql as
            $$ begin perform nextval('checks'); return null; end $$;
        create trigger count_check after insert on orders for each row when (new.tenant_id = '') execute function count_check()";
    cluster.execute("us", &format!("{}; {count_checks}", failing("new.tenant_id = 'acme'"))).await;
    eventually("the node has checked twice", async || {
        create(&router, &keys[1]).await.unwrap_err();
        assert_eq!(cluster.metric(Node("us", 0), "homeward_writes_failing").await, 0.0);
        cluster.count_in("us", "checks where last_value > 1").await == 1
    })
    .await;
    assert_eq!(cluster.count("orders").await + cluster.count("idempotency_keys").await, 2);
}

#[tokio::test]
async fn a_router_that_stood_still_blames_nobody_and_minted_references_outlast_an_outage() {
    let cluster = TestCluster::new().await;
    let router = cluster.orders(Router("us"));
    let ejections = || std::fs::read_to_string(cluster.log_of(Router("us"))).unwrap().matches("out of use").count();
    let before = ejections();
    // So that a probe is on its way when the router stops.
    cluster.suspend(Node("eu", 0)).unwrap();
    cluster.wait_for_beats("us", 2).await;
    cluster.suspend(Router("us")).unwrap();
    cluster.wait_for_beats("us", 5).await;
    for member in [Router("us"), Node("eu", 0)] {
        cluster.resume(member).unwrap();
    }
    create_with_retries(&router, order_request(&cluster.key_homed_in("eu").await)).await.unwrap();
    assert_eq!(ejections(), before);

    let (key, far_reference) = (cluster.key_homed_in("us").await, cluster.key_homed_in("ap").await);
    cluster.kill(Node("ap", 0)).await.unwrap();
    let minted = mint_in_us(&cluster).await;
    assert_eq!(BTreeSet::from_iter(minted.keys.iter().chain(&minted.client_references)).len(), 20);
    for (key, client_reference) in minted.keys.iter().zip(minted.client_references) {
        router.clone().create_order(CreateOrderRequest { client_reference, ..order_request(key) }).await.unwrap();
    }
    let waiting = CreateOrderRequest { client_reference: far_reference, ..order_request(&key) };
    for _first_and_retry in 0..2 {
        let open = refusal(router.clone().create_order(waiting.clone()).await);
        assert_eq!((open.reason(), &*open.details["awaited_region"]), (Reason::Processing, "ap"));
        assert!(open.message.contains("waits for region ap"), "{open}");
    }
    cluster.start(Node("ap", 0)).await.unwrap();
    create_with_retries(&router, waiting).await.unwrap();
    assert_eq!(
        text(&cluster.operate("key mint --tenant acme --with-references").await["client_references"][0]).len(),
        36
    );
}
