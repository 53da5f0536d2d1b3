//! Finds the runtime that holds a long-lived sandbox. The binary supplies the list.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use palisade_policies::settings::{Runtime as RuntimeId, Settings};
use palisade_system::display;
use palisade_system::operator::Operator;

use crate::long_lived::{Registry, SandboxEntry, SandboxLock};
use crate::runtime::{Runtime, Sandbox};

#[derive(Clone, Copy)]
pub struct Runtimes {
    /// They are offered an entry in this order.
    pub all: &'static [&'static dyn Runtime],
    pub operator: Operator,
}

impl Runtimes {
    pub fn get(self, id: RuntimeId) -> Result<&'static dyn Runtime> {
        let found = self.all.iter().find(|runtime| runtime.id() == id);
        found.copied().with_context(|| format!("the {id} runtime makes no long-lived sandbox"))
    }

    /// Settings that cannot be read do not keep a sandbox from being opened, and so stopped or destroyed.
    pub fn open(self, entry: &SandboxEntry) -> Result<Box<dyn Sandbox>> {
        for runtime in self.all {
            if let Some(sandbox) = runtime.open(entry, self.operator)? {
                return Ok(sandbox);
            }
        }
        bail!("no runtime can open the sandbox {}", entry.name)
    }

    /// As [`Self::open`], and fails with the remedy if the runtime does not answer.
    pub fn connect(self, entry: &SandboxEntry) -> Result<Box<dyn Sandbox>> {
        let sandbox = self.open(entry)?;
        sandbox.runtime().connect()?;
        Ok(sandbox)
    }

    /// Waits for the entry's lock, and then undoes any change that was cut short.
    pub fn lock_sandbox(self, entry: &SandboxEntry) -> Result<SandboxLock> {
        let lock = entry.lock(self.operator)?;
        match self.with_unfinished_change(entry) {
            Some(runtime) => runtime.recover(entry, &lock, self.operator)?,
            // This removes only the empty folder of a first install that ended before it had begun.
            None => drop(fs::remove_dir(&entry.folder)),
        }
        Ok(lock)
    }

    /// Undoes every unfinished change that no command is still working on.
    pub fn recover_abandoned(self, registry: &Registry) -> Result<()> {
        registry.finish_removals();
        for entry in registry.folders()? {
            if let Some(runtime) = self.with_unfinished_change(&entry)
                && let Some(lock) = entry.try_lock()?
            {
                self.operator.notify_on_error(runtime.recover(&entry, &lock, self.operator));
            }
        }
        Ok(())
    }

    fn with_unfinished_change(self, entry: &SandboxEntry) -> Option<&'static dyn Runtime> {
        self.all.iter().copied().find(|runtime| runtime.has_unfinished_change(entry))
    }

    /// A home that is moved looks lost, so moving it takes `force`.
    pub fn require_same_home(
        self,
        entry: &SandboxEntry,
        before: &Settings,
        after: &Settings,
        force: bool,
    ) -> Result<()> {
        let (old, new) = (describe_home(entry, before), describe_home(entry, after));
        if force || old == new {
            return Ok(());
        }
        for runtime in self.all {
            ensure!(
                !runtime.has_started(entry)?,
                "the home of {} is in {old}, and none of its files would move to {new}; copy what you need, then add \
                 --force",
                entry.name
            );
        }
        Ok(())
    }
}

fn describe_home(entry: &SandboxEntry, Settings { storage, .. }: &Settings) -> String {
    match (storage.home_path.as_ref().and_then(|path| entry.locate(path)), &storage.home_volume) {
        (Some(folder), _) => display::path(&folder),
        (None, Some(volume)) => format!("the volume {volume}"),
        (None, None) => "its own volume".into(),
    }
}
