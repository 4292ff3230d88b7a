//! A node dies, hangs or loses its slot at every step of a payment and of a refund. No caller comes back.

use futures::{FutureExt, future::BoxFuture};
use homeward_placement::Slot;
use homeward_proto::v1::{CreateOrderRequest, KeyState, OrderStatus, PaymentState};
use homeward_testbed::{
    cluster::Member::{self, Node, Router},
    load::{Check, LoadOptions, audit},
    simulator::{Fault, Intent, Refund, Step},
};

use crate::harness::{
    TENANT, TestCluster, assert_passes_audit, challenged_request, create_with_retries, eventually, fresh_key,
    held_request, paid_request, refusal, retrying_load, run_until, with_retries,
};

const VICTIM: Member = Node("us", 0);
const HEIR: Member = Node("us", 1);
const STALLS: [Fault; 2] = [Fault::StallBefore, Fault::StallAfter];

#[derive(Clone, Copy, Debug)]
enum Blow {
    Kill,
    /// For longer than its lease. Its stalled request then runs, and it wakes up to the answer.
    Suspend,
    MoveTheSlot,
}

/// Starts a call at the victim, strikes while the provider holds `step`, and waits for another node to finish.
async fn strike(cluster: &TestCluster, blow: Blow, slot: Slot, (step, stall): (Step, Fault), call: impl Future) {
    eprintln!("{blow:?} at {stall:?} of {step:?}");
    cluster.kill(HEIR).await.unwrap();
    cluster.provider().plan(step, stall);
    tokio::select! {
        _ = call => panic!("the call ended before the provider had it"),
        () = cluster.wait_until_stalled(1) => {}
    }
    match blow {
        Blow::Kill => cluster.kill(VICTIM).await.unwrap(),
        Blow::Suspend => cluster.suspend(VICTIM).unwrap(),
        Blow::MoveTheSlot => drop(cluster.operate(&format!("rebalance pin {slot} eu --yes")).await),
    }
    cluster.start(HEIR).await.unwrap();
    eventually("the command is finished", async || cluster.count("commands where due_time is not null").await == 0)
        .await;

    let steps_before = cluster.count("timeline").await;
    cluster.release_provider().await;
    if let Blow::Suspend = blow {
        cluster.resume(VICTIM).unwrap();
    }
    // A clean stop waits for the stale driver to end.
    cluster.terminate(VICTIM).await.unwrap();
    assert_eq!(cluster.count("timeline").await, steps_before, "the stale driver wrote something");
    cluster.start(VICTIM).await.unwrap();
    cluster.wait_until_healthy().await.unwrap();
}

async fn strike_at_every_step(blow: Blow) {
    let cluster = TestCluster::paying(2, &[]).await;
    let router = cluster.orders(Router("ap"));
    for (step, method, outcome) in [
        (Step::Create, "pm_card_visa", KeyState::Succeeded),
        (Step::Confirm, "pm_card_visa", KeyState::Succeeded),
        (Step::Cancel, "pm_card_chargeDeclined", KeyState::Failed),
    ] {
        for stall in STALLS {
            // The first step of all comes right after the claim of this reference, in another region.
            let (key, reference) = (cluster.key_homed_in("us").await, cluster.key_homed_in("ap").await);
            let named = |request| CreateOrderRequest { client_reference: reference.clone(), ..request };
            let call = create_with_retries(&router, named(paid_request(&key, method)));
            strike(&cluster, blow, Slot::of_key(TENANT, &key), (step, stall), call).await;
            cluster.assert_settles(&key, outcome).await;
            let contender = create_with_retries(&router, named(paid_request(&fresh_key(), "pm_card_visa"))).await;
            assert_eq!(contender.is_ok(), outcome == KeyState::Failed, "{contender:?}");
        }
    }
    for stall in STALLS {
        let key = cluster.key_homed_in("us").await;
        let id = create_with_retries(&router, paid_request(&key, "pm_card_visa")).await.unwrap().order.unwrap().id;
        strike(
            &cluster,
            blow,
            Slot::of_key(TENANT, &key),
            (Step::Refund, stall),
            cluster.cancel(Router("ap"), &id, "k"),
        )
        .await;
        let order = cluster.order(&id).await;
        assert_eq!((order.status(), order.payment_state()), (OrderStatus::Cancelled, PaymentState::Refunded));
        assert_eq!(cluster.charges_of(&id)[0].refunds.len(), 1);
    }
}

