//! Where a connection leads.

use std::net::{IpAddr, SocketAddr};

/// Where a connection leads.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Route {
    Direct(SocketAddr),
    Parent(IpAddr),
}

impl Route {
    /// The destination's address, where we know it.
    pub(crate) fn dialled(self) -> Option<SocketAddr> {
        match self {
            Self::Direct(target) => Some(target),
            Self::Parent(_) => None,
        }
    }
}
