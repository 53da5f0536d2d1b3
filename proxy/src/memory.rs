//! Gives the memory of closed connections back to the system. glibc would keep it for as long as the process lives.
#![cfg_attr(all(target_os = "linux", target_env = "gnu"), expect(unsafe_code, reason = "a call into glibc"))]

use std::time::Duration;

use crate::metrics::Metrics;

const INTERVAL: Duration = Duration::from_secs(2);

/// It never ends. It does nothing while connections keep coming, since those use the memory again.
pub(crate) async fn give_back_when_quiet(metrics: &Metrics) {
    let counts = || (metrics.connections.get(), metrics.open_connections.get());
    let (mut accepted, mut closed) = (0, 0);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (total, open) = counts();
        let is_quiet = total - std::mem::replace(&mut accepted, total) <= INTERVAL.as_secs() * 10;
        if is_quiet && std::mem::replace(&mut closed, total.saturating_sub(open)) != closed {
            trim();
        }
    }
}

fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only pages that are free.
    let _ = unsafe { nix::libc::malloc_trim(0) };
}
