//! Takes a change of secrets or grants to every sandbox that it concerns, and gathers their logs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_system::state::StateHome;

use crate::long_lived::credentials::ProxyCredentials;
use crate::long_lived::{Registry, SandboxEntry, SandboxLock, entries, guard_records};
use crate::runtimes::Runtimes;

impl Runtimes {
    /// Gives the sandbox's proxy the present value of each secret that it uses.
    pub fn rotate(self, entry: &SandboxEntry, state: &StateHome, lock: &SandboxLock) -> Result<()> {
        if !entry.proxy_dirs().intercepted().exists() {
            return Ok(());
        }
        ProxyCredentials::sandbox(entry, state, self.operator, lock).rotate()?;
        self.open(entry)?.allowlist()?.send_credentials(lock)
    }

    /// As [`Self::rotate`], for every proxy that uses one of the operator's own secrets.
    pub fn rotate_everywhere(self, state: &StateHome) -> Result<()> {
        let mut outcomes = Vec::new();
        for entry in Registry::open(state)?.entries()?.iter().filter(|it| it.proxy_dirs().intercepted().exists()) {
            let rotated = self.lock_sandbox(entry).and_then(|lock| self.rotate(entry, state, &lock));
            outcomes.push(rotated.with_context(|| format!("{} keeps the old value", entry.name)));
        }
        for project in fs::read_dir(state.projects()).into_iter().flatten().flatten() {
            let rotated = ProxyCredentials::overlay(&project.path(), state, self.operator).rotate();
            outcomes.push(rotated.context("an overlay keeps the old value"));
        }
        outcomes.into_iter().collect()
    }

    /// A log that cannot be fetched is a notice.
    pub fn fetch_guard_logs(self) {
        for sandbox in entries().unwrap_or_default().iter().flat_map(|entry| self.open(entry)) {
            let fetched = sandbox.inside().map_or(Ok(()), |inside| inside.fetch_guard_log());
            let name = &sandbox.entry().name;
            self.operator.notify_on_error(fetched.with_context(|| format!("the log of {name} is left out")));
        }
    }

    /// To each sandbox whose folder of grants `has_changed`.
    pub fn send_grants(self, has_changed: impl Fn(&Path) -> bool) -> Result<()> {
        let mut changed = entries()?.into_iter().filter(|entry| has_changed(&guard_records(entry).grants));
        changed.try_for_each(|entry| self.open(&entry)?.inside()?.send_grants(&self.lock_sandbox(&entry)?))
    }
}
