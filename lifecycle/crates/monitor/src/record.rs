//! A run's record on disk. No sandbox sees it.
//!
//! ```text
//! PROJECT/records/ID/run.json       what was started
//! PROJECT/records/ID/events.jsonl   only ever added to
//! PROJECT/records/ID/end.json       how it ended, unless its monitor was killed
//! ```
//!
//! The monitor locks the folder for as long as it lives, and keeps its sockets there.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use palisade_journal::records::RUN_RECORDS;
use palisade_policies::settings::Runtime;
use palisade_system::disk::{self, Lock};
use palisade_system::raw_path::RawPath;
use palisade_system::state::StateHome;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::totals::Totals;

pub(crate) const DESCRIPTION: &str = "run.json";
pub(crate) const EVENTS: &str = "events.jsonl";
pub(crate) const ENDING: &str = "end.json";
pub const SHELL_SOCKET: &str = "shell.sock";
const VERSION: u32 = 1;
/// For each project. Past any of them, the oldest records go.
const MOST_RECORDS: usize = 500;
const MOST_BYTES: u64 = 512 << 20;
const LONGEST_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    version: u32,
    /// That of its run in the journal too.
    pub id: String,
    /// No other sandbox has it while this one runs.
    pub name: String,
    pub kind: Kind,
    pub runtime: Runtime,
    pub started: Timestamp,
    /// The project. A long-lived sandbox may have none.
    pub root: Option<RawPath>,
    /// With its secrets redacted.
    pub command: String,
    /// The monitor's.
    pub process: u32,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// `folders` is the name of its guard's and its proxy's folders in the project's.
    Run {
        folders: String,
    },
    LongLived,
}

impl Description {
    /// With no `name`, it is called after its project.
    pub fn new(
        id: String,
        name: Option<String>,
        kind: Kind,
        runtime: Runtime,
        root: Option<PathBuf>,
        command: String,
    ) -> Self {
        let name = name.unwrap_or_else(|| {
            let project = root.iter().filter_map(|root| root.file_name()).next().unwrap_or_default().to_string_lossy();
            let words = project.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let start = Some(Vec::from_iter(words).join("-").to_lowercase()).filter(|start| !start.is_empty());
            format!("{:.24}-{}", start.unwrap_or("run".into()), end_of(&id))
        });
        let (started, process) = (Timestamp::now(), std::process::id());
        Self { version: VERSION, id, name, kind, runtime, started, root: root.map(RawPath), command, process }
    }

    pub fn has_chosen_name(&self) -> bool {
        !self.name.ends_with(end_of(&self.id))
    }

    pub fn root(&self) -> Option<&Path> {
        self.root.as_ref().map(|root| root.0.as_path())
    }
}

/// What a name that nobody chose ends in.
fn end_of(id: &str) -> &str {
    &id[id.len().saturating_sub(4)..]
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub time: Timestamp,
    /// As a shell shows it. `None` for a long-lived sandbox, and if Palisade itself failed.
    pub exit_code: Option<i32>,
    pub cause: Option<Cause>,
    /// How many it changed. `None` if they were not counted.
    pub files: Option<usize>,
    pub totals: Totals,
}

/// Why the command did not end by itself.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Stopped,
    TimedOut,
}

#[derive(Clone)]
pub struct Record {
    pub folder: PathBuf,
    pub run: Description,
}

impl Record {
    /// `owner` is a project's folder in the state home, or for a sandbox with no project, the state home.
    pub fn folder_of(owner: &Path, id: &str) -> PathBuf {
        owner.join(RUN_RECORDS).join(id)
    }

    pub fn open(folder: &Path) -> Option<Self> {
        let run: Description = disk::read_json(&folder.join(DESCRIPTION)).ok()??;
        (run.version == VERSION).then(|| Self { folder: folder.to_owned(), run })
    }

    /// The latest first.
    pub fn list(owner: &Path) -> Vec<Self> {
        folders(owner).iter().filter_map(|folder| Self::open(folder)).collect()
    }

