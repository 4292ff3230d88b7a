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
use crate::{
    Pass, Stage, Worker,
    settings::{SecuritySettings, TlsSettings},
    telemetry::observe_gauge,
};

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
    pub(super) peers: Option<PeerConfigs>,
    /// By setting, from the Unix epoch.
    expiry_times: Vec<(&'static str, Option<Duration>)>,
}

pub(super) struct PeerConfigs {
    pub(super) server: Arc<ServerConfig>,
    pub(super) client: ClientTlsConfig,
}

#[derive(PartialEq)]
struct Files<T> {
    /// The certificate and its key.
    own: [T; 2],
    /// The peer certificate, its key, and the peers' authorities.
    peer: Option<(PeerRole, [T; 3])>,
}

impl Tls {
    /// `None` if TLS is not configured.
    pub(super) fn of_member(
        settings: &SecuritySettings,
        role: PeerRole,
        stage: &Stage,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let SecuritySettings { tls, peer_ca, peer_cert, peer_key, .. } = settings.clone();
        let (peer, own) = match (tls.tls_cert, tls.tls_key, peer_ca, peer_cert, peer_key) {
            (None, None, None, None, None) => return Ok(None),
            (Some(cert), Some(key), Some(ca), None, None) => ([cert.clone(), key.clone(), ca], [cert, key]),
            (Some(cert), Some(key), Some(ca), Some(peer_cert), Some(peer_key)) => {
                ([peer_cert, peer_key, ca], [cert, key])
            }
            _ => bail!("TLS needs `tls_cert`, `tls_key` and `peer_ca`, and takes `peer_cert` only with `peer_key`"),
        };
        Self::start(Files { own, peer: Some((role, peer)) }, stage).map(Some)
    }

    pub(super) fn without_peers(settings: &TlsSettings, stage: &Stage) -> anyhow::Result<Option<Arc<Self>>> {
        match (settings.tls_cert.clone(), settings.tls_key.clone()) {
            (None, None) => Ok(None),
            (Some(cert), Some(key)) => Self::start(Files { own: [cert, key], peer: None }, stage).map(Some),
            _ => bail!("TLS needs both `tls_cert` and `tls_key`"),
        }
    }

    fn start(paths: Files<PathBuf>, stage: &Stage) -> anyhow::Result<Arc<Self>> {
        let loaded = read(&paths)?;
        let tls = Arc::new(Self(RwLock::new(Arc::new(Configs::of(&loaded)?))));
        stage.drive(Reloader { tls: tls.clone(), paths, loaded });
        let observed = tls.clone();
        observe_gauge(
            ("homeward.certificate_expiry_timestamp", "s"),
            "When the certificates in use expire",
            move |gauge| {
                for &(setting, time) in &observed.current().expiry_times {
                    time.into_iter()
                        .for_each(|time| gauge.observe(time.as_secs_f64(), &[KeyValue::new("setting", setting)]));
                }
            },
        );
        Ok(tls)
    }

    pub(super) fn current(&self) -> Arc<Configs> {
        self.0.read().clone()
    }
}

fn read(paths: &Files<PathBuf>) -> anyhow::Result<Files<PemFile>> {
    let [cert, key] = paths.own.each_ref().map(|path| PemFile::read(path));
    let read_peer = |(role, paths): &(PeerRole, [PathBuf; 3])| {
        let [cert, key, ca] = paths.each_ref().map(|path| PemFile::read(path));
        anyhow::Ok((*role, [cert?, key?, ca?]))
    };
    Ok(Files { own: [cert?, key?], peer: paths.peer.as_ref().map(read_peer).transpose()? })
}

impl Configs {
    fn of(Files { own: [cert, key], peer }: &Files<PemFile>) -> anyhow::Result<Self> {
        // A chain needs all its certificates. Of several authorities, the older ones are on their way out.
        let mut expiry_times = vec![("tls_cert", cert.expiry_times().into_iter().min())];
        if let Some((_, [peer_cert, _, ca])) = peer {
            expiry_times.push(("peer_cert", peer_cert.expiry_times().into_iter().min()));
            expiry_times.push(("peer_ca", ca.expiry_times().into_iter().max()));
        }
        Ok(Self {
            peers: peer.as_ref().map(|(role, files)| PeerConfigs::of(*role, files)).transpose()?,
            for_callers: server_config(cert, key, WebPkiClientVerifier::no_client_auth())?,
            expiry_times,
        })
    }
}

impl PeerConfigs {
    fn of(role: PeerRole, [cert, key, ca]: &[PemFile; 3]) -> anyhow::Result<Self> {
        ensure!(
            role.is_named_in(&cert.certificates()?[0]),
            "{} must have the DNS name {}",
            cert.path.display(),
            role.name()
        );
        let peers_only = WebPkiClientVerifier::builder_with_provider(Arc::new(ca.roots()?), provider()).build()?;
        Ok(Self {
            server: server_config(cert, key, peers_only)?,
            // By role and not by host, so that a node may be reached by any address or through a proxy.
            client: ClientTlsConfig::new()
                .domain_name(PeerRole::Node.name())
                .ca_certificate(Certificate::from_pem(&ca.text))
                .identity(Identity::from_pem(&cert.text, &key.text)),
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
    paths: Files<PathBuf>,
    loaded: Files<PemFile>,
}

impl Worker for Reloader {
    const NAME: &str = "certificate reloader";

    async fn run_once(&mut self) -> anyhow::Result<Pass> {
        let files = read(&self.paths)?;
        if files != self.loaded {
            *self.tls.0.write() = Arc::new(Configs::of(&files)?);
            self.loaded = files;
            tracing::info!("reloaded the certificates");
        }
        Ok(Pass::IdleFor(RELOAD_EVERY))
    }
}
