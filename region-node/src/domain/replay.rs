//! A replay batch's states, and when it stops by itself.
//!
//! ```text
//! proposed -> sampling -> running -> done | failed        sampling | running <-> paused
//! proposed -> rejected                                    unfinished -> cancelled | expired
//! ```

use std::time::{SystemTime, UNIX_EPOCH};

use homeward_proto::{
    Reason, Refusal,
    admin::{ChangeReplayRequest, Replay, ReplayAction, ReplayPlan, ReplayResult, ReplayState, ReplayStep},
    counted, levels,
    peer::LetterReplayed,
};

const MAX_HISTORY: usize = 100;

pub(crate) fn expire_time(replay: &Replay) -> SystemTime {
    replay.plan.as_ref().and_then(|plan| plan.expire_time?.try_into().ok()).unwrap_or(UNIX_EPOCH)
}

/// A batch at one moment.
pub(crate) struct Batch<'a> {
    pub(crate) replay: &'a mut Replay,
    pub(crate) now: SystemTime,
    /// The cluster's. At the first, a batch has only what release 1 knows.
    pub(crate) level: u32,
    /// Whether a node is running it, and so may have messages in flight.
    pub(crate) is_leased: bool,
    pub(crate) default_rate: f64,
}

impl Batch<'_> {
    /// What follows from the time alone.
    pub(crate) fn catch_up(&mut self) {
        if !self.is_leased {
            self.stop_if_asked();
        }
        if !self.replay.has_ended() && self.now >= expire_time(self.replay) {
            self.enter(ReplayState::Expired, "", "it reached its expiry".to_owned());
        }
    }

    /// Says whether that changed anything. Asking again for what is already so does not, so a request can be repeated.
    pub(crate) fn obey(&mut self, actor: &str, request: &ChangeReplayRequest) -> Result<bool, Refusal> {
        use ReplayAction::{Approve, Cancel, Pause, Reject, Resume, SetRate};
        use ReplayState::{Cancelled, Paused, Proposed, Rejected, Running, Sampling};
        let replay = &mut *self.replay;
        let (stopping, rate) =
            (replay.stopping.as_ref().map(ReplayStep::state), replay.plan.as_ref().map_or(0, |plan| plan.rate));
        let (state, what) = match (request.action(), stopping.unwrap_or(replay.state())) {
            (Approve, Proposed) if actor.trim().to_lowercase() == replay.author.trim().to_lowercase() => {
                return Err(Refusal::new(
                    Reason::PermissionDenied,
                    "someone other than its author must approve a replay",
                ));
            }
            (Approve, Proposed) => {
                actor.clone_into(&mut replay.approver);
                (Sampling, "approved".to_owned())
            }
            (Approve, _) if replay.approver == actor => return Ok(false),
            (Reject, Proposed) => (Rejected, "rejected".to_owned()),
            (Pause, Sampling | Running) => (Paused, "paused".to_owned()),
            (Resume, Paused) if stopping.is_some() => return Ok(replay.stopping.take().is_some()),
            (Resume, Paused) if replay.finished() >= replay.selected => {
                (ending(replay, self.level).0, format!("{}; ended", ending(replay, self.level).1))
            }
            (Resume, Paused) if replay.sample_passed => (Running, "resumed".to_owned()),
            (Resume, Paused) => {
                replay.sampled = 0;
                (Sampling, "resumed".to_owned())
            }
            (Pause, Paused) | (Resume, Sampling | Running) | (Cancel, Cancelled) | (Reject, Rejected) => {
                return Ok(false);
            }
            (Cancel, _) if !replay.has_ended() => (Cancelled, "cancelled".to_owned()),
            (SetRate, _) if !replay.has_ended() && request.rate == rate => return Ok(false),
            (SetRate, _) if !replay.has_ended() && request.rate == 0 && self.default_rate > rate.into() => {
                let why = format!(
                    "of 0 means the default, which at {:.0} a second would be faster; pause the batch, or name that rate",
                    self.default_rate
                );
                return Err(Refusal::invalid("rate", why));
            }
            (SetRate, _) if !replay.has_ended() => {
                replay.plan.get_or_insert_default().rate = request.rate;
                let rate = if request.rate == 0 { "the default".to_owned() } else { request.rate.to_string() };
                (replay.state(), format!("rate set to {rate}"))
            }
            (_, state) => {
                return Err(Refusal::conflict(format!("nothing was changed: the replay is {}", state.name())));
            }
        };
        let why = if request.reason.is_empty() { String::new() } else { format!(": {}", request.reason) };
        let note = format!("{what} by {actor}{why}");
        // So that its counts are final once it says that it has stopped.
        if matches!(state, Paused | Cancelled) && replay.is_active() && self.is_leased && self.level > levels::FIRST {
            replay.stopping =
                Some(ReplayStep { time: Some(self.now.into()), actor: actor.to_owned(), state: state.into(), note });
        } else {
            self.enter(state, actor, note);
        }
        Ok(true)
    }

    /// Counts the results of a step, after which nothing is in flight. `is_exhausted` means that no message was left for
    /// the stage that it is in.
    pub(crate) fn absorb(&mut self, results: &[ReplayResult], alarm: Option<String>, is_exhausted: bool) {
        let replay = &mut *self.replay;
        let count = |wanted: &[ReplayResult]| results.iter().filter(|result| wanted.contains(result)).count() as u32;
        let (failed, skipped) =
            (count(&[ReplayResult::Failed, ReplayResult::FailedRehearsal]), count(&[ReplayResult::Skipped]));
        replay.replayed += count(&[ReplayResult::Replayed]);
        replay.duplicates += count(&[ReplayResult::Duplicate]);
        replay.failed += failed;
        replay.skipped += skipped;
        if !replay.sample_passed {
            replay.sampled += results.len() as u32 - skipped;
        }
        self.stop_if_asked();
        let replay = &mut *self.replay;
        let sample_size = replay.plan.as_ref().map_or(0, |plan| plan.sample_size);
        let (state, why) = match (replay.state(), alarm) {
            (ReplayState::Sampling | ReplayState::Running, _) if replay.finished() >= replay.selected => {
                ending(replay, self.level)
            }
            (ReplayState::Sampling, _) if failed > 0 => {
                (ReplayState::Paused, "a message of the sample failed".to_owned())
            }
            (ReplayState::Sampling | ReplayState::Running, Some(alarm)) => (ReplayState::Paused, alarm),
            (ReplayState::Sampling, None) if is_exhausted || replay.sampled >= sample_size => {
                replay.sample_passed = true;
                let why = match replay.sampled {
                    0 => "nothing was left for a new sample; what passed an earlier one is sent".to_owned(),
                    sampled => format!("the sample of {sampled} passed"),
                };
                (ReplayState::Running, why)
            }
            _ => return,
        };
        self.enter(state, "", why);
    }

    fn stop_if_asked(&mut self) {
        if let Some(step) = self.replay.stopping.take() {
            self.enter(step.state(), &step.actor, step.note);
        }
    }

    fn enter(&mut self, state: ReplayState, actor: &str, note: String) {
        let replay = &mut *self.replay;
        if state != replay.state() {
            replay.set_state(state);
            replay.stop_reason = if replay.is_active() { String::new() } else { note.clone() };
            replay.waiting_for.clear();
            replay.stopping = None;
        }
        replay.history.push(ReplayStep {
            time: Some(self.now.into()),
            actor: actor.to_owned(),
            state: state.into(),
            note,
        });
        replay.history.drain(..replay.history.len().saturating_sub(MAX_HISTORY));
    }
}

