//! Changing the stream limit of a running HTTP/2 connection, for which `h2` has no call.
//!
//! This sends the SETTINGS frames itself, and hides their acknowledgements, which `h2` would take for an error. `h2` goes
//! on enforcing only the first limit, so a call that crosses a new one on the wire is still served.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use super::{Caller, stream_limits::MAX_STREAMS};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// A frame's header has three bytes of length, the type, the flags, and four bytes of stream id.
const HEADER_BYTES: usize = 9;
const SETTINGS: u8 = 4;
const ACK: u8 = 1;
const MAX_CONCURRENT_STREAMS: u8 = 3;
/// A frame of an unknown type must be ignored.
const UNKNOWN_TYPE: u8 = 0xfa;
/// A write of so many bytes shows that the client reads its answers.
const MORE_THAN_PINGS: usize = 8 << 10;

pub(super) struct LimitedIo<Io> {
    io: Io,
    caller: Arc<Caller>,
    incoming: Frames,
    announced: u32,
    /// What is left to write of a frame of ours.
    unwritten: Vec<u8>,
}

/// Follows the frames that a client sends.
#[derive(Default)]
struct Frames {
    /// How much of the preface has come.
    preface: usize,
    is_http_1: bool,
    header: Vec<u8>,
    payload_left: usize,
    /// The first acknowledgement is of `h2`'s own settings.
    has_acknowledged: bool,
}

impl Frames {
    fn is_http_2(&self) -> bool {
        self.preface == PREFACE.len()
    }

    fn hide_acknowledgements(&mut self, bytes: &mut [u8]) {
        let mut place = 0;
        while let Some(byte) = bytes.get_mut(place).filter(|_| !self.is_http_1) {
            place += 1;
            if !self.is_http_2() {
                self.is_http_1 = *byte != PREFACE[self.preface];
                self.preface += usize::from(!self.is_http_1);
            } else if self.payload_left > 0 {
                let here = self.payload_left.min(bytes.len() - place + 1);
                (place, self.payload_left) = (place + here - 1, self.payload_left - here);
            } else {
                self.header.push(*byte);
                match self.header[..] {
                    [0, 0, 0, SETTINGS] if self.has_acknowledged => *byte = UNKNOWN_TYPE,
                    [0, 0, 0, SETTINGS, ACK] => self.has_acknowledged = true,
                    [a, b, c, ..] if self.header.len() == HEADER_BYTES => {
                        self.payload_left = u32::from_be_bytes([0, a, b, c]) as usize;
                        self.header.clear();
                    }
                    _ => {}
                }
            }
        }
    }
}

impl<Io: AsyncWrite + Unpin> LimitedIo<Io> {
    pub(super) fn new(io: Io, caller: Arc<Caller>) -> Self {
        Self { io, caller, incoming: Frames::default(), announced: MAX_STREAMS, unwritten: Vec::new() }
    }

    fn poll_write_own(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.unwritten.drain(..written)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for LimitedIo<Io> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (start, had_greeted) = (buffer.filled().len(), self.incoming.is_http_2());
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        self.incoming.hide_acknowledgements(&mut buffer.filled_mut()[start..]);
        if self.incoming.is_http_2() && !had_greeted {
            self.caller.activity.lock().has_greeted = true;
        }
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for LimitedIo<Io> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_write_own(cx))?;
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, parts))?;
        if written >= MORE_THAN_PINGS {
            self.caller.activity.lock().last_progress = Some(Instant::now());
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    /// `h2` flushes whenever it is polled, and only after whole frames. So this is where one can be put in.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.caller.writer.register(cx.waker());
        ready!(self.poll_write_own(cx))?;
        let limit = self.caller.activity.lock().stream_limit;
        if limit != self.announced && self.incoming.has_acknowledged {
            let header = [0, 0, 6, SETTINGS, 0, 0, 0, 0, 0];
            self.unwritten = [&header[..], &[0, MAX_CONCURRENT_STREAMS], &limit.to_be_bytes()].concat();
            self.announced = limit;
            ready!(self.poll_write_own(cx))?;
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tokio::{io::duplex, task::yield_now};

    use super::*;

    #[test]
    fn later_acknowledgements_are_hidden_wherever_a_read_ends_and_nothing_else_is_touched() {
        let (empty, ack) = ([0, 0, 0, SETTINGS, 0, 0, 0, 0, 0], [0, 0, 0, SETTINGS, ACK, 0, 0, 0, 0]);
        let data_like_an_ack = [&[0, 0, 9, 0, 0, 0, 0, 0, 1][..], &ack].concat();
        let stream = |start: &[u8], last: &[u8]| [start, &empty, &ack, &data_like_an_ack, last].concat();
        let hidden = [0, 0, 0, UNKNOWN_TYPE, ACK, 0, 0, 0, 0];
        for (start, last) in [(PREFACE, hidden), (b"POST /24-bytes HTTP/1.1\n", ack)] {
            for read_size in 1..100 {
                let (mut bytes, mut frames) = (stream(start, &ack), Frames::default());
                bytes.chunks_mut(read_size).for_each(|read| frames.hide_acknowledgements(read));
                assert_eq!(bytes, stream(start, &last));
            }
        }
    }

    /// The small pipe cuts frames in two.
    #[tokio::test]
    async fn a_client_hears_each_new_limit_in_the_midst_of_answers() {
        let ((near, far), caller) = (duplex(67), Caller::alone(MAX_STREAMS));
        let io = LimitedIo::new(far, caller.clone());
        tokio::spawn(async move {
            let mut server = h2::server::handshake(io).await.unwrap();
            while let Some(Ok((_, mut respond))) = server.accept().await {
                let mut body = respond.send_response(http::Response::new(()), false).unwrap();
                body.send_data(Bytes::from(vec![7; 1000]), true).unwrap();
            }
        });
        let (mut client, connection) = h2::client::handshake(near).await.unwrap();
        tokio::spawn(connection);
        for limit in [5, 1, 300] {
            let request = http::Request::get("http://localhost/").body(()).unwrap();
            let mut body = client.send_request(request, true).unwrap().0.await.unwrap().into_body();
            caller.activity.lock().stream_limit = limit;
            caller.writer.wake();
            assert_eq!(body.data().await.unwrap().unwrap(), vec![7; 1000]);
            while client.current_max_send_streams() != limit as usize {
                yield_now().await;
            }
        }
    }
}
