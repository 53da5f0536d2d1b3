//! Moves bytes both ways between two streams.
//!
//! Small messages are copied through the thread's buffer, which takes the fewest system calls, and bulk is spliced.
//! A direction holds memory or a pipe only while its receiver is behind.

#[cfg_attr(not(target_os = "linux"), path = "no_pipe.rs")]
mod pipe;

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::net::TcpStream;

use self::pipe::Pipe;
use crate::stream::{READ_SIZE, Stream};

/// From this many bytes at once, splicing is cheaper than copying.
const BULK: usize = 16 * 1024;
/// HTTP/2 and SSH clients acknowledge as they read, also after the server has sent everything and closed. Resetting
/// them for that would lose what they have yet to read, so this much is taken and dropped.
const LATE_ACKNOWLEDGEMENTS: usize = 64 * 1024;

/// Relays until both sides have finished, passing on half-closes and resets. `a` is the side that connected.
///
/// Gives the bytes delivered from `a` and from `b`.
pub async fn relay(a: TcpStream, b: TcpStream) -> io::Result<(u64, u64)> {
    let adopt = |stream: TcpStream| {
        // It fails only if the peer is gone, which the first read reports.
        let _ = stream.set_nodelay(true);
        Stream::new(stream.into_std()?.into())
    };
    let mut relay = Relay::new(Bytes::new(), Bytes::new());
    relay.run(&adopt(a)?, &adopt(b)?).await?;
    Ok(relay.delivered())
}

pub(crate) struct Relay {
    forth: Flow,
    back: Flow,
}

impl Relay {
    /// Takes what each side had already sent.
    pub(crate) fn new(from_a: Bytes, from_b: Bytes) -> Self {
        Self { forth: Flow::new(from_a, LATE_ACKNOWLEDGEMENTS), back: Flow::new(from_b, 0) }
    }

    pub(crate) fn run(&mut self, a: &Stream, b: &Stream) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |cx| {
            let result = self.poll(cx, a, b);
            if let Poll::Ready(Err(_)) = result {
                a.reset_on_close();
                b.reset_on_close();
            }
            result
        })
    }

    fn poll(&mut self, cx: &mut Context<'_>, a: &Stream, b: &Stream) -> Poll<io::Result<()>> {
        let forth_ended = self.forth.poll(cx, a, b)?;
        let back_ended = self.back.poll(cx, b, a)?;
        match (self.forth.phase, self.back.phase) {
            // The failed write took the socket's error, so its reader saw only an end. Pass the failure on.
            (Phase::Unheard, Phase::Ended | Phase::Unheard) | (Phase::Ended, Phase::Unheard) => {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            // Closing tells the last side, with no call of its own.
            (Phase::Ended, Phase::Ended) => return Poll::Ready(Ok(())),
            _ if forth_ended => b.finish_writing(),
            _ if back_ended => a.finish_writing(),
            _ => {}
        }
        Poll::Pending
    }

    pub(crate) fn delivered(&self) -> (u64, u64) {
        (self.forth.delivered, self.back.delivered)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Copying,
    Splicing,
    /// The sender has finished, and all its bytes are delivered.
    Ended,
    /// The receiver finished and closed in good order, and the sender has not noticed yet.
    Discarding,
    /// The receiver is gone. What it said before that may still be waiting in the other direction.
    Unheard,
}

enum Backlog {
    None,
    Memory(Bytes),
    Pipe(Pipe),
}

/// One direction.
struct Flow {
    phase: Phase,
    backlog: Backlog,
    delivered: u64,
    may_discard: usize,
}

impl Flow {
    fn new(early: Bytes, may_discard: usize) -> Self {
        // Even an empty `Bytes` can keep a whole read buffer alive.
        let backlog = if early.is_empty() { Backlog::None } else { Backlog::Memory(early) };
        Self { phase: Phase::Copying, backlog, delivered: 0, may_discard }
    }

    /// Moves what it can, and says whether the sender has just finished. An error is the sender's.
    fn poll(&mut self, cx: &mut Context<'_>, from: &Stream, to: &Stream) -> io::Result<bool> {
        while matches!(self.phase, Phase::Copying | Phase::Splicing) {
            match self.poll_backlog(cx, to) {
                Poll::Pending => break,
                Poll::Ready(Err(error)) => self.lose_receiver(&error),
                Poll::Ready(Ok(())) if self.poll_more(cx, from, to)?.is_pending() => break,
                Poll::Ready(Ok(())) if self.phase == Phase::Ended => return Ok(true),
                Poll::Ready(Ok(())) => {}
            }
        }
        while self.phase == Phase::Discarding {
            match from.poll_read(cx, READ_SIZE, <[u8]>::len)? {
                Poll::Pending => break,
                Poll::Ready(0) => self.phase = Phase::Ended,
                Poll::Ready(count) if count <= self.may_discard => self.may_discard -= count,
                Poll::Ready(_) => self.phase = Phase::Unheard,
            }
        }
        Ok(false)
    }

    /// A peer that had finished first gives "broken pipe", and one that broke off gives "connection reset".
    fn lose_receiver(&mut self, error: &io::Error) {
        let orderly = error.kind() == io::ErrorKind::BrokenPipe && self.may_discard > 0;
        self.phase = if orderly { Phase::Discarding } else { Phase::Unheard };
        self.backlog = Backlog::None;
    }

    fn poll_backlog(&mut self, cx: &mut Context<'_>, to: &Stream) -> Poll<io::Result<()>> {
        loop {
            let count = match &mut self.backlog {
                Backlog::Memory(bytes) if !bytes.is_empty() => {
                    let count = ready!(to.poll_write(cx, bytes))?;
                    bytes.advance(count);
                    count
                }
                Backlog::Pipe(pipe) if pipe.held() > 0 => ready!(pipe.poll_drain(cx, to))?,
                _ => break,
            };
            self.delivered += count as u64;
        }
        if let Backlog::Pipe(pipe) = std::mem::replace(&mut self.backlog, Backlog::None) {
            pipe.give_back();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_more(&mut self, cx: &mut Context<'_>, from: &Stream, to: &Stream) -> Poll<io::Result<()>> {
        if self.phase == Phase::Splicing
            && let Some(pipe) = ready!(Pipe::poll_fill(cx, from))?
        {
            self.phase = Phase::after(pipe.held());
            self.backlog = Backlog::Pipe(pipe);
            return Poll::Ready(Ok(()));
        }
        from.poll_read(cx, READ_SIZE, |bytes| {
            self.phase = Phase::after(bytes.len());
            if bytes.is_empty() {
                return;
            }
            let sent = match to.socket().send(bytes) {
                Ok(sent) => sent,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                Err(error) => return self.lose_receiver(&error),
            };
            self.delivered += sent as u64;
            if sent < bytes.len() {
                self.backlog = Backlog::Memory(Bytes::copy_from_slice(&bytes[sent..]));
            }
        })
    }
}

impl Phase {
    fn after(bytes_read: usize) -> Self {
        match bytes_read {
            0 => Self::Ended,
            1..BULK => Self::Copying,
            BULK.. => Self::Splicing,
        }
    }
}
