//! Release 1's command line, data and answers, as they were recorded from its program.

use std::{collections::BTreeSet, fs, io};

use flate2::read::GzDecoder;
use futures::future::try_join_all;
use homeward_proto::{Reason, Reply, peer::Chunk};
use homeward_testbed::cluster::{Member, REGIONS};
use serde_json::{Value, json};

use super::recording::{FILES, NOTHING_EXPIRES, Recorded, command_line, printed_by};
use crate::harness::{TestCluster, eventually, homeward, json_output, peer_call, text};

/// The calls that failed in a load test, by reason.
const DIFFERENT_IN_EACH_RUN: [&str; 2] = ["errors", "provoked_errors"];

#[test]
fn every_command_flag_and_variable_is_still_there_and_no_more_is_required() {
    let mut today = BTreeSet::new();
    command_line(&[], &mut today);
    let recorded = fs::read_to_string(format!("{FILES}/command-line.txt")).unwrap();
    assert!(recorded.contains("homeward node HOMEWARD_DATABASE_URL"));
    // A flag that was required may have become optional.
    let with_one_flag_less = |usage: &str| {
        let words: Vec<_> = usage.split(' ').collect();
        let flags =
            (0..words.len() - 1).filter(|&place| usage.starts_with("Usage: ") && words[place].starts_with("--"));
        flags.map(|place| [&words[..place], &words[place + 2..]].concat().join(" ")).any(|usage| today.contains(&usage))
    };
    assert_eq!(
        recorded.lines().filter(|line| !today.contains(*line) && !with_one_flag_less(line)).collect::<Vec<_>>(),
        [""; 0]
    );
}

/// The path of the first thing in `old` that `new` lacks or has changed.
pub(super) fn first_loss(old: &Value, new: &Value, only_keys: bool) -> Option<String> {
    let within = |name: &str, old, new: Option<&Value>| match new {
        None => Some(format!(".{name} is gone")),
        Some(_) if only_keys && DIFFERENT_IN_EACH_RUN.contains(&name) => None,
        Some(new) => first_loss(old, new, only_keys).map(|loss| format!(".{name}{loss}")),
    };
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(name, old)| within(name, old, new.get(name))),
        (Value::Array(old), Value::Array(new)) if only_keys || old.len() == new.len() => {
            old.iter().enumerate().find_map(|(index, old)| within(&index.to_string(), old, new.get(index)))
        }
        _ if old == new || (only_keys && std::mem::discriminant(old) == std::mem::discriminant(new)) => None,
        _ => Some(format!(" was {old}, and is {new}")),
    }
}

async fn assert_answers(cluster: &TestCluster, recorded: impl Iterator<Item = &Recorded>) {
    for Recorded { command, only_keys, printed } in recorded {
        let loss = first_loss(&json!(printed), &json!(printed_by(cluster, command).await), *only_keys);
        assert_eq!(loss, None, "`{command}`");
    }
}

pub(super) fn dump_of(region: &str) -> String {
    io::read_to_string(GzDecoder::new(fs::File::open(format!("{FILES}/{region}.sql.gz")).unwrap())).unwrap()
}

/// With every server stopped.
async fn restored() -> TestCluster {
    let cluster = TestCluster::with(|options| {
        options.initialise = false;
        options.node_flags = NOTHING_EXPIRES.map(String::from).into();
        fs::copy(format!("{FILES}/payments.jsonl"), options.dir.join("payments.jsonl")).unwrap();
    })
    .await;
    try_join_all(cluster.layout().servers().map(|server| cluster.terminate(server))).await.unwrap();
    for region in REGIONS {
        cluster.wipe_database(region).await.unwrap();
        cluster.execute(region, &dump_of(region)).await;
    }
    cluster
}

