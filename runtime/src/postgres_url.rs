//! A Postgres URL as libpq reads it. The driver understands only some of its parameters, and none of those for TLS.
//!
//! Whenever TLS is used the certificate is verified. That is stricter than libpq, whose `require` checks nothing.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime, pem::PemObject},
    version::{TLS12, TLS13},
};

use crate::{
    is_loopback,
    security::pem::{PemFile, provider},
};

/// They change nothing that a node relies on. It finds the primary by itself, and always speaks UTF-8.
const HARMLESS: [&str; 11] = [
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "max_protocol_version",
    "min_protocol_version",
    "sslcertmode",
    "sslcompression",
    "sslkeylogfile",
    "sslsni",
];
/// Without these a connection would be less safe than its URL says, or go elsewhere. Each has its advice.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("passfile", "put the password in the URL, and the URL in a variable or in the settings file"),
    ("replication", "leave it out"),
    ("require_auth", "use sslmode=verify-full, or channel_binding=require"),
    ("requirepeer", "protect the socket by its directory's permissions"),
    ("service", "give the service's parameters in the URL"),
    ("sslcrldir", "give the lists in one file, as sslcrl"),
    ("sslpassword", "give a key that is not encrypted"),
];

/// It has no `Debug`, because it holds a password.
#[derive(Clone)]
pub struct PostgresUrl {
    for_driver: String,
    mode: Mode,
    /// The system's when absent.
    roots: Option<PathBuf>,
    client_identity: Option<(PathBuf, PathBuf)>,
    revocations: Option<PathBuf>,
    /// Whether TLS 1.2 is allowed, and whether 1.3 is.
    versions: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Plain,
    VerifyAuthority,
    VerifyFully,
}

impl PostgresUrl {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let rest = url.trim().strip_prefix("postgres://").or_else(|| url.trim().strip_prefix("postgresql://"));
        let rest = rest.context("it must start with postgres://")?;
        // The driver takes everything before the first @ as the user and the password, question marks included.
        let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));

        let (mut own, mut kept) = (BTreeMap::new(), Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8()?.into_owned();
            if let Some((_, advice)) = UNSUPPORTED.iter().find(|(unsupported, _)| *unsupported == name) {
                bail!("its {name} is not supported; {advice}");
            }
            match (name, &*value) {
                ("target_session_attrs", "primary" | "read-write") => {
                    kept.push("target_session_attrs=read-write".to_owned())
                }
                ("target_session_attrs", "any" | "prefer-standby") | ("gssencmode", "disable" | "prefer") => {}
                ("target_session_attrs", _) => bail!("its target_session_attrs must allow a primary"),
                ("gssencmode", _) => bail!("its gssencmode must be disable or prefer; use TLS"),
                ("keepalives_count", _) => kept.push(format!("keepalives_retries={}", encoded(&value))),
                ("ssl", "true") | ("requiressl", "1") => _ = own.insert("sslmode", "require".to_owned()),
                ("requiressl", "0") => {}
                ("host" | "port" | "sslmode" | "sslrootcert" | "sslcert" | "sslkey" | "sslcrl", _)
                | ("ssl_min_protocol_version" | "ssl_max_protocol_version", _) => {
                    // Repeated hosts add up, as in the driver; libpq keeps only the last.
                    let earlier = own.get(name).filter(|_| matches!(name, "host" | "port"));
                    own.insert(name, earlier.map_or(value.clone(), |earlier| format!("{earlier},{value}")));
                }
                _ if HARMLESS.contains(&name) => {}
                _ => {
                    own.extend((name == "hostaddr").then_some((name, value)));
                    kept.push(parameter.to_owned());
                }
            }
        }
        let (place, mut hosts) = hosts_in(place, own.get("host"), own.get("port"), &mut kept)?;
        hosts.extend(own.get("hostaddr").into_iter().flat_map(|list| list.split(',')).map(str::to_owned));
        let [mode, roots, cert, key, revocations] =
            ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl"].map(|name| own.remove(name));
        let is_tls13 = |name| own.get(name).map(|version: &String| version.eq_ignore_ascii_case("TLSv1.3"));
        let versions =
            [is_tls13("ssl_min_protocol_version") != Some(true), is_tls13("ssl_max_protocol_version") != Some(false)];
        let is_local = |host: &String| host.is_empty() || host.starts_with('/') || is_loopback(host);
        let mode = match mode.as_deref() {
            Some("disable") => Mode::Plain,
            None | Some("allow" | "prefer") if roots.is_none() && hosts.iter().all(is_local) => Mode::Plain,
            None | Some("allow" | "prefer" | "require" | "verify-full") => Mode::VerifyFully,
            Some("verify-ca") => Mode::VerifyAuthority,
            Some(_) => bail!("its sslmode must be disable, prefer, require, verify-ca or verify-full"),
        };
        let roots = roots.filter(|roots| roots != "system").map(PathBuf::from);
        ensure!(mode != Mode::VerifyAuthority || roots.is_some(), "sslmode=verify-ca needs an sslrootcert file");
        ensure!(cert.is_some() == key.is_some(), "sslcert and sslkey must be given together");
        kept.push(if mode == Mode::Plain { "sslmode=disable" } else { "sslmode=require" }.to_owned());
        let for_driver = format!("postgres://{login}{place}?{}", kept.join("&"));
        Ok(Self {
            for_driver,
            mode,
            roots,
            client_identity: cert.map(PathBuf::from).zip(key.map(PathBuf::from)),
            revocations: revocations.map(PathBuf::from),
            versions,
        })
    }

    /// The URL without the parameters that `tls_config` stands for.
    pub fn for_driver(&self) -> &str {
        &self.for_driver
    }

    /// Reads the files anew, so that each connection uses them as they are now.
    pub fn tls_config(&self) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        match &self.roots {
            _ if self.mode == Mode::Plain => {}
            Some(path) => roots = PemFile::read(path)?.roots()?,
            None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        }
        let versions: Vec<_> =
            [&TLS12, &TLS13].into_iter().zip(self.versions).filter(|each| each.1).map(|each| each.0).collect();
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&versions)?;
        let verifier = |roots| {
            let lists =
                self.revocations.as_deref().map(PemFile::read).transpose()?.map(|file| file.text).unwrap_or_default();
            let lists =
                CertificateRevocationListDer::pem_slice_iter(lists.as_bytes()).collect::<Result<Vec<_>, _>>()?;
            ensure!(self.revocations.is_none() || !lists.is_empty(), "its sslcrl has no revocation list");
            Ok(WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).with_crls(lists).build()?)
        };
        let builder = match self.mode {
            Mode::VerifyAuthority => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(verifier(roots)?)))
            }
            Mode::VerifyFully if self.revocations.is_some() => builder.with_webpki_verifier(verifier(roots)?),
            _ => builder.with_root_certificates(roots),
        };
        Ok(match &self.client_identity {
            Some((cert, key)) => builder
                .with_client_auth_cert(PemFile::read(cert)?.certificates()?, PemFile::read(key)?.private_key()?)?,
            None => builder.with_no_client_auth(),
        })
    }
}

