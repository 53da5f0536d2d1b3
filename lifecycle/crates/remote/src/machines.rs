//! Makes, probes and uses machines, and keeps the ledger true to that.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use palisade_process::interrupt::{self, Interrupted};
use palisade_system::{display, terminal};
use serde_json::{Value, json};

use super::ledger::{self, Ledger, Row, State};
use super::providers::{Ability, Catalog, Machine, Order, Presence, Provider};
use crate::streams::Streams;

const PROBES_AT_ONCE: usize = 16;
const SHELL_ATTEMPTS: u32 = 60;
pub(super) const SHELL_PAUSE: Duration = Duration::from_secs(3);

/// Creates a machine, and has it in the ledger from the first moment that its id is known.
///
/// No signal stops it half-way. If it fails, whatever the provider made all the same is destroyed.
pub(super) fn create_recorded(
    ledger: &Ledger,
    provider: &dyn Provider,
    order: &Order,
    fields: &Value,
) -> Result<String> {
    let record = |id: &str| ledger.change(|book| book.record(provider.name(), id, State::Booted, fields.clone()));
    let planned = provider.planned_id(order)?;
    planned.as_deref().map_or_else(|| ledger.change(|_| ()), record)?;
    interrupt::shielded(|| {
        let created = provider.create(order).and_then(|Machine { id, expires, .. }| {
            record(&id)?;
            ledger.change(|book| book.annotate(&id, json!({"expiresAt": expires.map(ledger::iso)})))?;
            Ok(id)
        });
        created.map_err(|error| match sweep(ledger, provider, order, planned, record) {
            Ok(()) => error,
            Err(why) => anyhow!("{error:#}\nA machine named {} may exist all the same: {why:#}", order.name),
        })
    })
    .with_context(|| format!("{} did not create a machine", provider.name()))
}

fn sweep(
    ledger: &Ledger,
    provider: &dyn Provider,
    order: &Order,
    planned: Option<String>,
    record: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    if let Some(id) = planned {
        // A provider without a probe cannot tell a machine that is not there from a failure. It can count to none,
        // which means something while its account works.
        let has_none = || {
            provider.lacks().contains(&Ability::Probe)
                && provider.preflight().and_then(|()| provider.count(order)).is_ok_and(|count| count == 0)
        };
        let destroyed = provider.destroy(&id).or_else(|error| if has_none() { Ok(()) } else { Err(error) });
        return destroyed
            .and_then(|()| forget(ledger, &id))
            .map_err(|error| anyhow!("{error:#}\nIts row is kept. {}", removal_hint(&id)));
    }
    for Machine { id, .. } in provider.list(order)?.into_iter().filter(|machine| machine.name == order.name) {
        if let Err(error) = provider.destroy(&id) {
            record(&id)?;
            bail!("{error:#}\n{}", removal_hint(&id));
        }
    }
    Ok(())
}

/// Destroys a machine, and drops its row.
pub(super) fn discard(ledger: &Ledger, provider: &dyn Provider, id: &str) -> Result<()> {
    provider.destroy(id).and_then(|()| forget(ledger, id))
}

