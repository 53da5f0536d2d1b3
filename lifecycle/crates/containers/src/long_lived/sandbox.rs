//! A sandbox's containers, networks and volumes, as the engine has them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, bail};
use palisade_sandbox::long_lived::{SandboxEntry, SandboxLock, Status, remove_folder};
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::untrusted_output;
use serde_json::Value;

use super::applied::Applied;
use super::checkout;
use crate::compose::services::SANDBOX;
use crate::compose::{Compose, Selection};
use crate::files::Files;
use crate::{Engine, EngineKind, OWNER_LABEL, image};

pub(crate) struct ComposeSandbox {
    pub entry: SandboxEntry,
    pub engine: Engine,
    pub operator: Operator,
}

/// Settings that cannot be read do not keep a sandbox from being stopped or destroyed.
pub(super) fn engine_of(entry: &SandboxEntry) -> Result<EngineKind> {
    match Applied::read(entry) {
        Ok(Some(applied)) => Ok(applied.engine),
        _ => EngineKind::of(entry.own_settings()?.runtime),
    }
}

impl ComposeSandbox {
    pub(crate) fn project(&self) -> String {
        format!("palisade-{}", self.entry.name)
    }

    pub(super) fn compose_file(&self) -> PathBuf {
        self.entry.generated().join("compose.json")
    }

    pub(super) fn selection(&self, overrides: &[PathBuf]) -> Selection {
        Selection {
            name: self.project(),
            directory: self.entry.folder.clone(),
            files: [self.compose_file()].into_iter().chain(overrides.iter().cloned()).collect(),
            variables: Files::empty_file_in(&self.entry.generated()),
        }
    }

    pub(super) fn owns(&self, labels: &Value) -> bool {
        labels[OWNER_LABEL].as_str().is_some_and(|owner| Path::new(owner) == self.entry.folder)
    }

    /// Its containers, by service. Names are shared by everyone who uses the engine, so another's are an error.
    pub(crate) fn services(&self) -> Result<Vec<(String, Value)>> {
        let services = self.engine.services(&self.project())?;
        if services.iter().any(|(service, it)| service == SANDBOX && !self.owns(&it["Config"]["Labels"])) {
            bail!(
                "the Compose project {} exists and is not this sandbox's; choose another name with --name",
                self.project()
            );
        }
        Ok(services)
    }

    pub(crate) fn container_status(&self) -> Status {
        let Ok(Some(applied)) = Applied::read(&self.entry) else { return Status::Absent };
        self.engine.inspect("container", &applied.container).map_or(Status::Unknown, |container| {
            match status_of(container.as_ref().filter(|container| self.owns(&container["Config"]["Labels"]))) {
                Status::Ready if self.has_lost_broker(&applied) => Status::Failed,
                status => status,
            }
        })
    }

    /// For whatever would end its programs, or skip a change, if it took one that runs for one that does not.
    pub(super) fn known_status(&self) -> Result<Status> {
        let (status, kind) = (self.container_status(), self.engine.kind);
        anyhow::ensure!(status != Status::Unknown, "{kind} did not say whether {} runs; try again", self.entry.name);
        Ok(status)
    }

    pub(crate) fn applied(&self) -> Result<Applied> {
        let name = &self.entry.name;
        Applied::read(&self.entry)?
            .with_context(|| format!("{name} has never been started; start it: palisade start {name}"))
    }

    /// Runs a Compose verb for the operator. What a container printed may be in its output, so that is made safe.
    pub(crate) fn forward(&self, verb: &[&str], arguments: &[OsString]) -> Result<ExitStatus> {
        let mut overrides = self.applied()?.overrides;
        overrides.retain(|file| file.exists());
        self.services()?;
        let compose = Compose::find(self.engine)?;
        let mut command = compose.command(&self.selection(&overrides))?;
        command.args(verb).args(arguments);
        untrusted_output::show(command)
    }

    /// The containers stay, with what root installed in them.
    pub(crate) fn stop_and_close(&self, host: &Host, _: &SandboxLock) -> Result<()> {
        self.stop_containers()?;
        Applied::read(&self.entry)?.map_or(Ok(()), |applied| checkout::close(host, &self.entry, &applied))
    }

    pub(super) fn stop_containers(&self) -> Result<()> {
        self.withdraw_keys();
        let services = self.services()?;
        let running = services.iter().filter(|(_, it)| it["State"]["Status"] != "exited");
        let ids: Vec<&str> = running.filter_map(|(_, it)| it["Id"].as_str()).collect();
        if !ids.is_empty() {
            self.engine.output(&[&["stop"], ids.as_slice()].concat())?;
        }
        self.end_monitor();
        Ok(())
    }

