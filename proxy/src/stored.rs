//! A response as a claim's result. This is a stored format.
//!
//! It is HTTP/1.1's own, so that a program in any language can read or write one.

use axum::response::Response;
use bytes::Bytes;
use homeward_proto::{Reason, Refusal, http::replayed};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::CONTENT_TYPE};

use crate::headers::remove_hop_by_hop;

/// Credentials, and what the server writes anew for each response.
const NEVER_STORED: [&str; 5] = ["set-cookie", "authentication-info", "content-length", "date", "trailer"];
const TOO_LARGE: &str = "homeward-too-large";
/// As many as hyper reads.
const MOST_HEADERS: usize = 100;

/// The body follows it.
pub(crate) fn head(status: StatusCode, headers: &HeaderMap) -> Vec<u8> {
    let mut head = format!("HTTP/1.1 {} \r\n", status.as_str()).into_bytes();
    for (name, value) in headers.iter().filter(|(name, _)| !NEVER_STORED.contains(&name.as_str())) {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

/// In place of a response that does not fit.
pub(crate) fn too_large(status: StatusCode) -> Vec<u8> {
    head(status, &HeaderMap::from_iter([(HeaderName::from_static(TOO_LARGE), HeaderValue::from_static("true"))]))
}

pub(crate) fn replay(result: Bytes) -> Result<Response, Refusal> {
    let lost = |why| {
        let message = format!("a request with this key was done, and {why}");
        Refusal::new(Reason::ResponseNotStored, message).with("replayed", true)
    };
    let mut response = parse(result).ok_or_else(|| lost("its response is not known"))?;
    if response.headers().contains_key(TOO_LARGE) {
        return Err(lost("its response was too large to keep").with("original_status", response.status().as_str()));
    }
    remove_hop_by_hop(response.headers_mut());
    response.headers_mut().extend([replayed()]);
    Ok(response)
}

fn parse(mut result: Bytes) -> Option<Response> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_bytes) = head.parse(&result).ok()? else { return None };
    let is_stored =
        |header: &&httparse::Header| !NEVER_STORED.iter().any(|name| name.eq_ignore_ascii_case(header.name));
    let response = Response::builder().status(head.code.filter(|&code| code >= 200)?);
    let response =
        head.headers.iter().filter(is_stored).fold(response, |response, it| response.header(it.name, it.value));
    response.body(result.split_off(head_bytes).into()).ok()
}

/// The result that has the proxy replay this response.
pub fn result_for(status: StatusCode, content_type: HeaderValue, body: &[u8]) -> Vec<u8> {
    [&head(status, &HeaderMap::from_iter([(CONTENT_TYPE, content_type)])), body].concat()
}

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;

    use super::*;

    #[tokio::test]
    async fn a_response_reads_the_same_as_it_is_stored_and_as_a_person_types_it() {
        let headers = [("location", "/a"), ("set-cookie", "s=1"), ("content-length", "4")];
        let headers =
            HeaderMap::from_iter(headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
        let stored = [head(StatusCode::CREATED, &headers), b"a\r\nb".into()].concat();
        assert_eq!(stored, b"HTTP/1.1 201 \r\nlocation: /a\r\n\r\na\r\nb");
        let typed = b"\nHTTP/1.1 201 Created\nLocation: /a\nContent-Length: 99\nTransfer-Encoding: chunked\n\na\r\nb";
        for result in [stored, typed.into()] {
            let (head, body) = replay(result.into()).unwrap().into_parts();
            assert_eq!(
                (head.status, head.headers.len(), &head.headers["location"]),
                (StatusCode::CREATED, 2, &headers["location"])
            );
            assert_eq!(to_bytes(body, 99).await.unwrap(), "a\r\nb");
        }
        for lost in [too_large(StatusCode::OK), b"{}".into(), Vec::new()] {
            assert_eq!(replay(lost.into()).unwrap_err().reason(), Reason::ResponseNotStored);
        }
    }
}
