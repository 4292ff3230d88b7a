use std::{net::SocketAddr, num::NonZeroU8, path::PathBuf, time::Duration};

/// `S` is the settings for security, of which a proxy has fewer than a router or a node.
#[derive(Clone, Debug, clap::Args)]
pub struct ProcessSettings<S: clap::Args = SecuritySettings> {
    /// How long calls in progress may take to finish after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    pub(crate) drain_timeout: Duration,

    /// Threads that do the server's work. One is the cheapest for each call [default: one for each core]
    #[arg(long, value_name = "COUNT")]
    pub threads: Option<NonZeroU8>,

    #[command(flatten)]
    pub(crate) security: S,
    #[command(flatten)]
    pub(crate) telemetry: TelemetrySettings,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct TlsSettings {
    /// This server's certificate chain, in PEM. With it, every listener uses TLS
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Listen off loopback without TLS or without tokens. Anyone who can connect can then do anything
    #[arg(long)]
    pub(crate) insecure: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct SecuritySettings {
    #[command(flatten)]
    pub(crate) tls: TlsSettings,
    /// The authorities that sign routers' and nodes' certificates, in PEM
    #[arg(long, value_name = "FILE")]
    pub(crate) peer_ca: Option<PathBuf>,
    /// A separate certificate for peer calls [default: the TLS one]
    #[arg(long, value_name = "FILE")]
    pub(crate) peer_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    pub(crate) peer_key: Option<PathBuf>,

    /// The keys that sign callers' and operators' tokens. With it, every call needs a token
    #[arg(long, value_name = "FILE_OR_URL")]
    pub(crate) jwks: Option<String>,
    /// The `iss` that a token must have
    #[arg(long, value_name = "ISSUER")]
    pub(crate) token_issuer: Option<String>,
    /// The `aud` that a token must have
    #[arg(long, value_name = "AUDIENCE")]
    pub(crate) token_audience: Option<String>,
    /// A TOML file of more issuers, each with the paths of its claims and with grants by subject or group
    #[arg(long, value_name = "FILE")]
    pub(crate) token_issuers: Option<PathBuf>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Telemetry")]
pub(crate) struct TelemetrySettings {
    /// A log level, or directives such as "info,homeward_client=debug"
    #[arg(long, value_name = "FILTER", default_value = "info")]
    pub(crate) log: String,
    /// How to write log lines [default: text on a terminal, otherwise json]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub(crate) log_format: Option<LogFormat>,
    /// Where to serve /metrics, /livez and /readyz
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) metrics_listen: Option<SocketAddr>,
    /// A collector that takes traces and metrics by OTLP over gRPC, such as http://127.0.0.1:4317
    #[arg(long, value_name = "URL", value_parser = parse_collector)]
    pub(crate) otlp_endpoint: Option<String>,
    /// The share of calls to trace, when the caller has not decided [default: 0.01]
    #[arg(long, value_name = "0..1", value_parser = parse_share)]
    pub(crate) trace_ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Json,
    Text,
}

fn parse_collector(text: &str) -> Result<String, &'static str> {
    let has_scheme = text.parse::<http::Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    has_scheme.then(|| text.to_owned()).ok_or("must be a URL that starts with http:// or https://")
}

pub fn parse_share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("must be a number from 0 to 1")
}
