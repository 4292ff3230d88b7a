//! Holding callers back while this process is short of CPU.
//!
//! Refusing a call costs most of what serving it does, so refusals cannot protect a server whose CPU is the limit.
//! Instead, the connections that make most calls get a lower limit on their HTTP/2 streams, and the excess waits in
//! their clients. At other times a limit stays a step ahead of what is used, so that a surge cannot get in before its
//! delay is seen.

use std::{
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::Caller;
use crate::{
    CpuWait, Pass, Stage, Stalls, Worker,
    load::{RunDelays, Verdict},
    telemetry::observe_gauge,
};

pub(super) const MAX_STREAMS: u32 = 8192;
pub(super) const STREAMS_AT_REST: u32 = 256;
/// Of all connections together. With fewer calls at once each costs much more, because it shares no system call.
const LEAST_IN_PROGRESS: u32 = 24;
const LEAST_STREAMS: u32 = 2;

/// Among the extensions of an HTTP/1.1 request, which has no stream to limit: how long it has waited for a CPU.
#[derive(Clone, Copy)]
pub struct Http1Wait(pub Duration);

#[derive(Clone, Default)]
pub(super) struct StreamLimits(Arc<Shared>);

#[derive(Default)]
struct Shared {
    delays: Mutex<RunDelays>,
    stalls: Stalls,
    /// Those that have made a call in this round, or whose limits are not yet back at rest.
    watched: Mutex<Vec<Weak<Caller>>>,
    has_callers: Notify,
}

impl StreamLimits {
    pub(super) fn start(stage: &Stage) -> Self {
        let limits = Self(Arc::new(Shared { stalls: Stalls::start(stage), ..Shared::default() }));
        let observed = limits.clone();
        observe_gauge(
            ("homeward.held_back_connections", ""),
            "Connections whose calls wait in their client",
            move |gauge| {
                let is_held_back = |caller: &Arc<Caller>| {
                    let it = caller.activity.lock();
                    it.stream_ceiling < MAX_STREAMS && 2 * it.most_in_progress >= it.stream_ceiling
                };
                gauge.observe(
                    observed.0.watched.lock().iter().filter_map(Weak::upgrade).filter(is_held_back).count() as f64,
                    &[],
                );
            },
        );
        stage.drive(limits.clone());
        limits
    }

    /// `run_delay` is how long one of the caller's calls has waited to be run.
    pub(super) fn cpu_wait(&self, caller: &Caller, run_delay: Duration) -> Duration {
        CpuWait { run_delay, stall: self.0.stalls.recent() }.of_call_that_took(caller.activity.lock().last_duration)
    }

    pub(super) fn note(&self, caller: &Arc<Caller>, run_delay: Duration) {
        let wait = self.cpu_wait(caller, run_delay);
        let was_watched = mem::replace(&mut caller.activity.lock().is_watched, true);
        self.0.delays.lock().note(wait);
        if !was_watched {
            self.0.watched.lock().push(Arc::downgrade(caller));
            self.0.has_callers.notify_one();
        }
    }

    /// Says whether any caller is still watched.
    fn end_round(&self) -> bool {
        let verdict = self.0.delays.lock().end_round();
        let mut watched = self.0.watched.lock();
        let callers = Vec::from_iter(watched.drain(..).filter_map(|caller| caller.upgrade()));
        let calls =
            Vec::from_iter(callers.iter().map(|caller| u64::from(mem::take(&mut caller.activity.lock().calls))));
        let (all_calls, active) = (calls.iter().sum::<u64>(), calls.iter().filter(|&&calls| calls > 0).count() as u64);
        let is_among_busiest = |calls: u64| calls > 0 && 2 * calls * active >= all_calls;
        let busiest = calls.iter().filter(|&&calls| is_among_busiest(calls)).count() as u32;
        let least = LEAST_STREAMS.max(LEAST_IN_PROGRESS / busiest.max(1));
        for (caller, calls) in callers.iter().zip(calls) {
            let mut it = caller.activity.lock();
            let is_spared = verdict != Verdict::Raise && !is_among_busiest(calls);
            if !is_spared {
                it.stream_ceiling = verdict.apply(it.stream_ceiling, it.most_in_progress).clamp(least, MAX_STREAMS);
            }
            let limit = match is_spared || verdict == Verdict::Raise {
                true => STREAMS_AT_REST.max(2 * it.most_in_progress).max(it.stream_limit * 63 / 64),
                false => it.stream_limit,
            };
            let limit = limit.min(it.stream_ceiling);
            if mem::replace(&mut it.stream_limit, limit) != limit {
                caller.writer.wake();
            }
            let is_at_rest = calls == 0 && (limit, it.stream_ceiling) == (STREAMS_AT_REST, MAX_STREAMS);
            (it.most_in_progress, it.is_watched) = (it.in_progress, !is_at_rest);
            watched.extend(it.is_watched.then(|| Arc::downgrade(caller)));
        }
        !watched.is_empty()
    }
}

impl Worker for StreamLimits {
    const NAME: &str = "stream limits";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        sleep(RunDelays::ROUND).await;
        if !self.end_round() {
            self.0.has_callers.notified().await;
        }
        Ok(Pass::MoreWaiting)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[test]
    fn only_the_busy_are_held_back_and_only_while_calls_wait_to_be_run() {
        let (limits, [flooding, paying]) = (StreamLimits::default(), [(); 2].map(|()| Caller::alone(STREAMS_AT_REST)));
        let limit_of = |caller: &Caller| caller.activity.lock().stream_limit;
        let _slow_payments = Vec::from_iter((0..500).map(|_| paying.begin_call(Instant::now())));
        let limits_after = |delay_ms| {
            for _ in 0..60 {
                for (caller, calls) in [(&flooding, limit_of(&flooding).min(200)), (&paying, 2)] {
                    let calls = Vec::from_iter((0..calls).map(|_| caller.begin_call(Instant::now())));
                    calls.iter().for_each(|_| limits.note(caller, Duration::from_millis(delay_ms)));
                }
                limits.end_round();
            }
            [limit_of(&flooding), limit_of(&paying)]
        };
        assert_eq!([1, 50, 1].map(limits_after), [[400, 1004], [LEAST_IN_PROGRESS, 1004], [400, 1004]]);
    }

    #[test]
    fn a_surge_gets_twice_the_streams_in_each_round_until_its_calls_wait_to_be_run() {
        let (limits, caller) = (StreamLimits::default(), Caller::alone(STREAMS_AT_REST));
        let limits_after = [1, 1, 10, 10, 10].map(|delay_ms| {
            let limit = caller.activity.lock().stream_limit;
            let _calls = Vec::from_iter((0..limit).map(|_| caller.begin_call(Instant::now())));
            limits.note(&caller, Duration::from_millis(delay_ms));
            limits.end_round();
            caller.activity.lock().stream_limit
        });
        assert_eq!(limits_after, [512, 1024, 1024, 1024, 512]);
    }

    #[test]
    fn an_idle_connection_comes_to_rest() {
        let (limits, caller) = (StreamLimits::default(), Caller::alone(MAX_STREAMS));
        limits.note(&caller, Duration::ZERO);
        assert!((0..300).any(|_| !limits.end_round()));
        assert_eq!(caller.activity.lock().stream_limit, STREAMS_AT_REST);
    }
}
