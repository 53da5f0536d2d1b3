//! The record of each check run, for `gc`. A run holds its record locked, so an unlocked empty one was killed.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use palisade_system::disk;

const PREFIX: &str = "palisade-run-";

pub(super) struct CheckRun {
    pub(super) id: String,
    path: PathBuf,
    record: File,
}

pub(super) enum RunStatus {
    /// It left no machine.
    Clean,
    /// It left its machine on purpose.
    Kept,
    /// It could not destroy its machine.
    Error,
}

impl CheckRun {
    pub(super) fn begin() -> Result<Self> {
        let id = format!("{PREFIX}{}", palisade_system::crypto::random_id(12)?);
        let path = folder()?.join(&id);
        Ok(Self { record: disk::lock(&path)?, id, path })
    }

    pub(super) fn mark(&mut self, end: RunStatus) -> Result<()> {
        let status = match end {
            RunStatus::Clean => return Ok(fs::remove_file(&self.path)?),
            RunStatus::Kept => "kept",
            RunStatus::Error => "error",
        };
        self.record.set_len(0)?;
        Ok(self.record.write_all(status.as_bytes())?)
    }
}

pub(super) fn is_ours(origin: &str) -> bool {
    origin
        .strip_prefix(PREFIX)
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The run's status as agentproto names it, or `kept`. `None` for a run of another state home.
pub(super) fn status(id: &str) -> Option<String> {
    let path = folder().ok()?.join(id);
    let record = File::open(&path).ok()?;
    if record.try_lock_shared().is_err() {
        return Some("running".into());
    }
    fs::read_to_string(path).ok().map(|status| if status.is_empty() { "killed".into() } else { status })
}

fn folder() -> Result<PathBuf> {
    disk::private_directory(super::state_folder()?.join("runs"))
}
