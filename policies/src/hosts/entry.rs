//! One entry of an allow or deny list.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::host::split_port;
use super::{Host, Name, ParseError, Preset};

/// What an operator writes in a list: a rule, or `@preset` for several.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Entry {
    /// A pattern with an optional port.
    Rule(Rule),
    /// A named group of rules.
    Preset(Preset),
}

/// A pattern with an optional port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Rule {
    /// The hosts that it covers.
    pub pattern: Pattern,
    /// Without one, an allow rule covers the web's ports and a deny rule covers all.
    pub port: Option<u16>,
}

/// The hosts that a rule covers.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Pattern {
    /// A name, or names below it.
    Domain(Name, DomainScope),
    /// One address or a range.
    Network(IpNet),
}

/// How far below its name a pattern reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DomainScope {
    /// `example.com`
    Exact,
    /// `.example.com`: the name and all below it.
    Tree,
    /// `*.example.com`: one label below.
    Children,
    /// `**.example.com`: any depth below, but not the name itself.
    Descendants,
}

impl DomainScope {
    fn prefix(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::Tree => ".",
            Self::Children => "*.",
            Self::Descendants => "**.",
        }
    }
}

impl Entry {
    /// The narrowest entry that allows this host and port. The web's ports are left out, as people write them.
    pub fn for_destination(host: &Host, port: u16) -> Self {
        let pattern = match host {
            Host::Name(name) => Pattern::Domain(name.clone(), DomainScope::Exact),
            Host::Address(address) => Pattern::Network((*address).into()),
        };
        Self::Rule(Rule { pattern, port: Some(port).filter(|port| ![80, 443].contains(port)) })
    }

    /// Whether it covers names that the operator has not spelt out.
    pub fn is_wildcard(&self) -> bool {
        matches!(self, Self::Rule(Rule { pattern: Pattern::Domain(_, reach), .. }) if *reach != DomainScope::Exact)
    }
}

impl FromStr for Entry {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.starts_with('@') {
            return text.parse().map(Self::Preset);
        }
        if text.contains("://") || text.contains('@') {
            return Err(ParseError::new(text, "is from a URL; write the host alone, with :PORT if it needs one"));
        }
        if text.contains(|c: char| c.is_whitespace() || c == ',') {
            return Err(ParseError::new(text, "is more than one entry; give each on its own"));
        }
        if text.split_once('=').is_some_and(|(_, range)| parse_network(range, "").is_ok()) {
            return Err(ParseError::new(
                text,
                "exempts an address, and is no entry; give it to the flag or setting for those",
            ));
        }
        let (pattern, port) = split_port(text)?;
        Ok(Self::Rule(Rule { pattern: parse_pattern(pattern)?, port }))
    }
}

fn parse_pattern(text: &str) -> Result<Pattern, ParseError> {
    if text.contains('/') {
        return parse_network(text, "and an entry cannot have a path").map(Pattern::Network);
    }
    let (reach, rest) = [DomainScope::Tree, DomainScope::Children, DomainScope::Descendants]
        .into_iter()
        .find_map(|reach| Some((reach, text.strip_prefix(reach.prefix())?)))
        .unwrap_or((DomainScope::Exact, text));
    if rest.contains('*') {
        return Err(ParseError::new(text, "has a misplaced '*'; write *.example.com or **.example.com"));
    }
    match (rest.parse()?, reach) {
        (Host::Name(name), _) => Ok(Pattern::Domain(name, reach)),
        (Host::Address(address), DomainScope::Exact) => Ok(Pattern::Network(address.into())),
        (Host::Address(_), _) => Err(ParseError::new(text, "puts a wildcard on an address; write a CIDR range")),
    }
}

/// Reads an address or a CIDR range. IPv4 written inside IPv6 (`::ffff:a.b.c.d`) becomes IPv4, as hosts do.
pub(super) fn parse_network(text: &str, hint: &str) -> Result<IpNet, ParseError> {
    let malformed = || ParseError::new(text, format!("is not an address or a CIDR range ({hint})"));
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let (address, length) = bare.split_once('/').map_or((bare, None), |(address, length)| (address, Some(length)));
    let address = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
    let address = IpAddr::from_str(address).map_err(|_| malformed())?;
    let network = match length {
        None => address.into(),
        Some(length) => {
            length.parse().ok().and_then(|length| IpNet::new(address, length).ok()).ok_or_else(malformed)?
        }
    };
    if network.trunc() != network {
        return Err(ParseError::new(text, format!("is ambiguous; write {address} or {}", network.trunc())));
    }
    Ok(match address.to_canonical() {
        IpAddr::V4(inner) if address.is_ipv6() => {
            Ipv4Net::new(inner, network.prefix_len().saturating_sub(96)).map_err(|_| malformed())?.into()
        }
        _ => network,
    })
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Domain(name, reach) => write!(f, "{}{name}", reach.prefix())?,
            Pattern::Network(network) if network.prefix_len() < network.max_prefix_len() => write!(f, "{network}")?,
            Pattern::Network(network) if self.port.is_some() => write!(f, "{}", Host::Address(network.addr()))?,
            Pattern::Network(network) => write!(f, "{}", network.addr())?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => rule.fmt(f),
            Self::Preset(preset) => preset.fmt(f),
        }
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_text_that_reads_back() {
        for (text, printed) in [
            (" Example.com. ", "example.com"),
            (".example.com", ".example.com"),
            ("*.example.com:8443", "*.example.com:8443"),
            ("**.example.com", "**.example.com"),
            ("192.0.2.1/32", "192.0.2.1"),
            ("192.0.2.0/24:5432", "192.0.2.0/24:5432"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("[2001:db8::1]:22", "[2001:db8::1]:22"),
            ("2001:db8::/32", "2001:db8::/32"),
            ("[2001:db8::/32]:22", "2001:db8::/32:22"),
            ("[2001:db8::]/32:22", "2001:db8::/32:22"),
            ("::ffff:192.0.2.0/120", "192.0.2.0/24"),
            ("@GitHub", "@github"),
            ("@npm", "@npm"),
        ] {
            let entry: Entry = text.parse().unwrap();
            assert_eq!(entry.to_string(), printed);
            assert_eq!(printed.parse::<Entry>().unwrap(), entry);
        }
    }

    #[test]
    fn an_entry_that_could_never_match_says_what_to_write() {
        for (text, advice) in [
            ("https://a.test", "host alone"),
            ("a.test/path", "path"),
            ("a.test b.test", "on its own"),
            ("a.test,b.test", "on its own"),
            ("*", "*.example.com"),
            ("a.*.test", "*.example.com"),
            ("*a.test", "*.example.com"),
            (".192.0.2.1", "CIDR"),
            ("192.0.2.1/24", "192.0.2.0/24"),
            ("192.0.2.0/33", "CIDR"),
            ("a.test=192.0.2.1", "exempts"),
            ("a.test:0", "65535"),
            ("@gitbub", "@github"),
            ("", "no host"),
        ] {
            let error = text.parse::<Entry>().unwrap_err().to_string();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }

    #[test]
    fn errors_repeat_no_credentials_or_control_characters() {
        for text in ["https://me:hunter2@a.test/", "me:hunter2@a.test", "https://a.test/?key=hunter2", "a\x1b[2J"] {
            let error = text.parse::<Entry>().unwrap_err().to_string();
            assert!(!error.contains("hunter2") && !error.contains('\x1b'), "{error}");
        }
    }
}
