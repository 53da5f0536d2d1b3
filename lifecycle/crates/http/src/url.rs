//! An http or https address.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use palisade_policies::hosts::parse_authority;
use palisade_proxy::Destination;
use palisade_system::loopback::is_loopback;
use url::Position;

/// It has no user part, and it prints without its query, which may hold a token.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    parts: url::Url,
    destination: Destination,
}

impl FromStr for Url {
    type Err = anyhow::Error;

    /// The error does not repeat the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        Self::checked(text.trim().parse().ok().context("the address is not an http or https URL")?)
    }
}

impl Url {
    fn checked(parts: url::Url) -> Result<Self> {
        ensure!(matches!(parts.scheme(), "http" | "https"), "the address is not an http or https URL");
        ensure!(parts.username().is_empty() && parts.password().is_none(), "the URL has a user or a password in it");
        let (host, _) =
            parts.host_str().and_then(|host| parse_authority(host).ok()).context("the URL has no valid host")?;
        let port = parts.port_or_known_default().context("the URL has no port")?;
        Ok(Self { parts, destination: Destination { host, port } })
    }

    /// Adds each of `segments` to the path as one escaped segment.
    pub fn join(&self, segments: &[&str]) -> Result<Self> {
        // These would name the folder or its parent, and a DELETE would go there.
        let misleading = segments.iter().find(|segment| matches!(**segment, "" | "." | ".."));
        ensure!(misleading.is_none(), "`{}` cannot be an id", misleading.unwrap_or(&""));
        let mut url = self.clone();
        if let Ok(mut path) = url.parts.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        Ok(url)
    }

    pub fn with_parameter(mut self, name: &str, value: &str) -> Self {
        self.parts.query_pairs_mut().append_pair(name, value);
        self
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parts.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn without_query(mut self) -> Self {
        self.parts.set_query(None);
        self
    }

    /// Scheme, host and port.
    pub fn origin(&self) -> &str {
        &self.parts[..Position::BeforePath]
    }

    /// Whether what is sent there is hidden from the network.
    pub fn is_confidential(&self) -> bool {
        self.is_tls() || self.is_loopback()
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.destination.host)
    }

    pub(super) fn is_tls(&self) -> bool {
        self.parts.scheme() == "https"
    }

    pub(super) fn destination(&self) -> &Destination {
        &self.destination
    }

    pub(super) fn follow(&self, location: &str) -> Result<Self> {
        Self::checked(self.parts.join(location)?)
    }

    pub(super) fn authority(&self) -> &str {
        &self.parts[Position::BeforeHost..Position::AfterPort]
    }

    pub(super) fn target(&self) -> &str {
        &self.parts[Position::BeforePath..Position::AfterQuery]
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.parts[..Position::AfterPath].trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_segment() {
        let base: Url = " https://A.test/v1/ ".parse().unwrap();
        assert_eq!(base.join(&["nodes", "a/../b?c#d %"]).unwrap().target(), "/v1/nodes/a%2F..%2Fb%3Fc%23d%20%25");
        for id in ["", ".", ".."] {
            assert!(base.join(&["nodes", id]).is_err(), "{id}");
        }
    }

    #[test]
    fn secrets_are_not_printed() {
        assert_eq!("https://a.test:444/x/?_token=T".parse::<Url>().unwrap().to_string(), "https://a.test:444/x");
        for text in ["https://me:hunter2@a.test", "ftp://a.test/hunter2", "hunter2"] {
            assert!(!text.parse::<Url>().err().unwrap().to_string().contains("hunter2"));
        }
    }

    #[test]
    fn plain_http_is_confidential_on_loopback_alone() {
        for (text, confidential) in [
            ("https://a.test", true),
            ("http://127.0.0.1:1", true),
            ("http://[::1]:1", true),
            ("http://localhost", true),
            ("http://localhost.a.test", false),
            ("http://192.0.2.1", false),
        ] {
            assert_eq!(text.parse::<Url>().unwrap().is_confidential(), confidential, "{text}");
        }
    }
}