#[tokio::test]
async fn its_data_opens_answers_the_same_and_finishes_its_work() {
    let cluster = restored().await;
    let recorded: Vec<Recorded> = serde_json::from_slice(&fs::read(format!("{FILES}/answers.json")).unwrap()).unwrap();

    // A backup is running. Nobody waits behind the migration, and the operator hears who is in its way.
    let (backup, url) = (cluster.database("us").await, cluster.database_url("us"));
    backup
        .batch_execute("set application_name = 'nightly'; begin; lock membership in access share mode")
        .await
        .unwrap();
    try_join_all(cluster.layout().servers().map(|server| cluster.start(server))).await.unwrap();
    cluster.wait_until_unready(Member::Node("us", 0), "(nightly) holds membership").await;
    let refused = homeward(&["migrate", "--database-url", &url, "--wait", "0s"]).await;
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("(nightly)"), "{refused:?}");
    assert_eq!(cluster.count_in("us", "membership").await, 1);
    backup.batch_execute("commit").await.unwrap();
    let migrated = json_output(&homeward(&["migrate", "--database-url", &url, "--json"]).await);
    cluster.wait_until_healthy().await.unwrap();

    let status = cluster.operate("upgrade status").await;
    assert_eq!([&status["level"], &status["regions"][0]["schema_version"]], [&json!(1), &migrated["schema_version"]]);
    assert_answers(&cluster, recorded.iter().filter(|each| !each.only_keys)).await;
    assert!(cluster.refused("slot repair --dry-run").await.contains("UPGRADE_PENDING: RepairSlots needs level 2"));
    assert!(cluster.operate("status").await["warnings"].to_string().contains("still at level 1"));
    for newer in [
        "subscription add all --webhook http://127.0.0.1:9/ --type all --yes",
        "order create --tenant a --key new --customer c --currency usd --item t:1:900 --payment-method pm_card_visa --capture-later",
        "order refund 01940000-0000-7abc-8000-000000000000 --tenant a --key k --amount 1 --yes",
    ] {
        assert!(cluster.refused(newer).await.contains("UPGRADE_PENDING"), "{newer}");
    }
    let chunk = Chunk { of_level: 2, ..Chunk::default() };
    let cluster_id = text(&cluster.operate("status").await["cluster_id"]).to_owned();
    let refused = peer_call(cluster.layout().peer_addresses("us")[0], &cluster_id, chunk).await;
    assert!(matches!(&refused, Reply::Refusal(why) if why.reason() == Reason::UpgradePending), "{refused:?}");

    // A node of release 1 that no topology names still beats.
    let stranger = cluster.connect_to_database("eu").await.unwrap();
    let beat = "insert into lives (id, beats, beat_time, witnessed) values (gen_random_uuid(), 1, 'infinity', '')";
    stranger.batch_execute(beat).await.unwrap();
    assert!(cluster.refused("upgrade finish --yes").await.contains("an older release uses the database of region eu"));
    stranger.batch_execute("delete from lives where beat_time = 'infinity'").await.unwrap();
    let plan = cluster.refused("upgrade finish").await;
    assert!(plan.contains("There is no way back") && plan.contains("nothing was changed"), "{plan}");

    let finished = cluster.operate("upgrade finish --as ann --reason tested --yes").await;
    assert_eq!([&finished["level"], &finished["done"]], [&json!(2), &json!(true)]);
    assert_eq!(cluster.count("membership where level = 2").await, 3);
    cluster.assert_columns_match_documents().await;
    let entry = &cluster.operate("audit").await["entries"][0];
    assert_eq!(
        ["action", "actor", "reason", "result"].map(|name| text(&entry[name])),
        ["upgrade.finish", "ann", "tested", "OK"]
    );
    cluster.operate("slot repair --dry-run").await;

    // It has a payment in doubt, events that wait, and a dead letter with an event behind it.
    cluster.operate("region drain us --yes").await;
    let is_of_orders = |each: &&Recorded| each.command.starts_with("order");
    let moved = recorded.iter().filter(is_of_orders).map(|each| Recorded {
        command: each.command.clone(),
        only_keys: false,
        printed: each.printed.iter().cloned().map(without_home).collect(),
    });
    assert_answers(&cluster, moved.collect::<Vec<_>>().iter()).await;
    cluster.operate("rebalance --weight us=1 --yes").await;
    assert_answers(&cluster, recorded.iter().filter(|each| each.only_keys)).await;

    let unknown = cluster.operate("reconcile list").await["commands"][0]["order"]["id"].take();
    let checked = cluster.operate(&format!("reconcile check {}", text(&unknown))).await;
    assert_eq!(
        (text(&checked["command"]["state"]), cluster.charges_of(text(&unknown)).len()),
        ("KEY_STATE_SUCCEEDED", 1)
    );
    cluster.assert_sums_of_release_1().await;
    cluster.operate(&format!("subscription update sample --url {}/events --yes", cluster.consumer().url())).await;
    cluster.operate("subscription resume sample --yes").await;
    let replay = cluster.start_replay("--subscription sample").await;
    cluster.assert_replay_becomes(&replay, "DONE").await;
    eventually("every event has arrived", async || cluster.count("deliveries").await == 0).await;
    cluster.settle().await;
}

impl TestCluster {
    /// Release 1 stored no sums, and its orders have them all the same.
    async fn assert_sums_of_release_1(&self) {
        let intents = self.provider().ledger().intents().to_vec();
        let charged: Vec<_> = intents.iter().filter(|intent| intent.amount_received() > 0).collect();
        assert!(charged.iter().any(|intent| intent.amount_returned() > 0));
        for intent in charged {
            let [id, tenant] = ["order", "tenant"].map(|name| &intent.metadata[&format!("homeward_{name}_id")]);
            assert_eq!(self.operate(&format!("reconcile refresh {id}")).await["changed"], false);
            let order = self.operate(&format!("order get {id} --tenant {tenant}")).await["order"].take();
            let sums = [intent.amount_received(), intent.amount_returned()].map(|sum| sum.to_string());
            assert_eq!([text(&order["captured_minor"]), text(&order["refunded_minor"])], sums);
        }
    }
}

fn without_home(mut answer: Value) -> Value {
    for path in ["", "/error/metadata"] {
        answer.pointer_mut(path).and_then(Value::as_object_mut).map(|fields| fields.remove("home_region"));
    }
    answer
}
