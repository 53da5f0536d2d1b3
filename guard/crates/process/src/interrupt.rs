//! Turns SIGINT and SIGTERM into an error at the next wait, so that a command can clean up on its way out.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::signal::{SigSet, SigmaskHow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;

pub use crate::error::Interrupted;

/// How often a wait calls [`check`]. A signal wakes only the thread that it is delivered to.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The last signal's number, or 0. Unset until [`catch`].
static RECEIVED: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

thread_local! {
    static SHIELDED: Cell<bool> = const { Cell::new(false) };
}

/// From now on SIGHUP does nothing, and SIGINT, SIGQUIT and SIGTERM are noted for [`check`].
pub fn catch() -> io::Result<()> {
    let received = RECEIVED.get_or_init(Arc::default);
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        flag::register_usize(signal, Arc::clone(received), signal as usize)?;
    }
    // A handler, because the programs that we start would inherit an ignored signal.
    flag::register(SIGHUP, Arc::default()).map(drop)
}

pub(crate) fn is_caught() -> bool {
    RECEIVED.get().is_some()
}

/// Fails once a signal has been noted, except within [`shielded`].
pub fn check() -> Result<(), Interrupted> {
    match RECEIVED.get().map_or(0, |received| received.load(Ordering::Relaxed)) {
        signal if signal != 0 && !SHIELDED.get() => Err(Interrupted(signal as i32)),
        _ => Ok(()),
    }
}

/// Sleeps for `span`, or until a signal is noted.
pub fn sleep(span: Duration) -> Result<(), Interrupted> {
    let end = Instant::now() + span;
    loop {
        check()?;
        let Some(left) = end.checked_duration_since(Instant::now()) else { return Ok(()) };
        thread::sleep(left.min(CHECK_INTERVAL));
    }
}

/// Runs `work` to its end, whatever arrives or has arrived.
pub fn shielded<T>(work: impl FnOnce() -> T) -> T {
    let before = SHIELDED.replace(true);
    let outcome = work();
    SHIELDED.set(before);
    outcome
}

/// A thread that `start` starts takes no signals.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = start();
    before.thread_set_mask()?;
    started
}
