//! The command line. Each module here parses and prints; the work lives in modules named for the domain.

mod auth;
mod columns;
mod config;
mod doctor;
mod git_maintenance;
mod guard;
mod guard_records;
mod node;
mod proxy;
mod remote;
mod run;
mod sandbox;
mod secret;
mod undo;
mod verify;
mod wiring;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::{docker, native, report};

#[derive(Parser)]
#[command(name = "palisade", version, about)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run an agent, a command or a shell in a sandbox around this project
    Run(run::Arguments),
    /// Bring back what an agent deleted in this project
    Undo(undo::Arguments),
    /// Check the guard's wiring, the settings and the runtimes
    Doctor(Format),
    /// Start a sandbox and show each of its boundaries holding
    Verify(Format),
    /// Manage long-lived sandboxes in containers
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Open a shell in a long-lived sandbox
    Shell(sandbox::Shell),
    /// Delete a long-lived sandbox and its home
    Destroy(sandbox::Destroy),
    /// Wire the guard into agents, judge commands, and read its log
    #[command(subcommand)]
    Guard(guard::Command),
    /// Run the allowlist proxy by itself
    #[command(subcommand)]
    Proxy(proxy::Command),
    /// Import settings
    #[command(subcommand)]
    Config(config::Command),
    /// Store and read secrets
    #[command(subcommand)]
    Secret(secret::Command),
    /// Run a git operation that the guard denies, after a checkpoint
    #[command(subcommand)]
    GitMaintenance(crate::git_maintenance::Operation),
    /// Keep track of machines at hosting providers, and check Palisade on them
    #[command(subcommand)]
    Remote(remote::Command),
    /// Sign in to agro-console
    #[command(subcommand)]
    Auth(auth::Command),
    /// Create, list and delete agro-console's machines
    #[command(subcommand)]
    Node(node::Command),

    #[command(name = native::ENTER_VERB, hide = true)]
    Enter { channel: i32 },
    #[command(name = crate::verify::PROBE_VERB, hide = true)]
    Probe,
    #[command(name = docker::IDLE_VERB, hide = true)]
    Idle,
    #[command(name = docker::HAND_OVER_VERB, hide = true)]
    HandOver { user: u32, group: u32 },
    #[command(name = docker::PREPARE_VERB, hide = true)]
    Prepare { user: u32, group: u32 },
}

#[derive(clap::Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn succeeded(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().context("the current directory is gone; change to one that exists")
}

pub(crate) fn main() -> ExitCode {
    dispatch(Cli::parse().verb).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.chain().count() > 1
            || error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
        {
            report::say(format_args!("{error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn dispatch(verb: Verb) -> Result<ExitCode> {
    match verb {
        Verb::Run(arguments) => run::run(arguments),
        Verb::Verify(arguments) => verify::run(&arguments),
        Verb::Sandbox(command) => sandbox::run(command),
        Verb::Shell(arguments) => sandbox::shell(arguments),
        Verb::Destroy(arguments) => sandbox::destroy(arguments),
        Verb::Guard(command) => guard::run(command),
        Verb::Proxy(command) => proxy::run(command),
        Verb::Undo(arguments) => undo::run(&arguments),
        Verb::Doctor(format) => doctor::run(&format),
        Verb::Config(command) => config::run(command),
        Verb::Secret(command) => secret::run(command),
        Verb::GitMaintenance(operation) => git_maintenance::run(&operation),
        Verb::Remote(command) => remote::run(command),
        Verb::Auth(command) => auth::run(command),
        Verb::Node(command) => node::run(command),
        Verb::Enter { channel } => Ok(native::enter(channel)?),
        Verb::Probe => crate::verify::probe().map(|()| ExitCode::SUCCESS),
        Verb::Idle => docker::inside::idle(),
        Verb::HandOver { user, group } => Ok(docker::inside::hand_over_home(user, group).map(|()| ExitCode::SUCCESS)?),
        Verb::Prepare { user, group } => docker::inside::prepare(user, group).map(|()| ExitCode::SUCCESS),
    }
}
