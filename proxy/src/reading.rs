//! A response costs memory and a connection until its caller has read it.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    response::Response,
};
use bytes::Bytes;
use homeward_runtime::{Caller, Share, Unsent};
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;
use tokio::time::Instant;

/// A piece of a body, which the connection drops once it has written it.
struct Piece {
    bytes: Bytes,
    _held: (Arc<Share>, Unsent),
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps the request's place, and keeps its connection from being taken for idle.
pub(crate) fn until_read(response: Response, share: Arc<Share>, caller: Arc<Caller>) -> Response {
    let (busy, (mut head, body)) = (caller.begin_call(Instant::now()), response.into_parts());
    // The new body does not tell its length.
    head.headers
        .extend(body.size_hint().exact().filter(|&length| length > 0).map(|length| (CONTENT_LENGTH, length.into())));
    let body = body.map_frame(move |frame| {
        let _busy = &busy;
        frame.map_data(|bytes| {
            Bytes::from_owner(Piece { _held: (share.clone(), caller.await_reading((bytes.len() >> 10) as u32)), bytes })
        })
    });
    Response::from_parts(head, Body::new(body))
}
