//! The broker has no more power over files than the sandbox's user, except to read what it has to save.

use std::io;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// To mount views in the sandbox's namespace, and to read its processes' memory.
const EFFECTIVE: CapabilitySet =
    CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_CHROOT).union(CapabilitySet::SYS_PTRACE);
const OWN_UMASK: Mode = Mode::from_raw_mode(0o077);

/// Every thread of the broker calls this first.
pub(crate) fn restrict_thread() -> io::Result<()> {
    // A lease that another process breaks sends SIGIO.
    SigSet::all().thread_block()?;
    // For a umask, a working directory and a mount namespace of its own.
    unshare(CloneFlags::CLONE_FS)?;
    rustix::process::umask(OWN_UMASK);
    Ok(set_effective(EFFECTIVE)?)
}

fn set_effective(effective: CapabilitySet) -> Result<(), Errno> {
    let permitted = capabilities(None)?.permitted & (EFFECTIVE | CapabilitySet::DAC_READ_SEARCH);
    set_capabilities(None, CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() })
}

/// Tries `read` again with the right to read anything, if a mode is in its way. What it opens never goes to the sandbox.
pub(crate) fn despite_modes<T>(read: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    match read() {
        Err(Errno::ACCESS) if set_effective(EFFECTIVE | CapabilitySet::DAC_READ_SEARCH).is_ok() => {
            let outcome = read();
            if set_effective(EFFECTIVE).is_err() {
                std::process::abort();
            }
            outcome
        }
        outcome => outcome,
    }
}

/// The kernel applies the mask, since a folder's default access list overrules it.
pub(crate) fn with_umask<T>(mask: Mode, create: impl FnOnce() -> T) -> T {
    rustix::process::umask(mask);
    let outcome = create();
    rustix::process::umask(OWN_UMASK);
    outcome
}
