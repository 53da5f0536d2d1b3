//! Hands a socket to tokio's reactor.
#![expect(unsafe_code, reason = "tokio cannot know that a descriptor stays open")]

use std::io;
use std::ops::Deref;

use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A non-blocking socket whose readiness can be awaited.
#[derive(Debug)]
pub(crate) struct Registered(AsyncFd<Socket>);

impl Registered {
    pub(crate) fn new(socket: Socket, interest: Interest) -> io::Result<Self> {
        // SAFETY: `Socket` owns its descriptor, and this type never lends it mutably, so it cannot be closed or
        // replaced while it is registered.
        Ok(Self(unsafe { AsyncFd::register_with_interest(socket, interest) }?))
    }

    pub(crate) fn into_socket(self) -> Socket {
        self.0.into_inner()
    }
}

impl Deref for Registered {
    type Target = AsyncFd<Socket>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
