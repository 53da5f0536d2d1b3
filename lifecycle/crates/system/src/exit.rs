//! Ends this process the way that a command ended.
#![allow(unsafe_code)]

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};

/// Dies of the signal that killed the command, so that a calling shell sees it. Otherwise returns its exit code.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal() {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = Signal::try_from(number).map(|signal| SigSet::from(signal).thread_unblock());
        // SAFETY: the default action runs none of our code, and neither call takes a pointer. nix has no name for a
        // real-time signal.
        unsafe {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        }
    }
    palisade_process::exit_code(status)
}
