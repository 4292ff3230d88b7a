//! Migrations as a job of their own.

use homeward_testbed::cluster::{Member, REGIONS};

use crate::harness::{TestCluster, homeward, json_output};

#[tokio::test]
async fn nodes_wait_for_the_job_which_acts_as_the_tables_owner() {
    let cluster = TestCluster::with(|options| {
        options.initialise = false;
        options.node_flags.push("--skip-migrations".to_owned());
    })
    .await;
    let migrate = async |region| {
        json_output(&homeward(&["migrate", "--json", "--database-url", &cluster.database_url(region)]).await)
    };
    cluster.wipe_database("us").await.unwrap();
    cluster.wait_until_unready(Member::Node("us", 0), "run `homeward migrate`").await;
    assert_eq!(cluster.count_in("us", "pg_tables where tablename = 'membership'").await, 0);

    // As release 1 left it, but owned by another role than the job's.
    let dump = super::release_1::dump_of("us");
    let as_shop = "create role shop; grant all on schema public to shop; set role shop";
    cluster.execute("us", &format!("{as_shop}; {dump}")).await;
    migrate("us").await;
    assert_eq!(cluster.count_in("us", "pg_tables where schemaname = 'public' and tableowner <> 'shop'").await, 0);

    cluster.wipe_database("us").await.unwrap();
    for region in REGIONS {
        migrate(region).await;
        cluster.wait_until_unready(Member::Node(region, 0), "not part of a cluster").await;
    }
}