/// The URL's part before its query, and its hosts. `host` and `port` parameters replace the hosts and ports in that
/// part, where the driver would add to them.
fn hosts_in(
    place: &str,
    host: Option<&String>,
    port: Option<&String>,
    parameters: &mut Vec<String>,
) -> anyhow::Result<(String, Vec<String>)> {
    let (authority, path) = place.split_at(place.find('/').unwrap_or(place.len()));
    let split = |entry: &'_ str| {
        let (host, port) = entry.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((entry, ""));
        anyhow::Ok((percent_decode_str(host.trim_matches(['[', ']'])).decode_utf8()?.into_owned(), port.to_owned()))
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split).collect::<Result<_, _>>()?;
    if host.is_none() && port.is_none() {
        return Ok((place.to_owned(), hosts));
    }
    let hosts = host.map_or(hosts, |list| list.split(',').map(str::to_owned).collect());
    parameters.extend(hosts.iter().filter(|host| !host.is_empty()).map(|host| format!("host={}", encoded(host))));
    parameters.push(format!("port={}", encoded(&port.cloned().unwrap_or(ports.join(",")))));
    Ok((path.to_owned(), hosts))
}

fn encoded(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}

/// `verify-ca`: some providers give each database its own authority, and a name that is not its address.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.0.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_used_and_verified_unless_the_database_is_local_or_the_url_says_otherwise() {
        for (url, mode) in [
            ("postgres://u@127.0.0.1:5432/db", Mode::Plain),
            ("postgres://u@[::1],localhost:1/db?sslmode=prefer", Mode::Plain),
            ("postgres:///db?host=/run/postgresql", Mode::Plain),
            ("postgres://u@db.example/db?sslmode=disable", Mode::Plain),
            ("postgres://u@localhost,db.example/db", Mode::VerifyFully),
            ("postgres:///db?host=db.example&sslmode=prefer", Mode::VerifyFully),
            ("postgresql://u@localhost/db?sslmode=require&channel_binding=require", Mode::VerifyFully),
            ("postgres://u@db.example/db?sslmode=verify-full&sslrootcert=system", Mode::VerifyFully),
            ("postgres://u@db.example/db?sslmode=verify-ca&sslrootcert=ca.pem", Mode::VerifyAuthority),
        ] {
            assert_eq!(PostgresUrl::parse(url).unwrap().mode, mode, "{url}");
        }
    }

    #[test]
    fn the_driver_gets_everything_else_untouched() {
        let url =
            PostgresUrl::parse("postgres://u:p?w@a:1,b:2/db?sslrootcert=/my%20ca.pem&options=-c%20x%3Dy").unwrap();
        assert_eq!(url.for_driver(), "postgres://u:p?w@a:1,b:2/db?options=-c%20x%3Dy&sslmode=require");
        assert_eq!(url.roots, Some("/my ca.pem".into()));
    }

    #[test]
    fn each_parameter_of_libpq_works_is_ignored_or_is_refused_by_name() {
        for (given, for_driver) in [
            ("h/db?target_session_attrs=primary", "h/db?target_session_attrs=read-write&"),
            (
                "h/db?keepalives_count=3&client_encoding=LATIN1&gssencmode=disable&sslsni=1",
                "h/db?keepalives_retries=3&",
            ),
            ("h:1/db?port=5433", "/db?host=h&port=5433&"),
            ("h:1/db?host=a,b", "/db?host=a&host=b&port=1&"),
            ("localhost/db?ssl=true&ssl_min_protocol_version=TLSv1.3", "localhost/db?"),
        ] {
            let url = PostgresUrl::parse(&format!("postgres://u@{given}")).unwrap();
            assert_eq!(url.for_driver(), format!("postgres://u@{for_driver}sslmode=require"));
        }
        for refused in ["target_session_attrs=standby", "gssencmode=require", "require_auth=scram-sha-256", "service=x"]
        {
            let error = PostgresUrl::parse(&format!("postgres://u@h/db?{refused}")).err().unwrap().to_string();
            assert!(error.contains(refused.split('=').next().unwrap()), "{error}");
        }
    }
}
