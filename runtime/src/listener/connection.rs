//! One connection's life, from its handshake to whichever limit ends it.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::Version;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::server::Connected};
use tower::ServiceExt;

use super::{
    Caller, Port,
    limited_io::LimitedIo,
    roster::Seat,
    stream_limits::{Http1Wait, MAX_STREAMS, StreamLimits},
};
use crate::{Security, timeout_while_running};

/// A client that is silent for twice this long is dropped, with all that was buffered for it.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// Keepalive starts with HTTP/2, so it would never drop a client that says nothing.
const GREET_WITHIN: Duration = Duration::from_secs(3);
/// Between requests, and for a request's head. Load balancers keep a connection for 60 s, and should close it first.
const IDLE_HTTP_1: Duration = Duration::from_secs(75);
const MAX_HTTP_1_HEAD_BYTES: usize = 32 << 10;
const READ_WITHIN: Duration = Duration::from_secs(10);
/// Its callers may be people, on slow lines.
const READ_FROM_PROXY_WITHIN: Duration = Duration::from_secs(60);
/// For the calls of a connection that has reached its age. It is longer than any deadline.
const FINISH_WITHIN: Duration = Duration::from_secs(45);

pub(super) struct Server {
    port: Port,
    routes: Routes,
    security: Security,
    http: Builder<TokioExecutor>,
    max_age: Option<Duration>,
    stream_limits: Option<StreamLimits>,
}

impl Server {
    pub(super) fn new(
        port: Port,
        routes: Routes,
        security: Security,
        max_age: Option<Duration>,
        stream_limits: Option<StreamLimits>,
    ) -> Self {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_HTTP_1).max_buf_size(MAX_HTTP_1_HEAD_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .max_concurrent_streams(MAX_STREAMS)
            // Callers with short deadlines cancel in bursts. The defaults take that for an attack, and would cut a
            // connection that other calls share.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None);
        if port == Port::Peer {
            // More than a stream's, so that a link's large calls cannot use it up.
            http.http2().initial_connection_window_size(4 << 20);
        }
        let http = if port == Port::Peer { http.http2_only() } else { http };
        Self { port, routes: routes.prepare(), security, http, max_age, stream_limits }
    }

    pub(super) async fn serve(self: Arc<Self>, tcp: TcpStream, seat: Seat, stop: CancellationToken) {
        let caller = &seat.caller;
        // Boxed, so that a client that says nothing costs little.
        let talk = async {
            stop.run_until_cancelled(tcp.readable()).await?.ok()?;
            match self.security.server_config(self.port) {
                None => Box::pin(self.answer_calls(tcp, caller, &stop)).await,
                Some(config) => {
                    // A client that fails its handshake is told why by TLS itself.
                    let secured = Box::pin(TlsAcceptor::from(config).accept(tcp)).await.ok()?;
                    Box::pin(self.answer_calls(secured, caller, &stop)).await;
                }
            }
            Some(())
        };
        let read_within = if self.port == Port::Proxy { READ_FROM_PROXY_WITHIN } else { READ_WITHIN };
        let must_end = caller.dismissed.run_until_cancelled(until_silent_or_stalled(caller, read_within));
        tokio::select! {
            biased;
            _ = talk => {}
            () = polled_when_woken(must_end) => {}
        }
    }

    async fn answer_calls<Io>(self: &Arc<Self>, io: Io, caller: &Arc<Caller>, stop: &CancellationToken)
    where
        Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let (origin, server, its_caller) = (io.connect_info(), self.clone(), caller.clone());
        let service = service_fn(move |mut request: http::Request<Incoming>| {
            let (read, server, caller) = (Instant::now(), server.clone(), its_caller.clone());
            let in_progress = caller.begin_call(read);
            match server.port {
                Port::Peer => drop(request.extensions_mut().insert(origin.clone())),
                _ => drop(request.extensions_mut().insert(caller.clone())),
            }
            async move {
                match &server.stream_limits {
                    Some(limits) if request.version() == Version::HTTP_2 => limits.note(&caller, read.elapsed()),
                    Some(limits) => {
                        request.extensions_mut().insert(Http1Wait(limits.cpu_wait(&caller, read.elapsed())));
                    }
                    None => {}
                }
                let response = server.routes.clone().oneshot(request).await;
                drop(in_progress);
                response
            }
        });
        // Spread out, so that clients which came together do not all leave together.
        let age = self.max_age.map(|age| age.mul_f64(rand::random_range(0.9..=1.1)));
        let grown_old = age.map_or_else(|| pending().left_future(), |age| sleep(age).right_future());
        let mut connection =
            pin!(self.http.serve_connection(TokioIo::new(LimitedIo::new(io, caller.clone())), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = polled_when_woken(stop.run_until_cancelled(grown_old)) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            // At shutdown, `drain_timeout` is the limit.
            () = sleep(FINISH_WITHIN), if !stop.is_cancelled() => {}
        }
    }
}

/// An HTTP/1.1 connection's task wakes several times for each request, and need not check its limits each time.
fn polled_when_woken(limit: impl Future) -> impl Future<Output = ()> {
    FuturesUnordered::from_iter([limit]).into_future().map(drop)
}

/// Until the client has said nothing in time, or has stopped reading its answers.
async fn until_silent_or_stalled(caller: &Caller, read_within: Duration) {
    let _ = timeout_while_running(GREET_WITHIN, pending::<()>()).await;
    while caller.activity.lock().has_greeted && !caller.has_read_nothing_for(read_within) {
        sleep(read_within / 2).await;
    }
}
