//! Load with cross-region retries, and its audit.

use homeward_testbed::load::{Load, LoadOptions, Record, Tally, audit};
use tokio_util::sync::CancellationToken;

use super::{TestCluster, eventually};

pub(crate) fn retrying_load() -> LoadOptions {
    let concurrency = 16.try_into().unwrap();
    LoadOptions {
        tenant: "load".into(),
        duration: None,
        concurrency,
        rate: None,
        retries: true,
        http: false,
        mint: false,
        replays: 0,
        once: false,
        payments: 0.0,
        holds: 0.0,
        challenges: 0.0,
        refunds: 0.0,
        references: 0.0,
        changes: 0.0,
        whole_life: false,
        events: false,
        seed: 1,
    }
}

pub(crate) async fn run_until(cluster: &TestCluster, options: LoadOptions, enough: impl Fn(&Tally) -> bool) -> Record {
    let stop = CancellationToken::new();
    let load = Load::start(&cluster.file(), options, &stop).await.unwrap();
    eventually("the load has done enough", async || enough(&load.progress())).await;
    stop.cancel();
    load.into_record().await
}

pub(crate) async fn assert_passes_audit(cluster: &TestCluster, record: &Record) {
    let verdict = audit(&cluster.file(), record).await.unwrap();
    assert!(verdict.passed() && verdict.skipped_checks.is_empty(), "{verdict:#?}");
}

pub(crate) async fn wait_for_more_orders(load: &Load, more: u64) {
    let before = load.progress().orders;
    eventually("more orders are taken", async || load.progress().orders > before + more).await;
}
