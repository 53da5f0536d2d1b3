//! Tells what is a secret: by its name, by its shape, by its place in a URL or a command, or by its known value.
//!
//! This crate serves Palisade's other crates, and may change in any release.

pub mod dotenv;
mod fingerprints;
mod formats;
mod found;
pub mod git;
mod repository;
mod scanner;
mod url;

pub use crate::fingerprints::Fingerprints;
pub use crate::git::Blob;
pub use crate::repository::{Leak, Scope, files_under};
pub use crate::scanner::Scanner;
pub use crate::url::has_password_in_url;
