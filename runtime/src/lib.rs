//! What every server needs and none owns: listeners, TLS, identity, fair queues, telemetry, shutdown and the loop driver.

mod dial;
mod lifecycle;
mod listener;
mod load;
mod postgres_url;
mod security;
mod settings;
pub mod telemetry;
mod worker;

use std::time::SystemTime;

pub use dial::{Authorized, Credentials, client_tls};
pub use lifecycle::{Lifecycle, Stage};
pub use listener::{Caller, Http1Wait, InProgress, Listener, Page, Port, Unsent};
pub use load::{CpuWait, FairQueue, Full, Lane, Party, Share, Stalls, timeout_while_running};
pub use postgres_url::PostgresUrl;
pub use security::{Identity, PeerRole, Role, Security, TokenError};
pub use settings::{ProcessSettings, SecuritySettings, TlsSettings, parse_share};
pub use worker::{Pass, Worker, until_next_tick};

/// An error with its causes, on one line.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}

/// Whether traffic to `host`, a name or an address, stays on this machine.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// `None` if the clock is near enough.
pub fn clock_warning(whose: &str, offset: f64) -> Option<String> {
    const TOLERATED_SECONDS: f64 = 2.0;
    let (seconds, way) = (offset.abs(), if offset > 0.0 { "ahead" } else { "behind" });
    (seconds > TOLERATED_SECONDS).then(|| format!("{whose} clock is {seconds:.0} s {way}; synchronise the clocks"))
}

/// Seconds by which another clock is ahead of ours, if it showed `theirs` at some moment between `asked` and now.
/// The round trip is given the benefit of the doubt, so a slow answer is not taken for a wrong clock.
pub fn clock_offset(asked: SystemTime, theirs: SystemTime) -> f64 {
    let past = |later: SystemTime, earlier| later.duration_since(earlier).unwrap_or_default().as_secs_f64();
    past(theirs, SystemTime::now()) - past(asked, theirs)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_differs_only_by_what_the_round_trip_cannot_explain() {
        let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
        assert_eq!(clock_offset(now - hour, now - hour / 2), 0.0);
        assert_eq!(clock_offset(now - hour, now - hour * 3), -7200.0);
        assert!((3000.0..=3600.0).contains(&clock_offset(now - hour, now + hour)));
    }
}
