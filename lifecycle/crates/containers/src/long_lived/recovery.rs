//! Brings back what a sandbox has lost to a crash, a restart of the engine or a reboot.

use anyhow::{Context, Result};
use jiff::Timestamp;
use palisade_sandbox::long_lived::{SandboxLock, SettingsLayers, Status, unseen};
use palisade_system::disk;
use palisade_system::display::short_list;
use palisade_system::host::Host;
use serde_json::Value;

use super::applied::Applied;
use super::prepare::StartRequest;
use super::sandbox::{ComposeSandbox, status_of};
use super::start::main_container;
use super::supervisor::Intent;
use super::{apply, overrides, transaction};
use crate::EngineKind;
use crate::compose::Compose;

impl ComposeSandbox {
    /// Returns whether anything was amiss. A sandbox that the operator has stopped stays so.
    pub(super) fn recover_if_wanted(&self, host: &Host) -> Result<bool> {
        if Intent::read(&self.entry).is_none() {
            return Ok(false);
        }
        let lock = self.entry.lock(self.operator)?;
        let Some(intent) = Intent::read(&self.entry) else { return Ok(false) };
        let host = &Host::current(unseen::keeping(&self.entry, host.operator))?;
        let sandbox = Self { entry: self.entry.clone(), engine: self.engine, operator: host.operator };
        let outcome = sandbox.mend(host, &lock);
        if let Err(error) = &outcome {
            let intent = Intent::read(&self.entry).unwrap_or(intent);
            Intent { failure: Some(format!("{error:#}")), ..intent }.write(&self.entry)?;
            // It tries again, as when the engine is not up yet.
            self.operator.notify_on_error(self.ensure_supervisor());
        }
        outcome
    }

    fn mend(&self, host: &Host, lock: &SandboxLock) -> Result<bool> {
        transaction::recover(&self.entry, lock, self.operator)?;
        let (health, services, applied) = (self.health(), self.services()?, self.applied()?);
        if main_container(&services).is_none() {
            return Ok(false);
        }
        match health.status {
            Status::Degraded => {
                self.start_helpers(&applied, &services, lock)?;
                self.equip_unattended(&applied, &services);
                self.run_entry_point(host, &applied, &services);
            }
            Status::Failed if self.note_end(lock)? => return Ok(false),
            Status::Failed => self.start_anew(host, &applied, &health.problems.join("; "), lock)?,
            Status::Starting | Status::Unknown => self.ensure_supervisor()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn start_anew(&self, host: &Host, applied: &Applied, cause: &str, lock: &SandboxLock) -> Result<()> {
        // When the engine comes back, every sandbox wants to start at once.
        let _turn = disk::lock(&self.entry.folder.with_file_name(".recovering"))?;
        let pending = applied.pending(&self.entry).unwrap_or_default();
        let request = StartRequest { is_recovery: true, ..StartRequest::start() };
        if let Err(error) = apply::apply_to_existing(&self.entry, host, request, lock) {
            // If the attempt has stopped it again, that was not the operator.
            if let (Some(intent), Ok(Some(main))) = (Intent::read(&self.entry), self.ended_container()) {
                Intent { crashed: main["State"]["FinishedAt"].clone(), ..intent }.write(&self.entry)?;
            }
            return Err(error);
        }
        self.operator.notify(format_args!("it was started anew at {:.0}, since {cause}", Timestamp::now()));
        if !pending.is_empty() {
            self.operator.notify(format_args!("that start applied your change to {}", short_list(&pending, 5)));
        }
        Ok(())
    }

    fn ended_container(&self) -> Result<Option<Value>> {
        let main = self.engine.inspect("container", &self.applied()?.container)?;
        Ok(main.filter(|main| status_of(Some(main)) == Status::Stopped))
    }

    /// Records why its container has ended, which the engine soon forgets. Returns whether the operator stopped it.
    pub(super) fn note_end(&self, _: &SandboxLock) -> Result<bool> {
        let (Some(intent), Some(main)) = (Intent::read(&self.entry), self.ended_container()?) else { return Ok(false) };
        let end = main["State"]["FinishedAt"].clone();
        if end == intent.crashed {
            return Ok(false);
        }
        let is_by_hand = self.was_stopped_by_hand(&main).with_context(|| {
            format!("cannot tell whether you stopped the sandbox; if you did not: palisade start {}", self.entry.name)
        })?;
        let intent = match is_by_hand {
            true => Intent { stopped_by_hand: end, failure: None, ..intent },
            false => Intent { crashed: end, ..intent },
        };
        intent.write(&self.entry).map(|()| is_by_hand)
    }

    /// As by `docker stop`. Docker forgets its events when it restarts, and Podman has none for a shutdown.
    fn was_stopped_by_hand(&self, container: &Value) -> Result<bool> {
        let id = container["Id"].as_str().context("the container engine reported no ID for the sandbox's container")?;
        let started: Timestamp = container["State"]["StartedAt"].as_str().unwrap_or_default().parse()?;
        let end = match self.engine.kind {
            EngineKind::Docker => format!("--until={:.3}", Timestamp::now()),
            EngineKind::Podman => "--stream=false".into(),
        };
        let (since, container) = (format!("--since={started:.3}"), format!("--filter=container={id}"));
        let events = ["events", &since, &end, &container, "--filter=event=kill", "--filter=event=stop"];
        Ok(!self.engine.output(&events)?.is_empty())
    }

    /// A helper that is down is no reason to end what runs in the sandbox.
    pub(super) fn start_helpers(
        &self,
        applied: &Applied,
        services: &[(String, Value)],
        lock: &SandboxLock,
    ) -> Result<()> {
        for (service, container) in self.helpers_down(services)? {
            let started = match container.and_then(|it| it["Id"].as_str()) {
                Some(id) => {
                    let verb = if status_of(container) == Status::Paused { "unpause" } else { "start" };
                    self.engine.output(&[verb, id]).map(drop)
                }
                None => self.create_helper(applied, &service, lock),
            };
            started
                .with_context(|| format!("its {service} does not start; try: palisade restart {}", self.entry.name))?;
        }
        Ok(())
    }

    fn create_helper(&self, applied: &Applied, service: &str, lock: &SandboxLock) -> Result<()> {
        let (compose, settings) = (Compose::find(self.engine)?, SettingsLayers::of(&self.entry)?.load_trusted()?);
        overrides::audit(self, &compose, &applied.overrides, &applied.writable, &settings.acknowledge)?;
        let up = ["up", "--detach", "--no-deps", "--no-recreate", service];
        compose.change(&self.selection(&applied.overrides), &up, &lock.0)
    }
}
