//! A request that can be sent more than once.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, USER_AGENT};

use super::Url;

pub struct Request {
    method: &'static str,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
    has_credential: bool,
    extra_time: Duration,
}

impl Request {
    pub fn new(method: &'static str, url: Url) -> Self {
        Self { method, url, headers: Vec::new(), body: Bytes::new(), has_credential: false, extra_time: Duration::ZERO }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// A header with which the request is sent only over TLS or to loopback.
    pub fn credential(self, name: &'static str, value: impl Into<String>) -> Self {
        Self { has_credential: true, ..self }.header(name, value)
    }

    pub fn body(self, content_type: &str, content: Vec<u8>) -> Self {
        Self { body: content.into(), ..self }.header("Content-Type", content_type)
    }

    pub fn json(self, value: &serde_json::Value) -> Self {
        self.body("application/json", value.to_string().into_bytes())
    }

    /// Gives the server this long for its work, beyond the client's time limit.
    pub fn with_extra_time(self, extra_time: Duration) -> Self {
        Self { extra_time, ..self }
    }

    pub(super) fn method(&self) -> &'static str {
        self.method
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn extra_time(&self) -> Duration {
        self.extra_time
    }

    pub(super) fn to_message(&self) -> Result<hyper::Request<Full<Bytes>>> {
        ensure!(
            !self.has_credential || self.url.is_confidential(),
            "a credential is not sent in the clear to {}; use https",
            self.url.origin()
        );
        let mut message = hyper::Request::builder()
            .method(self.method)
            .uri(self.url.target())
            .header(HOST, self.url.authority())
            .header(USER_AGENT, concat!("palisade/", env!("CARGO_PKG_VERSION")));
        if matches!(self.method, "POST" | "PUT" | "PATCH") {
            message = message.header(CONTENT_LENGTH, self.body.len());
        }
        for (name, value) in &self.headers {
            let value = HeaderValue::from_str(value).ok();
            message = message.header(*name, value.with_context(|| format!("the value for {name} cannot be a header"))?);
        }
        Ok(message.body(Full::new(self.body.clone()))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_needs_a_confidential_url_and_one_line() {
        let problem = |url: &str, key: &str| {
            let request = Request::new("GET", url.parse().unwrap()).credential("X-Key", key);
            request.to_message().err().map(|error| error.to_string())
        };
        assert_eq!(problem("https://a.test", "k"), None);
        assert!(problem("http://a.test", "k").unwrap().contains("in the clear"));
        assert_eq!(problem("https://a.test", "k\r\nX: y").unwrap(), "the value for X-Key cannot be a header");
    }
}
