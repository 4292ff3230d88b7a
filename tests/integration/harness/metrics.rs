//! Reading a server's metrics port.

use homeward_testbed::cluster::Member;

use super::TestCluster;

impl TestCluster {
    /// The HTTP status and body at `path`, or `None` if the port does not answer.
    pub(crate) async fn fetch(&self, server: Member, path: &str) -> Option<(u16, String)> {
        let authority = self
            .secrets()
            .map(|secrets| reqwest::Certificate::from_pem(secrets.authority.certificate().as_bytes()).unwrap());
        let scheme = if authority.is_some() { "https" } else { "http" };
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(authority).build().unwrap();
        let response =
            client.get(format!("{scheme}://{}{path}", self.layout().metrics_address(server))).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    }

    /// The most memory that a router, or a region's first node, has had resident.
    #[cfg(target_os = "linux")]
    pub(crate) fn peak_mb(&self, server: Member) -> usize {
        let pids = self.file().regions.into_iter().find(|entry| entry.name == server.region()).unwrap().pids.unwrap();
        let pid = if matches!(server, Member::Router(_)) { pids.router } else { pids.nodes[0] };
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let kb = |line: &str| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<usize>().ok();
        status.lines().find_map(kb).unwrap() / 1000
    }

    /// `metric`, summed over all nodes.
    pub(crate) async fn metric_of_nodes(&self, series: &str) -> f64 {
        let nodes = self.layout().regions().flat_map(|region| self.layout().nodes(region));
        futures::future::join_all(nodes.map(|node| self.metric(node, series))).await.into_iter().sum()
    }

    /// The sum of the samples that start with `series`.
    pub(crate) async fn metric(&self, server: Member, series: &str) -> f64 {
        let (_, text) = self.fetch(server, "/metrics").await.unwrap();
        text.lines()
            .filter(|line| line.starts_with(series))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}
