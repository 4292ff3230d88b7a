//! The members of a local cluster, and the port of each.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::{Context, ensure};
use tokio::net::TcpSocket;

pub const REGIONS: [&str; 3] = ["us", "eu", "ap"];
/// Runs beside the others, empty and outside the cluster, until it is added.
pub const SPARE_REGION: &str = "sa";
const ALL_REGIONS: [&str; 4] = [REGIONS[0], REGIONS[1], REGIONS[2], SPARE_REGION];
pub const MAX_NODES: usize = 4;
/// A cluster keeps to this many ports from its base.
pub const PORT_SPAN: u16 = 100;

// Each region has a block of ports. Four blocks fit, and the span's last 20 ports are for what belongs to no block.
const BLOCK: usize = 20;
const ROUTER: usize = 0;
const NODES: usize = 1;
const PEERS: usize = 5;
const POSTGRES: usize = 9;
/// The router's, then each node's.
const METRICS: usize = 10;
const WAN_PROXIES: usize = 15;
const REPLICATION_PROXY: usize = 19;
/// From the base, above the blocks.
const STANDBYS: u16 = 81;
const CONSOLE: u16 = 90;
const SIMULATOR: u16 = 91;
const CONSUMER: u16 = 92;
const CONTROL: u16 = 93;
/// Its Postgres, its node, and that node's peer port.
const COPY: [u16; 3] = [94, 95, 96];
/// A region has one in each of the other two, each with a spare node.
const STANDBYS_PER_REGION: usize = REGIONS.len() - 1;

/// One process of the cluster, by its region and, for a node, its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Router(&'static str),
    Node(&'static str, usize),
    Postgres(&'static str),
    /// It keeps this name after a promotion.
    Standby(&'static str, usize),
}

impl Member {
    pub fn region(self) -> &'static str {
        let (Self::Router(region) | Self::Node(region, _) | Self::Postgres(region) | Self::Standby(region, _)) = self;
        region
    }

    pub fn is_postgres(self) -> bool {
        matches!(self, Self::Postgres(_) | Self::Standby(..))
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Router(region) => write!(f, "{region}-router"),
            Self::Node(region, index) => write!(f, "{region}-node-{index}"),
            Self::Postgres(region) => write!(f, "{region}-postgres"),
            Self::Standby(region, index) => write!(f, "{region}-standby-{index}"),
        }
    }
}

/// Of a [`DatabaseCopy`](super::DatabaseCopy), and of a node on it.
pub struct CopyAddresses {
    pub postgres: SocketAddr,
    pub node: SocketAddr,
    pub peer: SocketAddr,
}

/// Its methods panic on a region that is neither one of [`REGIONS`] nor the spare one.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    port_base: u16,
    nodes: usize,
    has_spare_region: bool,
    has_standbys: bool,
}

impl Layout {
    pub fn new(port_base: u16, nodes: usize, has_spare_region: bool) -> anyhow::Result<Self> {
        let highest_base = u16::MAX - (PORT_SPAN - 1);
        ensure!((1024..=highest_base).contains(&port_base), "the port base must be from 1024 to {highest_base}");
        ensure!((1..=MAX_NODES).contains(&nodes), "a region must have 1 to {MAX_NODES} nodes");
        Ok(Self { port_base, nodes, has_spare_region, has_standbys: false })
    }

    pub fn with_standbys(self) -> anyhow::Result<Self> {
        let most = MAX_NODES - STANDBYS_PER_REGION;
        ensure!(self.nodes <= most, "with standbys, a region has at most {most} nodes beside its spares");
        Ok(Self { has_standbys: true, ..self })
    }

    /// The spare region has none.
    pub fn standbys(self, region: &'static str) -> impl Iterator<Item = Member> {
        (0..self.standby_count(region)).map(move |index| Member::Standby(region, index))
    }

    /// Every Postgres server of a region, the first primary first.
    pub fn databases(self, region: &'static str) -> impl Iterator<Item = Member> {
        [Member::Postgres(region)].into_iter().chain(self.standbys(region))
    }

