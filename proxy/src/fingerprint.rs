//! What makes a retry the same request, by the same caller. This is a stored format.

use http::{HeaderName, request::Parts};
use sha2::{Digest, Sha256};

/// The host is left out, because each region's proxy may have its own.
pub(crate) fn fingerprint(head: &Parts, identity_headers: &[HeaderName], body: &[u8]) -> Vec<u8> {
    let mut names = Vec::from_iter(identity_headers.iter().map(HeaderName::as_str));
    names.sort_unstable();
    names.dedup();
    let identity = names
        .into_iter()
        .flat_map(|name| head.headers.get_all(name).iter().flat_map(move |value| [name.as_bytes(), value.as_bytes()]));
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let parts = [head.method.as_str().as_bytes(), target.as_bytes(), body].into_iter().chain(identity);
    let hash =
        parts.fold(Sha256::new(), |hash, part| hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part));
    hash.finalize().to_vec()
}

#[cfg(test)]
mod tests {
    use http::{
        Request,
        header::{AUTHORIZATION, COOKIE},
    };

    use super::*;

    #[test]
    fn a_fingerprint_never_changes() {
        let request = Request::post("http://any.example/v1/charges?a=1").header("user-agent", "any");
        let (head, ()) = request.header(AUTHORIZATION, "Bearer t").body(()).unwrap().into_parts();
        for names in [vec![AUTHORIZATION], vec![COOKIE, AUTHORIZATION, AUTHORIZATION]] {
            // Worked out with Python's hashlib.
            assert_eq!(
                hex::encode(fingerprint(&head, &names, b"amount=5")),
                "16719e46f9dc499b46f40a52801fb6c8ff02bd9b559142573c0b615cb4691f93"
            );
        }
    }
}
