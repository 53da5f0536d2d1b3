//! What this program does inside a container, whose image may hold nothing but a shell.

pub mod archive;
mod prepare;
pub mod tether;

use std::net::Ipv4Addr;
use std::path::Path;
use std::thread;

use anyhow::{Result, ensure};
use palisade_sandbox::relay::{self, Address, Route};
use palisade_system::operator::Operator;

pub use self::prepare::{PREPARE_VERB, Preparation, prepare};
use super::ssh;

pub const INIT_VERB: &str = "__init";
/// The folders that a long-lived sandbox shares with the host, for the sockets of its ports. It writes only the second.
pub(crate) const FROM_HOST: &str = "/run/palisade/relay/host";
pub(crate) const TO_HOST: &str = "/run/palisade/relay/sandbox";
/// The files of [`relay::follow`].
pub(crate) const ROUTES: &str = "routes.json";
pub(crate) const SERVED: &str = "served.json";

/// Starts the relays, and the SSH server and the gateway to a proxy if they are wanted. They run until the process ends.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn start(routes: Vec<Route>, runs_sshd: bool, gateway: Option<Address>, operator: Operator) -> Result<()> {
    #[cfg(target_os = "linux")]
    if let Some(proxy) = gateway {
        palisade_system::limits::raise_descriptors();
        palisade_sandbox::transparent::start(proxy)?;
    }
    if runs_sshd {
        thread::Builder::new().spawn(move || ssh::supervise(operator))?;
    }
    if Path::new(FROM_HOST).exists() {
        relay::follow(Path::new(FROM_HOST).join(ROUTES), Path::new(TO_HOST).join(SERVED))?;
    }
    relay::start(routes)
}

/// Those on a network that is not the way out. On the other, any user of the host could connect to the proxy.
pub fn internal_addresses() -> Result<Vec<Ipv4Addr>> {
    let routes = std::fs::read_to_string("/proc/net/route")?;
    let is_way_out = |name: &str| routes.lines().any(|route| route.split_whitespace().take(2).eq([name, "00000000"]));
    let inner = nix::ifaddrs::getifaddrs()?.filter(|interface| !is_way_out(&interface.interface_name));
    let addresses = inner.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    let addresses: Vec<_> = addresses.filter(|address| !address.is_loopback()).collect();
    ensure!(!addresses.is_empty(), "the proxy is on no internal network");
    Ok(addresses)
}

pub fn idle() -> ! {
    loop {
        thread::park();
    }
}
