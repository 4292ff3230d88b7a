//! A port, and the bounds on its connections.

mod caller;
mod connection;
mod limited_io;
mod read_ahead;
mod roster;
mod stream_limits;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tonic::service::Routes;

pub use self::{
    caller::{Caller, InProgress, Unsent},
    read_ahead::Page,
    stream_limits::Http1Wait,
};
use self::{
    connection::Server,
    read_ahead::ReadAhead,
    roster::Roster,
    stream_limits::{MAX_STREAMS, STREAMS_AT_REST, StreamLimits},
};
use crate::{Security, Stage};

/// When the process is out of file descriptors, accepting again at once would spin.
const REST_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Public,
    Peer,
    Metrics,
    /// For the payment provider, whose requests are signed.
    Webhook,
    /// For the callers of a service behind `homeward proxy`, which checks them itself.
    Proxy,
}

impl Port {
    /// All ports together leave half of the descriptors for the server's own connections, such as those to Postgres.
    fn most_connections(self, descriptors: u64) -> usize {
        let (sixteenths, most) = match self {
            Self::Public | Self::Proxy => (4, usize::MAX),
            Self::Peer => (2, 1024),
            Self::Metrics | Self::Webhook => (1, 256),
        };
        usize::try_from(descriptors / 16 * sixteenths).map_or(most, |share| share.clamp(1, most))
    }
}

/// A bound port. Binding comes first, so that a busy or unsafe port fails the start and not a task.
pub struct Listener {
    port: Port,
    socket: TcpListener,
    security: Security,
    max_connections: usize,
    max_age: Option<Duration>,
}

impl Listener {
    pub async fn bind(port: Port, address: SocketAddr, security: &Security) -> anyhow::Result<Self> {
        security.check_exposure(port, address)?;
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!(?port, address = %socket.local_addr()?, "listening");
        let max_connections = port.most_connections(getrlimit(Resource::RLIMIT_NOFILE)?.0);
        Ok(Self { port, socket, security: security.clone(), max_connections, max_age: None })
    }

    /// A connection that reaches `max_age` is asked to close, so that its client looks for servers again.
    #[must_use]
    pub fn with_limits(self, max_connections: usize, max_age: Duration) -> Self {
        if self.max_connections < max_connections {
            tracing::warn!(connections = self.max_connections, "the limit on open files lowers `max_connections`");
        }
        let max_age = Some(max_age).filter(|age| !age.is_zero());
        Self { max_connections: self.max_connections.min(max_connections), max_age, ..self }
    }

    pub fn max_connections(&self) -> usize {
        self.max_connections
    }

    /// Serves until the stage stops, then lets calls in flight finish.
    pub fn serve(self, routes: Routes, stage: &Stage) {
        let Self { port, socket, security, max_connections, max_age } = self;
        let stream_limits = (port == Port::Public).then(|| StreamLimits::start(stage));
        let first_stream_limit = if stream_limits.is_some() { STREAMS_AT_REST } else { MAX_STREAMS };
        let server = Arc::new(Server::new(port, routes, security, max_age, stream_limits));
        let (roster, connections) = (Roster::new(port, max_connections), stage.clone());
        let accept_all = async move {
            loop {
                let (tcp, address) = accept(&socket).await;
                if let Some(seat) = roster.seat(address.ip(), first_stream_limit).await {
                    connections.spawn(server.clone().serve(tcp, seat, connections.child_token()));
                }
            }
        };
        let until_stopped = stage.child_token().run_until_cancelled_owned(accept_all);
        stage.spawn_essential("listener", async { _ = until_stopped.await });
    }
}

async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok((tcp, address)) if tcp.set_nodelay(true).is_ok() => return (tcp, address),
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(REST_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
}
