//! The operators' commands for regions and slots.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use homeward_proto::{
    Reason,
    admin::{
        ChangeTopologyRequest, GetStatusRequest, Weights, admin_service_client::AdminServiceClient,
        change_topology_request::Change,
    },
    v1::order_service_client::OrderServiceClient,
};
use homeward_testbed::{
    cluster::{Member, REGIONS},
    proxy::Proxy,
};
use serde_json::Value;

use crate::harness::{
    StrayRouter, TestCluster, create, create_with_retries, eventually, homeward_command, order_request, refusal,
};

async fn served_by(cluster: &TestCluster, region: &str) -> BTreeSet<u64> {
    let rows = cluster.database(region).await.query("select slot from slot_homes where is_home", &[]).await.unwrap();
    rows.iter().map(|row| row.get::<_, i16>(0) as u64).collect()
}

/// The slots of a plan, all of whose moves must have `region` as their `end`.
fn slots_of(plan: &Value, end: &str, region: &str) -> BTreeSet<u64> {
    let moves = plan["moves"].as_array().unwrap();
    assert!(moves.iter().all(|each| each[end] == region), "{plan}");
    moves.iter().flat_map(|each| each["slots"].as_array().unwrap()).map(|slot| slot.as_u64().unwrap()).collect()
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_region_is_added_and_another_drained_and_removed_moving_no_more_than_must() {
    let cluster = TestCluster::with(|options| options.spare_region = true).await;
    let add = format!("region add sa --address {}", cluster.peer_address("sa"));
    let arriving = slots_of(&cluster.operate(&format!("{add} --dry-run")).await, "target", "sa");
    assert!((920..1130).contains(&arriving.len()), "{} slots", arriving.len());
    assert!(cluster.refused(&add).await.contains("pass --yes"));
    assert_eq!(cluster.count_in("sa", "slots").await, 0);

    cluster.operate(&format!("{add} --yes")).await;
    assert_eq!(served_by(&cluster, "sa").await, arriving);
    let moved = "slots where phase = 'serving' and epoch > 1";
    assert_eq!(cluster.count(moved).await, arriving.len() as i64);
    assert_eq!(cluster.operate(&format!("{add} --yes --no-wait")).await["changed"], false);

    assert!(cluster.refused("region remove eu --yes").await.contains("drain it first"));
    let leaving = slots_of(&cluster.operate("region drain eu --dry-run").await, "source", "eu");
    assert_eq!(leaving, served_by(&cluster, "eu").await);
    cluster.operate("region drain eu --yes").await;
    assert_eq!(cluster.count(moved).await, (arriving.len() + leaving.len()) as i64);

    // A drained region may already be gone.
    cluster.kill(Member::Node("eu", 0)).await.unwrap();
    cluster.operate("region remove eu --yes").await;
    let regions = cluster.operate("region list").await;
    let names: Vec<_> = regions["regions"].as_array().unwrap().iter().map(|region| &region["name"]).collect();
    assert_eq!(names, ["ap", "sa", "us"]);
    assert_eq!(cluster.operate("verify").await["slots_with_one_home"], 4096);
    let key = cluster.key_homed_in("sa").await;
    assert_eq!(
        create_with_retries(&cluster.orders(Member::Router("eu")), order_request(&key)).await.unwrap().home_region,
        "sa"
    );
}

#[tokio::test]
async fn moves_outlive_their_command_and_can_be_paused_resumed_and_aborted() {
    let cluster = TestCluster::new().await;
    let owned = async || served_by(&cluster, "eu").await.len();
    let at_first = owned().await;
    let endpoint = format!("--endpoint={}", cluster.address(Member::Router("us")));
    let mut command = homeward_command(&["rebalance", "--weight", "eu=0", "--rate", "10", "--yes", &endpoint]);
    let mut command = command.stderr(Stdio::null()).spawn().unwrap();
    eventually("slots move", async || owned().await < at_first).await;
    command.kill().and_then(|()| command.wait()).unwrap();
    let when_killed = owned().await;
    eventually("slots go on moving", async || owned().await < when_killed).await;
    assert!(cluster.refused("rebalance --weight us=0 --yes").await.contains("or abort it, or pass --replace"));

    cluster.operate("rebalance pause --yes").await;
    cluster.wait_until_blocked_by("paused").await;
    eventually("nothing is in flight", async || cluster.rebalance_status().await.slots_in_flight == 0).await;
    let when_paused = owned().await;
    cluster.operate("verify").await;
    assert_eq!(owned().await, when_paused);
    cluster.operate("rebalance resume --yes").await;
    eventually("slots move again", async || owned().await < when_paused).await;

    cluster.operate("rebalance abort --yes").await;
    cluster.settle().await;
    assert!((1..at_first).contains(&owned().await));
    assert!(cluster.rebalance_status().await.off_weights.contains("where its weight of 0 gives it 0"));
    assert!(cluster.refused("key mint --tenant acme --region mars").await.contains("is unknown"));
    cluster.operate("rebalance --weight eu=1 --rate 0 --yes").await;
    assert_eq!(owned().await, at_first);
}

#[tokio::test]
async fn of_operators_who_plan_at_once_one_wins_and_the_rest_hear_why() {
    let cluster = TestCluster::new().await;
    let propose = async |region: &'static str| {
        let change = Change::SetWeights(Weights { weights: [("eu".into(), 1.1)].into() });
        let request =
            ChangeTopologyRequest { base_version: 1, change: Some(change), ..ChangeTopologyRequest::default() };
        cluster.admin(Member::Router(region)).change_topology(request).await
    };
    let (won, lost): (Vec<_>, Vec<_>) =
        futures::future::join_all(REGIONS.map(propose)).await.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1);
    for conflict in lost.into_iter().map(refusal) {
        assert_eq!(conflict.reason(), Reason::ClusterConflict);
        assert!(conflict.message.contains("someone else changed the topology"), "{conflict}");
    }
    cluster.settle().await;
    assert_eq!(cluster.rebalance_status().await.topology_version, 2);
}

