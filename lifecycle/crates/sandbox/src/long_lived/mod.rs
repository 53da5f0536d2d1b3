//! Long-lived sandboxes: the registry, and what is the same for them in every runtime.
//!
//! `compose overlay` has no entry in the registry, and shares `credentials` and `egress`.

pub mod credentials;
pub mod digests;
pub mod egress;
pub mod folders;
mod home;
mod layers;
mod registry;
mod status;
pub mod unsaved;
pub mod unseen;
pub mod variables;

pub use self::home::restore_claude_guard;
pub use self::layers::{SettingsLayers, built_in, names_image};
pub use self::registry::{Name, Registry, SandboxEntry, SandboxLock, entries, guard_records, remove_folder};
pub use self::status::{Overview, Status};
