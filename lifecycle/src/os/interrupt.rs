//! Turns SIGINT and SIGTERM into an error at the next wait, so that a command can clean up on its way out.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, SigmaskHow};
use tokio::signal::unix::{SignalKind, signal};

const TICK: Duration = Duration::from_millis(50);

static CATCHING: AtomicBool = AtomicBool::new(false);
static RECEIVED: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static SHIELDED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted by signal {0}")]
pub(crate) struct Interrupted(pub(crate) i32);

/// From now on SIGHUP does nothing, and SIGINT, SIGQUIT and SIGTERM are noted for [`check`].
pub(crate) fn catch() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut arrivals = runtime.block_on(async { signal(kind) })?;
        runtime.spawn(async move {
            while arrivals.recv().await.is_some() {
                if kind != SignalKind::hangup() {
                    RECEIVED.store(kind.as_raw_value(), Ordering::Relaxed);
                }
            }
        });
    }
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    CATCHING.store(true, Ordering::Relaxed);
    Ok(())
}

pub(super) fn is_caught() -> bool {
    CATCHING.load(Ordering::Relaxed)
}

pub(crate) fn check() -> Result<(), Interrupted> {
    match RECEIVED.load(Ordering::Relaxed) {
        signal if signal != 0 && !SHIELDED.get() => Err(Interrupted(signal)),
        _ => Ok(()),
    }
}

pub(crate) fn sleep(span: Duration) -> Result<(), Interrupted> {
    let end = Instant::now() + span;
    loop {
        check()?;
        let Some(left) = end.checked_duration_since(Instant::now()) else { return Ok(()) };
        thread::sleep(left.min(TICK));
    }
}

/// Gives `work` up when a signal is noted.
pub(crate) async fn during<T>(work: impl Future<Output = T>) -> Result<T, Interrupted> {
    let mut work = std::pin::pin!(work);
    loop {
        check()?;
        if let Ok(outcome) = tokio::time::timeout(TICK, &mut work).await {
            return Ok(outcome);
        }
    }
}

/// Runs `work` to its end, whatever arrives or has arrived.
pub(crate) fn shielded<T>(work: impl FnOnce() -> T) -> T {
    let before = SHIELDED.replace(true);
    let outcome = work();
    SHIELDED.set(before);
    outcome
}

/// A thread that `start` starts takes no signals, which the run reads for itself.
pub(crate) fn deaf<T>(start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = start();
    before.thread_set_mask()?;
    started
}
