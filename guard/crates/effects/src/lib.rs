//! The guard's model of a call: the values it handles, the effects it has, and the disk as it would find it.
//!
//! This crate serves Palisade's other crates, and may change in any release.
#![expect(missing_docs, reason = "an internal crate: an item has a comment where its name does not say enough")]

pub mod context;
pub mod disk;
pub mod effect;
pub mod file_kind;
pub mod selection;
pub mod text;
pub mod value;
