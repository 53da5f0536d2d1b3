//! The ways to make a sandbox. `native` and `one_off` carry out the plan of one run.
//!
//! The others hold long-lived sandboxes, and the verbs reach them through [`LongLived`].

pub(crate) mod compose;
pub(crate) mod kubernetes;
#[cfg_attr(not(target_os = "linux"), path = "native/unsupported.rs")]
pub(crate) mod native;
pub(crate) mod one_off;
pub(crate) mod openshell;
pub(crate) mod spreading;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use palisade_policies::hosts::Entry;
use palisade_policies::settings::Settings;
use palisade_system::display;
use palisade_system::host::Host;
use palisade_system::state::StateHome;

use self::compose::Sandbox;
use self::kubernetes::OnKubernetes;
use self::openshell::OnOpenShell;
use crate::sandboxes::{SandboxEntry, SandboxLock, Status};
use crate::verify::Check;

/// Changes the entry's own settings. They are stored only after a good start.
pub(crate) type Edit<'a> = &'a dyn Fn(&mut Settings) -> Result<()>;

/// `arguments` are the operator's, for the runtime's own program.
pub(crate) trait LongLived {
    fn entry(&self) -> &SandboxEntry;
    /// As `sandbox install` takes it.
    fn runtime(&self) -> String;
    /// Fails with the remedy if the runtime does not answer.
    fn require_runtime(&self) -> Result<()>;
    fn status(&self) -> Status;

    /// Starts it unless it runs. Tells whether it did.
    fn ensure_running(&self, host: &Host) -> Result<bool>;
    /// For a sandbox that ran already: the settings that have changed since its start.
    fn review(&self, host: &Host) -> Result<Vec<String>>;
    fn stop(&self, host: &Host, arguments: &[OsString]) -> Result<()>;
    fn restart(&self, host: &Host, arguments: &[OsString]) -> Result<()>;
    /// Gives the image that it then runs on.
    fn upgrade(&self, host: &Host, edit: Edit, binary: Option<PathBuf>, lock: &SandboxLock) -> Result<String>;
    /// What [`Self::destroy`] would delete from the runtime.
    fn belongings(&self) -> Result<String>;
    fn destroy(&self, host: &Host, arguments: &[OsString]) -> Result<()>;

    fn shell(&self, host: &Host, command: &[OsString], as_root: bool) -> Result<ExitStatus>;
    /// Runs `palisade WORDS` as the user of a running sandbox, without its stored secrets. Gives the output.
    fn run_inside(&self, host: &Host, words: &[String], input: &str) -> Result<(ExitStatus, String)>;
    fn logs(&self, follows: bool, arguments: &[OsString]) -> Result<ExitStatus>;
    fn ps(&self, arguments: &[OsString]) -> Result<ExitStatus>;
    fn verify(&self, host: &Host) -> Result<Vec<Check>>;

    /// Fails with the remedy unless its way out is our proxy.
    fn require_proxy(&self) -> Result<()>;
    /// Brings the proxy's lists in line with the settings. Tells whether a running proxy has taken them on.
    fn reload_lists(&self, state: &StateHome, lock: &SandboxLock) -> Result<bool>;
    /// What `@apt` stands for, where the image can be asked.
    fn apt_mirrors(&self) -> Option<Vec<Entry>> {
        None
    }

    /// Where the runtime does not mount the entry's folder: brings the proxy's log there.
    fn fetch_egress_log(&self) -> Result<()> {
        Ok(())
    }
    /// Likewise, the guard's log.
    fn fetch_guard_log(&self) -> Result<()> {
        Ok(())
    }
    /// Likewise, takes the credentials from there.
    fn send_credentials(&self, _: &SandboxLock) -> Result<()> {
        Ok(())
    }
    /// Likewise, the guard's grants.
    fn send_grants(&self, _: &SandboxLock) -> Result<()> {
        Ok(())
    }
}

/// Settings that cannot be read do not keep a sandbox from being stopped or destroyed.
pub(crate) fn of(entry: SandboxEntry) -> Result<Box<dyn LongLived>> {
    if let Some(sandbox) = OnOpenShell::of(&entry) {
        return Ok(Box::new(sandbox));
    }
    if let Some(sandbox) = OnKubernetes::of(&entry)? {
        return Ok(Box::new(sandbox));
    }
    Ok(Box::new(compose::OnCompose(Sandbox::of(entry)?)))
}

/// Waits for the entry's turn. What it then finds is whole.
pub(crate) fn take_turn(entry: &SandboxEntry) -> Result<SandboxLock> {
    let lock = entry.wait_for_turn()?;
    compose::mend(entry, &lock)?;
    Ok(lock)
}

/// As [`of`], and fails with the remedy if the runtime does not answer.
pub(crate) fn connect(entry: SandboxEntry) -> Result<Box<dyn LongLived>> {
    let sandbox = of(entry)?;
    sandbox.require_runtime()?;
    Ok(sandbox)
}

/// A home that is moved looks lost, so that takes `force`.
pub(crate) fn require_same_home(entry: &SandboxEntry, before: &Settings, after: &Settings, force: bool) -> Result<()> {
    let place =
        |Settings { storage, .. }: &Settings| match storage.home_path.as_ref().and_then(|path| entry.locate(path)) {
            Some(folder) => display::path(&folder),
            None => {
                storage.home_volume.as_ref().map_or("its own volume".into(), |volume| format!("the volume {volume}"))
            }
        };
    let (old, new) = (place(before), place(after));
    ensure!(
        force || old == new || (compose::Applied::read(entry)?.is_none() && !kubernetes::was_started(entry)?),
        "the home of {} is in {old}, and nothing of it would be in {new}; copy what you need, then add --force",
        entry.name
    );
    Ok(())
}