    /// The volumes that [`Self::remove`] would delete.
    pub(crate) fn volumes(&self) -> Result<Vec<String>> {
        let mut volumes = Vec::new();
        for name in self.engine.members("volume", &self.project())? {
            let Some(volume) = self.engine.inspect("volume", &name)? else { continue };
            if volume["Labels"].get(OWNER_LABEL).is_some() && !self.owns(&volume["Labels"]) {
                bail!("the volume {name} exists and is not this sandbox's; choose another name with --name");
            }
            volumes.push(name);
        }
        Ok(volumes)
    }

    /// An engine finishes what it was asked for, although whoever asked has been killed.
    pub(super) fn wait_for_engine(&self) -> Result<()> {
        let look = || {
            let states =
                self.services().ok()?.into_iter().map(|(_, it)| (it["Id"].clone(), it["State"]["Status"].clone()));
            Some((Vec::from_iter(states), self.engine.members("network", &self.project()).ok()?))
        };
        let mut before = look();
        for _ in 0..10 {
            std::thread::sleep(std::time::Duration::from_millis(600));
            if std::mem::replace(&mut before, look()) == before {
                break;
            }
        }
        self.services().map(drop)
    }

    /// By their labels, so it needs no file, and finds what a start that was cut short has left.
    pub(super) fn remove_from_engine(&self, kept_volumes: &[String]) -> Result<()> {
        let id = |(_, container): &(String, Value)| container["Id"].as_str().map(String::from);
        let containers = Vec::from_iter(self.services()?.iter().filter_map(id));
        let volumes = self.volumes()?.into_iter().filter(|name| !kept_volumes.contains(name)).collect();
        let networks = self.engine.members("network", &self.project())?;
        if self.engine.kind == EngineKind::Podman {
            // Its `rm` would stop them one after another.
            self.stop_containers()?;
        }
        networks.iter().try_for_each(|network| self.disconnect_strangers(network, &containers))?;
        let removals: [(&str, Vec<String>); 3] =
            [("rm --force --volumes", containers), ("network rm", networks), ("volume rm", volumes)];
        for (verb, names) in removals.iter().filter(|(_, names)| !names.is_empty()) {
            self.engine.output(&Vec::from_iter(verb.split(' ').chain(names.iter().map(String::as_str))))?;
        }
        image::remove_own(self.engine, self.entry.name.as_str(), &[])
    }

    /// An engine removes no network that a container is on.
    fn disconnect_strangers(&self, network: &str, own: &[String]) -> Result<()> {
        let described = self.engine.inspect("network", network)?.unwrap_or_default();
        for (id, member) in
            described["Containers"].as_object().into_iter().flatten().filter(|(id, _)| !own.contains(id))
        {
            self.engine.output(&["network", "disconnect", "--force", network, id])?;
            let name = member["Name"].as_str().unwrap_or(id);
            self.operator.notify(format_args!(
                "the container {name} is taken off the sandbox's network, but the container itself stays"
            ));
        }
        Ok(())
    }

    /// It takes the lock itself, and recovers nothing first, so it is the way out of any state.
    pub(crate) fn remove(&self, host: &Host, first: impl FnOnce() -> Result<()>) -> Result<()> {
        let _lock = self.entry.lock(self.operator)?;
        anyhow::ensure!(self.entry.folder.exists(), "{} was destroyed by another command", self.entry.name);
        first()?;
        self.end_supervisor();
        let storage = self.entry.own_settings().unwrap_or_default().storage;
        self.remove_from_engine(storage.home_volume.as_slice())?;
        let applied = Applied::read(&self.entry).ok().flatten();
        let closed = applied.as_ref().map_or(Ok(()), |applied| checkout::close(host, &self.entry, applied));
        let had_broker = applied.as_ref().is_some_and(Applied::has_broker);
        if let Some(checkout) = applied.and_then(|applied| applied.checkout) {
            self.keep_history(
                host,
                &checkout.root,
                had_broker,
                storage.home_volume.is_some() || storage.home_path.is_some(),
            )?;
        }
        remove_folder(&self.entry, self.operator)?;
        closed
    }
}

pub(super) fn status_of(container: Option<&Value>) -> Status {
    match container.map(|container| container["State"]["Status"].as_str().unwrap_or_default()) {
        None => Status::Absent,
        Some("running") => Status::Ready,
        Some("created" | "restarting" | "initialized") => Status::Starting,
        Some("paused") => Status::Paused,
        Some("removing" | "exited" | "stopped" | "stopping") => Status::Stopped,
        Some(_) => Status::Failed,
    }
}
