//! Runs a shell or a command in a sandbox, as its user or as root.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};

use super::{Applied, Change, Entry, Sandbox, Status, apply_to_existing, checkout, credentials, take_turn};
use crate::containers::root::{self, ROOT_VERB};
use crate::containers::{BEST_SHELL, nameless_file, ssh};
use crate::host::{Host, SANDBOX_VARIABLE};
use crate::plan::managed::PROGRAM;
use crate::report::say;
use crate::secrets::{Store, is_reserved};

pub(crate) type Variables = BTreeMap<String, String>;

/// `command`, or else the best shell there is.
pub(crate) fn or_best_shell(command: &[OsString]) -> Vec<OsString> {
    if command.is_empty() { ["sh", "-c", BEST_SHELL].map(OsString::from).into() } else { command.to_vec() }
}

impl Sandbox {
    /// Starts the sandbox unless it runs. Tells whether it did.
    pub(crate) fn ensure_running(&self, host: &Host) -> Result<bool> {
        let turn = take_turn(&self.entry)?;
        if self.status() == Status::Ready {
            // A helper that is down is no reason to end what runs in the sandbox.
            for (_, helper) in self.services()?.iter().filter(|(_, it)| self.owns(&it["Config"]["Labels"])) {
                if let Some(id) = helper["Id"].as_str().filter(|_| Status::of(Some(helper)) != Status::Ready) {
                    let advice = || format!("a helper does not start; try: palisade restart {}", self.entry.name);
                    self.engine.output(&["start", id]).with_context(advice)?;
                }
            }
            let applied = self.applied()?;
            drop(turn);
            let open = checkout::uncovered(self, &applied, host).unwrap_or_else(|error| Some(format!("{error:#}")));
            open.into_iter()
                .for_each(|open| say(format_args!("{open}; to mend that: palisade restart {}", self.entry.name)));
            return Ok(false);
        }
        apply_to_existing(&self.entry, host, Change::none(), &turn).map(|_| true)
    }

    pub(crate) fn shell(&self, host: &Host, command: &[OsString], as_root: bool) -> Result<ExitStatus> {
        self.ensure_running(host)?;
        let applied = self.applied()?;
        let (mut run, variables) = if as_root {
            (root::beside(self.engine, &applied.container)?, self.roots_variables(&applied)?)
        } else {
            let mut exec = self.engine.command()?;
            exec.args(["exec", "--interactive"]);
            (exec, users_variables(&self.entry, &applied.passed_variables, host)?)
        };
        let file = inheritable(&variables)?;
        run.arg(format!("--env-file=/dev/fd/{}", file.as_raw_fd()));
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            run.args(["--tty", "--env=TERM", "--env=COLORTERM", "--detach-keys=ctrl-^,ctrl-^"]);
        }
        if as_root {
            run.args([&applied.helper_image, ROOT_VERB, "--"]);
        } else {
            run.arg(&applied.container);
        }
        run.args(or_best_shell(command));
        if applied.checkout.is_none() {
            return Err(run.exec()).with_context(|| format!("cannot run {}", self.engine.kind));
        }
        let mut child = run.spawn()?;
        // These reach the command by themselves, and must not cut the audit short.
        SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP]).thread_block()?;
        let status = child.wait()?;
        checkout::audit(host, &self.entry, &applied).map(|()| status)
    }

    /// Nothing that leads to what the sandbox's user can write.
    fn roots_variables(&self, applied: &Applied) -> Result<Variables> {
        let fixed = [
            ("HOME", "/root"),
            ("USER", "root"),
            ("PATH", root::PATH),
            (SANDBOX_VARIABLE, &self.engine.kind.to_string()),
        ];
        let mut variables: Variables = fixed.map(|(name, value)| (name.into(), value.into())).into();
        if let Some(proxy) = &applied.proxy {
            let (host, port) = palisade_policies::hosts::parse_authority(&proxy.to_string())?;
            let clients = palisade_proxy::client_environment(&host, port.unwrap_or_default(), PROGRAM);
            variables.extend(clients.into_iter().map(|(name, value)| (name.into(), value)));
        }
        Ok(variables)
    }
}

/// The sandbox's own secrets that are not bound to a host, those that `access.env` names, and the registries of
/// presets allowed since its start.
pub(crate) fn users_variables(entry: &Entry, passed: &[String], host: &Host) -> Result<Variables> {
    let read = |folder| {
        let secrets = Store::at(folder).read()?.secrets.into_iter();
        anyhow::Ok(Variables::from_iter(secrets.map(|(key, value)| (key.to_string(), value.expose().into()))))
    };
    let (mut variables, operators) = (read(&entry.folder)?, read(host.state.path())?);
    variables.remove(ssh::PASSWORD_SECRET);
    for (name, _) in variables.extract_if(.., |name, _| is_reserved(name)) {
        say(format_args!("the secret {name} is left out, since the sandbox needs that variable as it is"));
    }
    let withheld = credentials::withheld(entry)?;
    let is_withheld = |name: &str| withheld.iter().any(|key| key.as_str() == name);
    variables.retain(|name, _| !is_withheld(name));
    for name in passed.iter().filter(|name| !is_withheld(name)) {
        let exported = host.variable(name).and_then(|value| value.to_str()).map(String::from);
        match variables.remove(name).or(exported).or(operators.get(name).cloned()) {
            Some(value) => drop(variables.insert(name.clone(), value)),
            None => say(format_args!("access.env: {name} is neither exported nor a stored secret")),
        }
    }
    crate::upkeep::langfuse::steer(entry, &mut variables)?;
    Ok(entry.station().variables()?.into_iter().chain(variables).collect())
}

/// An `--env-file` that the engine's client inherits. So no value is in an argument, in its environment or on disk.
pub(super) fn inheritable(variables: &Variables) -> Result<File> {
    let mut lines = String::new();
    for (name, value) in variables {
        ensure!(!value.contains(['\n', '\r']), "{name} has more than one line, which an engine cannot pass on");
        lines += &format!("{name}={value}\n");
    }
    let file = nameless_file(lines.as_bytes())?;
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
    Ok(file)
}

/// In the container that [`root::beside`] starts.
pub(crate) fn as_root(command: &[OsString]) -> Result<ExitStatus> {
    root::enter()?;
    let (program, arguments) = command.split_first().context("no command")?;
    Err(Command::new(program).args(arguments).exec()).with_context(|| format!("cannot run {}", program.display()))
}