    /// The region in which a member runs. A standby and its spare node serve one region from another.
    pub fn site_of(self, member: Member) -> &'static str {
        let away = match member {
            Member::Standby(_, index) => Some(index),
            Member::Node(_, index) => index.checked_sub(self.nodes),
            Member::Router(_) | Member::Postgres(_) => None,
        };
        away.and_then(|index| REGIONS.into_iter().filter(|&other| other != member.region()).nth(index))
            .unwrap_or(member.region())
    }

    fn standby_count(self, region: &str) -> usize {
        if self.has_standbys && region != SPARE_REGION { STANDBYS_PER_REGION } else { 0 }
    }

    /// Every region that runs.
    pub fn regions(self) -> impl Iterator<Item = &'static str> {
        REGIONS.into_iter().chain(self.has_spare_region.then_some(SPARE_REGION))
    }

    pub fn members(self) -> impl Iterator<Item = Member> {
        self.servers().chain(self.regions().flat_map(move |region| self.databases(region)))
    }

    /// Every router and node.
    pub fn servers(self) -> impl Iterator<Item = Member> {
        self.regions().map(Member::Router).chain(self.regions().flat_map(move |region| self.nodes(region)))
    }

    pub fn nodes(self, region: &'static str) -> impl Iterator<Item = Member> {
        (0..self.nodes + self.standby_count(region)).map(move |index| Member::Node(region, index))
    }

    /// Where a server takes callers, or Postgres its clients.
    pub fn address(self, member: Member) -> SocketAddr {
        let offset = match member {
            Member::Router(_) => ROUTER,
            Member::Node(_, index) => NODES + index,
            Member::Postgres(_) => POSTGRES,
            Member::Standby(region, index) => {
                return (
                    Ipv4Addr::LOCALHOST,
                    self.port_base + STANDBYS + (block_of(region) * STANDBYS_PER_REGION + index) as u16,
                )
                    .into();
            }
        };
        self.at(member.region(), offset)
    }

    pub fn console_address(self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port_base + CONSOLE).into()
    }

    pub fn copy_addresses(self) -> CopyAddresses {
        let [postgres, node, peer] = COPY.map(|offset| (Ipv4Addr::LOCALHOST, self.port_base + offset).into());
        CopyAddresses { postgres, node, peer }
    }

    pub(super) fn simulator_address(self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port_base + SIMULATOR).into()
    }

    pub(super) fn consumer_address(self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port_base + CONSUMER).into()
    }

    pub fn metrics_address(self, server: Member) -> SocketAddr {
        self.at(server.region(), METRICS + if let Member::Node(_, index) = server { 1 + index } else { 0 })
    }

    /// Where each of a region's nodes takes routers and other nodes.
    pub fn peer_addresses(self, region: &str) -> Vec<SocketAddr> {
        (0..self.nodes + self.standby_count(region)).map(|index| self.at(region, PEERS + index)).collect()
    }

    /// The proxy through which one site reaches a node. Each site has a loopback address of its own for these.
    pub(super) fn wan_address(self, from: &str, region: &str, index: usize) -> SocketAddr {
        (Ipv4Addr::new(127, 0, 0, 2 + block_of(from) as u8), self.at(region, WAN_PROXIES + index).port()).into()
    }

    /// The proxy through which a region's standbys reach whichever server is its primary.
    pub(super) fn replication_address(self, region: &str) -> SocketAddr {
        self.at(region, REPLICATION_PROXY)
    }

    pub(super) fn control_address(self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port_base + CONTROL).into()
    }

    /// Fails, naming the address, if another program listens where a member would.
    pub fn check_ports_are_free(self) -> anyhow::Result<()> {
        let peers = self.regions().flat_map(|region| self.peer_addresses(region));
        let metrics = self.servers().map(|server| self.metrics_address(server));
        let shared =
            [self.console_address(), self.simulator_address(), self.consumer_address(), self.control_address()];
        for address in self.members().map(|member| self.address(member)).chain(peers).chain(metrics).chain(shared) {
            let probe = TcpSocket::new_v4()?;
            probe.set_reuseaddr(true)?;
            probe
                .bind(address)
                .with_context(|| format!("{address} is busy; free it, or choose another --port-base"))?;
        }
        Ok(())
    }

    fn at(self, region: &str, offset: usize) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port_base + (block_of(region) * BLOCK + offset) as u16).into()
    }
}

fn block_of(region: &str) -> usize {
    ALL_REGIONS.iter().position(|&known| known == region).expect("a region of the local cluster")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_largest_cluster_shares_no_port_and_keeps_to_its_span() {
        let layout = Layout::new(7100, 2, true).unwrap().with_standbys().unwrap();
        let proxies = |region| {
            (0..MAX_NODES)
                .map(|index| layout.wan_address("us", region, index))
                .chain([layout.replication_address(region)])
                .collect()
        };
        let inner = ALL_REGIONS.map(|region| [layout.peer_addresses(region), proxies(region)].concat());
        let addresses: Vec<_> = layout
            .members()
            .map(|member| layout.address(member))
            .chain(inner.concat())
            .chain(layout.servers().map(|server| layout.metrics_address(server)))
            .collect();
        let ports: BTreeSet<_> = addresses.iter().map(SocketAddr::port).collect();
        assert_eq!(ports.len(), addresses.len());
        assert!(ports.iter().all(|port| (7100..7190).contains(port)), "{ports:?}");
    }

    #[test]
    fn a_layout_that_does_not_fit_is_refused() {
        for (port_base, nodes) in [(0, 1), (65437, 1), (7100, 0), (7100, MAX_NODES + 1)] {
            assert!(Layout::new(port_base, nodes, false).is_err(), "{port_base} {nodes}");
        }
    }
}
