//! Accepts connections, and outlasts a shortage of descriptors.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use socket2::{SockAddr, Socket};
use tokio::io::Interest;

use crate::reactor::Registered;

/// The kernel lowers this to its own limit. The standard library's 128 drops connections in a burst.
const BACKLOG: i32 = 4096;
const BACK_OFF: Duration = Duration::from_millis(50);

/// A bound TCP or unix-socket listener.
#[derive(Debug)]
pub struct Listener(Socket);

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self(listener.into())
    }
}

impl From<UnixListener> for Listener {
    fn from(listener: UnixListener) -> Self {
        Self(listener.into())
    }
}

impl Listener {
    pub(crate) fn tcp_address(&self) -> io::Result<Option<SocketAddr>> {
        Ok(self.0.local_addr()?.as_socket())
    }

    pub(crate) fn register(self) -> io::Result<Acceptor> {
        self.0.set_nonblocking(true)?;
        self.0.listen(BACKLOG)?;
        // Accepted sockets inherit these options.
        if let Some(address) = self.tcp_address()? {
            self.0.set_tcp_nodelay(true)?;
            if address.ip().is_loopback() {
                stop_pacing(&self.0);
            }
        }
        Registered::new(self.0, Interest::READABLE).map(Acceptor)
    }
}

pub(crate) struct Acceptor(Registered);

impl Acceptor {
    /// The next connection, with its peer's address if it has one. `on_shortage` hears of each failure to accept.
    pub(crate) async fn accept(&self, mut on_shortage: impl FnMut()) -> (Socket, Option<IpAddr>) {
        loop {
            match self.0.async_io(Interest::READABLE, accept_nonblocking).await {
                Ok((socket, peer)) => return (socket, peer.as_socket().map(|peer| peer.ip().to_canonical())),
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(_) => {
                    on_shortage();
                    tokio::time::sleep(BACK_OFF).await;
                }
            }
        }
    }
}

/// Loopback has no congestion to control, and where BBR is the default its pacing costs a third of the throughput.
#[cfg(target_os = "linux")]
fn stop_pacing(listener: &Socket) {
    // Reno is the one algorithm that every kernel has and lets anyone choose. Without it, things are only slower.
    let _ = listener.set_tcp_congestion(b"reno");
}

#[cfg(not(target_os = "linux"))]
fn stop_pacing(_: &Socket) {}

#[cfg(target_os = "linux")]
fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(nix::libc::SOCK_NONBLOCK | nix::libc::SOCK_CLOEXEC)
}

#[cfg(not(target_os = "linux"))]
fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = listener.accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket, peer))
}
