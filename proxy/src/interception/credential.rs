//! A real value, the placeholder that stands for it, and where the one may become the other.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hyper::HeaderMap;
use hyper::header::{HOST, HeaderName, HeaderValue};
use memchr::memmem;
use palisade_policies::hosts::{Entry, Pattern, Rule, RuleSet};

use super::error::InterceptionError;
use super::scrub::SecretEncodings;
use crate::destination::{Destination, HTTPS_PORT};

/// These carry no credential, and servers store them, or repeat them in forms that cannot be scrubbed. Each also stands
/// for the names that go on from it with a dash.
const NON_CREDENTIAL_HEADERS: &str = "accept access-control baggage cache-control content forwarded from idempotency-key if \
    origin prefer range referer sec-ch sec-fetch sec-websocket-key traceparent tracestate user-agent via \
    x-correlation-id x-forwarded x-real-ip x-request-id";

/// One secret. It has no `Debug`, so it cannot be printed by accident.
#[derive(Clone)]
pub struct Credential {
    name: String,
    placeholder: String,
    value: String,
    hosts: RuleSet,
    listed: Vec<Rule>,
    /// Empty for any that could carry a credential.
    headers: Vec<HeaderName>,
    forms: Arc<SecretEncodings>,
}

impl Credential {
    /// A shorter value would be found in responses by chance, and a shorter placeholder in requests.
    pub const SHORTEST: usize = 8;
    /// Servers take no longer header.
    const LONGEST: usize = 16 * 1024;

    /// A host without a port is on 443. With no `headers` named, the placeholder is swapped in all but standard
    /// ones such as `Host` and `User-Agent`.
    pub fn new(placeholder: &str, value: &str, hosts: &[Rule], headers: &[&str]) -> Result<Self, InterceptionError> {
        for (what, text) in [("value", value), ("placeholder", placeholder)] {
            if !(Self::SHORTEST..=Self::LONGEST).contains(&text.len()) {
                return Err(InterceptionError(format!("its {what} must have from 8 to 16,384 characters")));
            }
            if text.trim() != text || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                return Err(InterceptionError(format!("its {what} has a character that a header cannot carry")));
            }
        }
        if placeholder.contains(value) {
            return Err(InterceptionError::new("its placeholder holds its value"));
        }
        let is_range = |rule: &Rule| matches!(rule.pattern, Pattern::Network(range) if range.prefix_len() < range.max_prefix_len());
        if hosts.iter().any(is_range) {
            return Err(InterceptionError::new("it is bound to a range of addresses, and not to a host"));
        }
        let headers = headers.iter().map(|name| name.parse());
        Ok(Self {
            name: "a credential".into(),
            placeholder: placeholder.into(),
            value: value.into(),
            hosts: RuleSet::new(hosts.iter().cloned().map(Entry::Rule)).map_err(InterceptionError::new)?,
            listed: hosts.into(),
            headers: headers.collect::<Result<_, _>>().map_err(InterceptionError::new)?,
            forms: SecretEncodings::of(value, placeholder).into(),
        })
    }

    /// What an [`Observer`](crate::Observer) hears it called.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// One with no host is never swapped. Its placeholder serves a model that takes any key.
    pub(super) fn may_go_to(&self, destination: &Destination) -> bool {
        self.listed.is_empty() || self.is_bound_to(destination)
    }

    pub(super) fn is_bound_to(&self, to: &Destination) -> bool {
        let ports: &[_] = if to.port == HTTPS_PORT { &[Some(to.port), None] } else { &[Some(to.port)] };
        self.hosts.find(&to.host, ports).is_some()
    }

    pub(super) fn forms(&self) -> Arc<SecretEncodings> {
        Arc::clone(&self.forms)
    }

    pub(super) fn scrubs_as(&self, other: &Self) -> bool {
        self.value == other.value && other.listed.iter().all(|host| self.listed.contains(host))
    }

    fn applies_to_header(&self, name: &HeaderName) -> bool {
        if !self.headers.is_empty() {
            return self.headers.contains(name);
        }
        let name = name.as_str().replace('_', "-");
        let mut rests = NON_CREDENTIAL_HEADERS.split(' ').filter_map(|start| name.strip_prefix(start));
        !rests.any(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    /// Whether `token` is the placeholder, in a header where it is swapped.
    pub(super) fn stands_in(&self, name: &HeaderName, token: &str) -> bool {
        token == self.placeholder && self.applies_to_header(name)
    }

    /// Gives its name if it has put its value in.
    pub(super) fn swap(&self, headers: &mut HeaderMap) -> Option<&str> {
        let mut used = None;
        for (name, value) in headers.iter_mut() {
            if name == HOST || !(value.len() >= self.placeholder.len() && self.applies_to_header(name)) {
                continue;
            }
            let swapped = self.replace(value.as_bytes()).or_else(|| self.replace_in_basic(value.as_bytes()));
            if let Some(mut swapped) = swapped.and_then(|bytes| HeaderValue::try_from(bytes).ok()) {
                // Keeps it out of HTTP/2's compression table, whose effect on sizes could be measured.
                swapped.set_sensitive(true);
                (*value, used) = (swapped, Some(self.name.as_str()));
            }
        }
        used
    }

    /// The first placeholder only, so that a header full of them cannot grow without bound.
    fn replace(&self, text: &[u8]) -> Option<Vec<u8>> {
        let at = memmem::find(text, self.placeholder.as_bytes())?;
        Some([&text[..at], self.value.as_bytes(), &text[at + self.placeholder.len()..]].concat())
    }

    fn replace_in_basic(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (scheme, login) = decode_basic(text)?;
        Some([scheme, BASE64_STANDARD.encode(self.replace(&login)?).as_bytes()].concat())
    }
}

/// The scheme as it is spelt, and the `user:password` of a Basic login.
pub(crate) fn decode_basic(header: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let (scheme, encoded) = header.split_at_checked("basic ".len())?;
    let encoded = scheme.eq_ignore_ascii_case(b"basic ").then_some(encoded.trim_ascii())?;
    Some((scheme, BASE64_STANDARD.decode(encoded).or_else(|_| BASE64_STANDARD_NO_PAD.decode(encoded)).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_header_named_only_those_that_could_carry_a_credential_get_the_value() {
        let credential = Credential::new("placeholder", "real-value", &[], &[]).unwrap();
        let names = "authorization cookie originator x-key user-agent user_agent origin x-request-id if-match";
        for name in names.split(' ') {
            let mut headers = HeaderMap::from_iter([(name.parse().unwrap(), HeaderValue::from_static("placeholder"))]);
            credential.swap(&mut headers);
            let carries = ["authorization", "cookie", "originator", "x-key"].contains(&name);
            assert_eq!(headers[name] == "real-value", carries, "{name}");
        }
    }
}
