//! Turns a fatal signal, or a stall, into a refusal.
//!
//! An agent runs the tool when its hook dies, but not when it exits with 2.
#![expect(unsafe_code, reason = "signal handlers can only be installed through libc")]

/// An agent gives its hook 30 seconds. This only ends a wait on a stalled pipe or disk: evaluation is bounded by steps.
const STALL_SECONDS: u32 = 25;

pub(crate) fn refuse_on_fatal_signals() {
    extern "C" fn refuse(_: libc::c_int) {
        const REASON: &str = "Palisade's guard crashed or stalled, so this call is refused. Tell the operator.\n";
        // SAFETY: both calls are async-signal-safe, and the pointer and length describe a constant.
        unsafe {
            libc::write(libc::STDERR_FILENO, REASON.as_ptr().cast(), REASON.len());
            libc::_exit(2);
        }
    }

    // SAFETY: all zeroes is a valid `sigaction`, with an empty mask. The handler has the signature that is expected
    // without SA_SIGINFO, and runs on the alternate stack that Rust's runtime sets up, so it survives an overflow.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = refuse as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_ONSTACK;
        for signal in
            [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGALRM]
        {
            libc::sigaction(signal, &raw const action, std::ptr::null_mut());
        }
        // A log that has reached the file size limit must not change the verdict.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::alarm(STALL_SECONDS);
    }
}
