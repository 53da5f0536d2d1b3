//! Where there is no splice(2), there is never a pipe to be had, and every byte is copied.

use std::io;
use std::task::{Context, Poll};

use crate::stream::Stream;

pub(super) enum Pipe {}

impl Pipe {
    pub(super) fn poll_fill(_: &mut Context<'_>, _: &Stream) -> Poll<io::Result<Option<Self>>> {
        Poll::Ready(Ok(None))
    }

    pub(super) fn poll_drain(&mut self, _: &mut Context<'_>, _: &Stream) -> Poll<io::Result<usize>> {
        match *self {}
    }

    pub(super) fn held(&self) -> usize {
        match *self {}
    }

    pub(super) fn give_back(self) {}
}
