//! The broker of a container, which runs in a second container beside it.
//!
//! That one shares no namespace with the sandbox, which therefore cannot see, signal or trace it, or the git that it
//! runs. It outlasts the sandbox's first process by the moment that it takes to complete the log.

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
mod folder;
#[cfg(target_os = "linux")]
mod identity;
mod launch;
#[cfg(target_os = "linux")]
mod line;
#[cfg(target_os = "linux")]
mod runs;
#[cfg(target_os = "linux")]
mod serve;
mod worktrees;

pub(crate) use self::folder::SidecarFolder;
pub(crate) use self::launch::{Sidecar, why_unavailable};
#[cfg(target_os = "linux")]
pub use self::line::{await_broker, write_through_broker};
#[cfg(target_os = "linux")]
pub use self::serve::serve;
pub(crate) use self::worktrees::unlock_worktrees;

pub const BROKER_VERB: &str = "__broker";

#[cfg(not(target_os = "linux"))]
pub fn write_through_broker() -> anyhow::Result<()> {
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub use self::write_through_broker as await_broker;
