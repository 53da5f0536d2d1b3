//! Takes a change of secrets or grants to every sandbox that it concerns, and gathers their logs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_system::state::StateHome;
use palisade_system::terminal::say;

use super::{of, take_turn};
use crate::sandboxes::credentials::ProxyCredentials;
use crate::sandboxes::{Registry, SandboxEntry, SandboxLock, entries, guard_records};

/// Gives the sandbox's proxy the present value of each secret that it uses.
pub(crate) fn rotate(entry: &SandboxEntry, state: &StateHome, lock: &SandboxLock) -> Result<()> {
    if !entry.proxy_dirs().intercepted().exists() {
        return Ok(());
    }
    ProxyCredentials::sandbox(entry, state, lock).rotate()?;
    of(entry.clone())?.send_credentials(lock)
}

/// As [`rotate`], for every proxy that uses one of the operator's own secrets.
pub(crate) fn rotate_everywhere(state: &StateHome) -> Result<()> {
    let mut outcomes = Vec::new();
    for entry in Registry::open(state)?.entries()?.iter().filter(|entry| entry.proxy_dirs().intercepted().exists()) {
        let rotated = take_turn(entry).and_then(|lock| rotate(entry, state, &lock));
        outcomes.push(rotated.with_context(|| format!("{} keeps the old value", entry.name)));
    }
    for project in fs::read_dir(state.projects()).into_iter().flatten().flatten() {
        outcomes
            .push(ProxyCredentials::overlay(&project.path(), state).rotate().context("an overlay keeps the old value"));
    }
    outcomes.into_iter().collect()
}

/// One that cannot be fetched is a warning.
pub(crate) fn fetch_guard_logs() {
    for sandbox in entries().unwrap_or_default().into_iter().flat_map(of) {
        let name = &sandbox.entry().name;
        sandbox.fetch_guard_log().unwrap_or_else(|error| say(format_args!("the log of {name} is left out: {error:#}")));
    }
}

/// For each sandbox whose folder of grants `has_changed`.
pub(crate) fn send_grants(has_changed: impl Fn(&Path) -> bool) -> Result<()> {
    let mut changed = entries()?.into_iter().filter(|entry| has_changed(&guard_records(entry).grants));
    changed.try_for_each(|entry| of(entry.clone())?.send_grants(&take_turn(&entry)?))
}
