//! What only a node can measure.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime},
};

use homeward_proto::admin::{Backlog, ErrorClass, ReplayState};
use homeward_runtime::telemetry::{counter, meter, observe_gauge, seconds_histogram};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge, Histogram},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{ownership::membership::Membership, store::Database};

pub(crate) struct Metrics {
    pub(crate) key_conflicts: Counter<u64>,
    pub(crate) batch_size: Histogram<u64>,
    pub(crate) move_pause: Histogram<f64>,
    pub(crate) slots_moved: Counter<u64>,
    pub(crate) recoveries: Counter<u64>,
    pub(crate) duplicate_references: Counter<u64>,
    pub(crate) stuck_commands: Gauge<u64>,
    pub(crate) unknown_outcomes: Gauge<u64>,
    pub(crate) oldest_unknown: Gauge<f64>,
    pub(crate) unknown_claims: Gauge<u64>,
    pub(crate) provider_duration: Histogram<f64>,
    pub(crate) provider_rate_limits: Counter<u64>,
    pub(crate) provider_account_errors: Counter<u64>,
    pub(crate) provider_events_lag: Gauge<f64>,
    pub(crate) hold_warnings: Counter<u64>,
    pub(crate) late_refund_failures: Counter<u64>,
    pub(crate) disputes: Counter<u64>,
    pub(crate) comparisons: Counter<u64>,
    pub(crate) message_latency: Histogram<f64>,
    pub(crate) downstream_duration: Histogram<f64>,
    pub(crate) receive_count: Histogram<u64>,
    pub(crate) visibility_timeouts: Counter<u64>,
    pub(crate) queue_duplicates: Counter<u64>,
    pub(crate) business_duplicates: Counter<u64>,
    pub(crate) replayed_messages: Counter<u64>,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    key_conflicts: counter("homeward.key_conflicts", "Commands that found their key already recorded"),
    batch_size: meter()
        .u64_histogram("homeward.batch_size")
        .with_description("Commands in one commit")
        .with_boundaries((0..=8).map(|power| f64::from(1 << power)).collect())
        .build(),
    move_pause: seconds_histogram("homeward.move_pause", "How long a move closed its slots to writes"),
    slots_moved: counter("homeward.slots_moved", "Slots handed over to another region"),
    recoveries: counter("homeward.recoveries", "Commands taken up again after their lease or rest had ended"),
    duplicate_references: counter(
        "homeward.duplicate_references",
        "Orders refused because another has their reference",
    ),
    stuck_commands: meter()
        .u64_gauge("homeward.stuck_commands")
        .with_description("Commands processing for over a minute")
        .build(),
    unknown_outcomes: meter()
        .u64_gauge("homeward.unknown_outcomes")
        .with_description("Commands whose outcome is unknown")
        .build(),
    oldest_unknown: meter()
        .f64_gauge("homeward.oldest_unknown_outcome")
        .with_description("The age of the oldest one")
        .with_unit("s")
        .build(),
    unknown_claims: meter()
        .u64_gauge("homeward.unknown_claims")
        .with_description("Claims that wait for an operator")
        .build(),
    provider_duration: seconds_histogram("homeward.provider.duration", "Calls to the payment provider"),
    provider_rate_limits: counter("homeward.provider.rate_limits", "Calls that the provider answered with 429"),
    provider_account_errors: counter(
        "homeward.provider.account_errors",
        "Calls that the provider refused for a fault of the account's or of Homeward's",
    ),
    provider_events_lag: meter()
        .f64_gauge("homeward.provider.events_lag")
        .with_description("How far behind this region is in following the provider's events")
        .with_unit("s")
        .build(),
    hold_warnings: counter("homeward.hold_warnings", "Holds that came near their end without being captured"),
    late_refund_failures: counter("homeward.late_refund_failures", "Refunds that failed after they had been accepted"),
    disputes: counter("homeward.dispute_changes", "Disputes that were opened or changed their state"),
    comparisons: counter("homeward.scheduled_reconciliations", "Scheduled reports that ran to their end"),
    message_latency: seconds_histogram(
        "homeward.message.latency",
        "From an event's commit to its delivery, or a command's sending to its outcome",
    ),
    downstream_duration: seconds_histogram("homeward.downstream.duration", "How long a subscription took to answer"),
    receive_count: meter()
        .u64_histogram("homeward.queue_receives")
        .with_description("How often each command had been received")
        .with_boundaries(vec![1.0, 2.0, 3.0, 5.0, 10.0, 100.0])
        .build(),
    visibility_timeouts: counter("homeward.visibility_timeouts", "Commands that the queue handed out again"),
    queue_duplicates: counter("homeward.queue_duplicates", "Commands whose message had come before"),
    business_duplicates: counter(
        "homeward.business_duplicates",
        "Commands in a new message whose key was already used",
    ),
    replayed_messages: {
        let counter = meter()
            .u64_counter("homeward.replayed_messages")
            .with_description("Dead letters sent again, by result")
            .build();
        ["replayed", "failed"].into_iter().for_each(|result| counter.add(0, &[KeyValue::new("result", result)]));
        counter
    },
});

/// When to count a queue for its gauges again, after a count that began at `start`. A count reads every row that a long
/// snapshot keeps, so a slow one is repeated seldom.
pub(crate) fn next_count(start: Instant) -> Instant {
    Instant::now() + Duration::from_secs(5).max(start.elapsed() * 20)
}

/// The region's last count. Gauges read it when they are asked, so that a removed subscription's series end.
pub(crate) static DEPTHS: Mutex<Depths> =
    Mutex::new(Depths { outbox: Vec::new(), letters: Vec::new(), replays: Vec::new() });

