//! A short run under chaos passes, and one with a safeguard switched off does not.

use std::{fs, time::Duration};

use homeward_testbed::{
    chaos::{Chaos, Step, Upset},
    cluster::{Fault, REGIONS},
    load::{Check, Load, LoadOptions, audit},
};
use tokio_util::sync::CancellationToken;

use crate::harness::{TestCluster, assert_passes_audit, eventually, homeward, json_output, retrying_load, text};

/// A violation needs a race to go one way, so a round may miss it.
const MAX_ROUNDS: usize = 6;

async fn cluster() -> TestCluster {
    TestCluster::paying(2, &["--delivery-timeout=2s", "--retry-backoff=100ms"]).await
}

async fn supervised<T>(cluster: &TestCluster, work: impl Future<Output = T>) -> T {
    tokio::select! {
        never = cluster.supervise(|restart| panic!("{} died by itself", restart.member)) => match never {},
        result = work => result,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_run_passes_and_reports_its_faults() {
    let cluster = cluster().await;
    let command = [
        "loadtest",
        "--dir",
        cluster.dir().to_str().unwrap(),
        "--chaos",
        "--seed=1",
        "--duration=15s",
        "--concurrency=16",
        "--json",
    ];
    let report = json_output(&supervised(&cluster, homeward(&command)).await);

    let faults = report["faults"].as_array().unwrap();
    assert!(
        faults.len() >= 3 && report["unfinished"] == 0 && report["missing_events"] == 0 && report["wrong_charges"] == 0,
        "{report:#}"
    );
    assert!(
        report["proxied"].as_u64() > Some(0) && report["repeated_work"] == 0 && report["differing_results"] == 0,
        "{report:#}"
    );
    let page = fs::read_to_string(text(&report["report"])).unwrap();
    assert!(page.contains("The audit passed") && page.contains("<polyline") && !page.contains("http"));
    assert!(faults.iter().all(|each| page.contains(text(&each["fault"]))));
}

/// Changes a function in every region's database. The servers have no such switch.
async fn edit_function(cluster: &TestCluster, name: &str, edits: &[(&str, &str)]) {
    for region in REGIONS {
        let database = cluster.database(region).await;
        let mut source: String =
            database.query_one("select pg_get_functiondef($1::text::regproc)", &[&name]).await.unwrap().get(0);
        for (old, new) in edits {
            assert!(source.contains(old), "{name} has no `{old}`");
            source = source.replace(old, new);
        }
        database.batch_execute(&source).await.unwrap();
    }
}

async fn assert_finds(
    cluster: &TestCluster,
    options: LoadOptions,
    upsets: impl Fn(usize) -> Vec<Upset>,
    any_of: &[Check],
) {
    supervised(cluster, async {
        let chaos = Chaos::prepare(&cluster.file()).await.unwrap();
        for round in 0..MAX_ROUNDS {
            let step = |upset| Step { pause: Duration::from_secs(1), upset, length: Duration::from_millis(2500) };
            let stop = CancellationToken::new();
            let load = Load::start(&cluster.file(), options.clone(), &stop).await.unwrap();
            chaos.inflict(&[upsets(round).into_iter().map(step).collect()], &stop).await.unwrap();
            // A rebalance has only begun, and on a busy machine no slot has moved yet.
            eventually("no slot is left to move", async || cluster.rebalance_status().await.moves.is_empty()).await;
            stop.cancel();
            let record = load.into_record().await;
            let unfinished = chaos.heal(Duration::from_secs(3)).await;
            let verdict = audit(&cluster.file(), &record).await.unwrap().with_unfinished(unfinished);
            if let Some(violation) = verdict.violations.iter().find(|violation| any_of.contains(&violation.check)) {
                return assert!(!violation.history.is_empty());
            }
        }
        panic!("the audit found none of {any_of:?}");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn without_the_fence_orders_are_found_lost_or_doubled() {
    let cluster = cluster().await;
    edit_function(&cluster, "fence", &[("return writable;", "return wanted;")]).await;
    // Callers that never pause, so that some write reaches a slot's old home just after its last copy.
    let options = LoadOptions { retries: false, ..retrying_load() };
    let rebalance = |_| vec![Upset::Rebalance("us".into(), 0.25)];
    assert_finds(&cluster, options, rebalance, &[Check::Lost, Check::Duplicates]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn without_the_version_check_a_final_state_is_found_changed() {
    let cluster = cluster().await;
    let edits = [
        ("and c.version = p.version and c.state in ('processing', 'waiting', 'unknown')", ""),
        ("and o.version = p.order_version", ""),
    ];
    edit_function(&cluster, "save_commands", &edits).await;
    cluster.provider().faults().latency_ms = 100;
    let options = LoadOptions { payments: 1.0, concurrency: 64.try_into().unwrap(), ..retrying_load() };
    let suspend = |round: usize| vec![Upset::Fault(Fault::Suspend(format!("{}-node-0", REGIONS[round % 3])))];
    assert_finds(&cluster, options, suspend, &[Check::DifferingAnswers]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn without_the_inbox_effects_are_found_repeated() {
    let cluster = cluster().await;
    cluster.consumer().inbox().forgets = true;
    let options = LoadOptions { events: true, rate: 30.try_into().ok(), ..retrying_load() };
    assert_finds(&cluster, options, |_| vec![Upset::Fault(Fault::ConsumerLosesAnswers)], &[Check::RepeatedEffects])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn nodes_on_copies_and_promotions_during_moves_break_nothing() {
    let cluster = cluster().await;
    let step = |upset| Step { pause: Duration::from_millis(200), upset, length: Duration::from_secs(1) };
    let faults = [Fault::NodeOnCopy("eu".into()), Fault::Promotion("us".into())].map(Upset::Fault).map(step);
    let plan = [faults.into(), vec![step(Upset::Rebalance("eu".into(), 0.5))]];
    supervised(&cluster, async {
        let (chaos, stop) = (Chaos::prepare(&cluster.file()).await.unwrap(), CancellationToken::new());
        // Slow enough to be under way throughout.
        cluster.operate("rebalance --weight eu=0.9 --rate 50 --yes --no-wait").await;
        let options = LoadOptions { payments: 0.3, events: true, rate: 50.try_into().ok(), ..retrying_load() };
        let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
        assert_eq!(chaos.inflict(&plan, &stop).await.unwrap().len(), 3);
        stop.cancel();
        let record = load.into_record().await;
        eventually("the pace is lifted", async || {
            cluster.run("rebalance --weight eu=1 --rate 0 --replace --yes --no-wait").await.status.success()
        })
        .await;
        assert_eq!(chaos.heal(Duration::from_secs(75)).await, [""; 0]);
        assert_passes_audit(&cluster, &record).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn claims_that_the_cluster_forgets_are_found_done_twice() {
    let cluster = TestCluster::new().await;
    let forget = "create function forget() returns trigger language plpgsql as $$ begin
            delete from claims where (slot, key) = (new.slot, new.key); return null;
        end $$;
        create trigger forget after update on claims for each row when (new.state = 'completed') execute function forget()";
    cluster.execute("eu", forget).await;
    for way in ["--claims", "--proxy"] {
        let dir = cluster.dir().to_str().unwrap();
        let output = homeward(&["loadtest", "--dir", dir, way, "--duration=1s", "--concurrency=32", "--json"]).await;
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(
            !output.status.success() && report["repeated_work"] != 0 && report["differing_results"] != 0,
            "{report:#}"
        );
    }
}
