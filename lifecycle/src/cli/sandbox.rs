//! `palisade sandbox install`, `shell` and `destroy`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use palisade_policies::settings::{Runtime, Settings};

use super::run::EgressArguments;
use crate::docker::Sandbox;
use crate::host::refuse_inside_sandbox;
use crate::registry::{Name, Registry};
use crate::state::StateHome;
use crate::{report, sandboxes};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a sandbox, or apply changed settings to one and keep its home
    Install(Install),
}

#[derive(Args)]
pub(super) struct Install {
    /// What the sandbox is made with
    #[arg(value_enum)]
    runtime: LongLivedRuntime,
    /// Any Linux image with a shell
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// What to call the sandbox; an existing name applies the changes to that one [default: the first unused sbx-N]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    egress: EgressArguments,
    /// A static Linux build of palisade for the containers [default: this program]
    #[arg(long, value_name = "PATH")]
    linux_binary: Option<PathBuf>,
    /// Ask nothing
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LongLivedRuntime {
    /// Docker Compose
    Docker,
}

#[derive(Args)]
pub(super) struct Shell {
    /// Which sandbox [default: the only sandbox]
    name: Option<Name>,
    /// Run this in place of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Destroy {
    /// Which sandbox [default: the only sandbox]
    name: Option<Name>,
    /// Do not ask for the name to be typed
    #[arg(long, short)]
    yes: bool,
}

fn state() -> Result<StateHome> {
    refuse_inside_sandbox()?;
    StateHome::open()
}

pub(super) fn run(Command::Install(arguments): Command) -> Result<ExitCode> {
    let state = state()?;
    if arguments.yes {
        report::never_ask();
    }
    let mut flags = Settings::default();
    flags.runtime = Some(match arguments.runtime {
        LongLivedRuntime::Docker => Runtime::Docker,
    });
    flags.image.reference = arguments.image;
    flags.access = arguments.egress.into_settings();
    let binary = arguments.linux_binary.map_or_else(std::env::current_exe, Ok)?;
    let (name, egress) = sandboxes::install(arguments.name, flags, &binary, &state)?;
    let allowed: Vec<String> = egress.reachable().iter().map(ToString::to_string).collect();
    println!(
        "{name} is ready. It may reach: {}",
        if allowed.is_empty() { "nothing".into() } else { allowed.join(" ") }
    );
    let denied: Vec<String> = egress.list.deny.iter().map(ToString::to_string).collect();
    if !denied.is_empty() {
        println!("It is denied: {}", denied.join(" "));
    }
    println!("It sees none of your files. Clone your code inside, or copy it in:");
    println!("  git archive --prefix=code/ HEAD | palisade shell {name} -- tar x");
    println!("next: palisade shell {name}");
    Ok(ExitCode::SUCCESS)
}

pub(super) fn shell(arguments: Shell) -> Result<ExitCode> {
    let sandbox = Sandbox::connect(Registry::open(&state()?)?.find(arguments.name)?)?;
    Err(sandbox.shell(&arguments.command)?.exec()).context("cannot run docker")
}

pub(super) fn destroy(arguments: Destroy) -> Result<ExitCode> {
    let sandbox = Sandbox::connect(Registry::open(&state()?)?.find(arguments.name)?)?;
    let name = sandbox.entry.name.to_string();
    if !arguments.yes {
        let warning =
            format!("This deletes {name} and the volume {}, with its home and logins.", sandbox.home_volume());
        match report::ask(format_args!("{warning}\nType the sandbox's name to go on:"))? {
            Some(typed) if typed == name => {}
            Some(_) => bail!("that is not its name; nothing was removed"),
            None => bail!("{warning}\nThere is no terminal to ask on; if you mean it: palisade destroy {name} --yes"),
        }
    }
    let _lock = sandbox.entry.lock()?;
    sandbox.remove(false)?;
    println!("{name} is destroyed");
    Ok(ExitCode::SUCCESS)
}