pub(crate) struct Depths {
    pub(crate) outbox: Vec<(String, Backlog)>,
    /// How many, and the oldest one's seconds.
    pub(crate) letters: Vec<(ErrorClass, u64, f64)>,
    pub(crate) replays: Vec<(ReplayState, u64)>,
}

impl Depths {
    fn by_subscription(&self, value: fn(&Backlog) -> u64) -> Vec<(KeyValue, f64)> {
        self.outbox
            .iter()
            .map(|(name, backlog)| (KeyValue::new("subscription", name.clone()), value(backlog) as f64))
            .collect()
    }

    fn by_class(&self, value: fn(u64, f64) -> f64) -> Vec<(KeyValue, f64)> {
        let sample = |class: ErrorClass| {
            let found = self.letters.iter().find(|each| each.0 == class);
            (
                KeyValue::new("class", class.name().to_lowercase()),
                found.map_or(0.0, |&(_, count, oldest)| value(count, oldest)),
            )
        };
        [ErrorClass::Transient, ErrorClass::Poison, ErrorClass::Business, ErrorClass::Expired].map(sample).into()
    }

    fn by_state(&self) -> Vec<(KeyValue, f64)> {
        let sample = |state: ReplayState| {
            (
                KeyValue::new("state", state.name().to_lowercase()),
                self.replays.iter().find(|each| each.0 == state).map_or(0.0, |each| each.1 as f64),
            )
        };
        [ReplayState::Proposed, ReplayState::Sampling, ReplayState::Running, ReplayState::Paused].map(sample).into()
    }
}

fn observe_depth(
    name: &'static str,
    unit: &'static str,
    description: &'static str,
    samples: fn(&Depths) -> Vec<(KeyValue, f64)>,
) {
    observe_gauge((name, unit), description, move |gauge| {
        samples(&DEPTHS.lock()).into_iter().for_each(|(label, value)| gauge.observe(value, &[label]))
    });
}

/// Call once telemetry has started.
pub(crate) fn start(database: Database, membership: Arc<Membership>) {
    LazyLock::force(&METRICS);
    observe_depth("homeward.outbox_depth", "", "Events on their way", |all| all.by_subscription(|each| each.waiting));
    observe_depth("homeward.outbox_held", "", "Events that are dead, or behind an earlier one", |all| {
        all.by_subscription(|each| each.held)
    });
    observe_depth("homeward.outbox_oldest", "s", "The age of the oldest event on its way", |all| {
        all.by_subscription(|each| each.oldest_seconds.into())
    });
    observe_depth(
        "homeward.subscription_outage",
        "s",
        "How long it has failed as a whole; zero if it does not",
        |all| {
            all.by_subscription(|each| {
                let start = each.outage_time.and_then(|time| SystemTime::try_from(time).ok());
                start.map_or(0, |start| start.elapsed().unwrap_or_default().as_secs().max(1))
            })
        },
    );
    observe_depth("homeward.dead_letters", "", "Open dead letters", |all| all.by_class(|count, _| count as f64));
    observe_depth("homeward.oldest_dead_letter", "s", "How long the oldest has been dead", |all| {
        all.by_class(|_, oldest| oldest)
    });
    observe_depth("homeward.replay_batches", "", "Replay batches that have not ended", Depths::by_state);
    meter()
        .u64_observable_gauge("homeward.pool_connections")
        .with_description("Database connections that are busy, idle or waited for, and each pool's limit")
        .with_callback(move |gauge| {
            for (pool, status) in database.pools() {
                let busy = status.size.saturating_sub(status.available);
                let states = [
                    ("busy", busy),
                    ("idle", status.available),
                    ("waiting", status.waiting),
                    ("limit", status.max_size),
                ];
                for (state, count) in states {
                    gauge.observe(count as u64, &[KeyValue::new("pool", pool), KeyValue::new("state", state)]);
                }
            }
        })
        .build();
    let observe = |name, description, value: fn(&Membership) -> Option<f64>| {
        let membership = membership.clone();
        observe_gauge(name, description, move |gauge| {
            value(&membership).into_iter().for_each(|value| gauge.observe(value, &[]))
        });
    };
    observe(("homeward.went_back", ""), "1 while the database lacks commits, or may", |node| {
        Some(node.went_back().into())
    });
    observe(("homeward.writes_failing", ""), "1 while the database answers, but orders cannot be written", |node| {
        Some(node.write_problem().is_some().into())
    });
    // These are absent while the database is down.
    observe(("homeward.slots_owned", ""), "Slots whose home is this node's region", |node| {
        node.slots_owned().map(|slots| slots as f64)
    });
    observe(("homeward.slots_to_move", ""), "Those of them that are wanted elsewhere", |node| {
        node.unwanted_slots().map(|slots| slots as f64)
    });
    observe(("homeward.moves_paused", ""), "1 while an operator has paused all moves", |node| {
        node.topology().map(|topology| topology.moves_paused.into())
    });
    observe(("homeward.commits_synchronous", ""), "1 while commits wait for a standby", |node| {
        node.of_server(|server| server.protection.synchronous.into())
    });
    observe(("homeward.standbys", ""), "Standbys that are connected", |node| {
        node.of_server(|server| server.protection.standbys.into())
    });
    observe(("homeward.database_fsync", ""), "1 while the database has fsync on", |node| {
        node.of_server(|server| server.setup.fsync.into())
    });
    observe(("homeward.database_clock_offset", "s"), "How far the database's clock is ahead of this node's", |node| {
        node.of_server(|server| server.clock_offset)
    });
}
