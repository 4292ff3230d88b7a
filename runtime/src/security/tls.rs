//! This server's certificates. New connections use the files as they are now; a bad set leaves the last good one.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use opentelemetry::KeyValue;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::pem::{PemFile, provider};
use crate::{Pass, Stage, Worker, settings::SecuritySettings, telemetry::observe_gauge};

const RELOAD_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerRole {
    Router,
    Node,
}

impl PeerRole {
    /// The DNS name that a certificate must have. It has one label, so no wildcard can match it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Router => "homeward-router",
            Self::Node => "homeward-node",
        }
    }

    pub(super) fn named_in(certificate: &CertificateDer<'_>) -> Option<Self> {
        [Self::Node, Self::Router].into_iter().find(|role| role.is_named_in(certificate))
    }

    fn is_named_in(self, certificate: &CertificateDer<'_>) -> bool {
        let parsed = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(self.name()).ok());
        parsed.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

pub(super) struct Tls(RwLock<Arc<Configs>>);

pub(super) struct Configs {
    pub(super) for_callers: Arc<ServerConfig>,
    pub(super) for_peers: Arc<ServerConfig>,
    pub(super) to_peers: ClientTlsConfig,
    /// By setting, from the Unix epoch.
    expiry_times: [(&'static str, Option<Duration>); 3],
}

/// The certificate, its key, the peer certificate, its key, and the peers' authorities.
type Files<T> = [T; 5];

impl Tls {
    /// `None` if TLS is not configured.
    pub(super) fn start(
        settings: &SecuritySettings,
        role: PeerRole,
        stage: &Stage,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let SecuritySettings { tls_cert, tls_key, peer_ca, peer_cert, peer_key, .. } = settings.clone();
        let paths = match (tls_cert, tls_key, peer_ca, peer_cert, peer_key) {
            (None, None, None, None, None) => return Ok(None),
            (Some(cert), Some(key), Some(ca), None, None) => [cert.clone(), key.clone(), cert, key, ca],
            (Some(cert), Some(key), Some(ca), Some(peer_cert), Some(peer_key)) => [cert, key, peer_cert, peer_key, ca],
            _ => bail!("TLS needs `tls_cert`, `tls_key` and `peer_ca`, and takes `peer_cert` only with `peer_key`"),
        };
        let loaded = read(&paths)?;
        let tls = Arc::new(Self(RwLock::new(Arc::new(Configs::of(&loaded, role)?))));
        stage.drive(Reloader { tls: tls.clone(), role, paths, loaded });
        let observed = tls.clone();
        observe_gauge(
            ("homeward.certificate_expiry_timestamp", "s"),
            "When the certificates in use expire",
            move |gauge| {
                for (setting, time) in observed.current().expiry_times {
                    time.into_iter()
                        .for_each(|time| gauge.observe(time.as_secs_f64(), &[KeyValue::new("setting", setting)]));
                }
            },
        );
        Ok(Some(tls))
    }

    pub(super) fn current(&self) -> Arc<Configs> {
        self.0.read().clone()
    }
}

fn read(paths: &Files<PathBuf>) -> anyhow::Result<Files<PemFile>> {
    let [cert, key, peer_cert, peer_key, ca] = paths.each_ref().map(|path| PemFile::read(path));
    Ok([cert?, key?, peer_cert?, peer_key?, ca?])
}

impl Configs {
    fn of([cert, key, peer_cert, peer_key, ca]: &Files<PemFile>, role: PeerRole) -> anyhow::Result<Self> {
        let path = peer_cert.path.display();
        ensure!(role.is_named_in(&peer_cert.certificates()?[0]), "{path} must have the DNS name {}", role.name());
        let peers_only = WebPkiClientVerifier::builder_with_provider(Arc::new(ca.roots()?), provider()).build()?;
        Ok(Self {
            for_callers: server_config(cert, key, WebPkiClientVerifier::no_client_auth())?,
            for_peers: server_config(peer_cert, peer_key, peers_only)?,
            // By role and not by host, so that a node may be reached by any address or through a proxy.
            to_peers: ClientTlsConfig::new()
                .domain_name(PeerRole::Node.name())
                .ca_certificate(Certificate::from_pem(&ca.text))
                .identity(Identity::from_pem(&peer_cert.text, &peer_key.text)),
            // A chain needs all its certificates. Of several authorities, the older ones are on their way out.
            expiry_times: [
                ("tls_cert", cert.expiry_times().into_iter().min()),
                ("peer_cert", peer_cert.expiry_times().into_iter().min()),
                ("peer_ca", ca.expiry_times().into_iter().max()),
            ],
        })
    }
}

fn server_config(
    cert: &PemFile,
    key: &PemFile,
    clients: Arc<dyn ClientCertVerifier>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(cert.certificates()?, key.private_key()?)
        .with_context(|| format!("{} and {} are not a usable pair", cert.path.display(), key.path.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

struct Reloader {
    tls: Arc<Tls>,
    role: PeerRole,
    paths: Files<PathBuf>,
    loaded: Files<PemFile>,
}

impl Worker for Reloader {
    const NAME: &str = "certificate reloader";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let files = read(&self.paths)?;
        if files != self.loaded {
            *self.tls.0.write() = Arc::new(Configs::of(&files, self.role)?);
            self.loaded = files;
            tracing::info!("reloaded the certificates");
        }
        Ok(Pass::IdleFor(RELOAD_EVERY))
    }
}
