//! A published port that refuses requests without its token.

use anyhow::Result;
use palisade_http::{Request, Url};

/// A published port that requires a token.
pub struct ProtectedPort {
    pub(crate) url: Url,
    pub(crate) token: String,
    /// The header that carries the token.
    pub(crate) credential: (&'static str, String),
    /// Headers that pick the machine, where one host serves many.
    pub(crate) routing: Vec<(&'static str, String)>,
}

impl ProtectedPort {
    pub(crate) fn anonymous_request(&self, path: &[&str]) -> Result<Request> {
        let request = Request::new("GET", self.url.join(path)?);
        Ok(self.routing.iter().fold(request, |request, (name, value)| request.header(name, value)))
    }

    pub(crate) fn request(&self, path: &[&str]) -> Result<Request> {
        Ok(self.anonymous_request(path)?.credential(self.credential.0, &self.credential.1))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the port is not gated by a token, so its URL is not shown: {0}")]
pub struct UnprotectedPort(pub(crate) String);
