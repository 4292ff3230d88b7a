use std::{collections::BTreeMap, str::FromStr};

use tonic::transport::Uri;

/// How a server finds its cluster.
#[derive(Clone, Debug, clap::Args)]
pub struct ClusterSettings {
    /// This server's region
    #[arg(long, value_parser = |name: &str| check_region_name(name).map(|()| name.to_owned()))]
    pub region: String,

    /// A node's peer address, used to find the cluster and its topology
    #[arg(long, value_name = "REGION=HOST:PORT", value_delimiter = ',')]
    seed: Vec<PeerAddress>,

    /// Like a seed, but a region's entries are always used instead of its addresses in the topology
    #[arg(long, value_name = "REGION=HOST:PORT", value_delimiter = ',')]
    pub(crate) peer: Vec<PeerAddress>,

    /// Use only this cluster [default: the first one that answers]
    #[arg(long)]
    pub(crate) cluster_id: Option<uuid::Uuid>,

    /// The port on which a router serves callers, by which operators know it.
    #[arg(skip)]
    pub public_port: u16,
}

impl ClusterSettings {
    /// The configured addresses of each region. `peer` wins over `seed`.
    pub fn addresses(&self) -> BTreeMap<&str, Vec<String>> {
        let mut addresses = by_region(&self.seed);
        addresses.extend(by_region(&self.peer));
        addresses
    }
}

pub fn by_region(nodes: &[PeerAddress]) -> BTreeMap<&str, Vec<String>> {
    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        addresses.entry(node.region.as_str()).or_default().push(node.address.clone());
    }
    addresses
}

#[derive(Clone, Debug)]
pub struct PeerAddress {
    pub region: String,
    pub address: String,
}

impl FromStr for PeerAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (region, address) = text.split_once('=').ok_or("must be REGION=HOST:PORT")?;
        let (region, address) = (region.trim(), address.trim());
        check_region_name(region)?;
        check_address(address)?;
        Ok(Self { region: region.to_owned(), address: address.to_owned() })
    }
}

pub fn check_region_name(name: &str) -> Result<(), &'static str> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    ((1..=32).contains(&name.len()) && name.bytes().all(allowed))
        .then_some(())
        .ok_or("must name a region in 1 to 32 lower-case letters, digits and hyphens")
}

pub fn check_address(address: &str) -> Result<(), &'static str> {
    let is_host_and_port =
        |uri: Uri| uri.port_u16().is_some_and(|port| format!("{}:{port}", uri.host().unwrap_or("")) == address);
    (address.len() <= 260 && !address.starts_with(':') && address.parse().is_ok_and(is_host_and_port))
        .then_some(())
        .ok_or("must give an address as HOST:PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_a_region_a_host_and_a_port() {
        for good in ["us=127.0.0.1:7105", "eu-west-1 = node.internal:443", "ap=[::1]:7105"] {
            assert!(good.parse::<PeerAddress>().is_ok(), "{good}");
        }
        for bad in ["127.0.0.1:7105", "US=a:1", "=a:1", "us=a", "us=:1", "us=a:70000", "us=http://a:1", "us=u@a:1"] {
            assert!(bad.parse::<PeerAddress>().is_err(), "{bad}");
        }
    }
}
