//! The command line. Each module here parses and prints; the work lives in modules named for the domain.

pub(crate) mod guard;
mod proxy;
mod run;
mod sandbox;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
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
    /// Start a sandbox and show each of its boundaries holding
    Verify(verify::Arguments),
    /// Manage long-lived sandboxes in containers
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Open a shell in a long-lived sandbox
    Shell(sandbox::Shell),
    /// Delete a long-lived sandbox and its home
    Destroy(sandbox::Destroy),
    /// Judge commands and tool calls, and list the rules
    #[command(subcommand)]
    Guard(guard::Command),
    /// Run the allowlist proxy by itself
    #[command(subcommand)]
    Proxy(proxy::Command),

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

pub(crate) fn main() -> ExitCode {
    dispatch(Cli::parse().verb).unwrap_or_else(|error| {
        report::say(format_args!("{error:#}"));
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
        Verb::Enter { channel } => Ok(native::enter(channel)?),
        Verb::Probe => crate::verify::probe().map(|()| ExitCode::SUCCESS),
        Verb::Idle => docker::inside::idle(),
        Verb::HandOver { user, group } => Ok(docker::inside::hand_over_home(user, group).map(|()| ExitCode::SUCCESS)?),
        Verb::Prepare { user, group } => docker::inside::prepare(user, group).map(|()| ExitCode::SUCCESS),
    }
}
