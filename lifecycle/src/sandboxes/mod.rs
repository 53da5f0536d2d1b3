//! Long-lived sandboxes: the registry, and what is the same for them in every runtime.
//!
//! `compose overlay` has no entry, and shares `blueprint`, `credentials` and `reach`.

pub(crate) mod blueprint;
pub(crate) mod credentials;
pub(crate) mod langfuse;
mod layers;
pub(crate) mod reach;
mod registry;
pub(crate) mod seal;
mod status;
pub(crate) mod variables;

pub(crate) use self::layers::{SettingsLayers, built_in};
pub(crate) use self::registry::{Name, Registry, SandboxEntry, SandboxLock, entries, guard_records, remove_folder};
pub(crate) use self::status::Status;
