//! The `palisade proxy` verbs, as processes.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]

mod clients;
mod image;
mod presets;
mod serve;
mod support;
