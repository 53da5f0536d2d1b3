//! A host name or address in its one canonical form.

use std::borrow::Borrow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// How much of a bad input an error repeats.
const MAX_QUOTED: usize = 80;

/// Why a text is not a host or an entry. It prints the text escaped, so it is safe in a terminal or a log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct ParseError {
    text: String,
    problem: String,
}

impl ParseError {
    pub(super) fn new(text: &str, problem: impl Into<String>) -> Self {
        // A pasted URL can carry a password or a token, so neither its user part nor its query is repeated.
        let text = text.rfind('@').filter(|&at| at > 0).map_or(text, |at| &text[at + 1..]);
        let text = text.split('?').next().unwrap_or_default();
        Self { text: text.chars().take(MAX_QUOTED).collect(), problem: problem.into() }
    }
}

/// A DNS name: lower-case ASCII with no trailing dot, which no resolver would read as an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.strip_suffix('.').unwrap_or(text);
        if let Some(problem) = name_problem(name) {
            return Err(ParseError::new(text, problem));
        }
        let has_upper_case = name.bytes().any(|byte| byte.is_ascii_uppercase());
        Ok(Self(if has_upper_case { name.to_ascii_lowercase().into() } else { name.into() }))
    }
}

fn name_problem(name: &str) -> Option<&'static str> {
    if name.is_empty() {
        Some("names no host")
    } else if !name.is_ascii() {
        Some("is not ASCII; write an international name in its xn-- form")
    } else if name.len() > MAX_NAME {
        Some("is longer than a host name can be (253 characters)")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        Some("has a character that a host name cannot have; use letters, digits, '-', '_' and '.'")
    } else if name.split('.').any(|label| label.is_empty() || label.len() > MAX_LABEL) {
        Some("has a label that is empty or longer than 63 characters")
    } else if name.rsplit('.').next().is_some_and(is_number) {
        Some("ends in a number; write an IPv4 address as four decimal numbers with no leading zeros")
    } else {
        None
    }
}

/// C resolvers read `2130706433`, `0x7f.1` and `127.1` as addresses, so a name must not end in a number.
fn is_number(label: &str) -> bool {
    match label.as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a client asks to reach. It prints as in a URL, with IPv6 in brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// A name to resolve.
    Name(Name),
    /// An address literal.
    Address(IpAddr),
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl FromStr for Host {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.starts_with('[') || text.contains(':') {
            let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            let address = Ipv6Addr::from_str(bare)
                .map_err(|_| ParseError::new(text, "is not a host name, nor an IPv6 address without a zone"))?;
            return Ok(IpAddr::V6(address).into());
        }
        match Ipv4Addr::from_str(text.strip_suffix('.').unwrap_or(text)) {
            Ok(address) => Ok(Self::Address(address.into())),
            Err(_) => text.parse().map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Reads `host`, `host:port` or `[v6]:port`.
pub fn parse_authority(text: &str) -> Result<(Host, Option<u16>), ParseError> {
    let (host, port) = split_port(text)?;
    Ok((host.parse()?, port))
}

/// The last colon starts a port, unless it is part of an IPv6 address.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), ParseError> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') || host.contains('/') => {
            let number = port.parse().ok().filter(|&number| number != 0 && !port.starts_with('+'));
            Ok((host, Some(number.ok_or_else(|| ParseError::new(text, "has a port that is not 1 to 65535"))?)))
        }
        _ => Ok((text, None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_fold_to_one_form() {
        for (text, canonical) in [
            ("Example.COM.", "example.com"),
            ("a_b.example", "a_b.example"),
            ("1password.com", "1password.com"),
            ("192.0.2.1.", "192.0.2.1"),
            ("[2001:DB8:0::1]", "[2001:db8::1]"),
            ("2001:db8::1", "[2001:db8::1]"),
            ("[::ffff:192.0.2.1]", "192.0.2.1"),
        ] {
            assert_eq!(text.parse::<Host>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn text_that_two_parsers_could_read_differently_is_refused() {
        let long_label = "a".repeat(64);
        let long_name = "a.".repeat(127) + "a";
        let odd_names = ["", ".", "a..b", ".a", "a.b..", "evil.test\0.a.test", "a b", "a\r\nb", "a%2eb", "a/b", "a@b"];
        let odd_addresses = ["[a.test]", "[192.0.2.1]", "[fe80::1%eth0]", "[::1", "127.1", "2130706433", "0x7f.0X1"];
        let others = ["010.0.0.1", "bücher.test", "a。test", &long_label, &long_name];
        for text in odd_names.iter().chain(&odd_addresses).chain(&others) {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn ports_are_plain_numbers_in_range() {
        assert_eq!(parse_authority("[::1]:22").unwrap().1, Some(22));
        assert_eq!(parse_authority("::1").unwrap().1, None);
        for text in ["a.test:", "a.test:0", "a.test:65536", "a.test:+1", "a.test:-1", "a.test:1:2", ":80"] {
            assert!(parse_authority(text).is_err(), "{text:?}");
        }
    }
}
