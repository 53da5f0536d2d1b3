//! Settings, their layering, and host and path patterns.
//!
//! What is hidden from this documentation serves Palisade's other crates, and may change in any release.
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]
#![warn(missing_docs)]

#[doc(hidden)]
pub mod data;
pub mod git_pointer;
pub mod guard;
pub mod hosts;
mod invalid;
mod layer;
pub mod paths;
pub mod settings;
#[doc(hidden)]
pub mod spelling;
#[doc(hidden)]
pub mod text;

pub use crate::invalid::InvalidValue;