    /// Those of every project, the latest first.
    pub fn all(state: &StateHome) -> Vec<Self> {
        let owners = state.project_folders().into_iter().chain([state.path().to_owned()]);
        let mut all = Vec::from_iter(owners.flat_map(|owner| Self::list(&owner)));
        all.sort_by(|one, other| other.run.id.cmp(&one.run.id));
        all
    }

    /// The first of `records` that has that name or id, or else the only one whose id starts so.
    pub fn named(mut records: Vec<Self>, word: &str) -> Result<Option<Self>> {
        if let Some(at) = records.iter().position(|it| it.run.name == word || it.run.id == word) {
            return Ok(Some(records.swap_remove(at)));
        }
        records.retain(|it| !word.is_empty() && it.run.id.starts_with(word));
        if records.len() > 1 {
            bail!("{} runs start with {word}; see `palisade runs`", records.len());
        }
        Ok(records.pop())
    }

    pub fn owner(&self) -> &Path {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder)
    }

    pub fn is_live(&self) -> bool {
        is_live(&self.folder)
    }

    pub fn ending(&self) -> Option<Ending> {
        disk::read_json(&self.folder.join(ENDING)).ok()?
    }

    pub fn last_written(&self) -> Option<Timestamp> {
        self.folder.join(EVENTS).metadata().and_then(|events| events.modified()).ok()?.try_into().ok()
    }

    pub fn events(&self) -> Result<Events> {
        let file = File::open(self.folder.join(EVENTS)).context("the run's record is gone")?;
        Ok(Events { file: BufReader::with_capacity(1 << 16, file), line: Vec::new() })
    }

    pub fn totals(&self) -> Totals {
        self.ending().map(|ending| ending.totals).unwrap_or_else(|| {
            let mut totals = Totals::default();
            self.events().into_iter().flatten().for_each(|event| _ = totals.add(&event.what));
            totals
        })
    }
}

/// Gives what has been written so far. Asked again later, it gives what is new.
pub struct Events {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        loop {
            self.file.read_until(b'\n', &mut self.line).ok()?;
            self.line.last().filter(|&&last| last == b'\n')?;
            let event = serde_json::from_slice(&self.line).ok();
            self.line.clear();
            if event.is_some() {
                return event;
            }
        }
    }
}

pub(crate) fn is_live(folder: &Path) -> bool {
    disk::is_locked(File::open(folder), Lock::Exclusive)
}

/// The latest first.
fn folders(owner: &Path) -> Vec<PathBuf> {
    let mut folders =
        Vec::from_iter(fs::read_dir(owner.join(RUN_RECORDS)).into_iter().flatten().flatten().map(|it| it.path()));
    folders.sort_by(|one, other| other.cmp(one));
    folders
}

pub(crate) fn remove_oldest(owner: &Path) {
    let mut bytes = 0;
    for (newer, folder) in folders(owner).iter().enumerate() {
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        bytes += files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
        let age = folder.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        if (newer >= MOST_RECORDS || bytes > MOST_BYTES || age > Some(LONGEST_KEPT)) && !is_live(folder) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_from_the_project_and_is_a_valid_one() {
        for (root, name) in [("/a/My Shop_2", "my-shop-2-cdef"), ("/a/\u{5e97}", "run-cdef"), ("/a/-x", "x-cdef")] {
            let run =
                Description::new("abcdef".into(), None, Kind::LongLived, Runtime::Native, Some(root.into()), "".into());
            assert_eq!(run.name, name);
        }
    }

    #[test]
    fn the_oldest_records_go_unless_they_are_live() {
        let owner = tempfile::tempdir().unwrap();
        let folder = |number: usize| Record::folder_of(owner.path(), &format!("{number:04}"));
        (0..MOST_RECORDS + 2).for_each(|number| fs::create_dir_all(folder(number)).unwrap());
        let live = File::open(folder(0)).unwrap();
        live.lock().unwrap();
        remove_oldest(owner.path());
        assert_eq!([0, 1, 2].map(|number| folder(number).exists()), [true, false, true]);
        File::create(folder(10).join(EVENTS)).unwrap().set_len(MOST_BYTES + 1).unwrap();
        remove_oldest(owner.path());
        assert_eq!([0, 9, 11].map(|number| folder(number).exists()), [true, false, true]);
    }
}
