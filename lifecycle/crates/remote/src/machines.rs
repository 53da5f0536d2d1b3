//! Creates, resumes and destroys machines, and records each change in the ledger.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use palisade_process::interrupt::{self, Interrupted};
use palisade_system::display;
use palisade_system::operator::Operator;
use serde_json::{Value, json};

use super::ledger::{self, Ledger, Row, State};
use super::providers::{Capability, Machine, MachineSpec, MachineStatus, Provider};
use crate::streams::Streams;

const SHELL_ATTEMPTS: u32 = 60;
pub(super) const SHELL_PAUSE: Duration = Duration::from_secs(3);

/// One provider's machines.
#[derive(Clone, Copy)]
pub struct Machines<'a> {
    pub ledger: &'a Ledger,
    pub provider: &'a dyn Provider,
    pub operator: Operator,
}

impl Machines<'_> {
    /// Creates a machine and waits for its shell. If none comes, the machine is destroyed.
    pub fn create(self, spec: &MachineSpec, label: Option<&str>) -> Result<String> {
        interrupt::catch()?;
        let id = self.create_recorded(spec, &json!({"label": label}))?;
        let Err(error) = await_shell(self.provider, &id, SHELL_PAUSE) else { return Ok(id) };
        Err(match interrupt::shielded(|| self.discard(&id)) {
            Ok(()) => error.context(format!("{id} was made, and destroyed again")),
            Err(why) => anyhow!("{error:#}\n{id} could not be destroyed: {why:#}\n{}", removal_hint(&id)),
        })
    }

    /// Creates a machine, and has it in the ledger from the first moment that its id is known.
    ///
    /// No signal stops it half-way. If it fails, whatever the provider made all the same is destroyed.
    pub(super) fn create_recorded(self, spec: &MachineSpec, fields: &Value) -> Result<String> {
        let record = |id: &str| {
            self.ledger.change(|snapshot| snapshot.record(self.provider.name(), id, State::Booted, fields.clone()))
        };
        let planned = self.provider.planned_id(spec)?;
        planned.as_deref().map_or_else(|| self.ledger.change(|_| ()), record)?;
        tracing::info!("creating {} on {}", spec.name, self.provider.name());
        interrupt::shielded(|| {
            let created = self.provider.create(spec).and_then(|Machine { id, expires, .. }| {
                record(&id)?;
                self.ledger
                    .change(|snapshot| snapshot.annotate(&id, json!({"expiresAt": expires.map(ledger::iso)})))?;
                Ok(id)
            });
            created.map_err(|error| match self.destroy_leftovers(spec, planned, record) {
                Ok(()) => error,
                Err(why) => anyhow!("{error:#}\nA machine named {} may exist anyway: {why:#}", spec.name),
            })
        })
        .with_context(|| format!("{} did not create a machine", self.provider.name()))
    }

    fn destroy_leftovers(
        self,
        spec: &MachineSpec,
        planned: Option<String>,
        record: impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        if let Some(id) = planned {
            // A provider without a probe cannot tell a machine that is not there from a failure. It can report
            // a count of zero, which is reliable if its account works.
            let has_none = || {
                self.provider.missing_capabilities().contains(&Capability::Probe)
                    && self.provider.preflight().and_then(|()| self.provider.count(spec)).is_ok_and(|count| count == 0)
            };
            let destroyed = self.provider.destroy(&id).or_else(|error| if has_none() { Ok(()) } else { Err(error) });
            return destroyed
                .and_then(|()| self.forget(&id))
                .map_err(|error| anyhow!("{error:#}\nIts row is kept. {}", removal_hint(&id)));
        }
        for Machine { id, .. } in self.provider.list(spec)?.into_iter().filter(|machine| machine.name == spec.name) {
            if let Err(error) = self.provider.destroy(&id) {
                record(&id)?;
                bail!("{error:#}\n{}", removal_hint(&id));
            }
        }
        Ok(())
    }

    /// Destroys a machine, and drops its row.
    pub(super) fn discard(self, id: &str) -> Result<()> {
        tracing::info!("destroying {id} on {}", self.provider.name());
        self.provider.destroy(id).and_then(|()| self.forget(id))
    }

    fn forget(self, id: &str) -> Result<()> {
        self.ledger.change(|snapshot| snapshot.remove(id)).or_else(|error| {
            self.operator.notify(format_args!("{id} is destroyed, but {error:#}"));
            Ok(())
        })
    }

    /// Runs `script` there, and first resumes the machine if it is paused.
    pub fn exec(self, row: &Row, script: &str, streams: Streams) -> Result<i32> {
        let can_pause = !self.provider.missing_capabilities().contains(&Capability::Pause);
        match if can_pause { self.provider.probe(&row.id)? } else { MachineStatus::Running } {
            MachineStatus::Running => return self.provider.exec(&row.id, script, streams),
            MachineStatus::Gone => bail!("{} no longer has {}", row.provider, row.id),
            MachineStatus::Paused => self.operator.notify(format_args!("resuming {}", row.id)),
        }
        // Left running, such a machine would be lost within the hour, and only because we woke it.
        let must_pause_again = self.provider.is_destroyed_on_timeout(&row.id)?;
        if must_pause_again {
            interrupt::catch()?;
        }
        let outcome = self.resume(&row.id, None).and_then(|()| self.provider.exec(&row.id, script, streams));
        if must_pause_again {
            self.pause_again(&row.id);
        }
        outcome
    }

    pub(super) fn resume(self, id: &str, seconds: Option<u32>) -> Result<()> {
        tracing::info!("resuming {id} on {}", self.provider.name());
        self.provider.resume(id, seconds)?;
        self.ledger
            .change(|snapshot| snapshot.record(self.provider.name(), id, State::Connected, json!({"expiresAt": null})))
    }

    pub(super) fn pause_again(self, id: &str) {
        if let Err(error) = interrupt::shielded(|| self.provider.pause(id)) {
            return self
                .operator
                .notify(format_args!("{id} was paused, and may now run until its time is up: {error:#}"));
        }
        match self.ledger.change(|snapshot| snapshot.set_state(id, State::Paused)) {
            Ok(()) => self.operator.notify(format_args!("{id} is paused again")),
            Err(error) => {
                self.operator.notify(format_args!("{id} is paused again, but that is not recorded: {error:#}"))
            }
        }
    }
}

pub(super) fn await_shell(provider: &dyn Provider, id: &str, pause: Duration) -> Result<()> {
    provider.await_boot(id)?;
    let mut attempts = 1;
    loop {
        match provider.shell(id, "true") {
            Ok(_) => return Ok(()),
            Err(error) if Interrupted::behind(error.as_ref()).is_some() => return Err(error),
            Err(error) if attempts == SHELL_ATTEMPTS => {
                return Err(error.context("the machine never accepted a shell connection"));
            }
            Err(_) => attempts += 1,
        }
        interrupt::sleep(pause)?;
    }
}

pub(super) fn removal_hint(id: &str) -> String {
    format!("To destroy it: palisade remote rm {} --box", display::quoted(id))
}
