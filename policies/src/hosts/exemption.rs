//! An exemption from the rule that allowed hosts are at public addresses.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::entry::parse_network;
use super::list::significant_lines;
use super::{Host, ListError, ParseError, Pattern, Rule};

/// A range where allowed hosts may be although it is not public: `CIDR` for all of them, `HOST=CIDR` for one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Exemption {
    host: Option<Host>,
    range: IpNet,
}

impl Exemption {
    /// The narrowest that lets `host` be at `address`.
    pub fn for_host(host: Host, address: IpAddr) -> Self {
        Self { host: Some(host), range: address.to_canonical().into() }
    }

    /// The one host that it holds for, or `None` for every allowed host.
    pub fn host(&self) -> Option<&Host> {
        self.host.as_ref()
    }

    /// The addresses.
    pub fn range(&self) -> IpNet {
        self.range
    }

    /// Whether it exempts all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        (self.host.is_none() || self.host == other.host) && self.range.contains(&other.range)
    }

    /// Whether some host and address fall under both.
    pub fn overlaps(&self, other: &Self) -> bool {
        (self.host.is_none() || other.host.is_none() || self.host == other.host)
            && (self.range.contains(&other.range) || other.range.contains(&self.range))
    }

    /// Reads a file that has one a line, with comments and line endings as in a [`List`](super::List).
    pub fn parse_list(text: &str) -> Result<Vec<Self>, ListError> {
        significant_lines(text)
            .map(|(line, text)| text.parse().map_err(|problem| ListError { line, problem }))
            .collect()
    }
}

impl FromStr for Exemption {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.starts_with('!') {
            return Err(ParseError::new(text, "denies, so it belongs in the list of hosts"));
        }
        let (host, range) = text.split_once('=').map_or((None, text), |(host, range)| (Some(host.trim()), range));
        let one_host = |host: &str| {
            host.parse().map_err(|_| ParseError::new(host, "is not one host; before `=`, write no port or wildcard"))
        };
        let host = host.map(one_host).transpose()?;
        let range =
            parse_network(range.trim(), "with no port, and after any `HOST=`").map_err(|error| match text.parse() {
                Ok(Host::Name(name)) => {
                    ParseError::new(text, format!("is a name; write its address too: {name}=ADDRESS"))
                }
                _ => error,
            })?;
        if matches!(host, Some(Host::Address(own @ IpAddr::V4(_))) if !range.contains(&own)) {
            return Err(ParseError::new(text, "could never match: an IP address cannot resolve to another address"));
        }
        Ok(Self { host, range })
    }
}

impl TryFrom<String> for Exemption {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            // Without brackets, which a shell would take for a pattern.
            Some(Host::Address(address)) => write!(f, "{address}=")?,
            Some(name) => write!(f, "{name}=")?,
            None => {}
        }
        Rule { pattern: Pattern::Network(self.range), port: None }.fmt(f)
    }
}

impl From<Exemption> for String {
    fn from(exemption: Exemption) -> Self {
        exemption.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_text_that_reads_back() {
        for (text, printed) in [
            ("192.0.2.1/32", "192.0.2.1"),
            (" A.Test. = 192.0.2.0/24 ", "a.test=192.0.2.0/24"),
            ("a.test=[2001:db8::1]", "a.test=2001:db8::1"),
            ("[2001:db8::1]=2001:db8::1", "2001:db8::1=2001:db8::1"),
            ("a.test=::ffff:192.0.2.1", "a.test=192.0.2.1"),
        ] {
            let exemption: Exemption = text.parse().unwrap();
            assert_eq!(exemption.to_string(), printed);
            assert_eq!(printed.parse(), Ok(exemption));
        }
    }

    #[test]
    fn a_slip_never_reads_as_one_for_every_host() {
        for (text, advice) in [
            ("=192.0.2.1", "one host"),
            (".a.test=192.0.2.1", "wildcard"),
            ("a.test:443=192.0.2.1", "port"),
            ("a.test", "a.test=ADDRESS"),
            ("192.0.2.1=192.0.2.2", "never match"),
            ("a.test=", "CIDR"),
            ("a.test=192.0.2.1:80", "no port"),
            ("a.test 192.0.2.1", "CIDR"),
            ("!192.0.2.1", "denies"),
        ] {
            let error = Exemption::parse_list(&format!("# ours\r\n{text}\r\n")).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && error.contains(advice), "{text}: {error}");
        }
    }
}
