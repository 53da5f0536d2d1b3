//! `palisade sandbox`

mod autostart;
mod install;
mod kubernetes;
pub(crate) mod list;
mod local;
mod login;
mod request;
mod upgrade;
mod wizard;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use palisade_sandbox::long_lived::{Name, SandboxEntry};

use super::context::open_registry;
use super::copy;
use super::daily::SandboxArgument;
use super::output::{Format, print_line, succeeded};
use crate::runtimes::RUNTIMES;
use crate::terminal::print_notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a long-lived sandbox, or apply new settings to an existing one and keep its home
    Install(Box<install::Install>),
    /// List this machine's sandboxes, with their health, image, programs and pending changes
    List(Format),
    /// Log in to an agent for one sandbox only; the login is stored outside the sandbox
    Login(login::Login),
    /// Update sandboxes' images, and give them this version's guard and proxy
    Upgrade(upgrade::Upgrade),
    /// Install a systemd unit that restarts sandboxes after a reboot
    Autostart(autostart::Autostart),
    /// Restart sandboxes that crashed or were stopped by a reboot; those that you stopped stay stopped
    Recover {
        /// The sandboxes' names [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<Name>,
    },
    /// Save a sandbox's home to a tar file
    Backup(copy::Backup),
    /// Restore a backup into a sandbox's home
    Restore(copy::Restore),
    /// Print the metrics of a sandbox's proxy in Prometheus format
    Metrics(SandboxArgument),
    /// The same as `palisade attach`
    Attach(local::Attach),
    /// The same as `palisade destroy`, for one sandbox
    Rm(local::Remove),
    /// Find containers, networks and images left over from sandboxes whose settings folder is gone
    Gc(local::Gc),
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Install(arguments) => return install::install(*arguments),
        Command::List(format) => list::list(format.json)?,
        Command::Login(arguments) => return login::login(arguments),
        Command::Upgrade(arguments) => return upgrade::upgrade(&arguments),
        Command::Autostart(arguments) => autostart::run(&arguments)?,
        Command::Recover { names } => return recover(names),
        Command::Backup(arguments) => copy::back_up(&arguments)?,
        Command::Restore(arguments) => copy::restore(&arguments)?,
        Command::Metrics(which) => which.connect()?.1.allowlist()?.metrics()?.lines().try_for_each(print_line)?,
        Command::Attach(arguments) => return local::attach(arguments),
        Command::Rm(arguments) => return local::remove(&arguments),
        Command::Gc(arguments) => return local::gc(&arguments),
    }
    Ok(ExitCode::SUCCESS)
}

fn name_unrecoverable(entries: &[SandboxEntry]) {
    entries.iter().filter_map(|entry| RUNTIMES.open(entry).ok()?.recovery_notice()).for_each(print_notice);
}

fn recover(names: Vec<Name>) -> Result<ExitCode> {
    let (host, registry) = open_registry()?;
    let entries = match names.is_empty() {
        true => registry.entries()?,
        false => names.into_iter().map(|name| registry.find(Some(name))).collect::<Result<_>>()?,
    };
    let mut is_well = true;
    name_unrecoverable(&entries);
    for entry in entries {
        match RUNTIMES.open(&entry).and_then(|sandbox| Ok(sandbox.recover(&host)?.then(|| sandbox.status()))) {
            Ok(status) => status.iter().try_for_each(|status| print_line(format!("{} is {status}", entry.name)))?,
            Err(error) => {
                print_notice(format_args!("{} did not recover, and will be tried again: {error:#}", entry.name));
                is_well = false;
            }
        }
    }
    Ok(succeeded(is_well))
}
