//! The service behind the proxy.

use std::{net::IpAddr, path::Path, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use homeward_proto::{Reason, Refusal};
use homeward_runtime::{Security, client_tls, error_chain};
use http::{Extensions, HeaderValue, Uri, Version, header::CONNECTION};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::{self, Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use tokio::net::TcpStream;
use tower::{BoxError, timeout::Timeout, util::BoxCloneSyncService};

use crate::headers;

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// Servers keep an idle connection for 2 s or longer.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(1);
/// For a response's head, and for each piece of its body.
const BUFFER_BYTES: usize = 64 << 10;

/// Its timeout covers the TLS handshake, so that one that hangs counts as a failed connect.
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(crate) struct Upstream {
    origin: Uri,
    /// Both send a request again only if no byte of it was written.
    pooled: Client<Connector, Body>,
    unpooled: Client<Connector, Body>,
    pub(crate) timeout: Duration,
    /// The scheme by which callers come.
    own_scheme: &'static str,
}

pub(crate) enum Failure {
    NotSent,
    /// The upstream may have acted.
    Silence(String),
}

impl Upstream {
    pub(crate) fn new(
        origin: Uri,
        ca_file: Option<&Path>,
        timeout: Duration,
        security: &Security,
    ) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let tls = HttpsConnectorBuilder::new().with_tls_config(client_tls(ca_file)?).https_or_http().enable_http1();
        let connector = Connector::new(Timeout::new(tls.wrap_connector(tcp), CONNECT_WITHIN.min(timeout / 2)));
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(KEEP_IDLE_FOR).http1_max_buf_size(BUFFER_BYTES);
        let (pooled, unpooled) = (client.build(connector.clone()), client.pool_max_idle_per_host(0).build(connector));
        Ok(Self { origin, pooled, unpooled, timeout, own_scheme: if security.uses_tls() { "https" } else { "http" } })
    }

    /// Makes a caller's request one for the upstream, whatever host it names. Its path and query stay as they are.
    pub(crate) fn address(&self, request: Request, caller: IpAddr) -> Result<Request, Refusal> {
        let (mut head, body) = request.into_parts();
        headers::prepare_request(&mut head, caller, self.own_scheme);
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = head.uri.path_and_query().cloned();
        head.uri = Uri::from_parts(uri).map_err(|_| Refusal::invalid("path", "is required"))?;
        (head.version, head.extensions) = (Version::HTTP_11, Extensions::new());
        Ok(Request::from_parts(head, body))
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Response, Failure> {
        from_upstream(self.pooled.request(request).await)
    }

    /// A service that restarts closes its idle connections, and a request that crosses that close looks like silence.
    pub(crate) async fn send_on_new_connection(&self, mut request: Request) -> Result<Response, Failure> {
        // The side that closes has to remember the connection for a minute, and a client would run out of ports.
        request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        from_upstream(self.unpooled.request(request).await)
    }
}

fn from_upstream(answer: Result<Response<Incoming>, legacy::Error>) -> Result<Response, Failure> {
    match answer {
        Ok(mut response) => {
            headers::remove_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::HTTP_11;
            Ok(response.map(Body::new))
        }
        Err(error) if error.is_connect() => {
            tracing::warn!(cause = error_chain(&error), "the upstream cannot be reached");
            Err(Failure::NotSent)
        }
        Err(error) => Err(Failure::Silence(error_chain(&error))),
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotSent => {
                Self::new(Reason::UpstreamUnavailable, "the service cannot be reached, so the request was not sent")
            }
            // Without a key it is not safe to send again, so this reason is one that invites no retry.
            Failure::Silence(_) => Self::new(Reason::Internal, "the service got the request and did not answer"),
        }
    }
}
