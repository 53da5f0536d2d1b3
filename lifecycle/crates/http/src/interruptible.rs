//! Lets Ctrl-C end a wait for the network.

use palisade_process::interrupt::{self, CHECK_INTERVAL, Interrupted};

/// Gives `work` up when a signal is noted.
pub(super) async fn interruptible<T>(work: impl Future<Output = T>) -> Result<T, Interrupted> {
    let mut work = std::pin::pin!(work);
    loop {
        interrupt::check()?;
        if let Ok(outcome) = tokio::time::timeout(CHECK_INTERVAL, &mut work).await {
            return Ok(outcome);
        }
    }
}
