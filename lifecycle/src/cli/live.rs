//! The daily verbs for a sandbox of `palisade run`, and those that work on any sandbox with a monitor.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use palisade_monitor::console::{self, DETACH_KEY, output};
use palisade_monitor::control::{Command, State, Status};
use palisade_monitor::event::first_line;
use palisade_monitor::record::Record;
use palisade_policies::settings::Runtime;
use palisade_process::exit_code;
use palisade_sandbox::long_lived::{self, SandboxEntry};
use palisade_system::display;
use palisade_system::host::Host;
use serde_json::json;

use super::daily::{self, SandboxArgument};
use super::sandbox::list::in_parallel;
use super::target::{self, IfSeveral};
use super::{durations, output as print};
use crate::runtimes::RUNTIMES;
use crate::terminal::{OPERATOR, print_notice};

pub(super) const PATIENCE: Duration = Duration::from_secs(2);
const UNMONITORED: &str = "unmonitored";
const JOIN_TMUX: &str =
    "command -v tmux >/dev/null || { echo 'palisade: its image has no tmux; use: palisade shell' >&2; exit 127; }
    tmux has-session 2>/dev/null && exec tmux attach-session; exec tmux new-session";
const LOOK: Duration = Duration::from_millis(50);
/// A run kills its processes after ten seconds, and then has its journal to end.
const LONGEST_STOP: Duration = Duration::from_secs(60);

pub(super) fn ports(status: &Status) -> String {
    Vec::from_iter(status.published.iter().map(ToString::to_string)).join(",")
}

/// A long-lived sandbox's monitor knows nothing of its other parts.
fn state_of(record: &Record, status: &Status) -> String {
    let entries = (!target::is_run(record)).then(long_lived::entries).into_iter().flatten().flatten();
    let own = entries.filter(|entry| entry.name.as_str() == record.run.name).flat_map(|entry| RUNTIMES.open(&entry));
    let unwell = own.map(|sandbox| sandbox.status()).find(|it| *it != long_lived::Status::Ready);
    unwell.map_or(status.state.word().into(), |it| it.to_string())
}

