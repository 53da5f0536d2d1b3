//! Waits for a signal or a message, whichever comes first.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io;
use std::os::fd::AsFd;

pub(crate) enum Ready {
    Signal,
    Message,
}

pub(crate) fn wait_for_either(signals: &impl AsFd, channel: &impl AsFd) -> io::Result<Ready> {
    let mut sources = [signals.as_fd(), channel.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
    while let Err(error) = poll(&mut sources, PollTimeout::NONE) {
        if error != Errno::EINTR {
            return Err(error.into());
        }
    }
    Ok(if sources[1].any() == Some(false) { Ready::Signal } else { Ready::Message })
}
