//! The `palisade proxy` verbs, as processes.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "in a test's helper, a panic is the failure")]

mod clients;
mod image;
mod presets;
mod serve;
mod support;
