//! `homeward console`: the operators' web pages.
//!
//! It has no rights of its own. Each page calls the admin service as whoever is looking, and the cluster decides.

mod form;
mod frame;
mod guard;
mod html;
mod operator;
mod pages;
mod pictures;
mod problem;
mod sessions;
mod submissions;

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::{extract::DefaultBodyLimit, middleware};
use homeward_runtime::Credentials;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tonic::transport::Channel;
use uuid::Uuid;

use self::{
    sessions::Sessions,
    submissions::{MAX_FORM_BYTES, Submissions},
};
use crate::{
    output::print,
    remote::{ANSWER_WITHIN, KeyFiles, login_name},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// Without pings, a connection whose server has vanished would stay in use.
const KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to serve the pages
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7190")]
    listen: SocketAddr,
    /// Routers or nodes. Give some in several regions, and the console outlives any one
    #[arg(
        long,
        env = "HOMEWARD_ENDPOINT",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "127.0.0.1:7100"
    )]
    endpoint: Vec<String>,
    #[command(flatten)]
    keys: KeyFiles,
    /// The name for the audit log, where no token or sign-in gives one [default: your login name]
    #[arg(long = "as", value_name = "NAME")]
    acting_as: Option<String>,
    /// A name by which browsers reach the console, such as your TLS proxy's; repeat for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// Listen off loopback. The console has no TLS, so only a TLS proxy should be able to reach it
    #[arg(long)]
    insecure: bool,
}

pub(crate) async fn run(Args { listen, endpoint, keys, acting_as, host, insecure }: Args) -> anyhow::Result<()> {
    ensure!(listen.ip().is_loopback() || insecure, "refusing to listen on {listen} without TLS; --insecure allows it");
    let name = acting_as.unwrap_or_else(login_name);
    let mut console = Console::new(&endpoint, Credentials::read(keys.ca.as_deref(), None)?, name, host)?;
    let port = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let mut url = format!("http://{}", port.local_addr()?);
    if keys.token_file.is_some() {
        let (pass, credentials) = (Uuid::new_v4(), keys.read()?);
        endpoint.iter().try_for_each(|address| credentials.check_safe_to_send(address))?;
        *console.owner.get_mut() = Some((pass, credentials));
        url += &format!("/sign-in?pass={pass}");
    }
    print(format_args!("The console is at {url}"))?;
    console.serve(port).await
}

pub(crate) struct Console {
    servers: Vec<(String, Channel)>,
    /// The one that answered last.
    current_server: AtomicUsize,
    /// These two are for a visitor who has not signed in.
    credentials: Credentials,
    name: String,
    /// The token of whoever started the console, until someone signs in with the pass in the address that it printed.
    owner: Mutex<Option<(Uuid, Credentials)>>,
    hosts: Vec<String>,
    sessions: Sessions,
    submissions: Submissions,
}

impl Console {
    pub(crate) fn new(
        endpoints: &[String],
        credentials: Credentials,
        name: String,
        hosts: Vec<String>,
    ) -> anyhow::Result<Self> {
        let server = |address: &String| {
            let endpoint = credentials.endpoint(address)?.connect_timeout(CONNECT_WITHIN).timeout(ANSWER_WITHIN);
            Ok((address.clone(), endpoint.http2_keep_alive_interval(KEEPALIVE).connect_lazy()))
        };
        let servers = endpoints.iter().map(server).collect::<anyhow::Result<_>>()?;
        Ok(Self {
            servers,
            current_server: 0.into(),
            credentials,
            name,
            owner: Mutex::default(),
            hosts,
            sessions: Sessions::new(),
            submissions: Submissions::default(),
        })
    }

    pub(crate) async fn serve(self, port: TcpListener) -> anyhow::Result<()> {
        let console = Arc::new(self);
        let routes = pages::routes()
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(middleware::from_fn_with_state(console.clone(), submissions::keep))
            .layer(middleware::from_fn_with_state(console.clone(), guard::guard))
            .with_state(console);
        Ok(axum::serve(port, routes).await?)
    }
}
