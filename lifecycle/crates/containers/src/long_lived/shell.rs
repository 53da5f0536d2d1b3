//! Runs a shell or a command in a sandbox, as its user or as root.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigSet, Signal};
use palisade_access::credentials::BUNDLE;
use palisade_access::egress::log;
use palisade_process::Process;
use palisade_sandbox::long_lived::variables::{Variables, users_variables};
use palisade_sandbox::runtime::Shell;
use palisade_system::disk::anonymous_file;
use palisade_system::display::short_list;
use palisade_system::host::Host;
use palisade_system::sandbox_paths::{CHECKOUT, PROGRAM, SANDBOX_VARIABLE, or_best_shell};
use palisade_system::{programs, untrusted_output};

use super::applied::Applied;
use super::ports::SharedFolders;
use super::sandbox::ComposeSandbox;
use super::{checkout, journal};
use crate::inside::FROM_HOST;
use crate::inside::tether::{DETACH_VERB, TETHER_VERB, Tether};
use crate::root::{self, ROOT_VERB};

const KILLED: i32 = 128 + Signal::SIGKILL as i32;
const TETHERS: &str = "shells";
const NOTICE_LOOK: Duration = Duration::from_millis(200);
/// The engine's own error for a missing program is about its runtime, and has another status.
const FIND_AND_RUN: &str = r#"command -v -- "$1" >/dev/null && exec "$@"
    echo "palisade: $1 is not in this sandbox; for what can be installed: palisade harness list, palisade tool list" >&2
    exit 127"#;

impl Applied {
    /// What comes before a command in `exec`, so that it can write the checkout.
    pub(super) fn entry_words(&self) -> &'static [&'static str] {
        if self.has_broker() { &[PROGRAM, "shell", "--"] } else { &[] }
    }
}

impl ComposeSandbox {
    /// The engine's command up to the image or the container, and the file of variables that it inherits.
    fn way_in(&self, host: &Host, applied: &Applied, shell: &Shell) -> Result<(Command, File)> {
        let (mut run, variables) = if shell.as_root {
            (root::helper_command(self.engine, &applied.container, applied.user)?, self.roots_variables(applied)?)
        } else {
            let mut exec = self.engine.command()?;
            exec.args(["exec", "--interactive"]);
            let below = applied.checkout.as_ref().and_then(|it| host.directory.strip_prefix(&it.root).ok());
            if let Some(below) = below.filter(|below| !below.as_os_str().is_empty()) {
                exec.arg("--workdir").arg(Path::new(CHECKOUT).join(below));
            }
            let mut variables = users_variables(&self.entry, &applied.passed_variables, host)?;
            if self.entry.proxy_dirs().intercepted().accept(variables.values().map(String::as_str))? {
                self.signal_reload()?;
            }
            (shell.adjust_variables)(&mut variables)?;
            for (name, placeholder) in applied.bound.iter().flat_map(|bound| bound.variables.clone()) {
                // An override may have set one of the others, which name the trusted roots.
                if placeholder != BUNDLE {
                    variables.entry(name).or_insert(placeholder);
                }
            }
            (exec, variables)
        };
        let file = inheritable(&variables)?;
        run.arg(format!("--env-file=/dev/fd/{}", file.as_raw_fd()));
        Ok((run, file))
    }

    /// The sandbox has to be running.
    pub(super) fn start_detached(&self, host: &Host, shell: &Shell) -> Result<u32> {
        let (applied, name) = (self.applied()?, &self.entry.name);
        ensure!(applied.has_helpers, "an earlier version started {name}; first: palisade restart {name}");
        let (mut run, _variables) = self.way_in(host, &applied, shell)?;
        run.arg(&applied.container).args(applied.entry_words()).args([PROGRAM, DETACH_VERB, "--"]).args(shell.command);
        untrusted_output::capture(&mut run, &[])?
            .trim()
            .parse()
            .context("the sandbox did not report the process that it started")
    }

