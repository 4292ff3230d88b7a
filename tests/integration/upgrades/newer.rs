//! What comes from a later release is refused, and never dropped.

use futures::future::join_all;
use homeward_proto::{
    Reason, Refusal,
    v1::{CreateOrderResponse, KeyState, OrderStatus},
};
use homeward_testbed::{
    cluster::Member::{Node, Router},
    simulator::Fault,
};
use prost::Message;
use tonic::{Request, client::Grpc};
use tonic_prost::ProstCodec;

use crate::harness::{TENANT, TestCluster, channel, create, create_in_burst, eventually, fresh_key, refusal};

/// Field 99, with the value 1.
const NEW_FIELD: &str = r"'\x980601'::bytea";

#[derive(Clone, PartialEq, Message)]
struct LaterRequest {
    #[prost(string, tag = "1")]
    tenant_id: String,
    #[prost(bool, tag = "99")]
    new_feature: bool,
}

#[track_caller]
fn assert_is_newer(refusal: Refusal, what: &str) {
    assert!(refusal.reason() == Reason::HomeUnavailable && refusal.message.contains(what), "{refusal}");
}

#[tokio::test]
async fn newer_requests_rows_and_levels_are_refused_and_left_as_they_are() {
    let cluster = TestCluster::subscribed(&["--lease=1s"]).await;
    let router = cluster.orders(Router("eu"));
    for server in [Router("us"), Node("eu", 0)] {
        let mut client = Grpc::new(channel(cluster.address(server)));
        client.ready().await.unwrap();
        let request = Request::new(LaterRequest { tenant_id: TENANT.into(), new_feature: true });
        let path = "/homeward.v1.OrderService/CreateOrder".parse().unwrap();
        let refusal = refusal(client.unary::<_, CreateOrderResponse, _>(request, path, ProstCodec::default()).await);
        assert!(refusal.reason() == Reason::UpgradePending && refusal.message.contains("field 99"), "{refusal}");
    }

    let keys = cluster.keys_homed_in("us", 22).await;
    let (answered, fingerprinted, neighbours) = (&keys[0], &keys[1], &keys[2..]);
    let id = create(&router, answered).await.unwrap().order.unwrap().id;
    create(&router, fingerprinted).await.unwrap();
    let later_release = format!(
        "update orders set document = document || {NEW_FIELD} where id = '{id}';
        update idempotency_keys set answer = answer || {NEW_FIELD} where key = '{answered}';
        update idempotency_keys set fingerprint = set_byte(fingerprint, 0, 9) where key = '{fingerprinted}'"
    );
    cluster.execute("us", &later_release).await;
    assert_is_newer(refusal(cluster.cancel(Router("eu"), &id, &fresh_key()).await), "field 99");
    assert_eq!(
        cluster.count_in("us", &format!("orders where version = 1 and position({NEW_FIELD} in document) > 0")).await,
        1
    );
    assert_is_newer(refusal(create(&router, fingerprinted).await), "a later release");
    // Some share its batch.
    let (unreadable, created) = tokio::join!(
        join_all(neighbours.iter().map(|_| create_in_burst(&router, answered))),
        join_all(neighbours.iter().map(|key| create_in_burst(&router, key)))
    );
    unreadable.into_iter().for_each(|answer| assert_is_newer(refusal(answer), "field 99"));
    assert!(created.into_iter().all(|answer| !answer.unwrap().replayed));

    // Recovery and the relay go on beside rows that they cannot read.
    cluster.wait_for_effects(keys.len()).await;
    cluster.operate("subscription pause sample --yes").await;
    let orders = cluster.keys_homed_in("us", 2).await;
    let orders = join_all(orders.iter().map(async |key| create(&router, key).await.unwrap().order.unwrap().id)).await;
    cluster.execute("us", &format!("update events set type = 'gilded' where order_id = '{}'", orders[0])).await;
    cluster.operate("subscription resume sample --yes").await;
    cluster.wait_for_effects(keys.len() + 1).await;
    assert_eq!(cluster.count_in("us", &format!("deliveries where order_id = '{}' and claim > 0", orders[0])).await, 1);

    let [key, paid, _] = cluster.unknown_payment(Fault::GoDownAfter).await;
    cluster.provider().faults().down = false;
    let later_command = format!(
        "insert into commands (slot, order_id, operation, key, version, state, progress, due_time, is_leased)
         select slot, id, 'gild:' || id, 'k', 1, 'processing', '', now() - interval '1 hour', false from orders where id = '{}';
         update commands set due_time = now() where order_id = '{paid}'",
        orders[1]
    );
    cluster.execute("us", &later_command).await;
    cluster.assert_settles(&key, KeyState::Succeeded).await;
    eventually("it is taken again", async || {
        cluster.count_in("us", "commands where key = 'k' and version > 2").await == 1
    })
    .await;
    assert_eq!(cluster.count_in("us", "commands where key = 'k' and state = 'processing'").await, 1);
    assert_eq!(cluster.order(&orders[1]).await.status(), OrderStatus::Confirmed);

    cluster.execute("us", "update membership set level = 1").await;
    assert_eq!(cluster.count_in("us", "membership where level = 2").await, 1);
    let undeclared = cluster.connect_to_database("us").await.unwrap();
    for write in [
        "select fence('{1}')",
        "select lock_slots('{1}')",
        "update membership set went_back = true",
        "update lives set beats = 0",
    ] {
        let error = undeclared.batch_execute(write).await.unwrap_err();
        assert!(error.as_db_error().unwrap().message().contains("too old"), "{write}: {error:?}");
    }
    let key = cluster.key_homed_in("us").await;
    cluster.execute("us", "update membership set level = 3").await;
    assert_is_newer(refusal(create(&router, &key).await), "level 3");
    cluster.wait_until_unready(Node("us", 0), "the cluster is at level 3").await;
}
