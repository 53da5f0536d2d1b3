//! Finds a project's runs. Those in a guard folder were written in a sandbox, which may have put anything there.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use palisade_policies::settings::ProjectRecord;
use palisade_system::beneath::Beneath;
use palisade_system::disk::{self, Lock};
use palisade_system::sandbox_paths::{CHECKOUT, PROJECT};
use serde::de::DeserializeOwned;

use super::files::Files;
use crate::feed::ROOT_FILE;
use crate::records::GuardRecords;
use crate::roots::Roots;
use crate::store::{INFO, LOG, Origin, Run, Store};

/// Of the log and of each other record in a guard folder.
const UNTRUSTED_LIMIT: u64 = 256 << 20;

pub struct Journal {
    /// Where an undo writes its own run.
    pub(crate) store: Store,
    pub(crate) files: Files,
    /// The one that changed something last comes first.
    pub runs: Vec<Recorded>,
}

pub struct Recorded {
    pub run: Run,
    /// When its log was last written.
    pub changed: Timestamp,
    /// The guard folder that holds it, if it is in one.
    pub(crate) untrusted: Option<PathBuf>,
}

impl Journal {
    pub fn open(roots: Roots, store: Store, guards: &[GuardRecords]) -> Self {
        let is_guards = guards.iter().any(|guard| store.runs.starts_with(&guard.folder));
        let own = if is_guards { Vec::new() } else { Run::list(&store.runs) };
        let guards = guards.iter().filter(|it| !it.is_superseded());
        let own = own.into_iter().map(|run| Recorded::new(run, None));
        // One sandbox's store serves every project in it. The host has only the one that it shared.
        let record = store.runs.parent().filter(|_| !is_guards).and_then(ProjectRecord::read).unwrap_or_default();
        let is_shared = |root: &PathBuf| {
            [PROJECT, CHECKOUT].iter().any(|it| root == Path::new(it)) || record.former_roots.contains(root)
        };
        let is_ours =
            |it: &Recorded| it.root().is_none_or(|root| root == roots.work_tree || (!is_guards && is_shared(&root)));
        let mut runs = Vec::from_iter(own.chain(guards.flat_map(|guard| runs_in(&guard.folder)).filter(is_ours)));
        runs.sort_by_key(|it| Reverse((it.changed, it.run.info.started)));
        Self { store, files: Files::new(roots), runs }
    }

    /// By its id, the start of its id, or its sandbox's name.
    pub fn find(&self, word: &str) -> Result<Option<&Recorded>> {
        let is_named = |it: &&Recorded| {
            it.run.id == word || matches!(&it.run.info.origin, Origin::Sandbox { name: Some(name) } if name == word)
        };
        // A sandbox cannot take the name of a run that it did not write.
        if let Some(named) = self.runs.iter().filter(is_named).min_by_key(|it| it.untrusted.is_some()) {
            return Ok(Some(named));
        }
        match Vec::from_iter(self.runs.iter().filter(|it| !word.is_empty() && it.run.id.starts_with(word)))[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            ref several => bail!("{} runs start with {word}; see `palisade undo --list`", several.len()),
        }
    }
}

fn runs_in(guard: &Path) -> Vec<Recorded> {
    let read = |id: &str| {
        let name = Path::new("runs").join(id);
        let info = Beneath::open(guard).ok()?.read(&name.join(INFO), 1 << 20).ok()?;
        let run = Run::described(&guard.join(name), serde_json::from_slice(&info).ok()?).ok()?;
        Some(Recorded::new(run, Some(guard.to_owned())))
    };
    let ids = fs::read_dir(guard.join("runs")).into_iter().flatten().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().into_string().ok());
    ids.filter(|id| id.len() <= 40 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .filter_map(|id| read(&id))
        .collect()
}

impl Recorded {
    pub(crate) fn new(run: Run, untrusted: Option<PathBuf>) -> Self {
        let mut it = Self { run, changed: Timestamp::UNIX_EPOCH, untrusted };
        // The change time cannot be forged, so no log can claim to be the latest for ever.
        let written = it.open(LOG).and_then(|log| log.metadata()).ok().and_then(|log| {
            let (seconds, nanoseconds) = (log.mtime(), log.mtime_nsec()).min((log.ctime(), log.ctime_nsec()));
            Timestamp::new(seconds, nanoseconds.try_into().ok()?).ok()
        });
        it.changed = written.unwrap_or(it.run.info.started.min(Timestamp::now()));
        it
    }

    /// The project's root as the sandbox saw it, if the hook wrote the run in one.
    fn root(&self) -> Option<PathBuf> {
        let mut root = Vec::new();
        self.open(ROOT_FILE).ok()?.take(1 << 16).read_to_end(&mut root).ok()?;
        Some(OsString::from_vec(root).into())
    }

    /// A file in the run's folder.
    pub(crate) fn open(&self, name: &str) -> io::Result<File> {
        let Some(guard) = &self.untrusted else { return File::open(self.run.folder.join(name)) };
        let file = Beneath::open(guard)?.open_file(&Path::new("runs").join(&self.run.id).join(name))?;
        if file.metadata()?.len() > UNTRUSTED_LIMIT { Err(ErrorKind::FileTooLarge.into()) } else { Ok(file) }
    }

    pub(crate) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_reader(io::BufReader::new(self.open(name).ok()?)).ok()
    }

    pub fn is_live(&self) -> bool {
        disk::is_locked(self.open(LOG), Lock::Shared)
    }

    /// Whether a sandbox wrote the log, and so could have forged it.
    pub fn is_from_inside(&self) -> bool {
        self.untrusted.is_some()
    }

    pub fn is_hooks(&self) -> bool {
        matches!(self.run.info.origin, Origin::Hook { .. })
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.run.info.origin, Origin::Undo { .. })
    }
}
