//! Reads the checkpoints of earlier releases. Each is one tar file: a description, then the files under `files/`.

pub(crate) mod description;
pub mod restore;
pub mod store;
