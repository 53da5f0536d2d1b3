//! Finds the run of an agent's session, in its project and in each repository around that.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_policies::paths::without_private;
use palisade_policies::settings;
use palisade_project::{Project, TEMPORARY_FOLDERS};
use palisade_system::disk;
use palisade_system::sandbox_paths::{GUARD_RECORDS, in_sandbox};
use palisade_system::state::StateHome;

use super::Feed;
use crate::own_changes;
use crate::roots::Roots;
use crate::store::{Digest, LogWriter, Objects, Origin, Run, Store};

/// Beside the objects: a link to each session's run, and the writes of its calls that have not ended.
pub(crate) const SESSIONS: &str = "sessions";
/// In the folder of a sandbox's run: its project's root. One sandbox's store serves every project in it.
pub(crate) const ROOT_FILE: &str = "root";

pub(super) struct SessionRun {
    pub(super) run: Run,
    pub(super) roots: Roots,
    pub(super) log: LogWriter,
}

pub(super) fn store_of(root: &Path) -> Result<Store> {
    if in_sandbox() {
        return Ok(Store::in_guard_folder(GUARD_RECORDS.as_ref()));
    }
    let state = StateHome::open()?;
    Ok(Store::of(&state, &state.project(root)?))
}

/// It makes nothing, and need not exist.
pub(super) fn folder() -> Option<PathBuf> {
    Some(if in_sandbox() { GUARD_RECORDS.into() } else { settings::state_home()?.join("journal") }.join(SESSIONS))
}

impl SessionRun {
    /// The project's own comes first. The others let `undo` at the top find what happened in a nested repository.
    pub(super) fn all(feed: &Feed, store: &Store) -> Result<Vec<Self>> {
        let sessions = disk::private_directory(store.objects.with_file_name(SESSIONS))?;
        let lock = File::open(&sessions)?;
        lock.lock().with_context(|| format!("cannot lock {}", sessions.display()))?;
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or("/".into());
        let is_project = |folder: &&Path| {
            !home.starts_with(folder)
                && !TEMPORARY_FOLDERS.iter().any(|it| Path::new(it).starts_with(without_private(folder)))
        };
        let mut runs = vec![Self::open(feed, feed.root, store, &sessions)?];
        for root in feed.root.ancestors().skip(1).take_while(is_project).filter(|folder| folder.join(".git").exists()) {
            runs.push(Self::open(feed, root, &store_of(root)?, &sessions)?);
        }
        Ok(runs)
    }

    fn open(feed: &Feed, root: &Path, store: &Store, sessions: &Path) -> Result<Self> {
        let link = link_in(sessions, feed.session, root, store);
        let run = match linked_run(&link, store) {
            Some(run) => run,
            None => {
                let run = Run::create(&store.runs, Origin::Hook { session: feed.session.into() }, feed.agent.into())?;
                if in_sandbox() {
                    disk::lock_file(&run.folder.join(ROOT_FILE))?.write_all(root.as_os_str().as_bytes())?;
                }
                let _ = fs::remove_file(&link);
                symlink(&run.id, &link).with_context(|| format!("cannot write in {}", sessions.display()))?;
                run
            }
        };
        Ok(Self { log: run.writer()?, run, roots: Roots::of(&Project::at(root)) })
    }
}

fn link_in(sessions: &Path, session: &str, root: &Path, store: &Store) -> PathBuf {
    // On the host the folder of runs stands for the project, also after a move.
    let project = if in_sandbox() { root } else { &store.runs };
    sessions.join(Digest::of(&[project.as_os_str().as_bytes(), session.as_bytes()].join(&0)).to_string())
}

fn linked_run(link: &Path, store: &Store) -> Option<Run> {
    Run::open(&store.runs.join(fs::read_link(link).ok()?)).ok()
}

/// Whether the file at `path` once held what has the digest `base`, and only `session` has changed it since.
pub fn has_only_own_changes(session: &str, root: &Path, path: &Path, base: &str) -> bool {
    super::settle(session, super::Moment::NextCall);
    let ask = || {
        let sessions = folder().filter(|sessions| sessions.is_dir())?;
        let store = store_of(root).ok()?;
        let run = linked_run(&link_in(&sessions, session, root, &store), &store)?;
        let (name, file) = (Roots::of(&Project::at(root)).name_of(path)?, File::open(path).ok()?);
        own_changes::are_all(&run, &Objects::open(&store.objects).ok()?, (&name, &file), base).ok()
    };
    ask() == Some(true)
}

/// Stands for these runs, until another is added beside them. That may be an undo, which settles what they hold so far.
pub(super) fn tag(runs: &[SessionRun]) -> u64 {
    let describe = |it: &SessionRun| {
        let all = it.run.folder.parent().and_then(|all| all.metadata().ok());
        format!("{} {:?}", it.run.id, all.map(|all| (all.mtime(), all.mtime_nsec())))
    };
    Digest::of(runs.iter().map(describe).collect::<String>().as_bytes()).start()
}
