//! Certificates and keys from PEM files. Every error names its file.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use rustls::{
    RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use x509_cert::{Certificate, der::Decode};

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

#[derive(PartialEq)]
pub(crate) struct PemFile {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}

impl PemFile {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() })
    }

    pub(crate) fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let certificates = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>();
        let certificates = certificates.with_context(|| format!("{} is not PEM", self.path.display()))?;
        ensure!(!certificates.is_empty(), "{} has no certificate", self.path.display());
        Ok(certificates)
    }

    /// When each certificate expires, from the Unix epoch.
    pub(crate) fn expiry_times(&self) -> Vec<Duration> {
        let parsed = self.certificates().into_iter().flatten().filter_map(|der| Certificate::from_der(&der).ok());
        parsed.map(|certificate| certificate.tbs_certificate.validity.not_after.to_unix_duration()).collect()
    }

    pub(crate) fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).with_context(|| format!("{} has a bad certificate", self.path.display()))?;
        }
        Ok(roots)
    }

    pub(crate) fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        // The parser's message could quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(self.text.as_bytes()).ok();
        key.with_context(|| format!("{} has no private key, or an encrypted one", self.path.display()))
    }
}
