//! A service that knows nothing of keys, and proxies in front of it.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use homeward_testbed::{Proxies, serve_http};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use reqwest::Client;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Sandbox, TestCluster, binary, eventually, text};

pub(crate) fn http_client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

/// The status and the reason of an error of Homeward's.
pub(crate) async fn problem_in(response: reqwest::Response) -> (u16, String) {
    assert_eq!(
        response.headers().get("content-type").map(|it| it.as_bytes()),
        Some(&b"application/problem+json"[..]),
        "{response:?}"
    );
    let (status, says_when) = (response.status().as_u16(), response.headers().contains_key("retry-after"));
    let problem: Value = response.json().await.unwrap();
    assert_eq!((&problem["status"], problem.get("retry_after_ms").is_some()), (&status.into(), says_when));
    (status, text(&problem["reason"]).to_owned())
}

/// It answers 201 with the number of the request. Its paths `/held`, `/stream`, `/large`, `/broken` and `/status/N` differ.
pub(crate) struct Service {
    pub(crate) address: SocketAddr,
    seen: Arc<Mutex<Vec<(String, HeaderMap)>>>,
    is_open: watch::Sender<bool>,
    serving: Option<AbortOnDropHandle<io::Result<()>>>,
    _sandbox: Sandbox,
}

impl Service {
    pub(crate) const LARGE_BYTES: usize = 300 << 10;

    /// It does not listen yet.
    pub(crate) fn new() -> Self {
        let (sandbox, (seen, is_open)) = (Sandbox::new(), Default::default());
        Self { address: ([127, 0, 0, 1], sandbox.port_base()).into(), seen, is_open, serving: None, _sandbox: sandbox }
    }

    pub(crate) fn started() -> Self {
        let mut service = Self::new();
        service.start();
        service
    }

    pub(crate) fn start(&mut self) {
        let (seen, is_open) = (self.seen.clone(), self.is_open.subscribe());
        let answer = async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap();
            let number = {
                let mut seen = seen.lock();
                seen.push((format!("{} {} {}", head.method, head.uri, body.len()), head.headers));
                seen.len()
            };
            respond(head.uri.path(), number, is_open).await
        };
        self.serving = Some(serve_http(self.address, Router::new().fallback(answer)).unwrap());
    }

    /// Each one's method, target and length.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.seen.lock().iter().map(|(line, _)| line.clone()).collect()
    }

    pub(crate) fn last_headers(&self) -> HeaderMap {
        self.seen.lock().last().unwrap().1.clone()
    }

    pub(crate) async fn wait_for_requests(&self, count: usize) {
        eventually("the service is asked", async || self.requests().len() >= count).await;
    }

    /// Whether `/held` answers, and `/stream` ends.
    pub(crate) fn set_open(&self, is_open: bool) {
        self.is_open.send_replace(is_open);
    }
}

async fn respond(path: &str, number: usize, mut is_open: watch::Receiver<bool>) -> Response {
    let opened = async move { drop(is_open.wait_for(|&it| it).await) };
    let start = stream::iter([Ok::<_, io::Error>("start")]);
    match path {
        "/held" => opened.await,
        "/large" => return "x".repeat(Service::LARGE_BYTES).into_response(),
        "/stream" => return Body::from_stream(start.chain(stream::once(opened).map(|()| Ok("end")))).into_response(),
        "/broken" => {
            return Body::from_stream(start.chain(stream::iter([Err(io::Error::other("broken"))]))).into_response();
        }
        _ => {}
    }
    let status = path.strip_prefix("/status/").map_or(StatusCode::CREATED, |status| status.parse().unwrap());
    (status, [("set-cookie", "session=secret"), ("location", "/charges/1")], number.to_string()).into_response()
}

impl TestCluster {
    /// One for each region, in front of `upstream`.
    pub(crate) async fn start_proxies(&self, upstream: SocketAddr, flags: &[&str]) -> Proxies {
        let flags =
            Vec::from_iter(flags.iter().map(ToString::to_string).chain([format!("--upstream=http://{upstream}")]));
        Proxies::start(&binary(), &self.file(), &self.dir().join("logs"), &flags).await.unwrap()
    }
}
