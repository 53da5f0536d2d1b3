//! A request's body on its way through, unchanged and counted.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::metrics::Count;

pub(crate) type NextFrame = Poll<Option<hyper::Result<Frame<Bytes>>>>;

pub(crate) fn data_length(frame: Option<&hyper::Result<Frame<Bytes>>>) -> u64 {
    frame.and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, |data| data.len() as u64)
}

/// A request's body, if it has one. It can outlast the response, so it shares its count.
pub(crate) struct Upload(pub(crate) Option<(Incoming, Arc<Count>)>);

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let Some((body, count)) = &mut self.get_mut().0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        count.add(data_length(frame.as_ref()));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
