//! `palisade run` in a container that lasts as long as its command.
//!
//! The container has no network. As for a native sandbox, the proxy runs in this process, and is reached through a unix
//! socket. This program is the container's first process too, and ends it when the host's side goes away.

mod container;
#[cfg(target_os = "linux")]
mod create;
#[cfg(target_os = "linux")]
mod init;
mod runtime;
#[cfg(target_os = "linux")]
mod supervisor;

pub use self::container::{Container, INIT_VERB};
#[cfg(target_os = "linux")]
pub use self::init::init;
pub use self::runtime::engine;
