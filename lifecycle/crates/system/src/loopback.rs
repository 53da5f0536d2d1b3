//! Whether a host is this machine, in three senses from the narrowest to the widest.

use palisade_policies::hosts::{Entry, Host, parse_authority};

/// The spellings of this machine that `access.hostPorts` brings into a sandbox.
pub fn is_relayed(host: &Host) -> bool {
    matches!(host.to_string().as_str(), "localhost" | "127.0.0.1" | "[::1]")
}

/// If `entry` is one of those: its port, if it has one.
pub fn relayed_port(entry: &Entry) -> Option<Option<u16>> {
    let (host, port) = parse_authority(&entry.to_string()).ok()?;
    is_relayed(&host).then_some(port)
}

/// Where traffic is sure to stay on it.
pub fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Address(address) => address.is_loopback(),
        Host::Name(name) => name.to_string() == "localhost",
    }
}

/// Where some client or resolver would take it so.
pub fn may_mean_this_machine(host: &Host) -> bool {
    match host {
        Host::Name(name) => name.as_str().rsplit('.').next() == Some("localhost"),
        Host::Address(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
    }
}
