use std::{net::SocketAddr, num::NonZeroU16, path::PathBuf, time::Duration};

use homeward_proto::{claims::LEASES, validation::Faults};
use homeward_runtime::{ProcessSettings, TlsSettings};
use http::{HeaderName, StatusCode, Uri};

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// The service behind the proxy, such as http://127.0.0.1:8080
    #[arg(long, value_name = "URL", value_parser = parse_upstream)]
    pub(crate) upstream: Uri,

    /// The authorities of an https upstream's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub(crate) upstream_ca: Option<PathBuf>,

    /// How long the upstream may take to answer a request with a key. After that its outcome is unknown
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_lease)]
    pub(crate) upstream_timeout: Duration,

    /// Where to serve the upstream's callers
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7200")]
    pub(crate) listen: SocketAddr,

    /// Connections at once; when there is no room for a new one, an idle one is closed
    #[arg(long, value_name = "COUNT", default_value = "2048")]
    pub(crate) max_connections: NonZeroU16,

    /// This proxy's region, for its telemetry
    #[arg(long, default_value = "", hide_default_value = true)]
    pub(crate) region: String,

    #[command(flatten)]
    pub process: ProcessSettings<TlsSettings>,

    #[command(flatten)]
    pub(crate) keys: KeySettings,

    #[command(flatten)]
    pub(crate) cluster: ClusterSettings,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Keys")]
pub(crate) struct KeySettings {
    /// The tenant that keys belong to
    #[arg(long, value_parser = parse_identifier)]
    pub(crate) tenant: Option<String>,

    /// Take the tenant from this header instead. Only a gateway that always sets it may be able to reach the proxy
    #[arg(long, value_name = "HEADER")]
    pub(crate) tenant_header: Option<HeaderName>,

    /// The same on all proxies of one service, and different for each service
    #[arg(long, default_value = "proxy", value_parser = parse_identifier)]
    pub(crate) scope: String,

    /// Refuse a POST or PATCH without a key to this path, or to one below it; repeat for more
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = parse_path)]
    pub(crate) require_key: Vec<String>,

    /// The headers that say who a caller is. A stored response goes only to a caller with the same values
    #[arg(long, value_name = "HEADER", value_delimiter = ',', default_value = "authorization,cookie")]
    pub(crate) identity_header: Vec<HeaderName>,

    /// The upstream's statuses that mean "nothing happened". They are not stored, and free the key
    #[arg(long, value_name = "STATUS", value_delimiter = ',', default_value = "401,408,429", value_parser = parse_error_status)]
    pub(crate) release_status: Vec<StatusCode>,

    /// The largest body of a request with a key, from 1 to 8192
    #[arg(long, value_name = "KIB", default_value = "1024", value_parser = clap::value_parser!(u32).range(1..=8192))]
    pub(crate) max_request_kib: u32,

    /// How long a proxy may stay silent before the outcome of its requests counts as unknown
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_lease)]
    pub(crate) lease: Duration,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterSettings {
    /// Routers or nodes, the nearest first
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', default_value = "127.0.0.1:7100")]
    pub(crate) endpoint: Vec<String>,

    /// A file that holds a token with the role `caller`. It is read again every second
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,

    /// Use TLS to the cluster, and trust this authority. For the system's, start each endpoint with https://
    #[arg(long, value_name = "FILE")]
    pub(crate) ca: Option<PathBuf>,
}

fn parse_upstream(text: &str) -> Result<Uri, &'static str> {
    let is_origin = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.path_and_query().is_none_or(|rest| rest == "/")
            && uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
    };
    text.trim().parse().ok().filter(is_origin).ok_or("must be http:// or https:// and a host, with no path or password")
}

fn parse_identifier(text: &str) -> Result<String, String> {
    let mut faults = Faults::default();
    faults.identifier("it", text);
    faults.finish().map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

/// Without its last slash.
fn parse_path(text: &str) -> Result<String, &'static str> {
    let is_path = text.trim().starts_with('/') && !text.contains(['*', '?']);
    is_path
        .then(|| text.trim().trim_end_matches('/').to_owned())
        .ok_or("must be a path such as /v1/charges, with no pattern")
}

fn parse_error_status(text: &str) -> Result<StatusCode, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|status: &StatusCode| (300..600).contains(&status.as_u16()))
        .ok_or("must be a status from 300 to 599")
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    LEASES.contains(&length).then_some(length).ok_or("must be from 100ms to a day".to_owned())
}
