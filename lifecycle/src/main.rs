//! The `palisade` command.

mod agents;
mod beneath;
mod checkpoint;
mod cli;
mod console;
mod credentials;
mod data;
mod docker;
mod doctor;
mod git;
mod git_maintenance;
mod hook;
mod host;
mod http;
mod import;
mod interrupt;
#[cfg_attr(not(target_os = "linux"), path = "native/unsupported.rs")]
mod native;
mod plan;
mod planted;
mod presets;
mod programs;
mod project;
mod proxy_image;
mod proxy_service;
mod raw_path;
mod registry;
mod remote;
mod report;
mod run;
mod sandboxes;
mod secrets;
mod settings;
mod state;
mod variables;
mod verify;
mod wiring;

use std::process::ExitCode;

fn main() -> ExitCode {
    hook::before_clap().unwrap_or_else(cli::main)
}
