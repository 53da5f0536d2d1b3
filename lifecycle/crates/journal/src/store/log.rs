//! A run's log: what each path held before the run changed it, and what the run left there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use palisade_system::raw_path;
use serde::{Deserialize, Serialize};

use super::State;

/// A path is a name in the project, as [`Roots`](crate::roots::Roots) gives it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    /// A tool call begins. Steps count from 1, and what comes before the first is step 0.
    Step { time: Timestamp, call: String },
    /// Written before the change is made, so the change may have failed.
    Before {
        #[serde(with = "raw_path")]
        path: PathBuf,
        state: State,
    },
    /// In place of a `Before`, where the last one already has what would be lost. The last `After` no longer counts.
    Again {
        #[serde(with = "raw_path")]
        path: PathBuf,
    },
    /// What the run left. A later one for the same path, with no `Before` between them, replaces it. There is none
    /// while the file is being written, or if the writer of the log was killed.
    After {
        #[serde(with = "raw_path")]
        path: PathBuf,
        state: State,
    },
    /// What is at and beneath this path changes without being saved, because it can be rebuilt or is in `journal.skip`.
    Skipped {
        #[serde(with = "raw_path")]
        path: PathBuf,
    },
    /// A change to this path was held. It may have passed, or been accepted or dropped, since.
    Held {
        #[serde(with = "raw_path")]
        path: PathBuf,
    },
}

/// While one exists, its run counts as live.
pub struct LogWriter(pub(super) Mutex<File>);

impl LogWriter {
    /// One write, so that records of several writers do not mix. It starts with the line break, so that a record that
    /// a full disk cut short spoils no other.
    pub fn append<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(512);
        for record in records {
            bytes.push(b'\n');
            serde_json::to_writer(&mut bytes, record)?;
        }
        self.file().write_all(&bytes)
    }

    /// From now on it writes the log of `other`, which gets this one's.
    pub fn swap(&self, other: &Self) {
        std::mem::swap(&mut *self.file(), &mut *other.file());
    }

    fn file(&self) -> MutexGuard<'_, File> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Leaves out a record that was cut short. Its change was not made.
pub(crate) fn records(file: File) -> impl Iterator<Item = io::Result<Record>> {
    let lines = BufReader::with_capacity(1 << 16, file).split(b'\n');
    lines.filter_map(|line| line.map(|line| serde_json::from_slice(&line).ok()).transpose())
}
