//! The `palisade` command. It is a library only so that the fuzzer can reach its parsers, and has no stable interface.

mod agents;
mod beneath;
mod catalog;
mod checkpoint;
mod cli;
mod clone;
mod console;
mod containers;
mod credentials;
mod data;
mod doctor;
mod draft;
mod egress;
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod git;
mod git_maintenance;
mod hook;
mod host;
mod hostile;
mod http;
mod import;
mod interrupt;
mod kubernetes;
mod langfuse;
mod lines;
#[cfg_attr(not(target_os = "linux"), path = "native/unsupported.rs")]
mod native;
mod one_off;
mod openshell;
mod own_repo;
mod passes;
mod plan;
mod planted;
mod presets;
mod process;
mod programs;
mod project;
mod project_image;
mod proxy_image;
mod proxy_service;
mod raw_path;
mod remote;
mod report;
mod run;
mod runtimes;
mod sandboxes;
mod scratch;
mod secrets;
mod self_upgrade;
mod settings;
mod state;
mod variables;
mod vendor;
mod verify;
mod wiring;
mod workspace;

use std::process::ExitCode;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    hook::before_clap().unwrap_or_else(cli::main)
}
