//! Long-lived sandboxes on Docker and Podman: a Compose project that is kept in line with its settings.

pub mod applied;
mod apply;
mod checkout;
mod deploy;
mod destroy;
mod devcontainer;
mod entry_point;
mod equip;
mod health;
mod host_process;
mod journal;
pub mod keys;
mod leftovers;
mod live;
pub mod logins;
pub mod monitor;
mod overrides;
mod ports;
mod preflight;
mod prepare;
mod recovery;
mod reload;
mod restart;
mod run_inside;
mod runtime;
mod sandbox;
mod shell;
mod start;
pub mod supervisor;
mod support;
mod transaction;
mod verify;
mod verify_journal;

pub use self::runtime::{DOCKER, PODMAN};
pub use self::transaction::RECOVER_VERB;
