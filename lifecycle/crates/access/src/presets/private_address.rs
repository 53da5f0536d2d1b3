//! A registry's address that is not public, and so needs the operator's confirmation.

use std::fmt;
use std::net::IpAddr;

use palisade_policies::hosts::{Entry, Exemption, parse_authority};
use serde::{Deserialize, Serialize};

/// A registry's host that resolves to an address which is not public.
#[derive(Debug, Clone, PartialEq, Hash, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PrivateAddress {
    pub host: Entry,
    pub address: IpAddr,
}

impl PrivateAddress {
    /// Exempts the address for that host alone.
    pub(super) fn exemption(&self) -> Option<Exemption> {
        let (host, _) = parse_authority(&self.host.to_string()).ok()?;
        Some(Exemption::for_host(host, self.address))
    }
}

impl fmt::Display for PrivateAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.host, self.address)
    }
}
