//! Keeps a run's end from waiting for an inotify descriptor to close, which takes the kernel some 20 ms.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

/// A socket that has been sent a file and itself. Once it is dropped, the kernel collects both in its own time.
pub struct LateClose(#[expect(dead_code, reason = "it is only held")] Option<UnixDatagram>);

impl LateClose {
    /// Drop it after `file`. If this fails, closing `file` is only slower.
    pub fn of(file: &impl AsFd) -> Self {
        let park = |(sender, holder): (UnixDatagram, UnixDatagram)| {
            let files = [file.as_fd().as_raw_fd(), holder.as_raw_fd()];
            let (text, files) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&files)]);
            sendmsg::<()>(sender.as_raw_fd(), &text, &files, MsgFlags::empty(), None).ok().map(|_| holder)
        };
        Self(UnixDatagram::pair().ok().and_then(park))
    }
}
