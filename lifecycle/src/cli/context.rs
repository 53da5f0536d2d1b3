//! Where a verb starts from: the current directory, the guard there, the registry.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use palisade_guard::Guard;
use palisade_sandbox::long_lived::Registry;
use palisade_system::host::Host;
use palisade_system::sandbox_paths;

use crate::runtimes::RUNTIMES;
use crate::terminal::OPERATOR;

pub(crate) fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().context("the current directory is gone; change to one that exists")
}

/// The guard that the hook would be in the current directory.
pub(crate) fn guard_here() -> Result<Guard> {
    Ok(palisade_hook::guard_in(&current_directory()?, sandbox_paths::in_sandbox()))
}

/// Fails inside a sandbox. A change that was cut short is undone first.
pub(crate) fn open_registry() -> Result<(Host, Registry)> {
    let host = Host::current(OPERATOR)?;
    let registry = Registry::open(&host.state)?;
    RUNTIMES.recover_abandoned(&registry)?;
    Ok((host, registry))
}

/// Runs the verb that the words start with, for a hidden verb that goes on as another.
pub(super) type RunWords = fn(Vec<OsString>) -> Result<ExitCode>;
