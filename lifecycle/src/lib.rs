//! The `palisade` command. It is a library only so that the fuzzer can reach its parsers, and has no stable interface.
// It panics where the reader has gone.
#![warn(clippy::print_stdout)]
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests set their scenes with plain calls"))]

mod allowlist;
mod cli;
mod containers;
mod doctor;
#[doc(hidden)]
pub mod fuzzing;
mod git_maintenance;
mod import;
mod plan;
mod project_image;
mod run;
mod runtimes;
mod sandboxes;
mod terminal;
mod upkeep;
mod verify;

use std::process::ExitCode;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    palisade_hook::before_clap().unwrap_or_else(cli::main)
}
