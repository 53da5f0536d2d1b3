//! What the log says of one tunnel or request.

use std::borrow::Cow;
use std::fmt::{self, Display, Write as _};
use std::net::IpAddr;
use std::time::Instant;

use hyper::Method;
use palisade_policies::hosts::{Exemption, Rule};

use crate::destination::Destination;
use crate::route::Route;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allowed,
    Audited,
    Denied,
    Failed,
}

/// The fields of one line of the log.
pub(crate) struct Line {
    pub(crate) started: Instant,
    pub(crate) client: Option<IpAddr>,
    pub(crate) socks: bool,
    pub(crate) intercepted: bool,
    pub(crate) method: Option<Method>,
    pub(crate) destination: Option<Destination>,
    /// Of a request. It ends at the `?`, if there was one.
    pub(crate) path: Option<Field>,
    pub(crate) verdict: Verdict,
    /// The entry that allowed or denied it.
    pub(crate) entry: Option<Rule>,
    /// The id of the refusal.
    pub(crate) refusal: Option<&'static str>,
    /// The address exemption that a refused destination would need.
    pub(crate) exemption: Option<Box<Exemption>>,
    pub(crate) detail: Option<Cow<'static, str>>,
    /// What the client was told, or 0.
    pub(crate) status: u16,
    pub(crate) route: Option<Route>,
    pub(crate) content_type: Option<Field>,
    pub(crate) up: u64,
    pub(crate) down: u64,
}

impl Line {
    pub(crate) fn new(client: Option<IpAddr>) -> Self {
        Self {
            started: Instant::now(),
            client,
            socks: false,
            intercepted: false,
            method: None,
            destination: None,
            path: None,
            verdict: Verdict::Failed,
            entry: None,
            refusal: None,
            exemption: None,
            detail: None,
            status: 0,
            route: None,
            content_type: None,
            up: 0,
            down: 0,
        }
    }
}

const MAX_FIELD: usize = 1024;

/// Text that a client or an origin chose: bounded, and unable to start a line, a column or a squid tag.
pub(crate) struct Field(pub(crate) String);

impl Field {
    pub(crate) fn new(bytes: &[u8], suffix: &str) -> Self {
        let bytes = &bytes[..bytes.len().min(MAX_FIELD)];
        let mut text = String::with_capacity(bytes.len() + suffix.len());
        for &byte in bytes {
            // Readers find refusals by looking for TCP_DENIED anywhere in the line.
            if byte.is_ascii_graphic() && !(byte == b'_' && text.ends_with("TCP")) {
                text.push(byte.into());
            } else {
                let _ = write!(text, "%{byte:02X}");
            }
        }
        Self(text + suffix)
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
