//! What this program does inside a container, whose image may hold nothing but a shell.

mod prepare;
mod relay;

use std::net::Ipv4Addr;
use std::thread;

use anyhow::{Result, ensure};

pub(crate) use self::prepare::{PREPARE_VERB, Preparation, prepare};
pub(crate) use self::relay::{Address, Route};
use super::ssh;

pub(crate) const INIT_VERB: &str = "__init";

/// Starts the relays, and the SSH server if it is wanted. They run until the process ends.
pub(crate) fn start(routes: Vec<Route>, runs_sshd: bool) -> Result<()> {
    if runs_sshd {
        thread::Builder::new().spawn(|| ssh::supervise())?;
    }
    relay::start(routes)
}

/// Those on a network that is not the way out. On the other, any user of the host could connect to the proxy.
pub(crate) fn internal_addresses() -> Result<Vec<Ipv4Addr>> {
    let routes = std::fs::read_to_string("/proc/net/route")?;
    let is_way_out = |name: &str| routes.lines().any(|route| route.split_whitespace().take(2).eq([name, "00000000"]));
    let inner = nix::ifaddrs::getifaddrs()?.filter(|interface| !is_way_out(&interface.interface_name));
    let addresses = inner.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    let addresses: Vec<_> = addresses.filter(|address| !address.is_loopback()).collect();
    ensure!(!addresses.is_empty(), "the proxy is on no internal network");
    Ok(addresses)
}

pub(crate) fn idle() -> ! {
    loop {
        thread::park();
    }
}
