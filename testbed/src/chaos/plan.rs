//! What goes wrong, and when. The seed fixes the plan; the timing of real processes it cannot.

use std::{fmt, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use crate::cluster::Fault;

/// Steps of one lane follow each other, so that no two work on the same thing. Lanes overlap.
pub type Lane = Vec<Step>;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// After the lane's last step has healed.
    pub pause: Duration,
    pub upset: Upset,
    pub length: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Upset {
    Fault(Fault),
    /// Sets a region's weight, and lets the slots move through whatever else happens.
    Rebalance(String, f64),
    /// Of the `homeward proxy` of a region.
    KillProxy(String),
    SuspendProxy(String),
}

// The topics of the lanes. The fifth is the proxies.
const PROCESSES: u64 = 0;
const LINKS: u64 = 1;
const DEPENDENCIES: u64 = 2;
const REBALANCES: u64 = 3;

/// For a run of this length: a lane each for processes, links, the provider and the consumer, rebalances, and proxies.
pub(super) fn draw(seed: u64, duration: Duration, members: &[&str], regions: &[String]) -> Vec<Lane> {
    let lane = |topic: u64| {
        let (mut rng, mut left) = (Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(8) ^ topic), duration);
        let next = || {
            let (pause, length) =
                (rng.random_range(500..if topic == REBALANCES { 14_000 } else { 7000 }), rng.random_range(300..3500));
            let (pause, length) = (Duration::from_millis(pause), Duration::from_millis(length));
            left = left.checked_sub(pause)?.saturating_sub(length);
            Some(Step { pause, length, upset: upset(topic, &mut rng, members, regions)? })
        };
        std::iter::from_fn(next).collect()
    };
    (0..5).map(lane).collect()
}

fn upset(topic: u64, rng: &mut Xoshiro256PlusPlus, members: &[&str], regions: &[String]) -> Option<Upset> {
    let (member, [a, b]) = ((*members.choose(rng)?).to_owned(), regions.sample_array(rng)?);
    let faults = match topic {
        // One lane has all that stops a process, because a backup and a promotion need the others running.
        PROCESSES if rng.random_ratio(1, 3) => vec![Fault::Promotion(a.clone()), Fault::NodeOnCopy(a)],
        PROCESSES => vec![Fault::Kill(member.clone()), Fault::Suspend(member)],
        LINKS => [Fault::Cut, Fault::Partition, Fault::Delay, Fault::DropResponses]
            .map(|fault| fault(a.clone(), b.clone()))
            .into(),
        DEPENDENCIES => vec![
            Fault::ProviderDown,
            Fault::ProviderSlow,
            Fault::ProviderErrors,
            Fault::ConsumerDown,
            Fault::ConsumerSlow,
            Fault::ConsumerLosesAnswers,
        ],
        REBALANCES => return Some(Upset::Rebalance(a, *[0.25, 0.5, 1.5, 2.0].choose(rng)?)),
        _ => return Some(if rng.random_ratio(2, 3) { Upset::KillProxy(a) } else { Upset::SuspendProxy(a) }),
    };
    faults.choose(rng).cloned().map(Upset::Fault)
}

impl fmt::Display for Upset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => fault.fmt(f),
            Self::Rebalance(region, weight) => write!(f, "rebalance {region}={weight}"),
            Self::KillProxy(region) => write!(f, "kill {region}-proxy"),
            Self::SuspendProxy(region) => write!(f, "suspend {region}-proxy"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_fixes_the_plan_and_a_minute_has_every_lane() {
        let plan =
            |seed| draw(seed, Duration::from_secs(60), &["us-router", "eu-postgres"], &["us", "eu"].map(String::from));
        assert_eq!(plan(1), plan(1));
        assert_ne!(plan(1), plan(2));
        assert!(plan(1).iter().all(|lane| lane.len() >= 3));
    }
}
