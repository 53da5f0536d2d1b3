//! The `palisade` command. It is a library only so that the fuzzer can reach its parsers, and has no stable interface.
// It panics where the reader has gone.
#![warn(clippy::print_stdout)]
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

mod agents;
mod allowlist;
mod catalog;
mod checkpoint;
mod cli;
mod console;
mod containers;
mod credentials;
mod crypto;
mod data;
mod doctor;
mod egress;
#[doc(hidden)]
pub mod fuzzing;
mod git;
mod git_maintenance;
mod hook;
mod host;
mod http;
mod import;
mod interior;
mod loopback;
mod os;
mod plan;
mod planted;
mod presets;
mod project;
mod project_image;
mod proxy_service;
mod records;
mod remote;
mod report;
mod run;
mod runtimes;
mod sandboxes;
mod secrets;
mod settings;
mod state;
mod upkeep;
mod verify;
mod wiring;

use std::process::ExitCode;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    hook::before_clap().unwrap_or_else(cli::main)
}