fn forget(ledger: &Ledger, id: &str) -> Result<()> {
    ledger.change(|book| book.remove(id)).or_else(|error| {
        terminal::say(format_args!("{id} is destroyed, but {error:#}"));
        Ok(())
    })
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

/// A machine to keep. One that never gives a shell is destroyed.
pub fn create(ledger: &Ledger, provider: &dyn Provider, order: &Order, label: Option<&str>) -> Result<String> {
    interrupt::catch()?;
    let id = create_recorded(ledger, provider, order, &json!({"label": label}))?;
    let Err(error) = await_shell(provider, &id, SHELL_PAUSE) else { return Ok(id) };
    Err(match interrupt::shielded(|| discard(ledger, provider, &id)) {
        Ok(()) => error.context(format!("{id} was made, and destroyed again")),
        Err(why) => anyhow!("{error:#}\n{id} could not be destroyed: {why:#}\n{}", removal_hint(&id)),
    })
}

pub(super) fn removal_hint(id: &str) -> String {
    format!("To destroy it: palisade remote rm {} --box", display::quoted(id))
}

/// Runs `script` there, and first resumes the machine if it is paused.
pub fn exec(ledger: &Ledger, provider: &dyn Provider, row: &Row, script: &str, streams: Streams) -> Result<i32> {
    let can_pause = !provider.lacks().contains(&Ability::Pause);
    match if can_pause { provider.probe(&row.id)? } else { Presence::Running } {
        Presence::Running => return provider.exec(&row.id, script, streams),
        Presence::Gone => bail!("{} no longer has {}", row.provider, row.id),
        Presence::Paused => terminal::say(format_args!("resuming {}", row.id)),
    }
    // Left running, such a machine would be lost within the hour, and only because we woke it.
    let has_to_sleep_again = provider.expires_for_good(&row.id)?;
    if has_to_sleep_again {
        interrupt::catch()?;
    }
    let outcome = wake(ledger, provider, &row.id, None).and_then(|()| provider.exec(&row.id, script, streams));
    if has_to_sleep_again {
        put_back_to_sleep(ledger, provider, &row.id);
    }
    outcome
}

pub(super) fn wake(ledger: &Ledger, provider: &dyn Provider, id: &str, seconds: Option<u32>) -> Result<()> {
    provider.resume(id, seconds)?;
    ledger.change(|book| book.record(provider.name(), id, State::Connected, json!({"expiresAt": null})))
}

pub(super) fn put_back_to_sleep(ledger: &Ledger, provider: &dyn Provider, id: &str) {
    if let Err(error) = interrupt::shielded(|| provider.pause(id)) {
        return terminal::say(format_args!("{id} was paused, and may now run until its time is up: {error:#}"));
    }
    match ledger.change(|book| book.set_state(id, State::Paused)) {
        Ok(()) => terminal::say(format_args!("{id} is paused again")),
        Err(error) => terminal::say(format_args!("{id} is paused again, but that is not recorded: {error:#}")),
    }
}

pub enum Verdict {
    Alive,
    Gone,
    /// The probe failed, which says nothing of the machine.
    Unknown(String),
    /// The provider has no probe.
    Skipped,
}

/// Probes the live rows side by side and records the answers. It changes no machine.
pub fn reconcile(ledger: &Ledger) -> Result<Vec<(Row, Verdict)>> {
    let mut rows = ledger.read()?.rows();
    rows.retain(|row| row.state.is_live());
    let (catalog, next) = (Catalog::load()?, AtomicUsize::new(0));
    let work = || -> Vec<(Row, Verdict)> {
        let share = std::iter::from_fn(|| rows.get(next.fetch_add(1, Ordering::Relaxed)));
        share.map(|row| (row.clone(), probe(&catalog, row))).collect()
    };
    let verdicts: Vec<(Row, Verdict)> = thread::scope(|scope| {
        let workers: Vec<_> = (0..rows.len().min(PROBES_AT_ONCE)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });
    if verdicts.iter().any(|(_, verdict)| matches!(verdict, Verdict::Alive | Verdict::Gone)) {
        ledger.change(|book| {
            for (row, verdict) in &verdicts {
                let is_unchanged = book.row(&row.id).is_some_and(|now| now.state == row.state);
                let is_alive = match verdict {
                    Verdict::Alive if is_unchanged => true,
                    Verdict::Gone if is_unchanged => false,
                    _ => continue,
                };
                book.annotate(&row.id, json!({"sandboxAlive": is_alive, "sandboxCheckedAt": ledger::now()}));
                if !is_alive {
                    book.set_state(&row.id, State::Gone);
                }
            }
        })?;
    }
    Ok(verdicts)
}

fn probe(catalog: &Catalog, row: &Row) -> Verdict {
    let presence = match catalog.find(&row.provider) {
        Ok(Some(provider)) if !provider.lacks().contains(&Ability::Probe) => provider.probe(&row.id),
        Ok(_) => return Verdict::Skipped,
        Err(error) => Err(error),
    };
    match presence {
        Ok(Presence::Gone) => Verdict::Gone,
        Ok(_) => Verdict::Alive,
        Err(error) => Verdict::Unknown(format!("{error:#}")),
    }
}
