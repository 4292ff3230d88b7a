//! Reaching a public port as a caller or an operator, and other servers by TLS.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use rustls::{ClientConfig, RootCertStore};
use tonic::{
    Request, Status,
    metadata::{AsciiMetadataValue, BinaryMetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri},
};

use crate::{
    is_loopback,
    security::pem::{PemFile, provider},
};

/// A channel whose calls carry their sender's credentials.
pub type Authorized = InterceptedService<Channel, Credentials>;

#[derive(Clone, Default)]
pub struct Credentials {
    authority: Option<Certificate>,
    bearer: Option<AsciiMetadataValue>,
    actor: Option<BinaryMetadataValue>,
}

impl Credentials {
    /// The metadata that names an operator to a server that uses no tokens.
    pub const ACTOR_HEADER: &str = "homeward-actor-bin";

    pub fn read(ca_file: Option<&Path>, token_file: Option<&Path>) -> anyhow::Result<Self> {
        let authority = |path| {
            let file = PemFile::read(path)?;
            file.roots().map(|_| Certificate::from_pem(file.text))
        };
        let bearer = |path: &Path| {
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            bearer_of(&text).with_context(|| format!("{} must hold one token, on one line", path.display()))
        };
        Ok(Self {
            authority: ca_file.map(authority).transpose()?,
            bearer: token_file.map(bearer).transpose()?,
            actor: None,
        })
    }

    #[must_use]
    pub fn acting_as(self, name: &str) -> Self {
        Self { actor: Some(BinaryMetadataValue::from_bytes(name.as_bytes())), ..self }
    }

    /// `None` if the text cannot be a token.
    pub fn bearing(&self, token: &str) -> Option<Self> {
        Some(Self { bearer: Some(bearer_of(token)?), ..self.clone() })
    }

    /// `address` is HOST:PORT. TLS is used with an authority, or with the system's if it starts with `https://`.
    pub fn endpoint(&self, address: &str) -> anyhow::Result<Endpoint> {
        self.check_safe_to_send(address)?;
        let uses_tls = self.uses_tls(address);
        let host_and_port = address.trim_start_matches("https://").trim_start_matches("http://");
        let endpoint = Endpoint::from_shared(format!("{}://{host_and_port}", if uses_tls { "https" } else { "http" }))
            .with_context(|| format!("{address:?} is not HOST:PORT"))?;
        if !uses_tls {
            return Ok(endpoint);
        }
        Ok(endpoint.tls_config(match &self.authority {
            Some(authority) => ClientTlsConfig::new().ca_certificate(authority.clone()),
            None => ClientTlsConfig::new().with_native_roots(),
        })?)
    }

    pub fn check_safe_to_send(&self, address: &str) -> anyhow::Result<()> {
        let is_local = address.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback));
        ensure!(
            self.bearer.is_none() || self.uses_tls(address) || is_local,
            "refusing to send a token to {address} without TLS; give a CA, or https://"
        );
        Ok(())
    }

    fn uses_tls(&self, address: &str) -> bool {
        self.authority.is_some() || address.starts_with("https://")
    }

    pub fn authorize(&self, channel: Channel) -> Authorized {
        // Without the certificate, because a client is cloned for every call.
        InterceptedService::new(channel, Self { authority: None, ..self.clone() })
    }
}

/// Trusts the authorities in a file, or else the system's.
pub fn client_tls(ca_file: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    match ca_file {
        Some(path) => roots = PemFile::read(path)?.roots()?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}

fn bearer_of(text: &str) -> Option<AsciiMetadataValue> {
    let token = text.trim_start_matches('\u{feff}').trim();
    format!("Bearer {token}").parse().ok().filter(|_| !token.is_empty())
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(bearer) = &self.bearer {
            request.metadata_mut().insert("authorization", bearer.clone());
        }
        if let Some(actor) = &self.actor {
            request.metadata_mut().insert_bin(Self::ACTOR_HEADER, actor.clone());
        }
        Ok(request)
    }
}