#[tokio::test]
async fn a_node_is_killed_before_and_after_every_step() {
    strike_at_every_step(Blow::Kill).await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_node_is_killed_before_and_after_every_step_of_a_challenge_a_hold_and_a_partial_refund() {
    let cluster = TestCluster::paying(2, &[]).await;
    let router = cluster.orders(Router("ap"));
    for stall in STALLS {
        let [key, other] = <[_; 2]>::try_from(cluster.keys_homed_in("us", 2).await).unwrap();
        let kill_at =
            async |step, call: BoxFuture<()>| strike(&cluster, Blow::Kill, Slot::FIRST, (step, stall), call).await;
        let mut request = challenged_request(&key, "");
        request.payment.as_mut().unwrap().capture_later = true;
        let id = &refusal(create_with_retries(&router, request).await).details["order_id"];
        let intent = cluster.order(id).await.provider_reference;
        let pass = async {
            assert!(cluster.provider().ledger().answer_challenge(&intent, true));
            std::future::pending().await
        };
        kill_at(Step::Confirm, pass.boxed()).await;
        assert_eq!(cluster.order(id).await.payment_state(), PaymentState::Authorized);

        kill_at(Step::Capture, cluster.ship(id, "k").map(drop).boxed()).await;
        assert_eq!(cluster.order(id).await.status(), OrderStatus::Shipped);
        cluster.assert_sums(id, 900, 0).await;

        // While the first request is held, its key is in use, so only its own end can settle the refund.
        cluster.kill(HEIR).await.unwrap();
        cluster.provider().plan(Step::Refund, stall);
        tokio::select! {
            _ = cluster.refund(id, "k", 300) => panic!("the call ended before the provider had it"),
            () = cluster.wait_until_stalled(1) => cluster.kill(VICTIM).await.unwrap(),
        }
        cluster.start(HEIR).await.unwrap();
        let is_taken_over = "commands where operation like 'refund:%' and state = 'processing'";
        eventually("the other node has tried", async || cluster.count(is_taken_over).await == 0).await;
        cluster.release_provider().await;
        cluster.start(VICTIM).await.unwrap();
        cluster.wait_until_healthy().await.unwrap();
        with_retries(|| cluster.refund(id, "k", 300)).await.unwrap();
        cluster.assert_sums(id, 900, 300).await;

        let held = cluster.place(held_request(&other, "pm_card_visa")).await;
        kill_at(Step::Cancel, cluster.cancel(Router("ap"), &held.id, "k").map(drop).boxed()).await;
        assert_eq!(cluster.order(&held.id).await.payment_state(), PaymentState::NotCharged);
        assert_eq!(cluster.intent_of(&held).status, "canceled");
    }
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn a_node_is_suspended_past_its_lease_before_and_after_every_step() {
    strike_at_every_step(Blow::Suspend).await;
}

#[tokio::test]
#[ignore = "too long for CI; scripts/long-test runs it"]
async fn the_slot_moves_before_and_after_every_step() {
    strike_at_every_step(Blow::MoveTheSlot).await;
}

#[tokio::test]
async fn a_heartbeat_keeps_a_slow_payment_with_its_node() {
    let cluster = TestCluster::with(|options| options.node_flags.push("--lease=3s".into())).await;
    let (router, key) = (cluster.orders(Router("us")), cluster.key_homed_in("us").await);
    cluster.provider().plan(Step::Confirm, Fault::StallBefore);
    let (answer, ()) = tokio::join!(create_with_retries(&router, paid_request(&key, "pm_card_visa")), async {
        let outlived = "commands where now() > update_time + interval '4 seconds'";
        eventually("a whole lease has gone by", async || cluster.count_in("us", outlived).await == 1).await;
        cluster.release_provider().await;
    });
    answer.unwrap();
    assert_eq!((cluster.metric(VICTIM, "homeward_recoveries_total").await, cluster.provider().requests()), (0.0, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn load_with_holds_challenges_and_refunds_passes_the_audit_and_wrong_sums_fail_it() {
    let cluster = TestCluster::paying(1, &["--payments-poll-every=1d"]).await;
    let shares =
        LoadOptions { payments: 1.0, holds: 0.5, challenges: 0.4, refunds: 0.5, changes: 0.5, ..retrying_load() };
    let record = run_until(&cluster, LoadOptions { events: true, ..shares }, |tally| tally.orders >= 50).await;
    let tally = record.summary().tally;
    assert!(tally.given_up == 0 && ["ACTION_REQUIRED", "REFUND_FAILED"].iter().all(|it| tally.provoked_errors[it] > 0));
    assert_passes_audit(&cluster, &record).await;

    let is_in_part = |intent: &&Intent| (1..intent.amount_received()).contains(&intent.amount_returned());
    let original = cluster.provider().ledger().intents().iter().find(is_in_part).unwrap().clone();
    let (mut doubled, mut short) = (original.clone(), original.clone());
    doubled.refunds.push(Refund { id: "re_twin".into(), ..original.refunds.last().unwrap().clone() });
    short.refunds.last_mut().unwrap().amount -= 1;
    for planted in [short, doubled] {
        cluster.provider().ledger().put(planted);
        let counts = audit(&cluster.file(), &record).await.unwrap().counts;
        assert_eq!([counts[&Check::WrongSums], counts[&Check::WrongRefunds]], [1, 1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn load_with_payments_and_references_passes_the_audit_and_planted_faults_fail_it() {
    let cluster = TestCluster::paying(1, &[]).await;
    let options = LoadOptions { payments: 0.7, references: 0.5, ..retrying_load() };
    let record = run_until(&cluster, options, |tally| tally.orders >= 150 && tally.failed >= 30).await;
    assert_eq!(record.summary().tally.given_up, 0);
    assert_passes_audit(&cluster, &record).await;

    let count = async |check| audit(&cluster.file(), &record).await.unwrap().counts[&check];
    let find = |status: &str| {
        cluster.provider().ledger().intents().iter().find(|intent| intent.status == status).unwrap().clone()
    };
    let (charged, cancelled) = (find("succeeded"), find("canceled"));
    let twin = Intent { id: "pi_twin".into(), ..charged.clone() };
    for (original, status) in
        [(Intent { status: "canceled".into(), ..twin }, "succeeded"), (charged, "canceled"), (cancelled, "succeeded")]
    {
        cluster.provider().ledger().put(Intent { status: status.into(), ..original.clone() });
        assert_eq!(count(Check::WrongCharges).await, 1);
        cluster.provider().ledger().put(original);
    }
    assert_eq!(count(Check::DuplicateReferences).await, 0);
    let confirm_the_losers = "update orders set status = 2 where id in (select order_id from idempotency_keys where reason = 'DUPLICATE_REFERENCE')";
    for region in cluster.layout().regions() {
        cluster.execute(region, confirm_the_losers).await;
    }
    assert!(count(Check::DuplicateReferences).await > 0);
}
