//! Makes a change to a sandbox all or nothing.
//!
//! Before a change, the entry's files are set aside and a marker is written. Whoever next has the entry's lock and
//! finds the marker undoes the change: the command itself if it failed, a watchdog if it was killed, or any later
//! command if the machine went down.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use palisade_journal::sandboxes::Running;
use palisade_process::Process;
use palisade_sandbox::long_lived::{SandboxEntry, SandboxLock};
use palisade_system::disk::{self, list_files};
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use serde::{Deserialize, Serialize};

use super::applied::Applied;
use super::journal::CheckoutJournal;
use super::sandbox::ComposeSandbox;
use super::start;
use crate::{Engine, EngineKind};

pub const RECOVER_VERB: &str = "__recover";
const MARKER: &str = ".pending.json";
/// Hard links, which keep the old content because every file is written by renaming.
const EARLIER: &str = ".earlier";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Before {
    pub(super) engine: EngineKind,
    pub(super) volumes: Vec<String>,
    pub(super) was_running: bool,
    /// The checkout that the change is for.
    pub(super) checkout: Option<PathBuf>,
}

pub(super) struct Transaction<'a> {
    entry: &'a SandboxEntry,
    watchdog: Child,
}

impl<'a> Transaction<'a> {
    pub(super) fn begin(entry: &'a SandboxEntry, before: &Before, _: &SandboxLock) -> Result<Self> {
        let mut watchdog = Command::new(std::env::current_exe()?);
        watchdog
            .args([RECOVER_VERB, entry.name.as_str()])
            .env("PALISADE_HOME", entry.folder.ancestors().nth(2).unwrap_or(Path::new("")));
        watchdog.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // A group of its own, so that Ctrl-C does not reach it.
        let watchdog = Process::new(watchdog).own_group().spawn().context("cannot start the watchdog")?;
        let transaction = Self { entry, watchdog };
        disk::private_directory(entry.folder.clone())?;
        back_up(entry).context("cannot back up the sandbox's current files")?;
        disk::write_json(&entry.folder.join(MARKER), before)?;
        Ok(transaction)
    }

    pub(super) fn commit(self) -> Result<()> {
        close(self.entry)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // It waits for the lock, which we still have.
        let _ = self.watchdog.kill().and_then(|()| self.watchdog.wait());
    }
}

/// Relative to `top`, which is laid out like an entry.
fn changing_files(entry: &SandboxEntry, top: &Path) -> io::Result<Vec<PathBuf>> {
    let [generated, settings] =
        [entry.generated(), entry.settings_file()].map(|path| PathBuf::from(path.file_name().unwrap_or_default()));
    let names = list_files(&top.join(&generated))?.into_iter().map(|name| generated.join(name));
    Ok(names.chain(top.join(&settings).exists().then_some(settings)).collect())
}

fn back_up(entry: &SandboxEntry) -> io::Result<()> {
    let earlier = entry.folder.join(EARLIER);
    remove_all(&earlier)?;
    changing_files(entry, &entry.folder)?
        .iter()
        .try_for_each(|name| link(&entry.folder.join(name), &earlier.join(name)))
}

fn link(original: &Path, new: &Path) -> io::Result<()> {
    new.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::hard_link(original, new)
}

/// Running containers read these files, so their folders stay in place. It can be repeated.
fn restore(entry: &SandboxEntry) -> io::Result<()> {
    let (earlier, spare) = (entry.folder.join(EARLIER), entry.folder.join(EARLIER).join("spare"));
    let names = changing_files(entry, &earlier)?;
    for name in &names {
        // Renaming one link of a file over another leaves both.
        let _ = fs::remove_file(&spare);
        link(&earlier.join(name), &spare)?;
        fs::rename(&spare, entry.folder.join(name))?;
    }
    let added = changing_files(entry, &entry.folder)?.into_iter().filter(|name| !names.contains(name));
    added.map(|name| entry.folder.join(name)).try_for_each(fs::remove_file)
}

fn close(entry: &SandboxEntry) -> Result<()> {
    fs::remove_file(entry.folder.join(MARKER)).context("cannot record the change")?;
    let _ = remove_all(&entry.folder.join(EARLIER));
    Ok(())
}

fn remove_all(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(super) fn is_unfinished(entry: &SandboxEntry) -> bool {
    entry.folder.join(MARKER).exists()
}

/// Waits for the sandbox's lock, and then undoes any change that was cut short.
pub(super) fn lock(sandbox: &ComposeSandbox) -> Result<SandboxLock> {
    let lock = sandbox.entry.lock(sandbox.operator)?;
    recover(&sandbox.entry, &lock, sandbox.operator).map(|()| lock)
}

/// Undoes the change that was begun on `entry`, if there is one.
pub(super) fn recover(entry: &SandboxEntry, lock: &SandboxLock, operator: Operator) -> Result<()> {
    let Some(before): Option<Before> = disk::read_json(&entry.folder.join(MARKER))? else { return Ok(()) };
    let name = &entry.name;
    let undo = || {
        let (sandbox, host) = (
            ComposeSandbox { entry: entry.clone(), engine: Engine { kind: before.engine }, operator },
            Host::current(operator)?,
        );
        restore(entry)?;
        let applied = Applied::read(entry)?;
        let earlier_checkout = applied.as_ref().and_then(|applied| Some(applied.checkout.as_ref()?.root.clone()));
        sandbox.wait_for_engine()?;
        // Before the earlier checkout's journal begins again, since the two have one folder for their broker.
        let has_begun = |root: &&PathBuf| {
            Running::read(&host.state.project_path(root), name.as_str()).is_ok_and(|running| running.is_some())
        };
        if let Some(root) =
            before.checkout.as_ref().filter(|root| earlier_checkout.as_ref() != Some(root)).filter(has_begun)
        {
            sandbox.stop_containers()?;
            operator.notify_on_error(CheckoutJournal::at(&host, entry, root, &[]).and_then(|journal| journal.end()));
        }
        let is_running = match applied {
            None => sandbox.remove_from_engine(&before.volumes).map(|()| false)?,
            Some(applied) => match start::roll_back(&sandbox, &host, applied, before.was_running, lock) {
                Ok(()) => {
                    operator.notify(format_args!("{name} keeps its earlier settings"));
                    before.was_running
                }
                Err(error) => {
                    sandbox.stop_containers()?;
                    operator.notify(format_args!(
                        "{name} is stopped, since it did not come back with its earlier settings: {error:#}"
                    ));
                    false
                }
            },
        };
        if let Some(root) = earlier_checkout.as_ref().filter(|_| !is_running) {
            operator.notify_on_error(CheckoutJournal::at(&host, entry, root, &[]).and_then(|journal| journal.end()));
        }
        if entry.exists() { close(entry) } else { palisade_sandbox::long_lived::remove_folder(entry, operator) }
    };
    undo().with_context(|| {
        format!("a change to {name} was interrupted and cannot be rolled back yet; the next command tries again")
    })
}
