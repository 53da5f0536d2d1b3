//! A listener in a container of our own, for the probes to aim at.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::thread;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// It says this to whoever connects, so that it cannot be mistaken for a server in the sandbox.
pub(super) const GREETING: &[u8] = b"HTTP/1.1 200 palisade-canary\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// Where a canary listens.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct CanaryAddress {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

/// In the canary's container.
pub fn canary() -> Result<()> {
    let listener =
        TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        address.as_sockaddr_in().map(|it| it.ip().into()).or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    });
    let place = CanaryAddress { addresses: addresses.collect(), port: listener.local_addr()?.port() };
    thread::Builder::new()
        .spawn(move || listener.incoming().flatten().for_each(|mut client| drop(client.write_all(GREETING))))?;
    writeln!(io::stdout(), "{}", serde_json::to_string(&place)?)?;
    Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}
