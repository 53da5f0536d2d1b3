//! The `native` runtime: user, mount, network and PID namespaces, then Landlock and seccomp.
//!
//! Three processes of ours are involved. The supervisor stays on the host with the proxy. Its child enters the
//! namespaces and keeps the masks in place. That one's child is init, which confines itself and starts the command.

mod channel;
mod init;
mod job;
mod landlock;
pub(crate) mod mount_watcher;
mod ports;
mod root;
pub(crate) mod seccomp;
mod setup;
mod step;
mod supervisor;
mod sys;

use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub(crate) use self::job::pass_on;
pub(crate) use self::setup::enter;
pub(crate) use self::supervisor::launch;

/// The hidden verb under which this program becomes a sandbox.
pub(crate) const ENTER_VERB: &str = "__sandbox";

enum Ready {
    Signal,
    Message,
}

fn wait_for_either(signals: &impl AsFd, channel: &impl AsFd) -> io::Result<Ready> {
    let mut sources = [signals.as_fd(), channel.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
    while let Err(error) = poll(&mut sources, PollTimeout::NONE) {
        if error != Errno::EINTR {
            return Err(error.into());
        }
    }
    Ok(if sources[1].any() == Some(false) { Ready::Signal } else { Ready::Message })
}
