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
mod doctor;
mod egress;
pub(crate) mod exit_audit;
#[doc(hidden)]
pub mod fuzzing;
mod git;
mod git_maintenance;
mod hook;
pub(crate) mod hook_install;
mod host;
mod http;
mod import;
mod loopback;
mod os;
mod plan;
mod presets;
mod project;
mod project_image;
mod proxy_service;
mod records;
mod remote;
mod report;
mod run;
mod runtimes;
pub(crate) mod sandbox_paths;
mod sandboxes;
mod secrets;
mod settings;
mod state;
mod upkeep;
mod verify;
pub(crate) mod word_list;

use std::process::ExitCode;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    hook::before_clap().unwrap_or_else(cli::main)
}
