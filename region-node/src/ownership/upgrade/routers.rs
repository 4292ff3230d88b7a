//! The routers that probe this node. No topology lists them, so this is the only way to know their releases.

use std::{collections::BTreeMap, time::Duration};

use homeward_proto::{admin::Server, levels, peer::Describe};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Four probes.
const REMEMBER_FOR: Duration = Duration::from_secs(2);
const MAX_ROUTERS: usize = 1024;

/// By address, region and release.
#[derive(Default)]
pub(crate) struct Routers(Mutex<BTreeMap<[String; 3], (Server, Instant)>>);

impl Routers {
    /// `known` is what earlier probes on the same stream have shown of its sender.
    pub(crate) fn hear(&self, probe: &Describe, (address, its_level): (&str, u32), known: &mut Option<Server>) {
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
        let router = Server { role: "router".to_owned(), address: address.to_owned(), ..router.clone() };
        let mut all = self.0.lock();
        all.retain(|_, (_, heard)| heard.elapsed() < REMEMBER_FOR);
        if all.len() < MAX_ROUTERS {
            all.insert([&router.address, &router.region, &router.release].map(Clone::clone), (router, Instant::now()));
        }
    }

    pub(super) fn recent(&self) -> Vec<Server> {
        let all = self.0.lock();
        all.values().filter(|(_, heard)| heard.elapsed() < REMEMBER_FOR).map(|(router, _)| router.clone()).collect()
    }
}
