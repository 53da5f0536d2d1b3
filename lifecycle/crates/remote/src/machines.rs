//! Makes, probes and uses machines, and keeps the ledger true to that.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use palisade_process::interrupt::{self, Interrupted};
use palisade_system::display;
use palisade_system::operator::Operator;
use serde_json::{Value, json};

use super::ledger::{self, Ledger, Row, State};
use super::providers::{Ability, Machine, Order, Presence, Provider};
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
    /// A machine to keep. One that never gives a shell is destroyed.
    pub fn create(self, order: &Order, label: Option<&str>) -> Result<String> {
        interrupt::catch()?;
        let id = self.create_recorded(order, &json!({"label": label}))?;
        let Err(error) = await_shell(self.provider, &id, SHELL_PAUSE) else { return Ok(id) };
        Err(match interrupt::shielded(|| self.discard(&id)) {
            Ok(()) => error.context(format!("{id} was made, and destroyed again")),
            Err(why) => anyhow!("{error:#}\n{id} could not be destroyed: {why:#}\n{}", removal_hint(&id)),
        })
    }

    /// Creates a machine, and has it in the ledger from the first moment that its id is known.
    ///
    /// No signal stops it half-way. If it fails, whatever the provider made all the same is destroyed.
    pub(super) fn create_recorded(self, order: &Order, fields: &Value) -> Result<String> {
        let record =
            |id: &str| self.ledger.change(|book| book.record(self.provider.name(), id, State::Booted, fields.clone()));
        let planned = self.provider.planned_id(order)?;
        planned.as_deref().map_or_else(|| self.ledger.change(|_| ()), record)?;
        tracing::debug!("creating {} on {}", order.name, self.provider.name());
        interrupt::shielded(|| {
            let created = self.provider.create(order).and_then(|Machine { id, expires, .. }| {
                record(&id)?;
                self.ledger.change(|book| book.annotate(&id, json!({"expiresAt": expires.map(ledger::iso)})))?;
                Ok(id)
            });
            created.map_err(|error| match self.sweep(order, planned, record) {
                Ok(()) => error,
                Err(why) => anyhow!("{error:#}\nA machine named {} may exist all the same: {why:#}", order.name),
            })
        })
        .with_context(|| format!("{} did not create a machine", self.provider.name()))
    }

    fn sweep(self, order: &Order, planned: Option<String>, record: impl Fn(&str) -> Result<()>) -> Result<()> {
        if let Some(id) = planned {
            // A provider without a probe cannot tell a machine that is not there from a failure. It can count to none,
            // which means something while its account works.
            let has_none = || {
                self.provider.lacks().contains(&Ability::Probe)
                    && self.provider.preflight().and_then(|()| self.provider.count(order)).is_ok_and(|count| count == 0)
            };
            let destroyed = self.provider.destroy(&id).or_else(|error| if has_none() { Ok(()) } else { Err(error) });
            return destroyed
                .and_then(|()| self.forget(&id))
                .map_err(|error| anyhow!("{error:#}\nIts row is kept. {}", removal_hint(&id)));
        }
        for Machine { id, .. } in self.provider.list(order)?.into_iter().filter(|machine| machine.name == order.name) {
            if let Err(error) = self.provider.destroy(&id) {
                record(&id)?;
                bail!("{error:#}\n{}", removal_hint(&id));
            }
        }
        Ok(())
    }

    /// Destroys a machine, and drops its row.
    pub(super) fn discard(self, id: &str) -> Result<()> {
        tracing::debug!("destroying {id} on {}", self.provider.name());
        self.provider.destroy(id).and_then(|()| self.forget(id))
    }

    fn forget(self, id: &str) -> Result<()> {
        self.ledger.change(|book| book.remove(id)).or_else(|error| {
            self.operator.notify(format_args!("{id} is destroyed, but {error:#}"));
            Ok(())
        })
    }

    /// Runs `script` there, and first resumes the machine if it is paused.
    pub fn exec(self, row: &Row, script: &str, streams: Streams) -> Result<i32> {
        let can_pause = !self.provider.lacks().contains(&Ability::Pause);
        match if can_pause { self.provider.probe(&row.id)? } else { Presence::Running } {
            Presence::Running => return self.provider.exec(&row.id, script, streams),
            Presence::Gone => bail!("{} no longer has {}", row.provider, row.id),
            Presence::Paused => self.operator.notify(format_args!("resuming {}", row.id)),
        }
        // Left running, such a machine would be lost within the hour, and only because we woke it.
        let has_to_sleep_again = self.provider.expires_for_good(&row.id)?;
        if has_to_sleep_again {
            interrupt::catch()?;
        }
        let outcome = self.wake(&row.id, None).and_then(|()| self.provider.exec(&row.id, script, streams));
        if has_to_sleep_again {
            self.put_back_to_sleep(&row.id);
        }
        outcome
    }

    pub(super) fn wake(self, id: &str, seconds: Option<u32>) -> Result<()> {
        tracing::debug!("resuming {id} on {}", self.provider.name());
        self.provider.resume(id, seconds)?;
        self.ledger.change(|book| book.record(self.provider.name(), id, State::Connected, json!({"expiresAt": null})))
    }

    pub(super) fn put_back_to_sleep(self, id: &str) {
        if let Err(error) = interrupt::shielded(|| self.provider.pause(id)) {
            return self
                .operator
                .notify(format_args!("{id} was paused, and may now run until its time is up: {error:#}"));
        }
        match self.ledger.change(|book| book.set_state(id, State::Paused)) {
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
            Err(error) if attempts == SHELL_ATTEMPTS => return Err(error.context("the machine never gave a shell")),
            Err(_) => attempts += 1,
        }
        interrupt::sleep(pause)?;
    }
}

pub(super) fn removal_hint(id: &str) -> String {
    format!("To destroy it: palisade remote rm {} --box", display::quoted(id))
}
