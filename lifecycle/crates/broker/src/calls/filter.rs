//! The seccomp filter that sends the broker each call that could change a file.

use std::io;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use rustix::io::Errno;

use crate::{Absence, sys};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Newer spellings of calls that we know. Their callers fall back to the older ones.
pub(super) const SYS_SETXATTRAT: c_long = 463;
pub(super) const SYS_REMOVEXATTRAT: c_long = 466;

const ALWAYS: &[c_long] = &[
    libc::SYS_bind,
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchmodat2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_fremovexattr,
    libc::SYS_fsetxattr,
    libc::SYS_linkat,
    libc::SYS_lremovexattr,
    libc::SYS_lsetxattr,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_openat2,
    libc::SYS_removexattr,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_setxattr,
    libc::SYS_symlinkat,
    libc::SYS_truncate,
    libc::SYS_unlinkat,
    libc::SYS_utimensat,
    SYS_REMOVEXATTRAT,
    SYS_SETXATTRAT,
];

#[cfg(target_arch = "x86_64")]
const OLD: &[c_long] = &[
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_creat,
    libc::SYS_futimesat,
    libc::SYS_lchown,
    libc::SYS_link,
    libc::SYS_mkdir,
    libc::SYS_mknod,
    libc::SYS_rename,
    libc::SYS_rmdir,
    libc::SYS_symlink,
    libc::SYS_unlink,
    libc::SYS_utime,
    libc::SYS_utimes,
];
#[cfg(not(target_arch = "x86_64"))]
const OLD: &[c_long] = &[];

pub(super) const WRITE_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// Each with an argument, and the bits of it that make the call ours. On the read-only mount, `access` would say no.
const SOMETIMES: &[(c_long, u32, i32)] = &[
    (libc::SYS_openat, 2, WRITE_FLAGS),
    (libc::SYS_faccessat, 2, libc::W_OK),
    (libc::SYS_faccessat2, 2, libc::W_OK),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1, WRITE_FLAGS),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, 1, libc::W_OK),
];

const NEW_USER_NAMESPACE: &[(c_long, u32, i32)] =
    &[(libc::SYS_clone, 0, libc::CLONE_NEWUSER), (libc::SYS_unshare, 0, libc::CLONE_NEWUSER)];

/// From now on, the writes of this thread and of what it starts wait for whoever holds the returned listener.
/// The thread must have given up new privileges.
pub fn intercept_writes() -> io::Result<OwnedFd> {
    Ok(sys::apply_filter(&program(&[]))?)
}

/// The same, and the broker refuses each call that makes a user namespace.
pub fn intercept_writes_and_namespaces() -> io::Result<OwnedFd> {
    Ok(sys::apply_filter(&program(NEW_USER_NAMESPACE))?)
}

pub(crate) fn makes_namespace(call: &libc::seccomp_data) -> bool {
    NEW_USER_NAMESPACE.iter().any(|&(number, ..)| number == c_long::from(call.nr))
}

/// Why no broker can serve a process that this one starts.
pub fn why_unavailable() -> Option<Absence> {
    // A filter stays with its thread, so one is spent on the trial.
    let trial = || rustix::thread::set_no_new_privs(true).and_then(|()| sys::apply_filter(&[ALLOW]));
    match std::thread::Builder::new().spawn(trial).ok().and_then(|thread| thread.join().ok()) {
        Some(Ok(_)) => None,
        Some(Err(Errno::BUSY)) => Some(Absence::Intercepted),
        Some(Err(Errno::INVAL)) => Some(Absence::OldKernel),
        _ => Some(Absence::Forbidden),
    }
}

const fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

const ALLOW: sock_filter = step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
const NOTIFY: sock_filter = step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0, 0);

fn program(more: &[(c_long, u32, i32)]) -> Vec<sock_filter> {
    let load = |offset: u32| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let unless_equal_skip = |value: u32, count: u8| step(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count);
    // Another architecture's calls have other numbers. They meet the read-only mount.
    let mut program = vec![load(4), step(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0), ALLOW, load(0)];
    for &(call, argument, bits) in SOMETIMES.iter().chain(more) {
        let test = step(BPF_JMP | BPF_JSET | BPF_K, bits.cast_unsigned(), 0, 1);
        program.extend([unless_equal_skip(call as u32, 4), load(16 + 8 * argument), test, NOTIFY, ALLOW]);
    }
    for &call in ALWAYS.iter().chain(OLD) {
        program.extend([unless_equal_skip(call as u32, 1), NOTIFY]);
    }
    program.push(ALLOW);
    program
}
