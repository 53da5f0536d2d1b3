//! The verbs that take several sandboxes: `start`, `stop`, `restart`, `pause`, `resume` and `destroy`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use palisade_monitor::running;
use palisade_sandbox::long_lived::{Name, SettingsLayers};
use palisade_sandbox::runtime::Sandbox;
use palisade_system::host::Host;
use palisade_system::{display, sandbox_paths};

use super::context::open_registry;
use super::daily::SandboxArgument;
use super::live;
use super::output::{print_line, succeeded};
use super::target::{self, IfSeveral};
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(super) struct Several {
    /// The sandboxes' names [default: the one running in this project, else the only one, else the one whose checkout
    /// you are in]
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    /// Act on all sandboxes, in every project
    #[arg(long, short, conflicts_with = "names")]
    all: bool,
}

#[derive(Args)]
pub(super) struct Forwarded {
    #[command(flatten)]
    which: Several,
    /// Extra arguments to pass to Compose or kubectl
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Confirmed {
    #[command(flatten)]
    forwarded: Forwarded,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

/// What a verb can act on, and so what `--all` means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Among {
    LongLived,
    Running,
    Both,
}

impl Several {
    fn is_one(&self) -> bool {
        !self.all && self.names.len() < 2
    }

    /// A name that is unknown stops the command before it has done anything. One sandbox that fails holds up no other.
    pub(super) fn each(&self, among: Among, act: impl Fn(&SandboxArgument) -> Result<()>) -> Result<ExitCode> {
        if self.is_one() {
            return act(&SandboxArgument { name: self.names.first().cloned() }).map(|()| ExitCode::SUCCESS);
        }
        let (host, registry) = open_registry()?;
        let mut known = Vec::new();
        if among != Among::Running {
            known.extend(registry.entries()?.into_iter().map(|entry| entry.name));
        }
        if among != Among::LongLived {
            known.extend(running::all(&host.state).iter().flat_map(|record| record.run.name.parse()));
        }
        if let Some(unknown) = self.names.iter().find(|name| !known.contains(name)) {
            let kind = if among == Among::Running { "running sandbox" } else { "sandbox" };
            bail!("there is no {kind} named {unknown}, so nothing was done; see `palisade ps --all`");
        }
        let mut chosen = if self.all { known } else { self.names.clone() };
        let mut seen = std::collections::BTreeSet::new();
        chosen.retain(|name| seen.insert(name.clone()));
        if chosen.is_empty() {
            print_notice("there is no such sandbox, so nothing was done");
        }
        let mut failed = Vec::new();
        for name in chosen {
            if let Err(error) = act(&SandboxArgument { name: Some(name.clone()) }) {
                print_notice(format_args!("{name}: {error:#}"));
                failed.push(name.to_string());
            }
        }
        if !failed.is_empty() {
            print_notice(format_args!("this failed for: {}", failed.join(" ")));
        }
        Ok(succeeded(failed.is_empty()))
    }
}

fn done(sandbox: &dyn Sandbox, state: &str) -> Result<()> {
    Ok(print_line(format!("{} is {state}", sandbox.entry().name))?)
}

pub(super) fn start(which: &Several) -> Result<ExitCode> {
    which.each(Among::LongLived, |which| {
        let (host, sandbox) = which.connect()?;
        if !sandbox.ensure_running(&host)? {
            let (pending, name) = (sandbox.pending_changes(&host)?, &sandbox.entry().name);
            if !pending.is_empty() {
                print_notice(format_args!(
                    "{name} runs without your change to {}; to apply it: palisade restart {name}",
                    display::short_list(&pending, 5)
                ));
            }
        }
        done(&*sandbox, "ready")
    })
}

pub(super) fn stop(Forwarded { which, arguments }: &Forwarded) -> Result<ExitCode> {
    // Arguments for Compose can only mean a long-lived sandbox.
    let among = if arguments.is_empty() { Among::Both } else { Among::LongLived };
    which.each(among, |which| {
        let host = Host::current(OPERATOR)?;
        if among == Among::Both
            && let Some(run) = target::live_run(&host, which.name.as_ref(), IfSeveral::Refuse)?
        {
            return live::stop(&run);
        }
        let (host, sandbox) = which.connect()?;
        sandbox.stop(&host, arguments)?;
        done(&*sandbox, "stopped")
    })
}

pub(super) fn restart(Confirmed { forwarded: Forwarded { which, arguments }, yes }: &Confirmed) -> Result<ExitCode> {
    // Scripts rely on a restart of one sandbox going ahead.
    let may_go_unasked = *yes || which.is_one();
    which.each(Among::LongLived, |which| {
        let (host, sandbox) = which.connect()?;
        // A sandbox that cannot be looked into is the one that most needs a restart.
        let programs = sandbox.programs().unwrap_or_else(|error| vec![format!("{error:#}")]);
        if !programs.is_empty() {
            let warning =
                format!("this ends what runs in {}: {}", sandbox.entry().name, display::short_list(&programs, 8));
            match (!yes).then(|| OPERATOR.confirm(format_args!("{warning}\nGo on?"))).transpose()?.flatten() {
                Some(agrees) => ensure!(agrees, "the sandbox was not restarted"),
                None if may_go_unasked => print_notice(warning),
                None => bail!("{warning}\nIt was not restarted. If you mean it, add --yes"),
            }
        }
        sandbox.restart(&host, arguments)?;
        done(&*sandbox, "ready")
    })
}

pub(super) fn set_paused(which: &Several, is_paused: bool) -> Result<ExitCode> {
    which.each(Among::Running, |which| live::set_paused(which, is_paused))
}

fn unsaved_work_notice(sandbox: &dyn Sandbox, keeps_home: bool) -> Option<String> {
    const WHAT: &str = "commits that are not pushed, or work that is not committed";
    match sandbox.unsaved_work() {
        Ok(folders) => {
            let lost = folders.iter().filter(|folder| !(keeps_home && folder.starts_with(sandbox_paths::HOME)));
            let names = Vec::from_iter(lost.map(|folder| display::path(folder)));
            let names = (!names.is_empty()).then(|| display::short_list(&names, 20))?;
            Some(format!("these repositories and worktrees in {} may hold {WHAT}: {names}", sandbox.entry().name))
        }
        Err(error) => Some(format!("{} could not be searched for {WHAT}: {error:#}", sandbox.entry().name)),
    }
}

pub(super) fn destroy(Confirmed { forwarded: Forwarded { which, arguments }, yes }: &Confirmed) -> Result<ExitCode> {
    which.each(Among::LongLived, |which| destroy_one(which, arguments, *yes))
}

pub(super) fn destroy_one(which: &SandboxArgument, arguments: &[OsString], yes: bool) -> Result<()> {
    let (host, sandbox) = which.connect()?;
    let (entry, name) = (sandbox.entry(), sandbox.entry().name.as_str());
    let storage = SettingsLayers::of(entry).and_then(|layers| layers.load_trusted()).unwrap_or_default().storage;
    let folder = storage
        .home_path
        .and_then(|path| entry.locate(&path))
        .map(|folder| format!("the folder {}", display::path(&folder)));
    let kept = folder.or(storage.home_volume.map(|volume| format!("the volume {volume}")));
    unsaved_work_notice(&*sandbox, kept.is_some()).iter().for_each(print_notice);
    if !yes {
        let resources = sandbox.describe_resources()?;
        let home = if kept.is_some() { "" } else { "\nIts home and logins are deleted too." };
        let programs = sandbox.programs().ok().filter(|programs| !programs.is_empty());
        let running =
            programs.map(|it| format!("\nIt is running {}.", display::short_list(&it, 8))).unwrap_or_default();
        let warning = format!("This deletes {name}: {resources}, its settings and its secrets.{home}{running}");
        match OPERATOR.ask(format_args!("{warning}\nType the sandbox's name to go on:"))? {
            Some(typed) if typed == name => {}
            Some(_) => bail!("that is not the sandbox's name; nothing was removed"),
            None => bail!("{warning}\nThere is no terminal to ask on; if you mean it: palisade destroy {name} --yes"),
        }
    }
    sandbox.destroy(&host, arguments)?;
    kept.into_iter().for_each(|place| {
        print_notice(format_args!("the sandbox's home, {place}, was not created by Palisade, so it stays"))
    });
    done(&*sandbox, "destroyed")
}
