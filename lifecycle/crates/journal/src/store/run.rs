//! One run's folder in the journal.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use palisade_system::disk;
use serde::{Deserialize, Serialize};

use super::log::{self, LogWriter, Record};

pub(crate) const INFO: &str = "run.json";
pub(crate) const LOG: &str = "log";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RunInfo {
    version: u32,
    pub started: Timestamp,
    pub origin: Origin,
    /// What was run, with secrets redacted.
    pub command: String,
}

/// Who made a run's changes.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// A sandbox, through the broker. A long-lived one has a name.
    Sandbox { name: Option<String> },
    /// An agent with the guard alone. The log has only what the hook could foresee.
    Hook { session: String },
    /// `palisade undo`, of that run.
    Undo { run: String },
    /// The operator, through another verb of ours.
    Operator,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub folder: PathBuf,
    pub info: RunInfo,
}

impl Run {
    pub fn create(runs: &Path, origin: Origin, command: String) -> Result<Self> {
        Self::create_as(Self::new_id()?, runs, origin, command)
    }

    /// A later one sorts after an earlier one.
    pub fn new_id() -> Result<String> {
        Ok(format!("{:x}{}", Timestamp::now().as_millisecond(), palisade_system::crypto::random_id(3)?))
    }

    pub fn create_as(id: String, runs: &Path, origin: Origin, command: String) -> Result<Self> {
        let folder = disk::private_directory(runs.join(&id))?;
        let info = RunInfo { version: VERSION, started: Timestamp::now(), origin, command };
        disk::write_json_unsynced(&folder, INFO, &info)?;
        Ok(Self { id, folder, info })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let info: RunInfo = disk::read_json(&folder.join(INFO))?.context("the run has no description")?;
        Self::described(folder, info)
    }

    pub(crate) fn described(folder: &Path, info: RunInfo) -> Result<Self> {
        ensure!(info.version == VERSION, "the run is from a newer palisade");
        let id = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { id, folder: folder.to_owned(), info })
    }

    /// The newest first.
    pub fn list(runs: &Path) -> Vec<Self> {
        let folders = fs::read_dir(runs).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(folders.filter_map(|entry| Self::open(&entry.path()).ok()));
        all.sort_by_key(|run| Reverse(run.info.started));
        all
    }

    pub fn writer(&self) -> Result<LogWriter> {
        let file = disk::lock_file(&self.log_path())?;
        file.lock_shared().with_context(|| format!("cannot lock the log of run {}", self.id))?;
        Ok(LogWriter(file.into()))
    }

    pub fn records(&self) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
        match File::open(self.log_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None.into_iter().flatten()),
            file => Ok(Some(log::records(file?)).into_iter().flatten()),
        }
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join(LOG)
    }
}