    /// The sandbox has to be running.
    pub(super) fn open_shell(&self, host: &Host, shell: &Shell) -> Result<ExitStatus> {
        let applied = self.applied()?;
        let (mut run, _variables) = self.way_in(host, &applied, shell)?;
        if io::stdin().is_terminal() && io::stdout().is_terminal() {
            run.args(["--tty", "--env=TERM", "--env=COLORTERM", "--detach-keys=ctrl-^,ctrl-^"]);
        }
        if shell.as_root {
            run.args([&applied.helper_image, ROOT_VERB, "--"]);
        } else {
            run.arg(&applied.container).args(applied.entry_words());
        }
        let hold = |_| Tether::hold(&SharedFolders::of(&self.entry).hosts().join(TETHERS), &self.entry.folder);
        let tether = applied.ports.as_ref().map(hold).transpose()?;
        let watch = tether.as_ref().map(|tether| {
            let (name, flag) = (tether.name().display(), if shell.command.is_empty() { "--spare-nohup" } else { "" });
            // By `command`, so that a shell still opens in a sandbox that has used up its processes.
            let watcher = format!("{PROGRAM} {TETHER_VERB} {FROM_HOST}/{TETHERS}/{name} {flag}");
            format!("command eval '({watcher} &)' </dev/null >/dev/null 2>&1\n")
        });
        run.args(["sh", "-c", &(watch.unwrap_or_default() + FIND_AND_RUN), "sh"]).args(or_best_shell(shell.command));
        let started = Timestamp::now();
        let mut child = Process::new(run).spawn().with_context(|| format!("cannot run {}", self.engine.kind))?;
        // These reach the command by themselves, and must not cut the report short.
        SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP]).thread_block()?;
        let status = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            // A program whose write is refused gets only a number.
            scope.spawn(move || {
                while ended.recv_timeout(NOTICE_LOOK) == Err(RecvTimeoutError::Timeout) {
                    self.operator.notify_each(journal::sidecar_folder(&self.entry).take_notices());
                }
            });
            child.wait()
        })?;
        drop(tether);
        if status.code() == Some(KILLED) {
            self.point_to_memory(&applied);
        }
        if self.has_lost_broker(&applied) {
            let name = &self.entry.name;
            self.operator
                .notify(format_args!("{name} has stopped or lost its broker; to fix that: palisade start {name}"));
        }
        self.point_to_blocked_hosts(started);
        checkout::report(host, &self.entry, &applied).map(|()| status)
    }

    /// The kernel tells nobody whom it has killed for memory, but counts them.
    fn point_to_memory(&self, applied: &Applied) {
        let script = "cd /sys/fs/cgroup; cat memory.events memory/memory.oom_control 2>/dev/null; true";
        let counters = self.engine.command().and_then(|mut exec| {
            untrusted_output::capture(exec.args(["exec", &applied.container, "sh", "-c", script]), &[])
        });
        if counters.is_ok_and(|all| all.lines().any(|line| line.starts_with("oom_kill ") && line != "oom_kill 0")) {
            let (name, kind) = (&self.entry.name, self.engine.kind);
            self.operator.notify(format_args!(
                "the command was killed, and {name} has run out of memory since its start; to give it more: palisade \
                 sandbox install {kind} --name {name} --yes --memory SIZE"
            ));
        }
    }

    /// Behind a tunnel that is refused, most clients show only the status.
    fn point_to_blocked_hosts(&self, since: Timestamp) {
        let blocked = log::denied_since(&self.entry.proxy_dirs(), since);
        let (hosts, name) = (Vec::from_iter(blocked.keys().map(ToString::to_string)), &self.entry.name);
        if !hosts.is_empty() {
            self.operator.notify(format_args!(
                "blocked meanwhile: {}; for details: palisade egress log {name} --denied",
                short_list(&hosts, 5)
            ));
        }
        // Only one is spelt out: the sandbox chose these hosts, and each deserves a look of its own.
        if let Some((host, words)) = blocked.iter().find_map(|(host, record)| Some((host, record.remedy()?))) {
            self.operator.notify(format_args!("to allow {host}: palisade egress allow --sandbox {name} {words}"));
        }
    }

    /// Nothing that leads to what the sandbox's user can write.
    fn roots_variables(&self, applied: &Applied) -> Result<Variables> {
        let fixed = [
            ("HOME", "/root"),
            ("USER", "root"),
            ("PATH", programs::ROOTS_PATH),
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

/// An `--env-file` that the engine's client inherits. So no value is in an argument, in its environment or on disk.
pub(super) fn inheritable(variables: &Variables) -> Result<File> {
    let mut lines = String::new();
    for (name, value) in variables {
        ensure!(
            !value.contains(['\n', '\r']),
            "{name} has more than one line, which a container engine cannot pass on"
        );
        lines += &format!("{name}={value}\n");
    }
    let file = anonymous_file(lines.as_bytes())?;
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(file)
}
