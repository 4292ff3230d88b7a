//! Checking bearer tokens against their issuer's public keys.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, ensure};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    dangerous::insecure_decode_claims,
    errors::ErrorKind,
    get_current_timestamp,
    jwk::{JwkSet, PublicKeyUse},
};
use parking_lot::RwLock;
use serde_json::Value;

use super::{Identity, issuer::Issuer};

/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 30;
/// Checking a signature costs as much as the rest of a call, so good tokens are remembered, up to this many bytes.
const MAX_REMEMBERED_BYTES: usize = 4 << 20;

/// No variant holds any part of the token, so that none can reach a log or an answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the call needs a token, as `authorization: Bearer TOKEN`")]
    Missing,
    #[error("the token is not a JWT with `sub`, `iss`, `aud` and `exp`, and text or lists for its tenants and roles")]
    Malformed,
    #[error("the token is not signed by a key that this server knows")]
    BadSignature,
    #[error("the token has expired, or is not valid yet")]
    OutOfDate,
    #[error("the token is from another issuer")]
    WrongIssuer,
    #[error("the token is for another audience")]
    WrongAudience,
    #[error("this server has no keys to check tokens with")]
    NoKeys,
}

/// One issuer's.
pub(super) struct Tokens {
    pub(super) issuer: Issuer,
    keys: RwLock<Arc<Keys>>,
    /// A token named a key that is not known, so the issuer may have a new one.
    pub(super) missed_a_key: AtomicBool,
}

/// Replaced whole, so that a withdrawn key's tokens are forgotten with it.
#[derive(Default)]
struct Keys {
    by_id: Vec<(Option<String>, DecodingKey)>,
    remembered: RwLock<Remembered>,
}

#[derive(Default)]
struct Remembered {
    by_header: HashMap<Box<[u8]>, Arc<Identity>>,
    bytes: usize,
}

/// `header` is the value of `authorization`. The token's own word picks the issuer, whose keys must then bear it out.
pub(super) fn check(issuers: &[Arc<Tokens>], header: &[u8]) -> Result<Arc<Identity>, TokenError> {
    if let Some(identity) =
        issuers.iter().find_map(|tokens| tokens.keys.read().remembered.read().by_header.get(header).cloned())
    {
        let is_current = identity.expires_at + LEEWAY_SECONDS as f64 >= get_current_timestamp() as f64;
        return is_current.then_some(identity).ok_or(TokenError::OutOfDate);
    }
    let (scheme, token) = header.split_at_checked("Bearer ".len()).ok_or(TokenError::Missing)?;
    if !scheme.eq_ignore_ascii_case(b"Bearer ") {
        return Err(TokenError::Missing);
    }
    let token = token.trim_ascii();
    let unchecked: Value = insecure_decode_claims(token).map_err(|_| TokenError::Malformed)?;
    let iss = unchecked.get("iss").map(|iss| iss.as_str().ok_or(TokenError::Malformed)).transpose()?;
    let unknown = if iss.is_some() { TokenError::WrongIssuer } else { TokenError::Malformed };
    issuers.iter().find(|tokens| tokens.issuer.iss.as_deref() == iss).ok_or(unknown)?.verify_and_remember(header, token)
}

impl Tokens {
    pub(super) fn new(issuer: Issuer) -> Self {
        Self { issuer, keys: RwLock::default(), missed_a_key: false.into() }
    }

    /// An empty set is taken too, because that is how an issuer withdraws its last key.
    pub(super) fn load_keys(&self, jwks: &str) -> anyhow::Result<()> {
        let set: JwkSet = serde_json::from_str(jwks.trim_start_matches('\u{feff}')).context("it is not a JWKS")?;
        // A SPIFFE bundle also holds the authorities of its certificates.
        let other_uses = [PublicKeyUse::Encryption, PublicKeyUse::Other("x509-svid".to_owned())].map(Some);
        let signing = set.keys.iter().filter(|key| !other_uses.contains(&key.common.public_key_use));
        let by_id: Vec<_> = signing
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(key).ok()?)))
            // Whoever can read a shared secret could sign with it.
            .filter(|(_, key)| key.family() != AlgorithmFamily::Hmac)
            .collect();
        let has_keys = !by_id.is_empty();
        *self.keys.write() = Arc::new(Keys { by_id, remembered: RwLock::default() });
        ensure!(has_keys, "it has no RSA, EC or Ed25519 signing key");
        Ok(())
    }

    fn verify_and_remember(&self, header: &[u8], token: &[u8]) -> Result<Arc<Identity>, TokenError> {
        let keys = self.keys.read().clone();
        let identity = Arc::new(self.issuer.identify(&self.verify(token, &keys)?)?);
        let mut remembered = keys.remembered.write();
        if remembered.bytes + header.len() > MAX_REMEMBERED_BYTES {
            *remembered = Remembered::default();
        }
        remembered.bytes += header.len();
        remembered.by_header.insert(header.into(), identity.clone());
        Ok(identity)
    }

    fn verify(&self, token: &[u8], keys: &Keys) -> Result<Value, TokenError> {
        let key_id = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Malformed)?.kid;
        for (_, key) in keys.by_id.iter().filter(|(id, _)| key_id.is_none() || id.is_none() || *id == key_id) {
            // The key decides the kind of algorithm, never the token.
            let mut validation = Validation::new_for_family(key.family());
            validation.set_required_spec_claims(&["aud", "exp"]);
            validation.set_audience(&self.issuer.audience);
            (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);
            return match jsonwebtoken::decode::<Value>(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(data) => Ok(data.claims),
                Err(ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature) => Err(TokenError::OutOfDate),
                Err(ErrorKind::InvalidAudience) => Err(TokenError::WrongAudience),
                Err(ErrorKind::Json(_) | ErrorKind::MissingRequiredClaim(_)) => Err(TokenError::Malformed),
                Err(_) => continue,
            };
        }
        self.missed_a_key.store(true, Ordering::Relaxed);
        Err(if keys.by_id.is_empty() { TokenError::NoKeys } else { TokenError::BadSignature })
    }
}
