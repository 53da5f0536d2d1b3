//! An answer, as it arrives or as a whole.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use anyhow::anyhow;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Bytes, Incoming};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::time::{Instant, timeout_at};

use super::Error;
use super::interruptible::interruptible;

const MAX_REPLY: usize = 16 * 1024 * 1024;

/// Reading it gives the body. One that is cut short, or is not complete by the deadline, is an error.
pub struct Response {
    message: hyper::Response<Incoming>,
    unread: Bytes,
    deadline: Instant,
    runtime: Runtime,
}

pub struct BufferedResponse {
    pub status: u16,
    pub body: Vec<u8>,
    headers: HeaderMap,
}

impl Response {
    pub(super) fn new(runtime: Runtime, message: hyper::Response<Incoming>, deadline: Instant) -> Self {
        Self { message, unread: Bytes::new(), deadline, runtime }
    }

    pub fn status(&self) -> u16 {
        self.message.status().as_u16()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.message.headers().get(name)?.to_str().ok()
    }

    pub(super) fn renew_deadline(&mut self, from_now: Duration) {
        self.deadline = Instant::now() + from_now;
    }

    pub(super) fn into_buffered(mut self) -> Result<BufferedResponse, Error> {
        let mut body = Vec::new();
        let read = self.by_ref().take(MAX_REPLY as u64 + 1).read_to_end(&mut body);
        if read.map_err(|error| Error::Unanswered(error.into()))? > MAX_REPLY {
            return Err(Error::Unanswered(anyhow!("the answer is larger than {} MiB", MAX_REPLY >> 20)));
        }
        Ok(BufferedResponse { status: self.status(), body, headers: std::mem::take(self.message.headers_mut()) })
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let (deadline, body) = (self.deadline, self.message.body_mut());
            let next = interruptible(async { timeout_at(deadline, body.frame()).await });
            match self.runtime.block_on(next).map_err(io::Error::other)? {
                Ok(None) => return Ok(0),
                Ok(Some(Ok(frame))) if Instant::now() < deadline => self.unread = frame.into_data().unwrap_or_default(),
                Ok(Some(Err(_))) => return Err(io::Error::other("the answer was cut short")),
                _ => return Err(io::Error::new(ErrorKind::TimedOut, "the answer did not end in time")),
            }
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

impl BufferedResponse {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    /// The error quotes nothing of the body, which may hold a token.
    pub fn json<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let fault = match () {
                () if self.body.is_empty() => "is empty".into(),
                () if !error.is_data() => "is not JSON".into(),
                () if error.to_string().starts_with("missing field") => format!("has a {error}"),
                () => "does not have the expected form".into(),
            };
            anyhow!("the answer (HTTP {}) {fault}", self.status)
        })
    }
}
