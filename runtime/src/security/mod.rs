//! Who may connect, and who they are. Peers prove it with a certificate, and everyone else with a token.

mod identity;
mod issuer;
mod key_source;
pub(crate) mod pem;
mod tls;
mod tokens;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{bail, ensure};
use rustls::ServerConfig;
use tonic::{
    Request,
    transport::{Endpoint, Error},
};

pub use self::{
    identity::{Identity, Role},
    tls::PeerRole,
    tokens::TokenError,
};
use self::{issuer::Issuer, key_source::KeySource, tls::Tls, tokens::Tokens};
use crate::{
    Port, Stage,
    settings::{SecuritySettings, TlsSettings},
};

/// A cheap handle. Certificates and token keys behind it are reloaded as they change.
#[derive(Clone)]
pub struct Security {
    tls: Option<Arc<Tls>>,
    /// One for each issuer; none if tokens are not in use.
    tokens: Arc<[Arc<Tokens>]>,
    role: Option<PeerRole>,
    insecure: bool,
}

impl Security {
    pub(crate) async fn start(settings: &SecuritySettings, own_role: PeerRole, stage: &Stage) -> anyhow::Result<Self> {
        let mut issuers = match (&settings.jwks, &settings.token_issuer, &settings.token_audience) {
            (Some(jwks), Some(iss), Some(audience)) => vec![Issuer::native(iss, jwks, audience)],
            (None, None, None) => Vec::new(),
            _ => bail!("`jwks`, `token_issuer` and `token_audience` must be set together"),
        };
        issuers.extend(settings.token_issuers.as_deref().map(Issuer::read_all).transpose()?.unwrap_or_default());
        Issuer::check_distinct(&issuers)?;
        let tokens: Arc<[_]> = issuers.into_iter().map(Tokens::new).map(Arc::new).collect();
        for of_issuer in tokens.iter() {
            KeySource::start(of_issuer.clone(), stage).await?;
        }
        let tls = Tls::of_member(settings, own_role, stage)?;
        Ok(Self { tls, tokens, role: Some(own_role), insecure: settings.tls.insecure })
    }

    pub(crate) fn with_only_tls(settings: &TlsSettings, stage: &Stage) -> anyhow::Result<Self> {
        Ok(Self {
            tls: Tls::without_peers(settings, stage)?,
            tokens: [].into(),
            role: None,
            insecure: settings.insecure,
        })
    }

    pub fn is_node(&self) -> bool {
        self.role == Some(PeerRole::Node)
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn uses_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    /// `None` if tokens are not in use, and everyone may do everything. `header` is the value of `authorization`.
    pub fn authenticate(&self, header: Option<&[u8]>) -> Result<Option<Arc<Identity>>, TokenError> {
        self.uses_tokens().then(|| tokens::check(&self.tokens, header.ok_or(TokenError::Missing)?)).transpose()
    }

    /// Judges by the connection's certificate alone, so no metadata can make a caller a peer.
    pub fn peer_role<T>(&self, request: &Request<T>) -> Option<PeerRole> {
        match self.tls {
            Some(_) => PeerRole::named_in(request.peer_certs()?.first()?),
            None => Some(PeerRole::Node),
        }
    }

    /// How to reach a node's peer port, with today's certificates.
    pub fn peer_endpoint(&self, address: &str) -> Result<Endpoint, Error> {
        match self.tls.as_ref().and_then(|tls| Some(tls.current().peers.as_ref()?.client.clone())) {
            Some(config) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(config),
            None => Endpoint::from_shared(format!("http://{address}")),
        }
    }

    pub(crate) fn server_config(&self, port: Port) -> Option<Arc<ServerConfig>> {
        let configs = self.tls.as_ref()?.current();
        let for_peers = configs.peers.as_ref().filter(|_| port == Port::Peer).map(|peers| &peers.server);
        Some(for_peers.unwrap_or(&configs.for_callers).clone())
    }

    pub(crate) fn check_exposure(&self, port: Port, address: SocketAddr) -> anyhow::Result<()> {
        let missing = match (self.tls.is_some(), !self.tokens.is_empty() || port != Port::Public) {
            _ if address.ip().is_loopback() => return Ok(()),
            (true, true) => return Ok(()),
            (false, true) => "TLS (`tls_cert`)",
            (true, false) => "authentication (`jwks`)",
            (false, false) => "TLS (`tls_cert`) and authentication (`jwks`)",
        };
        ensure!(self.insecure, "refusing to listen on {address} without {missing}; `insecure` allows it");
        tracing::warn!(%address, missing, "listening off loopback, insecurely");
        Ok(())
    }
}
