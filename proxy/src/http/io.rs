//! A stream as hyper wants it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::rt::{Read, ReadBufCursor, Write};

use super::framing::HeadRecorder;
use crate::lock::lock;
use crate::stream::{READ_SIZE, Stream};

pub(crate) struct Io {
    stream: Arc<Stream>,
    /// Read from the socket, and not yet by hyper. Only a connection that is behind holds any.
    early: Bytes,
    tap: Option<Arc<Mutex<HeadRecorder>>>,
}

impl Io {
    pub(crate) fn new(stream: Arc<Stream>) -> Self {
        Self { stream, early: Bytes::new(), tap: None }
    }

    pub(super) fn after(stream: Arc<Stream>, early: Bytes) -> Self {
        Self { stream, early, tap: None }
    }

    pub(super) fn tapped(stream: Arc<Stream>, early: Bytes, tap: Arc<Mutex<HeadRecorder>>) -> Self {
        Self { stream, early, tap: Some(tap) }
    }

    /// All that has left the socket and is not yet used, given what hyper had buffered.
    pub(super) fn unread(self, buffered: &[u8]) -> Bytes {
        [buffered, &self.early].concat().into()
    }
}

impl Read for Io {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, mut buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        let Self { stream, early, tap } = self.get_mut();
        let room = buffer.remaining();
        let mut deliver = |bytes: &[u8]| {
            buffer.put_slice(bytes);
            if let Some(tap) = tap {
                lock(tap).observe(bytes);
            }
        };
        if early.is_empty() {
            // All that is there, since rustls asks for only 4 KiB at a time.
            return stream.poll_read(cx, READ_SIZE, |bytes| {
                let (now, later) = bytes.split_at(room.min(bytes.len()));
                deliver(now);
                *early = Bytes::copy_from_slice(later);
            });
        }
        deliver(&early.split_to(room.min(early.len())));
        Poll::Ready(Ok(()))
    }
}

impl Write for Io {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.finish_writing();
        Poll::Ready(Ok(()))
    }
}
