//! The guard, through its public interface. Every command here is data: none is run, except where `bash.rs` says so.
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]
#![expect(clippy::unwrap_used, reason = "helpers fail their test by panicking")]

mod advice;
mod bash;
mod broken_settings;
mod cases;
mod fixture;
mod limits;
mod losses;
mod macos;
mod payloads;
mod policy;
mod programs;
mod scripts;
mod state;
mod trees;
