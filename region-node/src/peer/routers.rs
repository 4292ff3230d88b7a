//! The routers that probe this node. No topology lists them, so this is the only way to know their health and releases.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use homeward_proto::{
    admin::{RouterStatus, Server},
    levels,
    peer::Describe,
};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Four probes.
const SILENT_AFTER: Duration = Duration::from_secs(2);
/// A silent router has probably been replaced if its region has another. Otherwise its region still lacks one.
const REMEMBER_REPLACED_FOR: Duration = Duration::from_mins(10);
const REMEMBER_LAST_FOR: Duration = Duration::from_hours(24);
const MAX_ROUTERS: usize = 1024;

/// By region and address.
#[derive(Default)]
pub(crate) struct Routers(Mutex<BTreeMap<[String; 2], LastProbe>>);

struct LastProbe {
    router: Server,
    time: Instant,
    is_stopping: bool,
}

impl LastProbe {
    fn is_recent(&self) -> bool {
        self.time.elapsed() < SILENT_AFTER
    }
}

impl Routers {
    /// `known` is what earlier probes on the same stream have shown of its sender.
    pub(crate) fn hear(&self, probe: &Describe, (from, its_level): (IpAddr, u32), known: &mut Option<Server>) {
        // Release 1 gives only one sign, and only in its first probes: a router's testimony names no witness.
        if let Some(testimony) = probe.testimony.as_ref().filter(|_| levels::of_wire(its_level) == levels::FIRST) {
            let (release, level) = (levels::RELEASE_1.to_owned(), levels::FIRST);
            *known = testimony.witness.is_empty().then(|| Server {
                release,
                newest_level: level,
                level,
                ..Server::default()
            });
        }
        let Some(router) = probe.router.as_ref().or(known.as_ref()) else { return };
        let address = match u16::try_from(probe.router_port) {
            Ok(port @ 1..) => SocketAddr::new(from, port).to_string(),
            _ => from.to_string(),
        };
        let (name, mut all) = ([router.region.clone(), address.clone()], self.0.lock());
        if all.len() >= MAX_ROUTERS {
            all.retain(|_, last| last.is_recent());
        }
        if all.len() < MAX_ROUTERS {
            let router = Server { role: "router".to_owned(), address, ..router.clone() };
            all.insert(name, LastProbe { router, time: Instant::now(), is_stopping: probe.router_is_stopping });
        }
    }

    /// Those that are running.
    pub(crate) fn recent(&self) -> Vec<Server> {
        let all = self.0.lock();
        all.values().filter(|last| last.is_recent() && !last.is_stopping).map(|last| last.router.clone()).collect()
    }

    pub(crate) fn statuses(&self) -> Vec<RouterStatus> {
        let served: BTreeSet<_> = self.recent().into_iter().map(|router| router.region).collect();
        let remember_for = |router: &Server| match () {
            // Release 1 does not say that it is stopping, so each upgrade would leave a false alarm.
            () if router.newest_level == levels::FIRST => SILENT_AFTER,
            () if served.contains(&router.region) => REMEMBER_REPLACED_FOR,
            () => REMEMBER_LAST_FOR,
        };
        let status = |last: &LastProbe| RouterStatus {
            region: last.router.region.clone(),
            address: last.router.address.clone(),
            release: last.router.release.clone(),
            silent_seconds: if last.is_recent() { 0 } else { last.time.elapsed().as_secs() as u32 },
            stopped: last.is_stopping,
        };
        let mut all = self.0.lock();
        all.retain(|_, last| last.time.elapsed() < remember_for(&last.router));
        all.values().map(status).collect()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_router_that_is_gone_is_shown_until_it_has_long_been_replaced() {
        let routers = Routers::default();
        let hear = |router_port, router_is_stopping| {
            let router = Some(Server { region: "us".into(), newest_level: levels::NEWEST, ..Server::default() });
            let probe = Describe { router, router_port, router_is_stopping, ..Describe::default() };
            routers.hear(&probe, ([10, 0, 0, 1].into(), levels::NEWEST), &mut None);
        };
        let shown = || {
            Vec::from_iter(
                routers.statuses().iter().map(|it| format!("{} {} {}", it.address, it.silent_seconds, it.stopped)),
            )
        };
        hear(1, false);
        hear(2, false);
        assert_eq!(shown(), ["10.0.0.1:1 0 false", "10.0.0.1:2 0 false"]);
        hear(2, true);
        advance(Duration::from_hours(1)).await;
        assert_eq!(shown(), ["10.0.0.1:1 3600 false", "10.0.0.1:2 3600 true"]);
        assert_eq!(routers.recent(), []);
        hear(3, false);
        assert_eq!(shown(), ["10.0.0.1:3 0 false"]);
    }
}
