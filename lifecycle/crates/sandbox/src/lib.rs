//! What every sandbox has in common, whatever its runtime.
//!
//! Settings resolve to one [`spec::SandboxSpec`]. A runtime declares its [`support`], and implements the traits in
//! [`runtime`]. Nothing here names a runtime.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

pub mod hardening;
pub mod image_reference;
pub mod long_lived;
mod propagate;
pub mod relay;
pub mod runtime;
pub mod runtimes;
#[cfg(target_os = "linux")]
pub mod seccomp;
pub mod spec;
pub mod support;
pub mod transparent;
pub mod trust_stores;
pub mod user;
pub mod verify;
