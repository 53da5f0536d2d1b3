//! Refuses requests whose length could be read in two ways.
//!
//! hyper parses requests, and repairs one that has both a length and chunking by dropping the length. To refuse such a
//! request instead, we need its head as it was sent.

use hyper::body::{Body, Incoming};
use hyper::header::TRANSFER_ENCODING;
use hyper::{HeaderMap, Method, Request};

use crate::failure::Failure;

pub(super) const MAX_HEAD: usize = 64 * 1024;

/// A copy of what hyper has read, less the bodies. It is no larger than hyper's own buffer.
#[derive(Default)]
pub(super) struct HeadRecorder {
    pending: Vec<u8>,
    /// How much of the current body is still to come.
    body_left: u64,
}

impl HeadRecorder {
    pub(super) fn observe(&mut self, bytes: &[u8]) {
        let in_body = self.pass_body(bytes.len());
        self.pending.extend_from_slice(&bytes[in_body..]);
    }

    /// Checks the request that hyper has just parsed, and gives the size of its head.
    ///
    /// Chunks are not followed, so the connection must end after a chunked request, as it must after an error.
    pub(super) fn check(&mut self, request: &Request<Incoming>) -> Result<usize, Failure> {
        let (size, lengths) = scan(&self.pending).ok_or(Failure::malformed("its head has no end"))?;
        let body = request.body().size_hint().exact();
        self.body_left = body.unwrap_or(u64::MAX);
        let in_body = self.pass_body(self.pending.len() - size);
        self.pending.drain(..size + in_body);
        if size > MAX_HEAD {
            Err(Failure::TooLarge)
        } else if lengths + usize::from(body.is_none()) > 1 || has_unsupported_coding(request.headers()) {
            Err(Failure::malformed("its length is ambiguous; send one Content-Length, or plain chunks"))
        } else if request.method() == Method::CONNECT && body != Some(0) {
            Err(Failure::malformed("CONNECT has no body"))
        } else {
            Ok(size)
        }
    }

    /// What follows is no longer HTTP.
    pub(super) fn stop(&mut self) {
        (self.pending, self.body_left) = (Vec::new(), u64::MAX);
    }

    /// How many of the next `available` bytes are body.
    fn pass_body(&mut self, available: usize) -> usize {
        let count = usize::try_from(self.body_left).map_or(available, |left| left.min(available));
        self.body_left -= count as u64;
        count
    }
}

/// The size of the first head, and its number of Content-Length lines.
fn scan(bytes: &[u8]) -> Option<(usize, usize)> {
    let (mut size, mut lengths, mut started) = (0, 0, false);
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        size += line.len();
        match line {
            b"\n" | b"\r\n" if started => return Some((size, lengths)),
            b"\n" | b"\r\n" => {}
            _ => {
                started = true;
                lengths +=
                    usize::from(line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:")));
            }
        }
    }
    None
}

/// Any Transfer-Encoding other than one plain `chunked`. We write our own framing, and could not pass that on.
pub(super) fn has_unsupported_coding(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    codings.next().is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) || codings.next().is_some()
}
