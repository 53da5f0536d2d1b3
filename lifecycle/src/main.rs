//! The `palisade` command: it parses, prints, and lists the steps of `run`. The work is done by the crates beside it.

mod allowlist;
mod cli;
mod doctor;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod entry;
mod git_maintenance;
mod linux_program;
mod progress;
mod run;
mod runtimes;
mod terminal;
mod verbose;

fn main() -> std::process::ExitCode {
    palisade_hook::before_clap(terminal::OPERATOR).unwrap_or_else(cli::main)
}
