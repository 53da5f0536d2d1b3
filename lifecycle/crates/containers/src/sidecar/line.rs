//! How a process in a container hands its writes to the broker: it sends a seccomp listener over a unix socket.

use std::fs;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palisade_broker::Broker;
use palisade_system::sandbox_paths::BROKER_SOCKETS;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

use super::folder::SOCKET;

const GONE: &str =
    "the sandbox's broker does not answer, so the project cannot be written; on the host: palisade start";

/// From now on, this thread and what it starts can write the project. It does nothing in a sandbox with no broker.
pub fn write_through_broker() -> Result<()> {
    if !Path::new(BROKER_SOCKETS).exists() {
        return Ok(());
    }
    hand_over(UnixStream::connect(Path::new(BROKER_SOCKETS).join(SOCKET)).context(GONE)?)
}

/// As [`write_through_broker`], for a process that starts with the sandbox. It waits until the project is shown.
pub fn await_broker() -> Result<()> {
    while Path::new(BROKER_SOCKETS).exists() {
        match UnixStream::connect(Path::new(BROKER_SOCKETS).join(SOCKET)) {
            Ok(line) => return hand_over(line),
            Err(_) => thread::sleep(Duration::from_millis(5)),
        }
    }
    Ok(())
}

fn hand_over(mut line: UnixStream) -> Result<()> {
    let listener = match palisade_broker::intercept_writes() {
        // A process has one listener at most, so its parent has done this.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::BUSY) => return Ok(()),
        listener => listener.context("cannot pass this process's writes to the broker")?,
    };
    let (mut space, sent) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sent));
    net::sendmsg(&line, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).context(GONE)?;
    line.read_exact(&mut [0]).context(GONE)
}

/// In the sidecar. Any process of the sandbox may be at the other end.
pub(super) fn take_over(mut line: UnixStream, broker: &Broker) -> Result<()> {
    line.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(&line, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let listener = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let listener = listener.context("no file descriptor was received")?;
    ensure!(is_listener(&listener), "the file descriptor received is not a seccomp listener");
    broker.serve(listener)?;
    Ok(line.write_all(&[0])?)
}

/// To another file, the broker's requests could mean something else.
fn is_listener(descriptor: &OwnedFd) -> bool {
    let name = fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd()));
    name.is_ok_and(|name| name == Path::new("anon_inode:seccomp notify"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_seccomp_listener_is_served() {
        let listen = || {
            rustix::thread::set_no_new_privs(true).unwrap();
            palisade_broker::intercept_writes().unwrap()
        };
        assert!(is_listener(&thread::spawn(listen).join().unwrap()));
        assert!(!is_listener(&fs::File::open("/dev/null").unwrap().into()));
    }
}
