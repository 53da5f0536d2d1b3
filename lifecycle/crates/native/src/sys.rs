//! The system calls of the native runtime that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::{self, ForkResult};
use rustix::mount::MountAttrFlags;

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Lets the child of `command`, and no other child, inherit `descriptor`.
pub(super) fn pass_descriptor(command: &mut Command, descriptor: OwnedFd) {
    // SAFETY: the closure makes one fcntl call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)) };
}

/// Takes over the descriptor that [`pass_descriptor`] left, and keeps every inherited one from the command.
pub(super) fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: close_range with this flag only marks descriptors; none is closed under its owner.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })?;
    // SAFETY: F_DUPFD_CLOEXEC accepts any number, and fails if it is not an open descriptor.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    checked(copy.into())?;
    // SAFETY: the kernel has just made `copy`, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Call only while the process has one thread.
pub(super) fn fork() -> nix::Result<ForkResult> {
    // SAFETY: each caller has just unshared a user namespace, which the kernel refuses to a threaded process.
    unsafe { unistd::fork() }
}

/// Starts `command` as a shell would start a job: in a group of its own, owning `terminal` if given.
pub(super) fn start_as_job(command: &mut Command, terminal: Option<OwnedFd>) {
    let prepare = move || {
        unistd::setpgid(unistd::getpid(), unistd::getpid())?;
        if let Some(terminal) = &terminal {
            unistd::tcsetpgrp(terminal, unistd::getpid())?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes plain system calls and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

pub(super) fn restore_default_action(of: Signal) {
    // SAFETY: the default action runs none of our code. It fails only for signals that have no other action.
    let _ = unsafe { signal::signal(of, SigHandler::SigDfl) };
}

/// Sets `attributes` on a mount, and on every mount below it if `recursive`.
pub(super) fn restrict_mount(mount: BorrowedFd, attributes: MountAttrFlags, recursive: bool) -> io::Result<()> {
    let request = libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path and the structure outlive the call, and the size given is the structure's.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &request, size_of_val(&request))
    })
}

/// The version of Landlock's interface that this kernel has.
pub(super) fn landlock_version() -> io::Result<libc::c_long> {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the kernel reads no structure, and makes no descriptor.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0_usize, ASK_VERSION) };
    checked(version).map(|()| version)
}

pub(super) fn bring_up_loopback(socket: impl AsFd) -> io::Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    let flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
    let request = libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags } };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }.into())
}
