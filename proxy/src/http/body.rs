//! A response's body on its way through, unchanged and counted.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::metrics::Count;
use crate::pool::Link;
use crate::record::Record;
use crate::upload::{NextFrame, data_length};

/// A response's body.
pub(super) enum Answer {
    Empty,
    /// A message from the proxy itself.
    Text(Bytes),
    Relayed(Box<Download>),
}

/// A relayed body. Dropping it logs the exchange and returns the connection to the pool.
pub(super) struct Download {
    pub(super) body: Incoming,
    pub(super) record: Record,
    pub(super) uploaded: Option<Arc<Count>>,
    pub(super) link: Option<Link>,
}

impl Drop for Download {
    fn drop(&mut self) {
        self.record.count(self.uploaded.as_deref().map_or(0, Count::get), 0);
        if let Some(link) = self.link.take() {
            self.record.shared().pool.put(link);
        }
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        if let Self::Relayed(download) = this {
            let frame = ready!(Pin::new(&mut download.body).poll_frame(cx));
            if matches!(frame, Some(Err(_))) {
                download.record.note("the origin's answer was cut short");
            }
            download.record.count(0, data_length(frame.as_ref()));
            return Poll::Ready(frame);
        }
        Poll::Ready(match std::mem::replace(this, Self::Empty) {
            Self::Text(text) => Some(Ok(Frame::data(text))),
            _ => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Text(_) => false,
            Self::Relayed(download) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Text(text) => SizeHint::with_exact(text.len() as u64),
            Self::Relayed(download) => download.body.size_hint(),
        }
    }
}
