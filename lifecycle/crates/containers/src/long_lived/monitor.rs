//! A long-lived sandbox's monitor: a process on the host that lasts as long as the sandbox runs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use palisade_hook::monitor::SOCKET;
use palisade_journal::store::Run;
use palisade_monitor::Monitor;
use palisade_monitor::record::{Description, Kind};
use palisade_policies::settings::PublishedPort;
use palisade_process::Process;
use palisade_sandbox::long_lived::SandboxEntry;
use palisade_system::host::Host;
use palisade_system::{disk, socket};

use super::applied::Applied;
use super::host_process::{self, READY};
use super::sandbox::ComposeSandbox;
use crate::Engine;
use crate::running::RunningContainer;

pub const MONITOR_VERB: &str = "__monitor";
const LOOK: Duration = Duration::from_millis(200);
/// In looks. The engine may have ended the sandbox without us.
const BETWEEN_INSPECTIONS: u32 = 150;
/// In looks: a day. Each record is bounded, and only one that has ended can expire.
const RECORD_LENGTH: u32 = 5 * 24 * 3600;

/// The folders in which the monitor listens. The sandbox sees only the first.
pub(super) struct Sockets {
    pub(super) of_hook: PathBuf,
    pub(super) of_proxy: PathBuf,
}

impl Sockets {
    fn of(entry: &SandboxEntry) -> Self {
        Self { of_hook: entry.folder.join("monitor/hook"), of_proxy: entry.folder.join("monitor/proxy") }
    }

    /// `None` where the engine's host is a virtual machine, which no socket of ours reaches.
    pub(super) fn prepare(sandbox: &ComposeSandbox) -> Result<Option<Self>> {
        let sockets = sandbox.engine.shares_our_kernel().then(|| Self::of(&sandbox.entry));
        sockets.iter().flat_map(|it| [&it.of_hook, &it.of_proxy]).try_for_each(|it| disk::shared_directory(it))?;
        Ok(sockets)
    }
}

pub(super) fn proxy_socket(entry: &SandboxEntry) -> PathBuf {
    Sockets::of(entry).of_proxy.join(SOCKET)
}

impl ComposeSandbox {
    pub(super) fn lacks_monitor(&self) -> bool {
        let folder = Sockets::of(&self.entry).of_hook;
        // Not asked on the hook's socket, which the sandbox could keep busy.
        folder.exists() && !(folder.join(SOCKET).exists() && socket::connect(&proxy_socket(&self.entry)).is_ok())
    }

    pub(super) fn ensure_monitor(&self) -> Result<()> {
        if !self.lacks_monitor() {
            return Ok(());
        }
        host_process::start(MONITOR_VERB, &self.entry).context("this sandbox's activity is not being recorded")
    }

    /// It ends when its socket is gone.
    pub(super) fn end_monitor(&self) {
        let _ = fs::remove_file(Sockets::of(&self.entry).of_hook.join(SOCKET));
    }
}

fn published_ports(applied: &Applied) -> Vec<PublishedPort> {
    let published = |&port: &u16| PublishedPort::new(port, *applied.remapped.get(&port).unwrap_or(&port));
    applied.published.iter().filter_map(published).collect()
}

/// The process that [`ComposeSandbox::ensure_monitor`] starts.
pub fn serve(entry: &SandboxEntry, host: &Host) -> Result<()> {
    let (applied, sockets) = (Applied::read(entry)?.context("the sandbox has never been started")?, Sockets::of(entry));
    let (engine, root) = (Engine::connect(applied.engine)?, applied.checkout.as_ref().map(|it| it.root.clone()));
    let owner = root.as_ref().map_or(Ok(host.state.path().into()), |root| host.state.project(root))?;
    let (name, runtime) = (Some(entry.name.to_string()), applied.engine.runtime());
    let description = Description::new(Run::new_id()?, name, Kind::LongLived, runtime, root, "(long-lived)".into());
    let monitor = Monitor::begin(&host.state, &owner, description, None)?;
    monitor.listen_to_proxy(&proxy_socket(entry))?;
    monitor.listen_to_hook(&sockets.of_hook, None)?;
    let (container, own) = (applied.container.clone(), entry.clone());
    let published = Box::new(move || Applied::read(&own).ok().flatten().iter().flat_map(published_ports).collect());
    let was_paused =
        engine.inspect("container", &applied.container)?.is_some_and(|it| it["State"]["Status"] == "paused");
    monitor.started(Arc::new(RunningContainer { engine, container, published, was_paused }));
    let sandbox = ComposeSandbox { entry: entry.clone(), engine, operator: host.operator };
    let program = host.state.binary_path();
    thread::Builder::new().spawn(move || super::supervisor::watch_supervisor(&sandbox, &program))?;
    // After a day's record, nobody reads this.
    let _ = io::stdout().write_all(READY.as_bytes());

    let has_stopped = || {
        let is_down = |it: serde_json::Value| ["exited", "dead"].iter().any(|status| it["State"]["Status"] == *status);
        engine.inspect("container", &applied.container).is_ok_and(|found| found.is_none_or(is_down))
    };
    let goes_on = (1..RECORD_LENGTH).all(|look| {
        thread::sleep(LOOK);
        sockets.of_hook.join(SOCKET).exists() && !(look.is_multiple_of(BETWEEN_INSPECTIONS) && has_stopped())
    });
    monitor.end(None, None)?;
    if goes_on {
        return Err(Process::new(Command::new("/proc/self/exe").args([MONITOR_VERB, entry.name.as_str()]))
            .exec()
            .into());
    }
    Ok(())
}
