//! The native runtime: user, mount, network and PID namespaces, then Landlock and seccomp.
//!
//! Four processes of ours are involved, each the parent of the next. The supervisor stays on the host with the proxy.
//! The broker performs the writes to the project. The third enters the namespaces, and keeps the masks outside the
//! project in place. Init confines itself and starts the command.
#![cfg(target_os = "linux")]

mod apparmor;
mod broker;
mod channel;
mod init;
mod job;
mod landlock;
mod limits;
mod mount_watcher;
mod ports;
mod root;
mod running;
mod runtime;
mod setup;
pub mod shell;
mod start_failure;
mod step;
mod supervisor;
mod sys;
mod wait;

pub use self::apparmor::try_namespaces;
#[cfg(target_os = "linux")]
pub use self::limits::reminder as limits_reminder;
pub use self::runtime::Native;
pub use self::setup::enter;

/// The hidden verb under which this program becomes a sandbox.
pub const ENTER_VERB: &str = "__sandbox";
/// The hidden verb under which it finds out whether it could.
pub const TRIAL_VERB: &str = "__try-namespaces";
