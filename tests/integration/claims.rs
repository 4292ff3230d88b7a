//! Claims on a caller's own work.

use std::{fs, time::Duration};

use futures::future::join_all;
use homeward_proto::{
    Reason,
    claims::MAX_RESULT_BYTES,
    v1::{ClaimRequest, ClaimState, ReleaseRequest, RenewRequest},
};
use homeward_testbed::cluster::{
    Member::{Node, Postgres, Router},
    REGIONS,
};

use crate::harness::{
    TENANT, TestCluster, claim_request, complete_request, eventually, keys_in, refusal, text, with_retries,
};

fn release_request(key: &str, token: i64, attempt_id: &str) -> ReleaseRequest {
    let ClaimRequest { tenant_id, scope, idempotency_key, .. } = claim_request(key);
    ReleaseRequest { tenant_id, scope, idempotency_key, token, attempt_id: attempt_id.into() }
}

fn renew_request(key: &str, token: i64) -> RenewRequest {
    let ClaimRequest { tenant_id, scope, idempotency_key, lease, .. } = claim_request(key);
    RenewRequest { tenant_id, scope, idempotency_key, token, lease }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_many_attempts_in_three_regions_one_works_and_all_get_its_result() {
    let cluster = TestCluster::with(|options| options.nodes = 2).await;
    let (routers, attempts) =
        (REGIONS.map(|region| cluster.claims(Router(region))), [(); 60].map(|()| claim_request("k")));
    let claim = async |(turn, attempt): (usize, &ClaimRequest)| routers[turn % 3].clone().claim(attempt.clone()).await;
    let answers = join_all(attempts.iter().enumerate().map(claim)).await.into_iter().zip(&attempts);
    let (mut winners, losers): (Vec<_>, Vec<_>) = answers.partition(|(answer, _)| answer.is_ok());
    assert!(losers.into_iter().all(|(answer, _)| refusal(answer).reason() == Reason::Processing));
    let (claimed, winner) = winners.pop().unwrap();
    let (token, mut claims) = (claimed.unwrap().into_inner().token, cluster.claims(Node("eu", 1)));
    assert_eq!((winners.len(), cluster.claim(winner.clone()).await.unwrap().token), (0, token));

    let other_request = || ClaimRequest { fingerprint: b"pay 6".into(), ..claim_request("k") };
    assert_eq!(refusal(cluster.claim(other_request()).await).reason(), Reason::ParameterMismatch);
    for elsewhere in [
        ClaimRequest { scope: "email".into(), ..other_request() },
        ClaimRequest { tenant_id: "globex".into(), ..other_request() },
    ] {
        assert!(cluster.claim(elsewhere).await.unwrap().token > 0);
    }
    assert_eq!(refusal(claims.renew(renew_request("k", token + 1)).await).reason(), Reason::ClaimLost);
    assert_eq!(refusal(claims.complete(complete_request("k", token - 1, b"")).await).reason(), Reason::ClaimLost);
    claims.renew(renew_request("k", token)).await.unwrap();

    let largest = Vec::from_iter((0..MAX_RESULT_BYTES).map(|_| rand::random::<u8>()));
    let too_large = refusal(claims.complete(complete_request("k", token, &[&largest[..], b"!"].concat())).await);
    assert_eq!(too_large.message, "result must be at most 256 KiB");
    for (result, is_replay) in [(&largest[..], false), (b"later", true)] {
        let stored = claims.complete(complete_request("k", token, result)).await.unwrap().into_inner();
        assert!(stored.replayed == is_replay && stored.result == largest);
    }
    let replay = cluster.claim(claim_request("k")).await.unwrap();
    assert!(replay.replayed && replay.token == 0 && replay.result == largest);
    assert_eq!(refusal(claims.release(release_request("k", token, "")).await).reason(), Reason::ClaimLost);
    assert!(cluster.get_claim("k", b"pay 5").await.result == largest);
    let strangers = cluster.get_claim("k", b"pay 6").await;
    assert_eq!(
        (strangers.state(), strangers.fingerprint_matches, strangers.result),
        (ClaimState::Completed, false, vec![])
    );

    let mut endless = claim_request("endless");
    endless.lease.get_or_insert_default().seconds = i64::MIN;
    assert_eq!(refusal(cluster.claim(endless).await).message, "lease must be from 0.1 s to a day");

    let first = claim_request("freed");
    let token = cluster.claim(first.clone()).await.unwrap().token;
    for _ in 0..2 {
        claims.release(release_request("freed", token, "")).await.unwrap();
    }
    assert_eq!(refusal(cluster.claim(first).await).reason(), Reason::ClaimLost, "a late copy of its call");
    let next = cluster.claim(ClaimRequest { fingerprint: b"pay 6".into(), ..claim_request("freed") }).await.unwrap();
    assert!(next.token > token);
    assert_eq!(refusal(claims.complete(complete_request("freed", token, b"")).await).reason(), Reason::ClaimLost);

    for has_arrived in [true, false] {
        let unanswered = claim_request(&format!("given up {has_arrived}"));
        let key = &unanswered.idempotency_key;
        if has_arrived {
            cluster.claim(unanswered.clone()).await.unwrap();
        }
        claims.release(release_request(key, 0, &unanswered.attempt_id)).await.unwrap();
        assert_eq!(refusal(cluster.claim(unanswered.clone()).await).reason(), Reason::ClaimLost);
        assert!(cluster.claim(claim_request(key)).await.unwrap().token > 0);
    }
}

#[tokio::test]
async fn silence_is_unknown_until_the_holder_or_an_operator_says_what_happened() {
    let cluster = TestCluster::new().await;
    let mut claims = cluster.claims(Router("us"));
    let silent = claim_request("late");
    let late = cluster.fall_silent(silent.clone()).await;
    for attempt in [silent.clone(), ClaimRequest { rerun_after_silence: true, ..claim_request("late") }] {
        assert_eq!(refusal(cluster.claim(attempt).await).reason(), Reason::OutcomeUnknown);
    }
    let stale_id = cluster.unknown_claim("late").await;
    claims.renew(renew_request("late", late)).await.unwrap();
    assert_eq!(refusal(cluster.claim(silent).await).reason(), Reason::Processing);
    let too_late = cluster.refused(&format!("claim resolve {stale_id} --nothing-happened --reason r --yes")).await;
    assert!(too_late.contains("no unknown claim has the id"), "{too_late}");
    claims.complete(complete_request("late", late, b"paid")).await.unwrap();
    assert_eq!(cluster.claim(claim_request("late")).await.unwrap().result, b"paid");

    let first = cluster.fall_silent(ClaimRequest { rerun_after_silence: true, ..claim_request("rerun") }).await;
    assert_eq!(cluster.operate("claim list").await["claims"], serde_json::json!([]), "it needs no operator");
    let second = cluster.claim(claim_request("rerun")).await.unwrap().token;
    assert_eq!(refusal(claims.renew(renew_request("rerun", first)).await).reason(), Reason::ClaimLost);
    for token in [first, second] {
        let result =
            claims.complete(complete_request("rerun", token, &token.to_be_bytes())).await.unwrap().into_inner().result;
        assert_eq!(result, first.to_be_bytes());
    }

    for key in ["done", "undone"] {
        cluster.fall_silent(ClaimRequest { note: "to ann".into(), ..claim_request(key) }).await;
    }
    eventually("the gauge shows them", async || cluster.metric_of_nodes("homeward_unknown_claims").await == 2.0).await;
    let before = cluster.operate("claim list").await;
    claims.release(release_request("done", 0, "one that only waited")).await.unwrap();
    assert_eq!(cluster.operate("claim list").await, before, "its lease ended when it did");
    let listing = String::from_utf8(cluster.run("claim list --tenant acme").await.stdout).unwrap();
    assert_eq!(listing.matches("to ann").count(), 2, "{listing}");
    assert_eq!(cluster.operate("claim list --tenant globex").await["claims"], serde_json::json!([]));
    let (done, undone, file) =
        (cluster.unknown_claim("done").await, cluster.unknown_claim("undone").await, cluster.dir().join("result"));
    fs::write(&file, b"\xffsecret").unwrap();
    cluster
        .operate(&format!("claim resolve {done} --result {} --reason ticket-1 --as bob --yes", file.display()))
        .await;
    cluster.operate(&format!("claim resolve {undone} --nothing-happened --dry-run")).await;
    assert_eq!(refusal(cluster.claim(claim_request("undone")).await).reason(), Reason::OutcomeUnknown);
    cluster.operate(&format!("claim resolve {undone} --nothing-happened --reason ticket-2 --yes")).await;
    assert_eq!(cluster.claim(claim_request("done")).await.unwrap().result, b"\xffsecret");
    assert!(cluster.claim(claim_request("undone")).await.unwrap().token > 0);
    let entry = cluster.operate("audit --actor bob").await["entries"][0].take();
    let detail = format!("payout done, attempt {done}: done, with a result of 7 bytes");
    let expected = ["claim.resolve", TENANT, "ticket-1", "OK", &detail];
    assert_eq!(["action", "tenant_id", "reason", "result", "detail"].map(|name| text(&entry[name])), expected);
}

#[tokio::test]
async fn claims_move_with_their_slot_outlive_a_crash_and_expire_to_tombstones() {
    let cluster = TestCluster::on_disk(|_| {}).await;
    let slot = cluster.slot_in("us").await;
    let ([held, silent, done], mut claims) =
        (<[_; 3]>::try_from(Vec::from_iter(keys_in(slot).take(3))).unwrap(), cluster.claims(Router("ap")));
    let token = cluster.claim(claim_request(&held)).await.unwrap().token;
    cluster.fall_silent(claim_request(&silent)).await;
    let done_token = cluster.claim(claim_request(&done)).await.unwrap().token;
    claims.complete(complete_request(&done, done_token, b"paid")).await.unwrap();

    cluster.kill(Postgres("us")).await.unwrap();
    assert_eq!(refusal(cluster.claim(claim_request(&done)).await).reason(), Reason::HomeUnavailable);
    cluster.start(Postgres("us")).await.unwrap();
    cluster.settle().await;
    cluster.operate(&format!("rebalance pin {slot} eu --yes")).await;
    cluster.settle().await;
    assert_eq!((cluster.count_in("us", "claims").await, cluster.count_in("eu", "claims").await), (0, 3));
    assert_eq!(with_retries(|| cluster.claim(claim_request(&done))).await.unwrap().result, b"paid");
    cluster.unknown_claim(&silent).await;

    let mut kept = cluster.get_claim(&done, b"").await.expire_time.unwrap();
    kept.seconds -= Duration::from_hours(29 * 24).as_secs() as i64;
    assert!(std::time::SystemTime::try_from(kept).unwrap().elapsed().is_err(), "it is kept for 30 days");
    cluster.execute("eu", "update claims set expire_time = now() where state = 'completed'").await;
    let is_swept = async || cluster.count_in("eu", "claims where record is null and result is null").await == 1;
    assert_eq!(refusal(cluster.claim(claim_request(&done)).await).reason(), Reason::KeyExpired);
    eventually("it is a tombstone", is_swept).await;
    assert_eq!(refusal(cluster.claim(claim_request(&done)).await).reason(), Reason::KeyExpired);
    assert_eq!(refusal(claims.complete(complete_request(&done, done_token, b"")).await).reason(), Reason::KeyExpired);
    assert_eq!(cluster.get_claim(&done, b"pay 5").await.state(), ClaimState::Expired);
    assert!(!claims.complete(complete_request(&held, token, b"")).await.unwrap().into_inner().replayed);
}

#[tokio::test]
async fn a_merge_of_two_homes_keeps_the_claim_that_knows_more() {
    let cluster = TestCluster::new().await;
    let slot = cluster.slot_in("eu").await;
    let key = keys_in(slot).next().unwrap();
    let token = cluster.claim(claim_request(&key)).await.unwrap().token;
    cluster.claims(Router("ap")).complete(complete_request(&key, token, b"paid")).await.unwrap();

    cluster.operate("rebalance pause --yes").await;
    cluster
        .execute("us", &format!("update slots set (phase, epoch, owner) = ('serving', 2, 'us') where slot = {slot}"))
        .await;
    eventually("it is reported", async || cluster.operate("status").await["slots_with_two_homes"] == 1).await;
    assert!(cluster.claim(claim_request(&key)).await.unwrap().token > 0, "the second home does not know it");
    let conflict = cluster.operate("slot repair --reason drill --yes").await["conflicts"][0].take();
    assert_eq!(
        [text(&conflict["kind"]), text(&conflict["claim"])],
        ["CONFLICT_KIND_CLAIM_HELD_IN_BOTH", &format!("payout {key}")]
    );
    assert_eq!(cluster.claim(claim_request(&key)).await.unwrap().result, b"paid");
}
