//! Release 1's own program beside this one, under load. `scripts/upgrade-test` runs these.

use std::{fs, path::Path, process::Stdio};

use homeward_proto::{Reason, levels};
use homeward_testbed::{
    ClusterFile,
    cluster::{
        Member::{self, Node, Router},
        REGIONS, homeward_command as command_of,
    },
    load::{Load, LoadOptions},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::{of_release_1, release_1::first_loss};
use crate::harness::{
    Dev, Sandbox, TENANT, TestCluster, assert_passes_audit, binary, create, examples, fresh_key, homeward,
    homeward_command, json_output, last_words, refusal, retrying_load, text, wait_for_more_orders,
};

/// A cluster of release 1, with two nodes in each region, and callers who do everything.
struct Shop {
    cluster: TestCluster,
    load: Load,
    stop: CancellationToken,
}

impl Shop {
    async fn open() -> Self {
        let cluster = TestCluster::with(|options| {
            (options.binary, options.nodes) = (of_release_1("homeward"), 2);
            options.node_flags.push("--lease=2s".to_owned());
        })
        .await;
        let options = LoadOptions { payments: 0.5, references: 0.3, changes: 0.3, events: true, ..retrying_load() };
        let stop = CancellationToken::new();
        let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
        wait_for_more_orders(&load, 300).await;
        Self { cluster, load, stop }
    }

    fn servers_of(&self, region: &'static str) -> Vec<Member> {
        self.cluster.layout().nodes(region).chain([Router(region)]).collect()
    }

    async fn upgrade(&self, servers: impl IntoIterator<Item = Member>) {
        self.replace(servers, &binary()).await;
    }

    async fn replace(&self, servers: impl IntoIterator<Item = Member>, program: &Path) {
        for server in servers {
            self.cluster.replace(server, program).await.unwrap();
            self.carry_on().await;
        }
    }

    async fn carry_on(&self) {
        self.cluster.wait_until_healthy().await.unwrap();
        wait_for_more_orders(&self.load, 50).await;
    }

    /// Returns the failed calls by reason. Each was retried, and no order failed for it.
    async fn drain_and_audit(self) -> (TestCluster, Vec<&'static str>) {
        let Self { cluster, load, stop } = self;
        cluster.operate("region drain eu --yes").await;
        wait_for_more_orders(&load, 100).await;
        stop.cancel();
        let record = load.into_record().await;
        let tally = record.summary().tally;
        println!("{tally:?}");
        assert!(tally.given_up == 0 && tally.changes > 0 && tally.replays > 0, "{tally:?}");
        // The load counts these with the cards that it has had declined.
        assert_eq!(cluster.count("idempotency_keys where reason = 'NOT_ATTEMPTED'").await, 0);
        assert_passes_audit(&cluster, &record).await;
        cluster.settle().await;
        assert_eq!(cluster.count_in("eu", "orders").await, 0);
        cluster.assert_columns_match_documents().await;
        (cluster, tally.errors.into_keys().collect())
    }
}

#[track_caller]
fn assert_among(reasons: &[&str], allowed: &[&str]) {
    assert!(reasons.iter().all(|reason| allowed.contains(reason)), "{reasons:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 1; scripts/upgrade-test runs it"]
async fn every_server_is_replaced_and_a_region_goes_back_and_forward() {
    let shop = Shop::open().await;
    let cluster = &shop.cluster;
    assert!(cluster.refused("upgrade status").await.contains("runs an earlier release"));
    let hold =
        "order create --key k --customer c --currency USD --item tea:1:1 --payment-method pm_card_visa --capture-later";
    for would_be_dropped in ["order list --customer nobody", "order export --since 1h", hold] {
        assert!(cluster.refused(&format!("{would_be_dropped} --tenant acme")).await.contains("UPGRADE_PENDING"));
    }
    assert!(cluster.refused("audit --text ticket").await.contains("runs release 1"));
    shop.upgrade(shop.servers_of("ap")).await;
    let warnings = cluster.operate("status").await["warnings"].to_string();
    assert!(
        warnings.contains("releases 0.1.0 and 0.2.0") && warnings.contains("region eu may lack schema"),
        "{warnings}"
    );
    assert!(cluster.refused("slot repair --dry-run").await.contains("UPGRADE_PENDING"));

    // A slot waits for equal schemas, and then moves from either release to the other.
    let (of_ap, of_eu) = (cluster.slot_in("ap").await, cluster.slot_in("eu").await);
    cluster.operate(&format!("rebalance pin {of_ap} eu --no-wait --yes")).await;
    cluster.wait_until_blocked_by("homeward migrate").await;
    json_output(&homeward(&["migrate", "--json", "--database-url", &cluster.database_url("eu")]).await);
    cluster.settle().await;
    cluster.operate(&format!("rebalance pin {of_eu} ap --yes")).await;

    shop.upgrade([shop.servers_of("us"), shop.servers_of("eu")].concat()).await;
    cluster.wait_for_upgrade_blockers(0, "").await;
    shop.replace(shop.servers_of("eu"), &of_release_1("homeward")).await;
    cluster.operate(&format!("rebalance pin {} eu --yes", cluster.slot_in("us").await)).await;
    shop.upgrade([Node("eu", 0)]).await;
    let behind = format!("node {} of region eu runs release 0.1.0", cluster.layout().peer_addresses("eu")[1]);
    assert!(cluster.refused("upgrade finish --yes").await.contains(&behind));
    shop.upgrade([Node("eu", 1)]).await;
    assert!(cluster.operate("upgrade status").await["warnings"].to_string().contains("runs release 0.1.0"));
    shop.upgrade([Router("eu")]).await;

    assert_eq!(cluster.operate("upgrade finish --yes").await["level"], levels::NEWEST);
    for slot in cluster.rebalance_status().await.pins.keys() {
        cluster.operate(&format!("rebalance unpin {slot} --yes")).await;
    }
    // A call that meets a router as it stops gets no answer, and goes to the next.
    assert_among(&shop.drain_and_audit().await.1, &["NO_ANSWER", "PROCESSING"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 1; scripts/upgrade-test runs it"]
async fn a_migration_a_finish_and_a_backfill_each_survive_a_kill() {
    const WHILE_PAUSED: &str = "while exists (select from pause) loop perform pg_sleep(0.02); end loop";
    let shop = Shop::open().await;
    let cluster = &shop.cluster;
    let kill_when_held = async |region, servers: &[Member]| {
        cluster.wait_until_held(region).await;
        for &server in servers {
            cluster.kill(server).await.unwrap();
        }
        cluster.execute(region, "delete from pause").await;
        for &server in servers {
            cluster.start(server).await.unwrap();
        }
    };

    // With the second new migration half applied, and its locks taken.
    let hold_migration = format!(
        "create table pause (); insert into pause default values;
        create function hold() returns event_trigger language plpgsql as
            $$ begin if to_regproc('guard_life') is not null then {WHILE_PAUSED}; end if; end $$;
        create event trigger hold on ddl_command_end execute function hold()"
    );
    cluster.execute("us", &hold_migration).await;
    cluster.replace(Node("us", 0), &binary()).await.unwrap();
    kill_when_held("us", &[Node("us", 0)]).await;
    shop.carry_on().await;
    cluster.execute("us", "drop function hold cascade; drop table pause").await;
    shop.upgrade(cluster.layout().servers().filter(|&server| server != Node("us", 0))).await;

    for region in REGIONS {
        cluster.add_backfill(region, &format!("if its_slot > 2000 then {WHILE_PAUSED}; end if")).await;
    }
    cluster.wait_for_upgrade_blockers(0, "").await;
    let first = cluster.operate("order list --tenant load --page-size 1").await["orders"][0]["id"].take();
    assert_eq!(cluster.count("orders where fills > 0").await, 0);

    // The command, its router and slot 0's nodes die while the level is being committed.
    let mut homes = Vec::new();
    for region in REGIONS {
        homes.push((cluster.count_in(region, "topologies").await, region));
    }
    homes.sort_unstable();
    let (home, other) = (homes[2].1, homes[0].1);
    let hold_finish = format!(
        "insert into pause default values;
        create function hold_commit() returns trigger language plpgsql as $$ begin {WHILE_PAUSED}; return null; end $$;
        create constraint trigger hold after insert on topologies initially deferred for each row execute function hold_commit()"
    );
    cluster.execute(home, &hold_finish).await;
    cluster.execute(other, "insert into pause default values").await;
    let mut finish = Command::from(homeward_command(&["upgrade", "finish", "--yes", "--endpoint"]));
    let mut finish = finish.arg(cluster.address(Router(home)).to_string()).stderr(Stdio::null()).spawn().unwrap();
    cluster.wait_until_held(home).await;
    finish.kill().await.unwrap();
    kill_when_held(home, &shop.servers_of(home)).await;
    cluster.wait_until_healthy().await.unwrap();

    let other_nodes: Vec<_> = cluster.layout().nodes(other).collect();
    let endpoint = format!("--endpoint={}", cluster.address(Router(home)));
    let (finished, ()) = tokio::join!(
        async { homeward(&["upgrade", "finish", "--yes", "--json", &endpoint]).await },
        kill_when_held(other, &other_nodes)
    );
    assert_eq!(json_output(&finished)["backfills"][0]["slots_done"], 4096);
    shop.carry_on().await;

    let (cluster, errors) = shop.drain_and_audit().await;
    assert_among(&errors, &["NO_ANSWER", "PROCESSING", "HOME_UNAVAILABLE", "OUTCOME_UNKNOWN"]);
    assert_eq!(cluster.count(&format!("orders where fills > 1 or (fills = 0 and id <= '{}')", text(&first))).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 1; scripts/upgrade-test runs it"]
async fn after_the_finish_its_servers_are_shut_out_and_its_callers_still_work() {
    let shop = Shop::open().await;
    let (cluster, old) = (&shop.cluster, of_release_1("homeward"));
    shop.upgrade(cluster.layout().servers().filter(|&server| server != Router("us"))).await;
    cluster.wait_for_upgrade_blockers(0, "").await;
    cluster.operate("upgrade finish --yes").await;

    // One router has run through the finish, and a node is rolled back after it.
    let node = Node("us", 1);
    cluster.replace(node, &old).await.unwrap();
    cluster.wait_until_unready(node, "this release is too old").await;
    let lives = cluster.count_in("us", "lives").await;
    for (server, region) in [Router("us"), node].into_iter().flat_map(|server| REGIONS.map(|region| (server, region))) {
        let key = cluster.key_homed_in(region).await;
        assert_eq!(refusal(create(&cluster.orders(server), &key).await).reason(), Reason::HomeUnavailable);
        assert!(!create(&cluster.orders(Router("ap")), &key).await.unwrap().replayed);
    }
    wait_for_more_orders(&shop.load, 100).await;
    assert_eq!(cluster.count_in("us", "lives").await, lives);
    assert!(cluster.operate("upgrade status").await["blockers"].to_string().contains("too old"));
    cluster.replace(Router("us"), &binary()).await.unwrap();
    shop.upgrade([node]).await;

    let router = cluster.address(Router("ap")).to_string();
    let run_old = async |words: &str| -> Value {
        let mut command = Command::from(command_of(&old));
        json_output(&command.args(words.split(' ')).args(["--json", "--endpoint", &router]).output().await.unwrap())
    };
    let order = format!("order create --tenant {TENANT} --key old --customer c --currency USD --item tea:1:450");
    let created = run_old(&format!("{order} --payment-method pm_card_visa")).await;
    let cancel = format!("order cancel {} --tenant {TENANT} --key c --yes", text(&created["order"]["id"]));
    assert_eq!(run_old(&cancel).await["order"]["payment_state"], "PAYMENT_STATE_REFUNDED");
    for words in ["status", "verify", "audit", "dlq list", "subscription list", "rebalance --weight us=1.1 --yes"] {
        run_old(words).await;
    }
    assert_eq!(cluster.operate("upgrade status").await["level"], levels::NEWEST);
    let generated = TempDir::new().unwrap();
    for example in examples(&of_release_1(""), &of_release_1("create-order"), generated.path()) {
        let (code, words) = last_words(example().args([&fresh_key(), "pm_card_visa", &router])).await;
        assert!(code == 0 && words.starts_with("ordered "), "{words}");
    }
    assert_among(&shop.drain_and_audit().await.1, &["NO_ANSWER", "PROCESSING", "HOME_UNAVAILABLE"]);
}

#[tokio::test]
#[ignore = "needs release 1; scripts/upgrade-test runs it"]
async fn dev_brings_its_directory_to_the_newest_level() {
    let sandbox = Sandbox::new();
    let file = || serde_json::from_slice::<Value>(&fs::read(sandbox.dir().join(ClusterFile::NAME)).unwrap()).unwrap();
    let dev = Dev::start_from(command_of(&of_release_1("homeward")), sandbox.dir(), sandbox.port_base(), &[]).await;
    let ((key, order), old_file) = (dev.create_in("eu").await, file());
    assert!(dev.end_with(Signal::SIGTERM).await.success());

    let dev = Dev::start(sandbox.dir(), sandbox.port_base(), &[]).await;
    let status =
        json_output(&homeward(&["upgrade", "status", "--json", "--endpoint", &dev.file().regions[0].router]).await);
    assert_eq!([&status["level"], &status["done"]], [&json!(levels::NEWEST), &json!(true)]);
    dev.assert_replays(&key, &order).await;
    assert_eq!(first_loss(&old_file, &file(), true), None);
}
