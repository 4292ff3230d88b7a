//! The real PgBouncer, in front of one region's Postgres.

use std::{
    fs::{self, File},
    net::SocketAddr,
};

use homeward_testbed::cluster::{Member, Tethered};
use nix::{sys::signal::Signal, unistd::Uid};
use tokio::net::TcpStream;

use super::{TestCluster, eventually, tool};

/// A port that a cluster leaves free.
const PORT_OFFSET: u16 = 97;

pub(crate) struct PgBouncer {
    pub(crate) url: String,
    _process: Tethered,
}

impl PgBouncer {
    /// `settings` are lines of its file.
    pub(crate) async fn start(cluster: &TestCluster, region: &'static str, settings: &str) -> Self {
        let (base, server) = (cluster.address(Member::Router("us")), cluster.address(Member::Postgres(region)));
        let address = SocketAddr::new(base.ip(), base.port() + PORT_OFFSET);
        let direct = cluster.database_url(region);
        let password = direct.split([':', '@']).nth(2).unwrap();
        let config = format!(
            "[databases]\npostgres = host={} port={} user=homeward password={password}\n\
             [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             default_pool_size = 30\nignore_startup_parameters = options\nserver_login_retry = 1\n{settings}\n",
            server.ip(),
            server.port(),
            address.ip(),
            address.port()
        );
        let file = cluster.dir().join("pgbouncer.ini");
        fs::write(&file, config).unwrap();
        let mut command = tool("pgbouncer");
        command.args(Uid::effective().is_root().then_some("--user=nobody")).arg(file);
        command.stderr(File::create(cluster.dir().join("logs/pgbouncer.log")).unwrap());
        let process = Tethered::spawn(&mut command, Signal::SIGKILL).unwrap();
        eventually("PgBouncer listens", async || TcpStream::connect(address).await.is_ok()).await;
        Self { url: direct.replace(&server.to_string(), &address.to_string()), _process: process }
    }
}
