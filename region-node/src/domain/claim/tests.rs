//! Any order of steps by a few attempts, with two requests, silences and an operator.

use std::{collections::BTreeMap, time::UNIX_EPOCH};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const ATTEMPTS: u8 = 4;

#[derive(Clone, Copy, Debug)]
enum Event {
    Claim(u8),
    Renew(u8),
    Release(u8),
    GiveUp(u8),
    Complete(u8),
    Resolve(u8, bool),
    Silence,
}

fn event() -> impl Strategy<Value = Event> {
    (0..9u8, 0..ATTEMPTS, any::<bool>()).prop_map(|(kind, attempt, happened)| match kind {
        0..3 => Event::Claim(attempt),
        3 => Event::Renew(attempt),
        4 => Event::Release(attempt),
        5 => Event::GiveUp(attempt),
        6 => Event::Complete(attempt),
        7 => Event::Resolve(attempt, happened),
        _ => Event::Silence,
    })
}

/// The last attempt is of a different request.
fn request_of(attempt: u8) -> u8 {
    u8::from(attempt == ATTEMPTS - 1)
}

fn id_of(attempt: u8) -> AttemptId {
    AttemptId::in_sequence(Slot::FIRST, UNIX_EPOCH, attempt.into())
}

fn claim_by(attempt: u8, rerun_after_silence: bool) -> Step {
    let (attempt_id, fingerprint) = (attempt.to_string(), vec![request_of(attempt)]);
    let request = ClaimRequest { attempt_id, fingerprint, rerun_after_silence, ..Default::default() };
    Step::Claim { request, id: id_of(attempt), token_step: 7 }
}

/// What the database and the engine do together.
fn take(claim: &mut Claim, step: &Step) -> Result<Verdict, Refusal> {
    let verdict = claim.clone().decide(step)?;
    if let Verdict::Store(Write { token, record, state }) = &verdict {
        (claim.token, claim.record) = (*token, record.clone().unwrap());
        (claim.state, claim.lease_left, claim.result) = match state.clone() {
            NextState::StillHeld => (claim.state, claim.lease_left, Vec::new()),
            NextState::Held { lease } => (ClaimState::Processing, lease, Vec::new()),
            NextState::Released => (ClaimState::Released, Duration::ZERO, Vec::new()),
            NextState::Completed { result } => (ClaimState::Completed, Duration::ZERO, result),
        };
    }
    Ok(verdict)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn one_attempt_works_at_a_time_and_a_request_gets_only_its_own_first_result(
        events in prop::collection::vec(event(), 0..30),
        may_rerun: bool,
    ) {
        let (mut claim, mut tokens) = (Claim::not_seen(), BTreeMap::<u8, i64>::new());
        // The attempt that may be working, those that must never get a token again, and the first result.
        let (mut working, mut ended, mut first) = (None, Vec::new(), None);
        for event in events {
            let token_of = |attempt| tokens.get(&attempt).copied().unwrap_or(1);
            let result_of = |attempt| vec![request_of(attempt), attempt];
            let (attempt, step) = match event {
                Event::Claim(it) => (it, claim_by(it, may_rerun)),
                Event::Renew(it) => (it, Step::Renew { token: token_of(it), lease: None }),
                Event::Release(it) => (it, Step::Release { token: token_of(it) }),
                Event::GiveUp(it) => (it, Step::GiveUp { attempt_id: it.to_string() }),
                Event::Complete(it) => (it, Step::Complete { token: token_of(it), result: result_of(it) }),
                Event::Resolve(it, happened) => {
                    (it, Step::Resolve { attempt: id_of(it), result: happened.then(|| result_of(it)) })
                }
                Event::Silence if claim.state == ClaimState::Processing => {
                    (claim.state, claim.lease_left) = (ClaimState::Unknown, Duration::ZERO);
                    ended.extend(working);
                    continue;
                }
                Event::Silence => continue,
            };
            let before = claim.clone();
            match (event, take(&mut claim, &step)) {
                (Event::Claim(_), Ok(Verdict::Store(Write { token, .. }))) => {
                    let is_rerun = may_rerun && before.state == ClaimState::Unknown;
                    prop_assert!(first.is_none() && !ended.contains(&attempt));
                    prop_assert!(working.is_none_or(|it| it == attempt) || is_rerun);
                    prop_assert!(tokens.get(&attempt).map_or(token > before.token, |&earlier| earlier == token));
                    tokens.insert(attempt, token);
                    working = Some(attempt);
                }
                (Event::Renew(_), Ok(_)) => prop_assert_eq!(working, Some(attempt)),
                (Event::Release(_) | Event::GiveUp(_) | Event::Resolve(_, false), Ok(_)) => {
                    working = working.filter(|&it| it != attempt);
                    ended.push(attempt);
                }
                (Event::Complete(_) | Event::Resolve(..), Ok(Verdict::Store(_))) => {
                    prop_assert!(first.is_none() && claim.has_fingerprint(&[request_of(attempt)]));
                    prop_assert!(working.is_none_or(|it| request_of(it) == request_of(attempt)));
                    first = Some(result_of(attempt));
                }
                (_, Ok(Verdict::Replay(result))) => {
                    prop_assert_eq!(result[0], request_of(attempt));
                    prop_assert_eq!(Some(result), first.clone());
                }
                // Whoever may be working can always report.
                (Event::Complete(_), Err(_)) => prop_assert_ne!(working, Some(attempt)),
                _ => {}
            }
            prop_assert_eq!(first.is_some(), claim.state == ClaimState::Completed);
            prop_assert_eq!(first.is_none() && working.is_some(), claim.is_held());
        }
    }
}

#[test]
fn a_late_result_outweighs_an_operators_word_that_nothing_happened() {
    let mut claim = Claim::not_seen();
    take(&mut claim, &claim_by(0, false)).unwrap();
    claim.state = ClaimState::Unknown;
    take(&mut claim, &Step::Resolve { attempt: id_of(0), result: None }).unwrap();
    take(&mut claim, &Step::Complete { token: 7, result: b"paid".into() }).unwrap();
    assert!(matches!(take(&mut claim, &claim_by(1, false)), Ok(Verdict::Replay(result)) if result == b"paid"));
}

#[test]
fn attempts_that_give_up_neither_grow_the_record_nor_push_out_one_that_worked() {
    let mut claim = Claim::not_seen();
    take(&mut claim, &claim_by(0, true)).unwrap();
    claim.state = ClaimState::Unknown;
    take(&mut claim, &claim_by(1, true)).unwrap();
    for number in 0..3 * REMEMBERED_ATTEMPTS {
        take(&mut claim, &Step::GiveUp { attempt_id: format!("other {number}") }).unwrap();
    }
    assert_eq!(claim.record.attempts.len(), REMEMBERED_ATTEMPTS + 2);
    take(&mut claim, &Step::Complete { token: 7, result: b"paid".into() }).unwrap();
}

#[test]
fn a_late_copy_of_a_claim_does_not_shorten_a_renewed_lease() {
    let (mut claim, hour) = (Claim::not_seen(), Duration::from_hours(1));
    for step in [claim_by(0, true), Step::Renew { token: 7, lease: Some(hour) }, claim_by(0, true)] {
        take(&mut claim, &step).unwrap();
    }
    assert_eq!(claim.lease_left, hour);
}

#[test]
fn a_key_whose_tokens_cannot_rise_is_refused() {
    let mut claim = Claim { state: ClaimState::Released, token: i64::MAX - 6, ..Claim::default() };
    assert_eq!(take(&mut claim, &claim_by(0, false)).unwrap_err().reason(), Reason::InvalidRequest);
}
