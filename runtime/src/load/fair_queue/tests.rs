use std::{iter::from_fn, pin::Pin};

use futures::FutureExt;
use proptest::{prelude::*, test_runner::RngSeed};
use tokio::time::advance;

use super::{
    state::{LONGEST_WAIT, USUAL_WAIT},
    *,
};
use crate::load::RunDelays;

type Waiting = Pin<Box<dyn Future<Output = Result<Share, Full>>>>;

fn take_all(queue: &FairQueue, party: &str) -> Vec<Share> {
    from_fn(|| queue.try_enter(Party::of(party), 1).ok()).collect()
}

/// Its outcome, or else the call as it waits.
fn ask(queue: &FairQueue, party: impl Hash, weight: u32) -> Result<Result<Share, Full>, Waiting> {
    let (queue, party, deadline) = (queue.clone(), Party::of(party), Instant::now() + 10 * LONGEST_WAIT);
    let mut call: Waiting = Box::pin(async move { queue.enter(party, weight, deadline).await });
    (&mut call).now_or_never().ok_or(call)
}

#[test]
fn busy_parties_leave_room_for_a_quiet_one_and_end_up_with_equal_shares() {
    let queue = FairQueue::new(800, 0);
    let (mut first, mut second) = (take_all(&queue, "first"), take_all(&queue, "second"));
    assert_eq!((first.len(), second.len()), (700, 87));
    for _ in 0..1000 {
        drop((first.pop(), second.pop()));
        second.extend(take_all(&queue, "second"));
        first.extend(take_all(&queue, "first"));
    }
    assert!(first.len().abs_diff(second.len()) <= 14, "{} and {}", first.len(), second.len());
    assert!(take_all(&queue, "quiet").len() > 40);
}

#[tokio::test(start_paused = true)]
async fn parties_take_turns_however_long_their_lines_are() {
    let queue = FairQueue::new(1, 100).without_reserve();
    let mut holder = queue.try_enter(Party::of("a"), 1).ok();
    let mut calls = Vec::from_iter("aaaabbc".chars().map(|party| (party, ask(&queue, party, 1).err().unwrap())));
    let mut turns = String::new();
    while let Some(done) = holder.take() {
        drop(done);
        calls.retain_mut(|(party, call)| {
            let Some(share) = call.now_or_never() else { return true };
            holder = share.ok();
            turns.push(*party);
            false
        });
    }
    assert_eq!(turns, "abcabaa");
}

#[tokio::test(start_paused = true)]
async fn a_party_whose_calls_wait_too_long_is_refused_at_once_until_its_flood_ends() {
    let queue = FairQueue::new(10, 100);
    let _held = take_all(&queue, "busy");
    let line = |party| Vec::from_iter((0..20).filter_map(|_| ask(&queue, party, 1).err()));
    let (start, burst) = (Instant::now(), line("busy"));
    assert_eq!(burst.len(), 20);
    assert!(futures::future::join_all(burst).await.iter().all(Result::is_err));
    assert_eq!(start.elapsed(), USUAL_WAIT);

    let _also_held = take_all(&queue, "other");
    let short_lines = (line("busy"), line("other"));
    advance(Duration::from_millis(10)).await;
    assert_eq!([short_lines.0.len(), line("busy").len(), line("other").len()], [20, 0, 20]);
    advance(Duration::from_secs(1)).await;
    assert_eq!(line("busy").len(), 20);
}

#[test]
fn large_answers_count_against_their_party() {
    let (queue, party) = (FairQueue::new(800, 0), Party::of("reader"));
    let mut first = queue.try_enter(party, 1).unwrap();
    first.expect_next(100);
    let others = take_all(&queue, "reader");
    assert_eq!((others.len(), first.grow_to(200)), (6, Err(Full)));
    drop(others);
    assert_eq!((first.grow_to(5000), queue.in_use()), (Ok(()), 200));
}

#[tokio::test(start_paused = true)]
async fn fewer_calls_are_let_in_while_they_wait_for_a_cpu() {
    let queue = FairQueue::new(800, 0);
    let room_after = async |delay_ms| {
        for _ in 0..50 {
            let _held = take_all(&queue, "busy");
            advance(RunDelays::ROUND).await;
            queue.note_run_delay(Duration::from_millis(delay_ms));
        }
        let held = take_all(&queue, "busy");
        assert!(queue.try_enter(Party::of("quiet"), 1).is_ok());
        held.len()
    };
    assert_eq!([room_after(1).await, room_after(50).await, room_after(1).await], [700, 8, 700]);
}

#[tokio::test(start_paused = true)]
async fn neither_large_calls_nor_slow_ones_leave_a_quiet_party_without_room() {
    let queue = FairQueue::new(24_000, 0);
    let pages = |party| Vec::from_iter(from_fn(|| queue.try_enter(Party::of(party), 1000).ok()));
    let unread = Vec::from_iter((0..10).map(pages));
    assert!(take_all(&queue, "quiet").len() > 100);
    drop(unread);

    let _payments = Vec::from_iter((0..600).map(|_| queue.try_enter(Party::of("payer"), 1)));
    for _ in 0..50 {
        advance(RunDelays::ROUND).await;
        queue.note_run_delay(Duration::from_millis(50));
    }
    assert_eq!((take_all(&queue, "payer").len(), take_all(&queue, "quiet").len()), (0, 3));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn it_keeps_its_bound_and_loses_no_place_whoever_gives_up(
        steps in prop::collection::vec((0..4u8, 0..4u8, 1..12u32, any::<prop::sample::Index>()), 0..200),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (_inside, queue) = (runtime.enter(), FairQueue::new(20, 40));
        let (mut held, mut waiting) = (Vec::new(), Vec::<Waiting>::new());
        for (step, party, weight, which) in steps {
            match step {
                0 if !held.is_empty() => drop(held.swap_remove(which.index(held.len()))),
                1 if !waiting.is_empty() => held.extend(waiting.swap_remove(which.index(waiting.len())).now_or_never()),
                _ => match ask(&queue, party, weight) {
                    Ok(outcome) => held.push(outcome),
                    Err(call) => waiting.push(call),
                },
            }
            prop_assert!(queue.in_use() <= 20);
            prop_assert!(queue.in_use() > 0 || waiting.is_empty());
        }
        drop((held, waiting));
        prop_assert!(queue.0.lock().is_empty());
    }
}
