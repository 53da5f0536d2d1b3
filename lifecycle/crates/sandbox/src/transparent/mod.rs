//! Brings clients that know no proxy to the proxy all the same.
//!
//! ```text
//! name -> resolver: a made-up address -> connect -> the kernel redirects it -> gateway: CONNECT name:port -> proxy
//! ```
//!
//! All of it is in the sandbox's own network, and none of it is trusted: the proxy decides, as for any other client.

#[cfg(target_os = "linux")]
mod gateway;
#[cfg(target_os = "linux")]
mod netlink;
#[cfg(target_os = "linux")]
pub mod redirect;
#[cfg(target_os = "linux")]
pub mod resolver;

#[cfg(target_os = "linux")]
use std::net::{Ipv4Addr, SocketAddrV4};

#[cfg(target_os = "linux")]
pub use self::gateway::start;

/// Where the gateway listens, for connections and for names. Linux hands out no port this high.
#[cfg(target_os = "linux")]
const GATEWAY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 65053);

/// For the start of a sandbox in which [`start`] or [`redirect::install`] has failed.
pub fn notice_of_absence(error: &anyhow::Error) -> String {
    format!("programs that ignore HTTPS_PROXY can reach no host from this sandbox: {error:#}")
}
