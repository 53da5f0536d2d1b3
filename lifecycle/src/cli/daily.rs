//! The daily verbs: `shell`, `logs` and `ps`. For a run, see [`live`].

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use palisade_integrations::langfuse::tracing_settings;
use palisade_monitor::record::Record;
use palisade_monitor::running;
use palisade_process::{Process, exit_code};
use palisade_sandbox::long_lived::Name;
use palisade_sandbox::long_lived::variables::{Variables, unused_secrets_notice};
use palisade_sandbox::runtime::{self, Sandbox, View};
use palisade_system::host::{self, Host};
use palisade_system::sandbox_paths::or_best_shell;

use super::context::open_registry;
use super::live;
use super::target::{self, IfSeveral};
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

#[derive(Args)]
pub(super) struct SandboxArgument {
    /// The sandbox's name [default: the one running in this project, else the only one, else the one whose checkout you
    /// are in]
    pub(super) name: Option<Name>,
}

#[derive(Args)]
pub(super) struct ForwardedArguments {
    #[command(flatten)]
    pub(super) which: SandboxArgument,
    /// Extra arguments to pass to Compose or kubectl
    #[arg(last = true, value_name = "ARGS")]
    pub(super) arguments: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Shell {
    #[command(flatten)]
    which: SandboxArgument,
    /// Run as root, with the capabilities that a package manager needs
    #[arg(long)]
    root: bool,
    /// Run the command in the background and print its process ID; `palisade logs` shows its output
    #[arg(long, short, requires = "command", conflicts_with = "root")]
    detach: bool,
    /// The command to run [default: a shell]
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Ps {
    #[command(flatten)]
    forwarded: ForwardedArguments,
    /// List the sandboxes of every project
    #[arg(long, short, conflicts_with_all = ["name", "arguments"])]
    all: bool,
    /// Print the sandboxes as JSON
    #[arg(long, conflicts_with = "arguments")]
    json: bool,
}

#[derive(Args)]
pub(super) struct Logs {
    #[command(flatten)]
    forwarded: ForwardedArguments,
    /// Keep printing new output, even without a terminal
    #[arg(long, short)]
    follow: bool,
}

impl SandboxArgument {
    pub(super) fn connect(&self) -> Result<(Host, Box<dyn Sandbox>)> {
        let (host, registry) = open_registry()?;
        Ok((host, RUNTIMES.connect(&registry.find(self.name.clone())?)?))
    }
}

impl ForwardedArguments {
    /// Arguments for Compose can only mean a long-lived sandbox.
    fn live_run(&self, if_several: IfSeveral) -> Result<Option<Record>> {
        let host = Host::current(OPERATOR)?;
        if self.arguments.is_empty() { target::live_run(&host, self.which.name.as_ref(), if_several) } else { Ok(None) }
    }
}

pub(super) fn shell(arguments: &Shell) -> Result<ExitCode> {
    if host::looks_like_sandbox() && !arguments.root {
        // This is also how a process that the engine started comes to write the checkout.
        palisade_containers::sidecar::write_through_broker()?;
        palisade_journal::inside::begin_step("palisade shell");
        if arguments.detach {
            return palisade_containers::inside::tether::detach(&arguments.command).map(|()| ExitCode::SUCCESS);
        }
        let words = or_best_shell(&arguments.command);
        return Err(Process::new(Command::new(&words[0]).args(&words[1..])).exec())
            .with_context(|| format!("cannot run {}", words[0].display()));
    }
    if let Some(run) = target::live_run(&Host::current(OPERATOR)?, arguments.which.name.as_ref(), IfSeveral::Refuse)? {
        ensure!(!arguments.detach, "--detach is for long-lived sandboxes; for a run: palisade run --detach");
        return live::shell(&run, &arguments.command, arguments.root);
    }
    let (host, sandbox) = arguments.which.connect()?;
    if arguments.detach {
        let start = |shell: &runtime::Shell| sandbox.detach(&host, shell);
        let (id, name) = (with_shell(&host, &*sandbox, &arguments.command, false, start)?, &sandbox.entry().name);
        writeln!(io::stdout(), "{id}")?;
        print_notice(format_args!(
            "to see the command's output: palisade logs {name}; to end it: palisade shell {name} -- kill -TERM -{id}"
        ));
        return Ok(ExitCode::SUCCESS);
    }
    open_shell(&host, &*sandbox, &arguments.command, arguments.root).map(exit_code)
}

pub(super) fn open_shell(
    host: &Host,
    sandbox: &dyn Sandbox,
    command: &[OsString],
    as_root: bool,
) -> Result<std::process::ExitStatus> {
    with_shell(host, sandbox, command, as_root, |shell| sandbox.shell(host, shell))
}

fn with_shell<T>(
    host: &Host,
    sandbox: &dyn Sandbox,
    command: &[OsString],
    as_root: bool,
    open: impl FnOnce(&runtime::Shell) -> Result<T>,
) -> Result<T> {
    let adjust_variables = &|given: &mut Variables| {
        tracing_settings::adjust_shell_variables(sandbox.entry(), given)?;
        unused_secrets_notice(sandbox.entry(), given, host).map(|notice| OPERATOR.notify_each(notice))
    };
    open(&runtime::Shell { command, as_root, adjust_variables })
}

/// A script that reads the logs would wait for ever if they were followed.
pub(super) fn logs(Logs { forwarded, follow }: &Logs) -> Result<ExitCode> {
    let (host, follow) = (Host::current(OPERATOR)?, *follow || io::stdout().is_terminal());
    let run = match &forwarded.which.name {
        Some(name) => target::any_run(&host, name)?,
        // One that has ended, unless a long-lived sandbox could be meant.
        None => match forwarded.live_run(IfSeveral::TakeLatest) {
            Ok(run) if run.is_some() || open_registry()?.1.find(None).is_ok() => run,
            other => Record::list(&target::owner_here(&host))
                .into_iter()
                .find(target::is_run)
                .map_or(other, |run| Ok(Some(run)))?,
        },
    };
    if let Some(run) = run {
        ensure!(
            forwarded.arguments.is_empty(),
            "{} is not a Compose project, so it takes no extra arguments",
            run.run.name
        );
        return live::logs(&run, follow);
    }
    let follow = follow && !forwarded.arguments.iter().any(|word| word == "-f" || word == "--follow");
    forwarded.which.connect()?.1.show(View::Logs { follow }, &forwarded.arguments).map(exit_code)
}

pub(super) fn ps(Ps { forwarded, all, json }: &Ps) -> Result<ExitCode> {
    let ((host, registry), name) = (open_registry()?, forwarded.which.name.as_ref());
    let mut listed = if *all || name.is_some() { running::all(&host.state) } else { target::running_here(&host) };
    listed.retain(|record| name.is_none_or(|name| record.run.name == name.as_str()));
    let has_run = listed.iter().any(target::is_run) && forwarded.arguments.is_empty();
    if *all || *json || has_run {
        let mut others = if *all || name.is_some() { registry.entries()? } else { registry.around(&host.directory)? };
        others.retain(|entry| name.is_none_or(|name| entry.name.as_str() == name.as_str()));
        others.retain(|entry| listed.iter().all(|record| record.run.name != entry.name.as_str()));
        if let Some(name) = name.filter(|_| listed.is_empty() && others.is_empty()) {
            bail!("there is no sandbox named {name}; see `palisade ps --all`");
        }
        live::ps(&listed, &others, *json)?;
    } else if name.is_none() && registry.entries()?.is_empty() {
        print_notice(target::nothing_here(&host));
    } else {
        forwarded.live_run(IfSeveral::TakeLatest)?;
        return forwarded.which.connect()?.1.show(View::Containers, &forwarded.arguments).map(exit_code);
    }
    Ok(ExitCode::SUCCESS)
}
