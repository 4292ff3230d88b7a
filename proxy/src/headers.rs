//! What a proxy must do to the headers that it passes on.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, COOKIE, EXPECT, HOST},
    request::Parts,
};

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Those that are about one connection.
pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named =
        headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok()).flat_map(|names| names.split(','));
    for name in Vec::from_iter(named.filter_map(|name| HeaderName::try_from(name.trim()).ok())) {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

pub(crate) fn prepare_request(Parts { headers, uri, .. }: &mut Parts, caller: IpAddr, scheme: &'static str) {
    remove_hop_by_hop(headers);
    // The proxy's own server answers it.
    headers.remove(EXPECT);
    // HTTP/2 has the host in its URI, and may give each cookie a header of its own.
    if let Some(host) = uri.authority().and_then(|host| host.as_str().parse().ok()) {
        headers.entry(HOST).or_insert(host);
    }
    join(headers, COOKIE, b"; ");
    if let Ok(address) = caller.to_string().parse() {
        headers.append(FORWARDED_FOR, address);
    }
    join(headers, FORWARDED_FOR, b", ");
    headers.entry("x-forwarded-proto").or_insert(HeaderValue::from_static(scheme));
}

fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    let values = Vec::from_iter(headers.get_all(&name).iter().map(HeaderValue::as_bytes));
    if values.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&values.join(separator))
    {
        headers.insert(name, joined);
    }
}
