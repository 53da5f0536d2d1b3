//! The sandboxes, driven through the real binary as an operator would.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls")]

mod advice;
mod agents;
mod branches;
mod catalog;
mod compose;
mod credentials;
mod egress;
mod faults;
mod files;
mod fixture;
mod formats;
mod git;
mod hooks;
mod kubernetes;
mod manual;
mod masks;
mod model;
mod network;
mod one_off;
mod packaging;
mod processes;
mod saved;
mod secrets;
mod settings;
mod terminal;
mod toolchains;
mod trust;
mod upkeep;