#[tokio::test]
async fn a_change_that_cannot_work_is_refused_with_its_cause() {
    let cluster = TestCluster::new().await;
    let keeps_topology = served_by(&cluster, "us").await.contains(&0);
    let (down, other) = if keeps_topology { ("eu", "us") } else { ("us", "eu") };
    let member = cluster.peer_address(other);
    cluster.kill(Member::Node(down, 0)).await.unwrap();
    for (words, cause) in [
        (format!("region drain {down}"), format!("nothing was changed, because region {down} is unavailable")),
        (format!("region drain {other}"), format!("region {down} is unavailable")),
        ("rebalance --weight mars=1".into(), r#"region "mars" is unknown; it must be one of ap, eu, us"#.into()),
        ("rebalance --weight eu=-1".into(), "weight must be 0 to 1000".into()),
        ("rebalance --weight eu=NaN".into(), "weight must be 0 to 1000".into()),
        ("rebalance --weight eu=0,us=0,ap=0".into(), "at least one region needs a weight".into()),
        ("rebalance pin 4096 eu".into(), "must be 0 to 4095".into()),
        ("rebalance unpin 7".into(), "slot 7 is not pinned".into()),
        (format!("region add sa --address {member}"), format!("is in region {other}, not sa")),
        (format!("region add sa --address {}", cluster.peer_address(down)), "refused".into()),
    ] {
        let message = cluster.refused(&format!("{words} --yes")).await;
        assert!(message.contains(&cause), "`{words}`: {message}");
    }
    assert_eq!(cluster.rebalance_status().await.topology_version, 1);
}

#[tokio::test]
async fn a_router_follows_a_regions_new_address() {
    let cluster = TestCluster::new().await;
    let router = StrayRouter::with_flags(&cluster, [format!("--seed=us={}", cluster.peer_address("us"))]).await;
    let new_address =
        Proxy::start(([127, 0, 0, 1], 0).into(), cluster.peer_address("eu"), Duration::ZERO).await.unwrap();
    cluster.operate(&format!("region set-addresses eu --address {} --yes", new_address.address())).await;

    let mut admin = AdminServiceClient::new(router.channel.clone());
    eventually("the router uses the new address alone", async || {
        let regions = admin.get_status(GetStatusRequest {}).await.unwrap().into_inner().regions;
        let nodes: Vec<_> =
            regions.into_iter().filter(|region| region.name == "eu").flat_map(|region| region.nodes).collect();
        matches!(&nodes[..], [node] if node.healthy && node.address == new_address.address().to_string())
    })
    .await;
    let key = cluster.key_homed_in("eu").await;
    assert_eq!(create(&OrderServiceClient::new(router.channel.clone()), &key).await.unwrap().home_region, "eu");
}

#[tokio::test]
async fn verify_names_a_slot_with_two_homes_one_with_none_and_a_stray_row() {
    let cluster = TestCluster::new().await;
    // Otherwise the nodes would set about moving the planted slots.
    cluster.operate("rebalance pause --yes").await;
    let [twice, never, stray] = served_by(&cluster, "us").await.into_iter().skip(1).take(3).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    cluster.execute("eu", &format!("update slots set phase = 'serving', owner = 'eu' where slot = {twice}")).await;
    cluster.execute("us", &format!("update slots set phase = 'elsewhere' where slot = {never}")).await;
    let order = format!(
        "insert into orders (slot, id, tenant_id, status, version, document) values ({stray}, gen_random_uuid(), 't', 2, 1, '')"
    );
    cluster.execute("ap", &order).await;

    let output = cluster.run("verify").await;
    assert!(!output.status.success());
    let expected = [
        format!("slot {twice} has 2 homes: eu, us"),
        format!("slot {never} has no home"),
        format!("region ap has rows of slot {stray} in orders, but is not its home"),
    ];
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_fresh_router_does_not_take_a_silent_region_for_a_drained_one() {
    let cluster = TestCluster::new().await;
    cluster.operate("rebalance pin 0 us --yes").await;
    cluster.operate("rebalance pause --yes").await;
    cluster.operate("region drain eu --yes --no-wait").await;
    cluster.kill(Member::Node("eu", 0)).await.unwrap();
    // It starts from the wanted placement, in which eu has nothing.
    cluster.terminate(Member::Router("ap")).await.unwrap();
    cluster.start(Member::Router("ap")).await.unwrap();
    eventually("it reaches the other two", async || {
        cluster.status(Member::Router("ap")).await.unwrap().regions.iter().filter(|region| region.healthy).count() == 2
    })
    .await;

    let (status, at_home) = (cluster.rebalance_status().await, served_by(&cluster, "eu").await.len());
    assert_eq!((status.done, status.moves.iter().map(|each| each.slots.len()).sum()), (false, at_home));
    assert!(cluster.refused("region remove eu --yes").await.contains(&format!("it owns {at_home} slots")));
    cluster.operate("rebalance abort --yes").await;
    cluster.start(Member::Node("eu", 0)).await.unwrap();
    cluster.settle().await;
    assert_eq!(served_by(&cluster, "eu").await.len(), at_home);
}
