//! One order for a client reference, whatever the keys.

use futures::future::join_all;
use homeward_placement::Slot;
use homeward_proto::{
    Reason,
    v1::{CreateOrderRequest, GetOrderRequest, KeyState},
};
use homeward_testbed::{
    cluster::Member::{Node, Router},
    simulator::{Fault, Step},
};

use crate::harness::{
    TENANT, TestCluster, create_with_retries, eventually, fresh_key, order_request, paid_request, refusal, text,
};

fn named(reference: &str, request: CreateOrderRequest) -> CreateOrderRequest {
    CreateOrderRequest { client_reference: reference.into(), ..request }
}

async fn holder_of(cluster: &TestCluster, reference: &str) -> Result<String, tonic::Status> {
    let request =
        GetOrderRequest { tenant_id: TENANT.into(), client_reference: reference.into(), ..Default::default() };
    Ok(cluster.orders(Router("eu")).get_order(request).await?.into_inner().order.unwrap().id)
}

#[tokio::test]
async fn fifty_keys_in_three_regions_with_one_reference_make_one_order_and_one_charge() {
    let cluster = TestCluster::paying(1, &[]).await;
    cluster.provider().faults().latency_ms = 200;
    let servers: Vec<_> = cluster.layout().servers().map(|server| cluster.orders(server)).collect();
    let calls = servers
        .iter()
        .cycle()
        .take(50)
        .map(|server| create_with_retries(server, named("cart-7", paid_request(&fresh_key(), "pm_card_visa"))));
    let (won, lost): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().partition(Result::is_ok);

    let [Ok(winner)] = &won[..] else { panic!("{} orders", won.len()) };
    let id = &winner.order.as_ref().unwrap().id;
    for duplicate in lost.into_iter().map(refusal) {
        assert_eq!((duplicate.reason(), &duplicate.details["order_id"]), (Reason::DuplicateReference, id));
    }
    assert_eq!(cluster.provider().ledger().intents().len(), 1);
    assert_eq!((cluster.charges_of(id).len(), cluster.count("events where type = 'created'").await), (1, 1));
    assert_eq!(&holder_of(&cluster, "cart-7").await.unwrap(), id);
    let other_tenants = CreateOrderRequest { tenant_id: "globex".into(), ..named("cart-7", order_request("k")) };
    create_with_retries(&servers[0], other_tenants).await.unwrap();
}

#[tokio::test]
async fn a_contender_waits_for_the_holder_and_takes_over_only_when_it_has_failed() {
    let cluster = TestCluster::paying(1, &[]).await;
    let mut router = cluster.orders(Router("us"));
    assert_eq!(refusal(holder_of(&cluster, "cart").await).reason(), Reason::OrderNotFound);
    cluster.provider().plan(Step::Confirm, Fault::GoDownAfter);
    let holder = named("cart", paid_request("holder", "pm_card_chargeDeclined"));
    assert_eq!(refusal(router.create_order(holder).await).reason(), Reason::OutcomeUnknown);
    assert_eq!(
        refusal(router.create_order(named("cart", order_request("contender"))).await).reason(),
        Reason::Processing
    );

    // Past its time to confirm, a contender is still not told that it may start anew.
    let late = || named("cart", paid_request("late payer", "pm_card_visa"));
    refusal(router.create_order(late()).await);
    for region in cluster.layout().regions() {
        cluster
            .execute(region, "update commands set start_time = now() - interval '1 hour' where key = 'late payer'")
            .await;
    }
    eventually("it has been tried again", async || {
        cluster.count("commands where key = 'late payer' and version > 3").await == 1
    })
    .await;
    assert_eq!(refusal(router.create_order(late()).await).reason(), Reason::Processing);

    cluster.provider().faults().down = false;
    cluster.assert_settles("holder", KeyState::Failed).await;
    let id = cluster.wait_for_key("contender", KeyState::Succeeded).await;
    assert_eq!(holder_of(&cluster, "cart").await.unwrap(), id);

    // A cancelled order has not failed, so it keeps its reference.
    cluster.cancel(Router("us"), &id, "k").await.unwrap();
    assert_eq!(refusal(router.create_order(named("cart", order_request("late"))).await).details["order_id"], id);
}

#[tokio::test]
async fn an_order_waits_for_its_references_home_and_the_claim_moves_with_its_slot() {
    let cluster = TestCluster::paying(1, &[]).await;
    let mut router = cluster.orders(Router("us"));
    let (reference, keys) = (cluster.key_homed_in("eu").await, cluster.keys_homed_in("us", 2).await);
    let request = |key: &str| named(&reference, paid_request(key, "pm_card_visa"));
    cluster.kill(Node("eu", 0)).await.unwrap();
    assert_eq!(refusal(router.create_order(request(&keys[0])).await).reason(), Reason::Processing);
    assert_eq!(cluster.provider().requests(), 0);

    cluster.start(Node("eu", 0)).await.unwrap();
    cluster.wait_until_healthy().await.unwrap();
    let order = cluster.assert_settles(&keys[0], KeyState::Succeeded).await;
    cluster.operate(&format!("rebalance pin {} ap --yes", Slot::of_key(TENANT, &reference))).await;
    assert_eq!(refusal(create_with_retries(&router, request(&keys[1])).await).details["order_id"], order.id);
}

#[tokio::test]
async fn the_reference_of_a_lost_order_is_a_duplicate_until_an_operator_releases_it() {
    let cluster = TestCluster::paying(1, &[]).await;
    let router = cluster.orders(Router("ap"));
    let (reference, keys) = (cluster.key_homed_in("eu").await, cluster.keys_homed_in("ap", 3).await);
    let request = |key: &str| named(&reference, paid_request(key, "pm_card_visa"));
    let lost =
        create_with_retries(&router, request(&cluster.key_homed_in("us").await)).await.unwrap().order.unwrap().id;
    cluster.stop_site("us").await.unwrap();
    cluster.operate("region accept-loss us --reason fire --yes").await;

    let duplicate = refusal(create_with_retries(&router, request(&keys[0])).await);
    assert_eq!((duplicate.reason(), &duplicate.details["order_id"]), (Reason::DuplicateReference, &lost));
    let release = format!("reference release --tenant {TENANT} --reference {reference}");
    assert_eq!(cluster.operate(&format!("{release} --dry-run")).await["order_id"], lost);
    assert_eq!(refusal(create_with_retries(&router, request(&keys[1])).await).reason(), Reason::DuplicateReference);
    assert_eq!(cluster.provider().ledger().intents().len(), 1);

    cluster.operate(&format!("{release} --reason refunded --as ann --yes")).await;
    let heir = create_with_retries(&router, request(&keys[2])).await.unwrap().order.unwrap().id;
    assert!(cluster.refused(&format!("{release} --reason again --yes")).await.contains("is not lost"));
    assert_eq!(holder_of(&cluster, &reference).await.unwrap(), heir);
    let entry = cluster.operate("audit --actor ann").await["entries"][0].take();
    let recorded = ["action", "tenant_id", "detail", "result"].map(|name| text(&entry[name]));
    assert_eq!(recorded, ["reference.release", TENANT, &reference, "OK"]);
}