/// For a batch in which every message has a result.
fn ending(replay: &Replay, level: u32) -> (ReplayState, String) {
    match (replay.failed, replay.replayed + replay.duplicates) {
        (0, 0) => (ReplayState::Done, "nothing was sent, because its dead letters were closed meanwhile".to_owned()),
        (0, _) => (ReplayState::Done, "every message has a result".to_owned()),
        (failed, got_through) => (
            if got_through == 0 && level > levels::FIRST { ReplayState::Failed } else { ReplayState::Done },
            format!(
                "{failed} of {} failed again; what failed is still a dead letter",
                counted(replay.selected, "message")
            ),
        ),
    }
}

/// The results of the present run of `batch_size` messages, or of the whole batch if that is smaller.
#[derive(Default)]
pub(crate) struct Round {
    sent: u32,
    failed: u32,
    duplicates: u32,
    latency_ms: u64,
}

impl Round {
    /// Says why the batch must pause, as soon as that is certain of this round.
    pub(crate) fn add(&mut self, plan: &ReplayPlan, selected: u32, outcome: &LetterReplayed) -> Option<String> {
        let size = plan.batch_size.min(selected);
        match outcome.result() {
            ReplayResult::Pending => return Some(outcome.detail.clone()),
            ReplayResult::Skipped => return None,
            _ if self.sent >= size => *self = Self::default(),
            _ => {}
        }
        self.sent += 1;
        self.failed += u32::from(outcome.result() == ReplayResult::Failed);
        self.duplicates += u32::from(outcome.result() == ReplayResult::Duplicate);
        self.latency_ms += u64::from(outcome.latency_ms);
        let is_over = |count: u32, percent: u32| count * 100 > percent * size;
        // One slow answer is no trend.
        let mean_ms = self.latency_ms / u64::from(self.sent.max(size.min(5)));
        if is_over(self.failed, plan.max_failure_percent()) {
            Some(format!("{} of the last {} messages failed again", self.failed, self.sent))
        } else if is_over(self.duplicates, plan.max_duplicate_percent()) {
            Some(format!("{} of the last {} messages were duplicates", self.duplicates, self.sent))
        } else {
            (mean_ms > plan.max_latency_ms.into()).then(|| format!("the consumer's mean latency reached {mean_ms} ms"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn plan() -> ReplayPlan {
        ReplayPlan {
            batch_size: 10,
            sample_size: 2,
            max_failure_percent: Some(10),
            max_duplicate_percent: Some(50),
            max_latency_ms: 100,
            expire_time: Some((UNIX_EPOCH + Duration::from_secs(30)).into()),
            ..ReplayPlan::default()
        }
    }

    #[test]
    fn a_round_raises_each_alarm_only_past_its_threshold() {
        let first_alarm_of = |selected, outcomes: &[(ReplayResult, u32)]| {
            let (mut round, mut outcomes) = (Round::default(), outcomes.iter().cycle().take(100));
            outcomes.position(|&(result, latency_ms)| {
                round
                    .add(&plan(), selected, &LetterReplayed { result: result.into(), latency_ms, ..Default::default() })
                    .is_some()
            })
        };
        let first_alarm = |outcomes: &[_]| first_alarm_of(100, outcomes);
        assert_eq!(first_alarm_of(6, &[(ReplayResult::Failed, 0)]), Some(0));
        let good = (ReplayResult::Replayed, 100);
        assert_eq!(first_alarm(&[&[(ReplayResult::Failed, 0)], &[good; 9][..]].concat()), None);
        assert_eq!(first_alarm(&[(ReplayResult::Failed, 0), good]), Some(2));
        assert_eq!(first_alarm(&[(ReplayResult::Duplicate, 0), good]), None);
        assert_eq!(first_alarm(&[(ReplayResult::Duplicate, 0)]), Some(5));
        assert_eq!(first_alarm(&[(ReplayResult::Replayed, 101)]), Some(4));
    }

    fn batch(replay: &mut Replay, second: u64, is_leased: bool) -> Batch<'_> {
        Batch {
            replay,
            now: UNIX_EPOCH + Duration::from_secs(second),
            level: levels::NEWEST,
            is_leased,
            default_rate: 20.0,
        }
    }

    fn in_state(state: ReplayState) -> Replay {
        Replay { state: state.into(), plan: Some(plan()), author: "ann".into(), selected: 8, ..Replay::default() }
    }

    fn request(action: ReplayAction, rate: u32) -> ChangeReplayRequest {
        ChangeReplayRequest { action: action.into(), rate, ..Default::default() }
    }

    #[test]
    fn an_end_says_what_failed() {
        for (failed, state) in [(8, ReplayState::Failed), (3, ReplayState::Done)] {
            let results = [vec![ReplayResult::Failed; failed], vec![ReplayResult::Replayed; 8 - failed]].concat();
            let (mut running, mut paused) = (in_state(ReplayState::Sampling), in_state(ReplayState::Paused));
            batch(&mut running, 0, true).absorb(&results, None, false);
            batch(&mut paused, 0, false).absorb(&results, None, false);
            batch(&mut paused, 0, false).obey("bob", &request(ReplayAction::Resume, 0)).unwrap();
            for ended in [running, paused] {
                assert!(
                    ended.state() == state && ended.stop_reason.starts_with(&format!("{failed} of 8")),
                    "{ended:?}"
                );
            }
        }
    }

    #[test]
    fn an_end_says_if_nothing_was_sent() {
        let mut replay = in_state(ReplayState::Sampling);
        batch(&mut replay, 0, true).absorb(&[ReplayResult::Skipped; 8], None, false);
        assert!(replay.has_ended() && replay.stop_reason.starts_with("nothing was sent"));
    }

    #[test]
    fn a_rate_of_zero_never_speeds_a_batch_up() {
        let mut replay = in_state(ReplayState::Running);
        let mut set = |rate| batch(&mut replay, 0, true).obey("bob", &request(ReplayAction::SetRate, rate)).ok();
        assert_eq!([5, 5, 0, 50, 0].map(&mut set), [Some(true), Some(false), None, Some(true), Some(true)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_runs_unapproved_or_unsampled_and_a_stop_is_final(
            steps in prop::collection::vec((0..11i32, prop::sample::select(vec!["ann", "ANN ", "bob"])), 0..40),
        ) {
            let (mut replay, mut is_sending) = (in_state(ReplayState::Proposed), false);
            for (second, (step, actor)) in (0..).zip(steps) {
                let before = replay.clone();
                let mut batch = batch(&mut replay, second, is_sending);
                batch.catch_up();
                match step {
                    7..=9 if is_sending => {
                        batch.absorb(&[if step == 9 { ReplayResult::Failed } else { ReplayResult::Replayed }], None, false);
                        is_sending = replay.is_active();
                    }
                    7..=10 => is_sending |= replay.is_active(),
                    action => drop(batch.obey(actor, &ChangeReplayRequest { action, rate: 1, ..Default::default() })),
                }
                prop_assert!(!replay.is_active() || (replay.approver == "bob" && second < 30));
                prop_assert!(replay.state() != ReplayState::Running || replay.sampled >= 2);
                prop_assert!(!before.has_ended() || replay.state == before.state);
                prop_assert!(!replay.has_ended() || !replay.stop_reason.is_empty());
                let has_stopped = matches!(before.state(), ReplayState::Paused | ReplayState::Cancelled);
                prop_assert!(!has_stopped || replay.finished() == before.finished());
            }
        }
    }
}
