//! The system calls of the broker that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;

/// Linux 6.6 and later then run the broker on the caller's processor, which saves two wake-ups a call.
const SYNCHRONOUS_WAKE_UP: libc::c_ulong = 1;

fn checked(result: libc::c_long) -> Result<libc::c_long, Errno> {
    if result < 0 { Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())) } else { Ok(result) }
}

/// Applies `program` to this thread and what it starts. Once a call is received, only a fatal signal ends its wait,
/// so that no call is performed twice.
pub(crate) fn apply_filter(program: &[libc::sock_filter]) -> Result<OwnedFd, Errno> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads the program, which outlives the call.
    let listener =
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as _) })
}

pub(crate) struct Listener(OwnedFd);

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    pub(crate) fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its flags by value. An older kernel refuses it.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNCHRONOUS_WAKE_UP) };
        Self(descriptor)
    }

    /// # Safety
    /// `T` is the structure that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: the caller vouches for the type, and the structure outlives the call.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) }.into()).map(drop)
    }

    pub(crate) fn receive(&self) -> Result<libc::seccomp_notif, Errno> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut notification = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: this request fills in a `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) }.map(|()| notification)
    }

    /// Whether the caller still waits, so that its process id has not gone to another.
    pub(crate) fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: this request reads an id.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    pub(crate) fn answer(&self, id: u64, result: Result<(), Errno>) {
        self.send(id, result.err().map_or(0, |error| -error.raw_os_error()), 0);
    }

    /// Lets the kernel make the call.
    pub(crate) fn let_continue(&self, id: u64) {
        self.send(id, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn send(&self, id: u64, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: this request reads a `seccomp_notif_resp`. It fails only if the caller has died.
        let _ = unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Makes a copy of `file` the result of the call.
    pub(crate) fn answer_with_file(&self, id: u64, file: OwnedFd, closes_on_exec: bool) {
        let mut addition = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: this request reads a `seccomp_notif_addfd`, and `file` is open.
        if let Err(error) = unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) } {
            self.answer(id, Err(error));
        }
    }
}

/// Whether any process has `file` open or mapped for writing. `None` if that cannot be told: the file is another
/// user's, or its file system has no leases. `file` is open for reading only.
pub(crate) fn has_writer(file: impl AsFd) -> Option<bool> {
    // SAFETY: F_SETLEASE takes its argument by value.
    let lease =
        |kind: libc::c_int| checked(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, kind) }.into());
    match lease(libc::F_RDLCK) {
        Ok(_) => lease(libc::F_UNLCK).ok().map(|_| false),
        Err(error) => (error == Errno::AGAIN).then_some(true),
    }
}

/// Makes a mount, and each one below it, read-only.
pub(crate) fn make_read_only(mount: impl AsFd) -> Result<(), Errno> {
    let attr_set = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    #[allow(clippy::useless_conversion, reason = "the constant's type differs between systems")]
    let request = libc::mount_attr { attr_set, attr_clr: 0, propagation: libc::MS_PRIVATE.into(), userns_fd: 0 };
    set_attributes(mount, &request)
}

/// Lays a mount over `folder` on which owners are translated by the maps of the user namespace `maps`.
pub fn map_owners(folder: &std::path::Path, maps: impl AsFd) -> std::io::Result<()> {
    use rustix::fs::CWD;
    use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
    let mount = open_tree(CWD, folder, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    let userns_fd = maps.as_fd().as_raw_fd().cast_unsigned().into();
    set_attributes(
        &mount,
        &libc::mount_attr { attr_set: libc::MOUNT_ATTR_IDMAP, attr_clr: 0, propagation: 0, userns_fd },
    )?;
    Ok(move_mount(&mount, "", CWD, folder, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn set_attributes(mount: impl AsFd, request: &libc::mount_attr) -> Result<(), Errno> {
    let (mount, flags) = (mount.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: the path and the structure outlive the call, and the size given is the structure's.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, request, size_of_val(request))
    })
    .map(drop)
}
