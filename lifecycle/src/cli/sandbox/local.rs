//! `palisade sandbox rm`, `gc` and `attach`. They mean this machine's sandboxes. Other tools mean remote machines by
//! these words, so whatever could be meant that way is refused, with the command for it.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use palisade_remote::ledger::{Ledger, Row};
use palisade_sandbox::long_lived::Name;
use palisade_sandbox::runtime::Leftover;
use palisade_system::display::quoted;

use crate::cli::context::open_registry;
use crate::cli::daily::SandboxArgument;
use crate::cli::output::{print_line, succeeded};
use crate::cli::{fleet, live};
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(crate) struct Remove {
    /// The sandbox's name
    name: String,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    #[arg(long = "box", alias = "json", hide = true, action = clap::ArgAction::Count)]
    remote_flags: u8,
}

#[derive(Args)]
pub(crate) struct Gc {
    /// Remove the leftover containers, networks and images; without this flag, nothing is changed
    #[arg(long)]
    apply: bool,
    /// Do not ask for confirmation before removing running containers
    #[arg(long, short, requires = "apply")]
    yes: bool,
    /// Clean up this machine; needed if you also have remote machines
    #[arg(long)]
    local: bool,
    #[arg(long = "pause", alias = "json", hide = true, action = clap::ArgAction::Count)]
    remote_flags: u8,
}

#[derive(Args)]
pub(crate) struct Attach {
    /// The sandbox's name
    name: Option<Name>,
    #[arg(hide = true, allow_hyphen_values = true)]
    remote_words: Vec<String>,
}

fn remote_machines() -> Result<Vec<Row>> {
    Ok(Ledger::locate()?.read()?.rows())
}

pub(super) fn remove(Remove { name, yes, remote_flags }: &Remove) -> Result<ExitCode> {
    let registry = open_registry()?.1;
    let local = name.parse::<Name>().ok().filter(|name| registry.entry(name.clone()).exists());
    let is_remote = remote_machines()?.iter().any(|row| row.id == *name || row.label.as_ref() == Some(name));
    let remote = format!("for a remote machine: palisade remote rm {}", quoted(name));
    match local {
        None => bail!("there is no sandbox of that name on this machine; {remote}"),
        Some(name) if is_remote || *remote_flags > 0 => {
            bail!("for the sandbox on this machine: palisade destroy {name}; {remote}")
        }
        name => fleet::destroy_one(&SandboxArgument { name }, &[], *yes).map(|()| ExitCode::SUCCESS),
    }
}

pub(super) fn attach(Attach { name, remote_words }: Attach) -> Result<ExitCode> {
    if !remote_words.is_empty() {
        bail!("this takes one sandbox's name; for a remote machine: palisade remote attach");
    }
    live::attach(&SandboxArgument { name })
}

pub(super) fn gc(Gc { apply, yes, local, remote_flags }: &Gc) -> Result<ExitCode> {
    let registry = open_registry()?.1;
    if *remote_flags > 0 || !local && !remote_machines()?.is_empty() {
        bail!("for remote machines: palisade remote gc; for this one: palisade sandbox gc --local");
    }
    let removes = |Leftover { name, running, .. }: &Leftover| {
        let ask = || OPERATOR.confirm(format_args!("this ends whatever runs in {name}. Continue?"));
        Ok(*apply && (*running == 0 || *yes || ask()? == Some(true)))
    };
    let (mut any, mut removable) = (false, false);
    for runtime in RUNTIMES.all {
        for Leftover { name, containers, running, volumes, is_removed } in
            runtime.leftovers(&registry, &removes, OPERATOR)?
        {
            (any, removable) = (true, removable || containers > 0 && !is_removed);
            if containers > 0 {
                let fate = match running {
                    _ if is_removed => "are removed".into(),
                    0 => "are left".into(),
                    _ => format!("are left, with {running} still running"),
                };
                print_line(format!("{name} has no folder any more, and its {containers} containers {fate}"))?;
            }
            if !volumes.is_empty() {
                let (engine, volumes) = (runtime.id(), volumes.join(" "));
                print_line(format!(
                    "the volumes of {name} may hold work; to delete them: {engine} volume rm {volumes}"
                ))?;
            }
        }
    }
    if !any {
        print_line("nothing is left over")?;
    } else if removable && !apply {
        print_notice("this was a dry run; to remove the containers: palisade sandbox gc --local --apply");
    } else if removable {
        print_notice("to remove those that run, and end their programs: palisade sandbox gc --local --apply --yes");
    }
    Ok(succeeded(!(*apply && removable)))
}