/// Nothing on the host knows the state of the `unmonitored`: they are stopped, or run in a cluster or a virtual machine.
pub(super) fn ps(records: &[Record], unmonitored: &[SandboxEntry], as_json: bool) -> Result<()> {
    let others = unmonitored.iter().map(|entry| {
        let runtime = entry.own_settings().ok().and_then(|settings| settings.runtime);
        (entry.name.to_string(), runtime, entry.checkout().ok().flatten())
    });
    let rows = in_parallel(records, |record| {
        let status = record.status(PATIENCE);
        (state_of(record, &status), status)
    });
    let rows = Vec::from_iter(records.iter().zip(rows).map(|(record, (state, status))| (&record.run, state, status)));
    if as_json {
        let rows = rows.iter().map(|(run, state, status)| {
            json!({
                "name": run.name, "id": run.id, "runtime": run.runtime, "state": state, "started": run.started,
                "project": run.root().map(|root| root.to_string_lossy()), "command": run.command,
                "ports": super::port::as_json(&status.published), "requests": status.requests.len(),
            })
        });
        let others = others.map(|(name, runtime, root)| {
            json!({"name": name, "runtime": runtime, "state": UNMONITORED, "project": root.as_deref().map(Path::to_string_lossy)})
        });
        return print::print_json(&Vec::from_iter(rows.chain(others)));
    }
    let others = others.map(|(name, runtime, root)| {
        let runtime = runtime.map(|runtime| runtime.to_string());
        [Some(name), runtime, Some(UNMONITORED.into()), None, None, root.as_deref().map(display::path), None]
            .map(print::or_dash)
    });
    let rows = rows.iter().map(|(run, state, status)| {
        let (age, ports) = (durations::rounded(Timestamp::now().duration_since(run.started)), ports(status));
        let [ports, project] =
            [Some(ports).filter(|it| !it.is_empty()), run.root().map(display::path)].map(print::or_dash);
        [run.name.clone(), run.runtime.to_string(), state.clone(), age, ports, project, first_line(&run.command)]
    });
    Ok(print::print_table(["NAME", "RUNTIME", "STATE", "UP", "PORTS", "PROJECT", "COMMAND"], rows.chain(others))?)
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(super) fn shell(record: &Record, command: &[OsString], as_root: bool) -> Result<ExitCode> {
    let name = &record.run.name;
    ensure!(!as_root, "{name} has no root user; install what it needs on this machine, or in its image");
    ensure!(
        record.run.runtime == Runtime::Native,
        "{name} is a one-off container, which takes no second shell; for a sandbox that does: palisade sandbox \
         install docker"
    );
    match record.status(PATIENCE).state {
        State::Running => {}
        State::Paused => bail!("{name} is paused; to resume it: palisade resume {name}"),
        state => bail!("{name} is {}", state.word()),
    }
    #[cfg(target_os = "linux")]
    {
        let socket = record.folder.join(palisade_monitor::record::SHELL_SOCKET);
        let command = palisade_system::sandbox_paths::or_best_shell(command);
        palisade_native::shell::open(&socket, command, OPERATOR).map(exit_code)
    }
    #[cfg(not(target_os = "linux"))]
    bail!("the native runtime needs Linux")
}

pub(super) fn stop(record: &Record) -> Result<()> {
    let (name, since) = (&record.run.name, Instant::now());
    // Ctrl-Z may have suspended it.
    let _ = kill(Pid::from_raw(record.run.process.cast_signed()), Signal::SIGCONT);
    let mut asked = record.command(&Command::Stop);
    while record.is_live() {
        if since.elapsed() > LONGEST_STOP {
            asked?;
            bail!("{name} has not ended; to kill it: kill -9 {}", record.run.process);
        }
        thread::sleep(LOOK);
        asked = asked.or_else(|_| record.command(&Command::Stop));
    }
    Ok(print::print_line(format!("{name} is stopped"))?)
}

pub(super) fn set_paused(which: &SandboxArgument, is_paused: bool) -> Result<()> {
    let record = target::monitored(&Host::current(OPERATOR)?, which.name.as_ref(), IfSeveral::Refuse)?;
    let status = record.command(&Command::Pause(is_paused))?;
    Ok(print::print_line(format!("{} is {}", record.run.name, status.state.word()))?)
}

/// A detached run's output. Any other run has printed that on its own terminal, so it gets its events.
pub(super) fn logs(record: &Record, follow: bool) -> Result<ExitCode> {
    let (mut printed, mut events, mut sink) = (output::Reader::open(&record.folder), record.events()?, io::stdout());
    if printed.is_none() {
        print_notice(format_args!(
            "{} was not detached, so its output is not kept. Its recorded activity:",
            record.run.name
        ));
    }
    loop {
        let is_last = !follow || !record.is_live();
        match &mut printed {
            Some(printed) => printed.lines(is_last)?.iter().try_for_each(|line| writeln!(sink, "{line}"))?,
            None => {
                events.try_for_each(|it| writeln!(sink, "{:.0}  {:10}  {}", it.time, it.what.label().0, it.what))?
            }
        }
        if is_last {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(4 * LOOK);
    }
}

pub(super) fn attach(which: &SandboxArgument) -> Result<ExitCode> {
    let host = Host::current(OPERATOR)?;
    let latest_detached = || target::running_here(&host).into_iter().rfind(|it| console::is_kept(&it.folder));
    let record = match which.name.is_none().then(latest_detached).flatten() {
        Some(record) => Some(record),
        None => target::live_run(&host, which.name.as_ref(), IfSeveral::TakeLatest)?,
    };
    let Some(record) = record else {
        let (host, sandbox) = which.connect()?;
        ensure!(io::stdin().is_terminal(), "this needs a terminal; see: palisade logs {}", sandbox.entry().name);
        return daily::open_shell(&host, &*sandbox, &["sh", "-c", JOIN_TMUX].map(OsString::from), false).map(exit_code);
    };
    let name = &record.run.name;
    ensure!(console::is_kept(&record.folder), "{name} has a terminal of its own; for another: palisade shell {name}");
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "this needs a terminal; see: palisade logs {name}"
    );
    console::attach(&record.folder)?;
    match record.ending() {
        Some(ending) => Ok(ending.exit_code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))),
        None => {
            print_notice(format_args!(
                "{name} keeps running. To reattach: palisade attach {name}; {DETACH_KEY} detaches"
            ));
            Ok(ExitCode::SUCCESS)
        }
    }
}
