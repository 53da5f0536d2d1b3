//! Carries single ports across the sandbox's boundary: `--publish` outward and `--host-port` inward.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::Semaphore;

use super::channel::Channel;

/// Per port, so that a sandbox cannot use up the supervisor's descriptors.
const CONNECTION_LIMIT: usize = 256;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// A server that listens on `localhost` may have taken either address.
pub(super) fn connect_to_loopback(port: u16) -> io::Result<TcpStream> {
    let connect = |address: IpAddr| TcpStream::connect_timeout(&SocketAddr::new(address, port), CONNECT_LIMIT);
    connect(Ipv4Addr::LOCALHOST.into()).or_else(|_| connect(Ipv6Addr::LOCALHOST.into()))
}

/// In init: answers each port number with a connection to it. Only sockets of the sandbox's own network cross over,
/// since one of the host's could be pointed anywhere.
pub(super) fn start_dialer() -> io::Result<Channel> {
    let (ours, theirs) = Channel::pair()?;
    thread::Builder::new().spawn(move || {
        while let Ok((port, _)) = ours.receive::<u16>() {
            let _ = ours.send(&port, connect_to_loopback(port).ok().as_ref().map(AsFd::as_fd));
        }
    })?;
    Ok(theirs)
}

/// The supervisor's end of [`start_dialer`].
#[derive(Clone)]
pub(super) struct Dialer(Arc<Mutex<Channel>>);

impl Dialer {
    pub(super) fn new(channel: Channel) -> Self {
        Self(Arc::new(Mutex::new(channel)))
    }

    pub(super) fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&port, None)?;
        channel.receive::<u16>()?.1.map(TcpStream::from).ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
    }
}

/// Joins each connection to `listener` with one that `connect` makes, as tasks of the current runtime.
pub(super) fn forward(
    listener: TcpListener,
    connect: impl Fn() -> io::Result<TcpStream> + Clone + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let places = Arc::new(Semaphore::new(CONNECTION_LIMIT));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let connect = connect.clone();
            tokio::spawn(async move {
                let _place = place;
                let server = tokio::task::spawn_blocking(connect).await??;
                server.set_nonblocking(true)?;
                server.set_nodelay(true).and(client.set_nodelay(true))?;
                palisade_proxy::relay(client, tokio::net::TcpStream::from_std(server)?).await
            });
        }
    });
    Ok(())
}
