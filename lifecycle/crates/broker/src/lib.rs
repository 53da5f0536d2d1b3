//! Performs a sandbox's writes to its project, and saves what they replace first.
//!
//! ```text
//! write call -> seccomp notification -> calls: decode, resolve -> changes: judge, save, perform -> views: show
//! ```
//!
//! The sandbox has the project mounted read-only. So a call that the broker does not know, or wrongly lets the kernel
//! continue, fails. Only what `changes` does with a name in the project has to be right, and it trusts no name.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

mod absence;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod changes;
mod config;
mod journal;
#[cfg(target_os = "linux")]
mod late_close;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod privileges;
#[cfg(target_os = "linux")]
mod recorder;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod stop;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(target_os = "linux")]
mod tree;
#[cfg(target_os = "linux")]
mod views;

pub use self::absence::{Absence, NEWER_KERNEL};
#[cfg(target_os = "linux")]
pub use self::calls::filter::{intercept_writes, intercept_writes_and_namespaces, why_unavailable};
pub use self::config::{BrokerConfig, HostGit};
pub use self::journal::{Journal, JournalInputs, held_notices};
#[cfg(target_os = "linux")]
pub use self::late_close::LateClose;
#[cfg(target_os = "linux")]
pub use self::server::{Broker, Sandbox};
#[cfg(target_os = "linux")]
pub use self::sys::map_owners;

#[cfg(not(target_os = "linux"))]
pub fn why_unavailable() -> Option<Absence> {
    Some(Absence::NotLinux)
}
