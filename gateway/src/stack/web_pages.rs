//! Keeps web pages away from a server that has no tokens.
//!
//! Such a server trusts whoever can reach it, and any page in a developer's browser can, by HTTP/1.1.

use std::net::IpAddr;

use homeward_proto::{Reason, Refusal};
use http::{
    Request, Version,
    header::{HOST, ORIGIN},
    uri::Authority,
};

pub(super) fn refuse<B>(request: &Request<B>, is_on_loopback: bool) -> Result<(), Refusal> {
    let refusal = |why| Err(Refusal::new(Reason::PermissionDenied, format!("this server has no tokens, so it {why}")));
    // A site can point a name of its own at loopback, and its pages then send no origin with a GET.
    let is_local =
        |host: &str| host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let host = || request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    match request.version() {
        Version::HTTP_2 => Ok(()),
        _ if request.headers().contains_key(ORIGIN) => refusal("takes no request from a web page"),
        _ if is_on_loopback && !host().is_some_and(|host| is_local(host.host())) => {
            refusal("answers only to localhost or an IP address")
        }
        _ => Ok(()),
    }
}
