//! What a migration leaves to the nodes.

use homeward_testbed::cluster::{Member, REGIONS};

use crate::harness::{TestCluster, eventually};

#[tokio::test]
async fn a_backfill_meets_each_row_once_through_a_failure_a_kill_and_a_move() {
    let cluster = TestCluster::new().await;
    let (slot, node) = (cluster.slot_in("us").await, Member::Node("us", 0));
    let orders = cluster.place_orders(20).await.len() as i64 + 2500;
    let many = format!(
        "insert into orders (slot, id, tenant_id, status, version, document)
         select {slot}, gen_random_uuid(), 'bulk', 2, 1, '' from generate_series(1, 2500)"
    );
    cluster.execute("us", &many).await;

    // It holds up the building of the index, and no more than that.
    let reader = cluster.database("us").await;
    reader.batch_execute("begin isolation level repeatable read; select from slots limit 1").await.unwrap();
    let fail_part_way = format!(
        "if (select rows_filled from backfill_progress where (slot, slot, name) = (its_slot, {slot}, 'count')) > 0 then raise 'no further'; end if"
    );
    for region in REGIONS {
        cluster.add_backfill(region, if region == "us" { &fail_part_way } else { "null" }).await;
    }
    cluster.wait_for_upgrade_blockers(2, "backfill count is stuck: the database refused a statement: no further").await;
    cluster.wait_for_upgrade_blockers(2, "region us has not built index orders by fills").await;
    let filled = cluster.count_in("us", &format!("orders where slot = {slot} and fills = 1")).await;
    assert!((1..2500).contains(&filled), "{filled}");
    assert_eq!(cluster.operate("upgrade status").await["done"], false);

    // The build is cut off, which leaves an invalid index.
    cluster.kill(node).await.unwrap();
    let builder = "pg_stat_activity where query like 'create index%'";
    cluster.execute("us", &format!("select pg_terminate_backend(pid, 10000) from {builder}")).await;
    assert_eq!(cluster.count_in("us", "pg_index where not indisvalid").await, 1);
    reader.batch_execute("commit").await.unwrap();
    cluster.start(node).await.unwrap();
    cluster.wait_until_healthy().await.unwrap();
    eventually("the index is built", async || cluster.count("missing_indexes").await == 0).await;

    cluster.operate(&format!("rebalance pin {slot} eu --yes")).await;
    let finished = cluster.operate("upgrade finish --yes").await;
    assert_eq!(finished["backfills"][0]["slots_done"], 4096);
    assert_eq!(finished["backfills"][0]["rows_filled"], orders.to_string());
    assert_eq!((cluster.count("orders").await, cluster.count("orders where fills = 1").await), (orders, orders));
}
