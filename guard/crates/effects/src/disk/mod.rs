//! The file system as the call would find it: what is on disk, under what the call has done so far. Nothing is changed.

pub mod git;
mod glob;
mod local_settings;
mod moves;
mod script;
mod search;
mod view;

pub use self::glob::GlobOptions;
pub use self::script::Reader;
pub use self::view::{Disk, PATH_BYTES, Planned, normalised};
