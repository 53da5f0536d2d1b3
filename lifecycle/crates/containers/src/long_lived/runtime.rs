//! The runtime's traits, for sandboxes that are Compose projects.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use palisade_policies::settings::{Runtime as RuntimeId, Settings};
use palisade_sandbox::long_lived::{Overview, Registry, SandboxEntry, SandboxLock, Status};
use palisade_sandbox::runtime::{
    Allowlist, Availability, Change, Inside, InstallOptions, Installed, Leftover, Lifecycle, NameTest, Questions,
    Removal, Runtime, Sandbox, Shell, View,
};
use palisade_sandbox::support::Support;
use palisade_sandbox::verify::check::Check;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::sandbox_paths::{CHECKOUT, USER_NAME};
use palisade_system::{display, git};

use super::applied::Applied;
use super::prepare::StartRequest;
use super::sandbox::{ComposeSandbox, engine_of};
use super::support::SUPPORT;
use super::{apply, checkout, leftovers, transaction, verify};
use crate::compose::Compose;
use crate::engine::{Engine, EngineKind};
use crate::files::Files;
use crate::image::Freshness;

pub const DOCKER: &dyn Runtime = &Engine { kind: EngineKind::Docker };
pub const PODMAN: &dyn Runtime = &Engine { kind: EngineKind::Podman };

impl Runtime for Engine {
    fn id(&self) -> RuntimeId {
        self.kind.runtime()
    }

    fn support(&self) -> &'static Support {
        &SUPPORT
    }

    fn install_options(&self) -> InstallOptions {
        InstallOptions { questions: Questions::Wizard, takes_linux_binary: true }
    }

    fn connect(&self) -> Result<()> {
        Self::connect(self.kind).map(drop)
    }

    fn availability(&self) -> Option<Availability> {
        let (engine, if_available, usual_remedy) = match self.kind {
            EngineKind::Docker => {
                let answer = Runtime::connect(self);
                let if_available = match answer.is_ok() && self.shares_our_kernel() {
                    true => "Docker and Compose answer",
                    false => {
                        "Docker and Compose answer, from another machine: long-lived sandboxes only, with no journal"
                    }
                };
                (answer, if_available, "install and start Docker with Compose")
            }
            // Any other question would make Podman set up its storage and leave a process behind.
            EngineKind::Podman => (
                self.output(&["--version"]).map(drop),
                "Podman and Compose are installed",
                "install Podman and Docker Compose",
            ),
        };
        let outcome = engine.and_then(|()| Compose::find(Self { kind: EngineKind::Docker })).map(drop);
        Some(Availability { outcome, if_available, usual_remedy })
    }

    fn kept_program(&self, entry: &SandboxEntry) -> Option<PathBuf> {
        Some(Files::program_in(&entry.generated()))
    }

    fn open(&self, entry: &SandboxEntry, operator: Operator) -> Result<Option<Box<dyn Sandbox>>> {
        let sandbox = ComposeSandbox { entry: entry.clone(), engine: *self, operator };
        Ok((engine_of(entry)? == self.kind).then(|| Box::new(sandbox) as _))
    }

    fn has_started(&self, entry: &SandboxEntry) -> Result<bool> {
        Ok(Applied::read(entry)?.is_some_and(|applied| applied.engine == self.kind))
    }

    /// An entry that has never been started may still change engines. An install checks that.
    fn can_take_over(&self, present: RuntimeId) -> bool {
        EngineKind::of(Some(present)).is_ok()
    }

    fn names_in_use(&self, _: &Settings) -> Result<NameTest> {
        let engine = *self;
        Ok(Box::new(move |name| engine.inspect("container", name.as_str()).is_ok_and(|found| found.is_some())))
    }

    fn install(&self, entry: &SandboxEntry, host: &Host, change: Change, lock: &SandboxLock) -> Result<Installed> {
        let freshness = if change.may_build_image { Freshness::AsConfigured } else { Freshness::Unbuilt };
        let started = apply::apply(entry, host, StartRequest::of(change, freshness)?, lock)?;
        Ok(Installed { details: details(entry, &started.applied), egress: started.egress })
    }

    fn leftovers(&self, registry: &Registry, removes: Removal, operator: Operator) -> Result<Vec<Leftover>> {
        if Runtime::connect(self).is_ok() {
            leftovers::collect(*self, registry, removes, operator)
        } else {
            Ok(Vec::new())
        }
    }

    fn has_unfinished_change(&self, entry: &SandboxEntry) -> bool {
        transaction::is_unfinished(entry)
    }

    fn recover(&self, entry: &SandboxEntry, lock: &SandboxLock, operator: Operator) -> Result<()> {
        transaction::recover(entry, lock, operator)
    }
}

/// Where the checkout and the ports of a sandbox that has just started are.
fn details(entry: &SandboxEntry, applied: &Applied) -> Vec<String> {
    let (name, root) = (&entry.name, applied.checkout.as_ref().map(|checkout| &checkout.root));
    let mut lines = vec![match root {
        Some(root) => format!("{} is live at {CHECKOUT}", display::path(root)),
        None => format!("It has no checkout: clone your code inside, or add --name {name} --checkout DIR"),
    }];
    if let Some(top) = root.and_then(|root| git::work_tree_around(root).filter(|top| top != root)) {
        let top = display::quoted(&display::path(top));
        lines.push(format!(
            "Its repository is outside it, so git does not work there; for that: --name {name} --checkout {top}"
        ));
    }
    lines.extend(applied.published.iter().map(|&port| match applied.ssh_port {
        Some(ssh) if ssh == port => format!("SSH: ssh -p {port} {USER_NAME}@127.0.0.1"),
        _ => format!("Its port {} is at 127.0.0.1:{port}", applied.remapped.get(&port).unwrap_or(&port)),
    }));
    lines
}

