//! Regions come and go while callers retry, read and list, and notice nothing.

use std::collections::BTreeSet;

use homeward_proto::v1::{ListOrdersRequest, order_service_client::OrderServiceClient};
use homeward_testbed::{
    cluster::Member,
    load::{Load, LoadOptions},
};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::harness::{
    TENANT, TestCluster, assert_passes_audit, create, fresh_key, retrying_load, wait_for_more_orders,
};

async fn list_all(mut router: OrderServiceClient<Channel>) -> Vec<String> {
    let (mut ids, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListOrdersRequest { tenant_id: TENANT.into(), page_size: 40, page_token, ..Default::default() };
        let page = router.list_orders(request).await.unwrap().into_inner();
        ids.extend(page.orders.into_iter().map(|order| order.id));
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return ids;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn adding_draining_and_moving_back_cause_no_duplicate_loss_or_error() {
    let cluster = TestCluster::with(|options| options.spare_region = true).await;
    let router = cluster.orders(Member::Router("eu"));
    let mut old_orders = Vec::new();
    for key in std::iter::repeat_with(fresh_key).take(150) {
        old_orders.push((create(&router, &key).await.unwrap().order.unwrap(), key));
    }
    let ids: BTreeSet<_> = old_orders.iter().map(|(order, _)| order.id.clone()).collect();
    let newest_first: Vec<_> = ids.into_iter().rev().collect();

    let stop = CancellationToken::new();
    let options = LoadOptions { concurrency: 8.try_into().unwrap(), ..retrying_load() };
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    let operate = async {
        let add = format!("region add sa --address {}", cluster.peer_address("sa"));
        for change in [&add, "region drain eu", "rebalance --weight eu=1 sa=0"] {
            wait_for_more_orders(&load, 100).await;
            cluster.operate(&format!("{change} --yes")).await;
        }
        stop.cancel();
    };
    let keep_reading = async {
        for (order, key) in old_orders.iter().cycle().take_while(|_| !stop.is_cancelled()) {
            assert_eq!(list_all(router.clone()).await, newest_first);
            assert_eq!(create(&router, key).await.unwrap().order.as_ref(), Some(order));
        }
    };
    tokio::join!(operate, keep_reading);

    let record = load.into_record().await;
    let tally = record.summary().tally;
    assert!(tally.errors.is_empty() && tally.given_up == 0 && tally.reads > 0 && tally.replays > 0, "{tally:?}");
    assert_passes_audit(&cluster, &record).await;
    cluster.settle().await;
    assert_eq!(cluster.count_in("sa", "orders").await, 0);
}
