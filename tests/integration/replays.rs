//! Replaying dead letters: approved, sampled, paced, and with no effect repeated.

use std::time::Instant;

use homeward_placement::ReplayId;
use homeward_proto::v1::OrderStatus;
use homeward_testbed::{
    cluster::{Member, REGIONS},
    consumer::ConsumerFaults,
};
use serde_json::Value;

use crate::harness::{TestCluster, eventually, text};

fn counts(replay: &Value) -> [u64; 4] {
    ["replayed", "duplicates", "failed", "skipped"].map(|name| replay[name].as_u64().unwrap())
}

#[tokio::test]
async fn a_consumer_breaks_is_fixed_and_gets_every_event_once() {
    let cluster = TestCluster::subscribed(&[]).await;
    let consumer = cluster.consumer();
    cluster
        .operate(&format!("subscription update sample --canary {}/canary --consumer-version 1 --yes", consumer.url()))
        .await;

    // It breaks, and at first only after it has acted.
    *consumer.faults() = ConsumerFaults { status: Some(422), after_effect: true, ..ConsumerFaults::default() };
    let mut orders = cluster.place_orders(10).await;
    cluster.wait_for_letters(10).await;
    consumer.faults().after_effect = false;
    orders.extend(cluster.place_orders(60).await);
    for order in &orders[..20] {
        cluster.set_status(order, OrderStatus::Shipped).await;
    }
    cluster.wait_for_letters(70).await;
    let groups = cluster.operate("dlq group").await["groups"].take();
    assert_eq!(
        ["count", "cause", "error_class"].map(|name| text(&groups[0][name])),
        ["70", "HTTP 422", "ERROR_CLASS_POISON"]
    );
    assert!(cluster.letters("").await.iter().all(|letter| letter["attempts"] == 1));

    let preview = cluster.operate("replay create --reason fixed --rate 2 --expires-in 30s --dry-run").await;
    assert_eq!(
        [&preview["replay"]["selected"], &preview["replay"]["held_events"], &preview["expected_seconds"]],
        [70, 20, 70]
    );
    assert!(preview["warnings"].to_string().contains("expire"), "{preview:#}");
    let created = cluster.operate("replay create --reason fixed --consumer-version 2 --rate 200 --as ann --yes").await;
    let id = text(&created["replay"]["id"]);
    assert!(cluster.refused(&format!("replay approve {id} --as Ann --yes")).await.contains("other than its author"));
    assert!(cluster.refused(&format!("replay resume {id} --as bob --yes")).await.contains("PROPOSED"));
    cluster.operate(&format!("replay approve {id} --as bob --yes")).await;
    assert!(text(&cluster.assert_replay_becomes(id, "PAUSED").await["stop_reason"]).contains("version"));

    // It is fixed.
    *consumer.faults() = ConsumerFaults::default();
    cluster.operate("subscription update sample --consumer-version 2 --yes").await;
    assert_eq!(consumer.inbox().effects.len(), 10);
    cluster.operate(&format!("replay resume {id} --as cat --yes")).await;
    let status = cluster.operate(&format!("replay status {id} --watch --messages")).await;
    assert_eq!((counts(&status["replay"]), status["items"].as_array().unwrap().len()), ([60, 10, 0, 0], 70));
    let actors: Vec<_> =
        status["replay"]["history"].as_array().unwrap().iter().map(|step| text(&step["actor"])).collect();
    assert_eq!(actors, ["ann", "bob", "", "cat", "", ""]);

    cluster.wait_for_effects(90).await;
    for order in &orders[..20] {
        let inbox = consumer.inbox();
        assert!(
            inbox
                .effects
                .iter()
                .filter(|effect| effect.order_id.to_string() == *order)
                .map(|effect| effect.version)
                .eq([1, 2])
        );
    }
    assert_eq!((cluster.open_letters().await, consumer.inbox().canaries), (0, 50));
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_batch_sends_exactly_its_selection_through_a_kill_and_a_move() {
    let cluster = TestCluster::subscribed(&["--delivery-timeout=2s"]).await;
    let selected = cluster.make_dead_letters(100).await;
    let created =
        cluster.operate("replay create --class poison --sample 5 --rate 10 --reason fixed --as ann --yes").await;
    let id = text(&created["replay"]["id"]);
    cluster.make_dead_letters(500).await;
    cluster.make_dead_letters(500).await;

    let start = Instant::now();
    cluster.operate(&format!("replay approve {id} --as bob --yes")).await;
    let replay = cluster.wait_for_replay(id, "is under way", |replay| counts(replay)[0] >= 15).await;
    assert!(counts(&replay)[0] as f64 <= 2.0 + 10.0 * start.elapsed().as_secs_f64(), "it is over its rate");
    // So that it cannot end before it has been killed and moved.
    cluster.operate(&format!("replay set-rate {id} 1 --as bob --yes")).await;
    for node in REGIONS.map(|region| Member::Node(region, 0)) {
        cluster.kill(node).await.unwrap();
        cluster.start(node).await.unwrap();
    }
    cluster.wait_until_healthy().await.unwrap();
    let home = cluster.operate(&format!("locate --order {id}")).await["home_region"].take();
    cluster.operate(&format!("region drain {} --yes", text(&home))).await;
    assert_eq!(
        cluster
            .count_in(text(&home), &format!("replays where slot = {}", id.parse::<ReplayId>().unwrap().slot()))
            .await,
        0
    );
    cluster.operate(&format!("replay set-rate {id} 500 --as cat --yes")).await;

    let [replayed, duplicates, failed, skipped] = counts(&cluster.assert_replay_becomes(id, "DONE").await);
    assert_eq!([replayed + duplicates, failed, skipped], [100, 0, 0]);
    assert_eq!(cluster.open_letters().await, 1000);
    let effects = cluster.consumer().inbox().effects.clone();
    assert!(effects.len() == 100 && effects.iter().all(|effect| selected.contains(&effect.order_id.to_string())));
    assert_eq!(cluster.operate("audit --actor cat").await["entries"][0]["action"], "replay.set-rate");
}

#[tokio::test]
async fn a_batch_stops_itself_and_what_fails_again_can_join_another() {
    let cluster = TestCluster::subscribed(&[]).await;
    let consumer = cluster.consumer();
    cluster.make_dead_letters(60).await;

    // With no canary, the sample is a real delivery, and nothing follows it.
    consumer.faults().status = Some(503);
    let first = cluster.start_replay("--sample 3 --rate 500").await;
    let paused = cluster.assert_replay_becomes(&first, "PAUSED").await;
    assert!(text(&paused["stop_reason"]).contains("sample") && (1..=3).contains(&counts(&paused)[2]), "{paused:#}");
    let again = cluster.letters("--state failed-again").await;
    assert_eq!(again.len() as u64, counts(&paused)[2]);
    assert!(
        again[0]["replay_id"] == *first
            && again[0]["cause"] == "HTTP 400"
            && text(&again[0]["replay_error"]).contains("HTTP 503")
    );
    cluster.operate(&format!("replay cancel {first} --yes")).await;
    assert!(cluster.refused(&format!("replay resume {first} --yes")).await.contains("CANCELLED"));

    consumer.faults().status = None;
    let second = cluster.start_replay("--sample 1 --rate 2 --batch-size 5 --max-latency 1m").await;
    cluster.wait_for_replay(&second, "has passed its sample", |replay| replay["sample_passed"] == true).await;
    consumer.faults().status = Some(503);
    assert!(text(&cluster.assert_replay_becomes(&second, "PAUSED").await["stop_reason"]).contains("failed again"));

    *consumer.faults() = ConsumerFaults { latency_ms: 200, ..ConsumerFaults::default() };
    let slow = cluster.start_replay("--sample 1 --rate 10 --max-latency 100ms").await;
    assert!(text(&cluster.assert_replay_becomes(&slow, "PAUSED").await["stop_reason"]).contains("latency"));

    consumer.faults().latency_ms = 0;
    let unapproved = cluster.operate("replay create --reason late --expires-in 5s --yes").await["replay"]["id"].take();
    // Two batches at once have every letter in common.
    let rivals = [cluster.start_replay("--rate 20").await, second];
    cluster.operate(&format!("replay set-rate {} 20 --yes", rivals[1])).await;
    cluster.operate(&format!("replay resume {} --yes", rivals[1])).await;
    for id in &rivals {
        cluster.assert_replay_becomes(id, "DONE").await;
    }
    assert_eq!(cluster.open_letters().await, 0);
    cluster.wait_for_effects(60).await;
    let mended = cluster.operate(&format!("dlq show {}", text(&again[0]["id"]))).await["dead_letter"].take();
    assert_eq!([&mended["state"], &mended["replay_error"]], ["LETTER_STATE_REPLAYED", ""]);
    assert_eq!(consumer.inbox().duplicates, 0);
    cluster.wait_for_replay(text(&unapproved), "expires", |replay| replay["state"] == "REPLAY_STATE_EXPIRED").await;
    assert_eq!(cluster.operate("replay status").await["replays"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn a_small_batch_pauses_a_failed_one_says_so_and_a_cancelled_one_counts_no_more() {
    let cluster = TestCluster::subscribed(&[]).await;
    let consumer = cluster.consumer();
    cluster.make_dead_letters(8).await;
    let small = cluster.start_replay("--sample 1 --rate 1 --max-latency 1m").await;
    assert!(cluster.refused(&format!("replay set-rate {small} 0 --yes")).await.contains("would be faster"));
    cluster.wait_for_replay(&small, "has passed its sample", |replay| replay["sample_passed"] == true).await;
    *consumer.faults() =
        ConsumerFaults { status: Some(422), answer: "SKU tea is unknown".into(), ..Default::default() };
    assert!(text(&cluster.assert_replay_becomes(&small, "PAUSED").await["stop_reason"]).contains("failed again"));
    let again = cluster.letters("--state failed-again").await.remove(0);
    assert!(text(&again["replay_error"]).ends_with("SKU tea is unknown"));
    cluster.assert_replay_becomes(&cluster.start_replay(text(&again["id"])).await, "FAILED").await;

    *consumer.faults() = ConsumerFaults { status: Some(429), retry_after: Some("600".into()), ..Default::default() };
    let asked_to_wait = cluster.start_replay("--rate 1").await;
    let waiting =
        cluster.wait_for_replay(&asked_to_wait, "waits", |replay| text(&replay["waiting_for"]).contains("429")).await;
    assert_eq!(counts(&waiting), [0; 4]);
    let requests = consumer.inbox().requests;
    cluster.wait_for_beats("us", 4).await;
    cluster.operate(&format!("replay cancel {asked_to_wait} --yes")).await;
    assert_eq!(consumer.inbox().requests, requests);

    *consumer.faults() = ConsumerFaults { latency_ms: 3000, ..ConsumerFaults::default() };
    let effects = consumer.inbox().effects.len();
    let slow = cluster.start_replay("--rate 2 --max-latency 1m").await;
    eventually("a message is in flight", async || consumer.inbox().requests > requests).await;
    let cancelled = cluster.operate(&format!("replay cancel {slow} --yes")).await["replay"].take();
    let sent = consumer.inbox().requests - requests;
    assert_eq!((text(&cancelled["state"]), counts(&cancelled)[0]), ("REPLAY_STATE_CANCELLED", sent));
    assert_eq!(consumer.inbox().effects.len() - effects, sent as usize);
}

#[tokio::test]
async fn batches_that_must_wait_say_why_and_hold_up_no_other() {
    let cluster = TestCluster::subscribed(&[]).await;
    cluster.operate(&format!("subscription add other --webhook {}/canary --yes", cluster.consumer().url())).await;
    cluster.consumer().faults().status = Some(400);
    cluster.place_orders(1).await;
    cluster.wait_for_letters(2).await;
    cluster.consumer().faults().status = None;
    cluster.operate("subscription pause other --yes").await;

    // As many as one node runs at once.
    let mut waiting = String::new();
    for _ in 0..4 {
        waiting = cluster.start_replay("--subscription other").await;
    }
    cluster
        .wait_for_replay(&waiting, "says why it waits", |replay| text(&replay["waiting_for"]).contains("paused"))
        .await;
    cluster.assert_replay_becomes(&cluster.start_replay("--subscription sample").await, "DONE").await;
    assert!(
        cluster
            .refused("replay create --subscription sample --reason again --yes")
            .await
            .contains("no open dead letter")
    );
}