impl Sandbox for ComposeSandbox {
    fn entry(&self) -> &SandboxEntry {
        &self.entry
    }

    fn runtime(&self) -> &'static dyn Runtime {
        if self.engine.kind == EngineKind::Docker { DOCKER } else { PODMAN }
    }

    fn status(&self) -> Status {
        self.health().status
    }

    fn overview(&self) -> Overview {
        let (health, applied) = (self.health(), Applied::read(&self.entry).ok().flatten());
        let pending = applied.as_ref().and_then(|applied| applied.pending(&self.entry).ok()).unwrap_or_default();
        Overview { status: health.status, problems: health.problems, image: applied.map(|it| it.image), pending }
    }

    fn programs(&self) -> Result<Vec<String>> {
        let is_up = [Status::Ready, Status::Paused].contains(&self.known_status()?);
        if is_up { self.running_programs(&self.applied()?) } else { Ok(Vec::new()) }
    }

    fn detach(&self, host: &Host, shell: &Shell) -> Result<u32> {
        self.ensure_running(host)?;
        self.start_detached(host, shell)
    }

    fn shell(&self, host: &Host, shell: &Shell) -> Result<ExitStatus> {
        self.ensure_running(host)?;
        self.open_shell(host, shell)
    }

    fn show(&self, view: View, arguments: &[OsString]) -> Result<ExitStatus> {
        let verb: &[&str] = match view {
            View::Logs { follow: true } => &["logs", "--no-color", "--follow"],
            View::Logs { follow: false } => &["logs", "--no-color"],
            View::Containers => &["ps", "--all"],
            View::ComposeFile => &["config"],
        };
        self.forward(verb, arguments)
    }

    fn verify(&self, host: &Host) -> Result<Vec<Check>> {
        if self.applied()?.proxy.is_none() {
            self.operator.notify("the sandbox's egress is open, so it has no network boundary to probe");
        }
        verify::run(host, self)
    }

    fn allowlist(&self) -> Result<&dyn Allowlist> {
        self.require_proxy().map(|_| self as _)
    }

    fn inside(&self) -> Result<&dyn Inside> {
        Ok(self)
    }
}

impl Lifecycle for ComposeSandbox {
    fn ensure_running(&self, host: &Host) -> Result<bool> {
        apply::ensure_running(self, host)
    }

    fn pending_changes(&self, host: &Host) -> Result<Vec<String>> {
        let applied = self.applied()?;
        checkout::report(host, &self.entry, &applied)?;
        applied.pending(&self.entry)
    }

    fn recover(&self, host: &Host) -> Result<bool> {
        self.recover_if_wanted(host)
    }

    fn recovery_notice(&self) -> Option<String> {
        let name = &self.entry.name;
        Applied::read(&self.entry).ok()?.filter(|applied| !applied.has_helpers).map(|_| {
            format!(
                "an earlier version started {name}, so it is not brought back; to fix that: palisade restart {name}"
            )
        })
    }

    fn apply_live(&self, host: &Host, lock: &SandboxLock) -> Result<Option<Vec<String>>> {
        if ![Status::Ready, Status::Paused].contains(&self.known_status()?) {
            return Ok(None);
        }
        self.take_on_settings(host, lock)?;
        self.applied()?.pending(&self.entry).map(Some)
    }

    fn stop(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        let lock = transaction::lock(self)?;
        self.apply_arguments("stop", arguments)?;
        self.end_supervisor();
        self.stop_and_close(host, &lock)
    }

    fn restart(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        let lock = transaction::lock(self)?;
        self.apply_arguments("stop", arguments)?;
        apply::apply_to_existing(&self.entry, host, StartRequest { restarts: true, ..StartRequest::start() }, &lock)
            .map(drop)
    }

    fn upgrade(&self, host: &Host, change: Change, lock: &SandboxLock) -> Result<String> {
        Ok(apply::apply_to_existing(&self.entry, host, StartRequest::of(change, Freshness::Rebuilt)?, lock)?
            .applied
            .image)
    }

    fn describe_resources(&self) -> Result<String> {
        let volumes: String = self.volumes()?.iter().map(|volume| format!(", the volume {volume}")).collect();
        Ok(format!("its containers{volumes}"))
    }

    fn unsaved_work(&self) -> Result<Vec<PathBuf>> {
        self.unsaved_in_volumes()
    }

    fn destroy(&self, host: &Host, arguments: &[OsString]) -> Result<()> {
        self.remove(host, || self.apply_arguments("down", arguments))
    }
}

impl ComposeSandbox {
    /// Arguments such as `--timeout` are for the step that stops the containers, so that step comes first.
    fn apply_arguments(&self, verb: &str, arguments: &[OsString]) -> Result<()> {
        let is_taken = arguments.is_empty() || self.forward(&[verb], arguments)?.success();
        ensure!(is_taken, "Compose rejected those arguments");
        Ok(())
    }
}
