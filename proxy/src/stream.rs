//! A connected socket, TCP or unix, that owns no buffer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::Interest;
use tokio::time::{Instant, sleep, timeout};

use crate::reactor::Registered;

pub(crate) const READ_SIZE: usize = 64 * 1024;
/// How often a long-lived connection is looked at.
const WATCH_INTERVAL: Duration = Duration::from_secs(30);
/// How long a client may go on sending after its last answer.
const LINGER: Duration = Duration::from_secs(2);

thread_local! {
    /// Every read on a thread lands here, and is passed on before the next.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE]);
}

#[derive(Debug)]
pub(crate) struct Stream {
    socket: Registered,
    /// Bytes have moved since the watchdog last looked.
    active: AtomicBool,
}

impl Stream {
    /// The socket must be non-blocking.
    pub(crate) fn new(socket: Socket) -> io::Result<Self> {
        Ok(Self {
            socket: Registered::new(socket, Interest::READABLE | Interest::WRITABLE)?,
            active: AtomicBool::new(false),
        })
    }

    /// For the dialer alone, which has checked the address.
    pub(crate) async fn connect(target: SocketAddr) -> io::Result<Self> {
        let socket = nonblocking_socket(Domain::for_address(target))?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&target.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = Self::new(socket)?;
        stream.socket.writable().await?.retain_ready();
        stream.socket().take_error()?.map_or(Ok(stream), Err)
    }

    pub(crate) fn socket(&self) -> &Socket {
        self.socket.get_ref()
    }

    pub(crate) fn into_socket(self) -> Socket {
        self.socket.into_socket()
    }

    /// Reads up to `limit` bytes and lends them to `consume`. No bytes means that the peer has finished.
    pub(crate) fn poll_read<T>(
        &self,
        cx: &mut Context<'_>,
        limit: usize,
        consume: impl FnOnce(&[u8]) -> T,
    ) -> Poll<io::Result<T>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = &mut scratch[..limit.min(READ_SIZE)];
            loop {
                let mut readiness = ready!(self.socket.poll_read_ready(cx))?;
                let Ok(read) = readiness.try_io(|socket| socket.get_ref().read(scratch)) else { continue };
                let count = read?;
                // A short read has emptied the socket, which saves the call that would only say so.
                if 0 < count && count < scratch.len() {
                    readiness.clear_ready();
                }
                self.active.store(true, Relaxed);
                return Poll::Ready(Ok(consume(&scratch[..count])));
            }
        })
    }

    /// Runs `receive` until it does not say that it would block.
    #[cfg(target_os = "linux")]
    pub(crate) fn poll_receive<T>(
        &self,
        cx: &mut Context<'_>,
        mut receive: impl FnMut(&Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            if let Ok(result) = ready!(self.socket.poll_read_ready(cx))?.try_io(|socket| receive(socket.get_ref())) {
                self.active.store(true, Relaxed);
                return Poll::Ready(result);
            }
        }
    }

    /// Runs `send` until it does not say that it would block. There is nearly always room, so it tries first.
    pub(crate) fn poll_send(
        &self,
        cx: &mut Context<'_>,
        mut send: impl FnMut(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let mut result = send(self.socket());
        while result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            if let Ok(sent) = ready!(self.socket.poll_write_ready(cx))?.try_io(|socket| send(socket.get_ref())) {
                result = sent;
            }
        }
        self.active.store(true, Relaxed);
        Poll::Ready(result)
    }

    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |mut socket| socket.write(bytes))
    }

    pub(crate) fn poll_write_vectored(&self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |socket| socket.send_vectored(parts))
    }

    /// Appends the next bytes to `buffer`. It is an error if the peer has finished.
    pub(crate) async fn read_more(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let before = buffer.len();
        poll_fn(|cx| self.poll_read(cx, READ_SIZE, |bytes| buffer.extend_from_slice(bytes))).await?;
        if buffer.len() == before { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    pub(crate) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|cx| self.poll_write(cx, bytes)).await?..];
        }
        Ok(())
    }

    pub(crate) fn finish_writing(&self) {
        // It fails only if the peer is gone, which the next read reports.
        let _ = self.socket().shutdown(Shutdown::Write);
    }

    /// Makes closing send a reset, so that the peer cannot take a cut stream for a complete one.
    pub(crate) fn reset_on_close(&self) {
        let _ = self.socket().set_linger(Some(Duration::ZERO));
    }

    /// Closing with input unread sends a reset, which can overtake the last answer. This reads that input first.
    pub(crate) async fn linger(&self) {
        if self.socket().linger().is_ok_and(|linger| linger == Some(Duration::ZERO)) {
            return;
        }
        self.finish_writing();
        let discard = || poll_fn(|cx| self.poll_read(cx, READ_SIZE, <[u8]>::len));
        let _ = timeout(LINGER, async { while let Ok(1..) = discard().await {} }).await;
    }
}

#[cfg(target_os = "linux")]
fn nonblocking_socket(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::STREAM.nonblocking(), None)
}

#[cfg(not(target_os = "linux"))]
fn nonblocking_socket(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Ends when nothing has moved on any of the streams for `idle`, or when a quiet peer turns out to be dead.
pub(crate) async fn watchdog<const N: usize>(streams: [&Stream; N], idle: Duration) {
    let interval = WATCH_INTERVAL.min(idle / 10);
    sleep(interval).await;
    // Most connections are gone by now, and never pay for these calls. Unix sockets have no keepalive.
    let keepalive = TcpKeepalive::new().with_time(WATCH_INTERVAL).with_interval(WATCH_INTERVAL / 3).with_retries(6);
    for stream in streams {
        let _ = stream.socket().set_tcp_keepalive(&keepalive);
    }
    let mut last_active = Instant::now();
    loop {
        if streams.map(|stream| stream.active.swap(false, Relaxed)).contains(&true) {
            last_active = Instant::now();
        } else if last_active.elapsed() >= idle || streams.iter().any(|stream| has_failed(stream)) {
            return;
        }
        sleep(interval).await;
    }
}

/// Nobody reads a socket whose peer has finished writing, so nobody else would see its error.
fn has_failed(stream: &Stream) -> bool {
    !matches!(stream.socket().take_error(), Ok(None))
}
