//! A TCP proxy that stands in for a wide-area link: it delays, and on demand it fails.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// Together these bound what one direction of a connection holds. Past that, the sender is held back.
const CHUNK_BYTES: usize = 16 * 1024;
const CHUNKS_IN_FLIGHT: usize = 1024;
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Open,
    /// Closes every connection, old and new.
    Cut,
    /// Delivers requests and drops responses. A connection that lost bytes is closed when the link changes.
    SwallowingResponses,
    /// Adds this to the delay in each direction.
    Slowed(Duration),
}

/// Dropping it closes the port and every connection.
pub struct Proxy {
    address: SocketAddr,
    link: watch::Sender<Link>,
    target: watch::Sender<SocketAddr>,
    has_swallowed: Arc<AtomicBool>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    /// `delay` applies to each direction, so a round trip takes twice as long.
    pub async fn start(listen: SocketAddr, target: SocketAddr, delay: Duration) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let (link, watched) = watch::channel(Link::Open);
        let (target, current_target) = watch::channel(target);
        let has_swallowed = Arc::<AtomicBool>::default();
        let route = Route { target: current_target, delay, link: watched, has_swallowed: has_swallowed.clone() };
        let accepting = tokio::spawn(accept(listener, route));
        Ok(Self { address, link, target, has_swallowed, _accepting: AbortOnDropHandle::new(accepting) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For new connections.
    pub fn retarget(&self, target: SocketAddr) {
        self.target.send_replace(target);
    }

    /// Each connection has a copy of the route, and so does the listener.
    pub fn has_connections(&self) -> bool {
        self.target.receiver_count() > 1
    }

    pub fn has_swallowed(&self) -> bool {
        self.has_swallowed.load(Relaxed)
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn accept(listener: TcpListener, route: Route) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => drop(connections.spawn(route.clone().serve(client))),
                // Out of descriptors, most likely.
                Err(_) => sleep(ACCEPT_AGAIN_AFTER).await,
            },
            // Both ends have seen the connection close, which is all that its error could tell them.
            Some(_) = connections.join_next() => {}
        }
    }
}

#[derive(Clone)]
struct Route {
    target: watch::Receiver<SocketAddr>,
    delay: Duration,
    link: watch::Receiver<Link>,
    has_swallowed: Arc<AtomicBool>,
}

impl Route {
    async fn serve(self, client: TcpStream) -> io::Result<()> {
        tokio::select! {
            biased;
            () = self.until(|link| link == Link::Cut) => Ok(()),
            relayed = self.relay(client) => relayed,
        }
    }

    async fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let target = *self.target.borrow();
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let requests = self.carry(from_client, to_server, |_| false);
        let responses = self.carry(from_server, to_client, |link| link == Link::SwallowingResponses);
        tokio::try_join!(requests, responses).map(drop)
    }

    /// Reads while earlier chunks wait, so the delay adds to latency and takes nothing from throughput.
    async fn carry(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, swallows: fn(Link) -> bool) -> io::Result<()> {
        let (depart, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            // A reset ends the stream as a close does: what is already on its way still arrives.
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let extra = if let Link::Slowed(extra) = *self.link.borrow() { extra } else { Duration::ZERO };
                let chunk = (Instant::now() + self.delay + extra, buffer[..length].to_vec());
                depart.send(chunk).await.map_err(io::Error::other)?;
            }
            Ok(())
        };
        let write = async {
            while let Some((arrival, bytes)) = in_flight.recv().await {
                // The timer rounds up to a millisecond, even for an instant that has passed.
                if arrival > Instant::now() {
                    sleep_until(arrival).await;
                }
                if swallows(*self.link.borrow()) {
                    self.has_swallowed.store(true, Relaxed);
                    tokio::select! {
                        () = async { while in_flight.recv().await.is_some() {} } => {}
                        () = self.until(|link| !swallows(link)) => {}
                    }
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                to.write_all(&bytes).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// Also returns once the proxy is dropped.
    async fn until(&self, wanted: impl Fn(Link) -> bool) {
        let _ = self.link.clone().wait_for(|&link| wanted(link)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY_PORT: &str = "127.0.0.1:0";

    /// A proxy, and the client's and the server's end of one connection through it.
    async fn connection(delay: Duration) -> (Proxy, TcpStream, TcpStream) {
        let listener = TcpListener::bind(ANY_PORT).await.unwrap();
        let proxy = Proxy::start(ANY_PORT.parse().unwrap(), listener.local_addr().unwrap(), delay).await.unwrap();
        let client = TcpStream::connect(proxy.address()).await.unwrap();
        (proxy, client, listener.accept().await.unwrap().0)
    }

    async fn is_closed(stream: &mut TcpStream) -> bool {
        stream.read_u8().await.is_err()
    }

    #[tokio::test]
    async fn each_direction_is_delayed_once_however_much_is_sent() {
        let delay = Duration::from_millis(200);
        let (_proxy, mut client, mut server) = connection(delay).await;
        tokio::spawn(async move {
            let (mut requests, mut responses) = server.split();
            tokio::io::copy(&mut requests, &mut responses).await
        });
        let sent: Vec<_> = (0..100 * CHUNK_BYTES).map(|index| (index % 251) as u8).collect();
        let mut echoed = Vec::new();

        let start = Instant::now();
        client.write_all(&sent).await.unwrap();
        client.shutdown().await.unwrap();
        client.read_to_end(&mut echoed).await.unwrap();

        assert!(echoed == sent);
        // One chunk at a time would take 100 delays.
        assert!((2 * delay..25 * delay).contains(&start.elapsed()), "{:?}", start.elapsed());
    }

    #[tokio::test]
    async fn a_cut_closes_old_and_new_connections() {
        let (proxy, mut client, mut server) = connection(Duration::ZERO).await;
        proxy.set(Link::Cut);
        assert!(is_closed(&mut client).await && is_closed(&mut server).await);
        assert!(is_closed(&mut TcpStream::connect(proxy.address()).await.unwrap()).await);
    }

    #[tokio::test]
    async fn swallowing_delivers_the_request_and_never_the_response() {
        let (proxy, mut client, mut server) = connection(Duration::ZERO).await;
        proxy.set(Link::SwallowingResponses);
        client.write_u8(1).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 1);
        server.write_u8(2).await.unwrap();
        drop(server);
        assert!(is_closed(&mut client).await);
    }
}
