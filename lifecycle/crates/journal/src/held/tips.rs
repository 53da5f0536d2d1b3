//! The commits that count as the operator's own, which tell what a checkout brought from what a sandbox wrote.
//!
//! Only the ids of the tips are trusted. A sandbox can rewrite any object, so each one on the way is hashed again.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_system::disk;
use palisade_system::git::Git;
use palisade_system::raw_path::RawPath;
use palisade_system::state::StateHome;
use serde::{Deserialize, Serialize};

use super::Body;
use crate::roots::Roots;
use crate::sandboxes::Running;

const RECORD: &str = "tips.json";
/// Of commits that are no longer tips, on each side of the record.
const REMEMBERED: usize = 256;

/// Commits that a HEAD or a reference named while no sandbox could have moved it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Tips {
    top: RawPath,
    commits: Vec<String>,
}

/// Without it, one run could commit a file and the next could check it out. The newest come first.
#[derive(Default, Deserialize, PartialEq, Serialize)]
struct Record {
    trusted: Vec<String>,
    /// Those that became tips during a run.
    suspect: Vec<String>,
    is_running: bool,
}

impl Record {
    fn suspect_new(&mut self, now: &[String]) {
        let trusted = BTreeSet::from_iter(&self.trusted);
        self.suspect = merged(now.iter().filter(|id| !trusted.contains(id)), &self.suspect);
    }

    fn trust_new(&mut self, now: &[String]) {
        let suspect = BTreeSet::from_iter(&self.suspect);
        self.trusted = merged(now.iter().filter(|id| !suspect.contains(id)), &self.trusted);
    }
}

fn merged<'a>(new: impl Iterator<Item = &'a String>, old: &'a [String]) -> Vec<String> {
    let new = BTreeSet::from_iter(new);
    let older = old.iter().filter(|id| !new.contains(id)).take(REMEMBERED);
    new.iter().copied().chain(older).cloned().collect()
}

/// Lasts as long as a sandbox may move the project's references.
pub struct TipWatch {
    pub tips: Tips,
    /// The records of the repository's main work tree. Its worktrees share their references, and so one watch.
    records: PathBuf,
    /// Those of each of them.
    all_records: Vec<PathBuf>,
    /// Held shared by every run on the repository.
    running: File,
}

impl TipWatch {
    pub fn begin(state: &StateHome, roots: &Roots, git: &Git) -> Result<Self> {
        let (top, repository) = (&roots.work_tree, roots.git_directory());
        let main = repository.parent().filter(|_| repository.ends_with(".git")).unwrap_or(&repository);
        let records = state.project(main)?;
        let linked = repository.join("worktrees").exists().then(|| state.projects_sharing_settings(top));
        let others = linked.into_iter().flatten().chain([top.clone()]).map(|root| state.project_path(&root));
        let all_records = Vec::from_iter(others);
        let running = disk::lock_file(&records.join("running.lock"))?;
        let commits = update(&records, |record| {
            if let Some(now) = is_alone(&running, &all_records).then(|| current(top, git)).flatten() {
                // The last run was killed.
                if record.is_running {
                    record.suspect_new(&now);
                }
                record.trust_new(&now);
            }
            record.is_running = true;
            running.lock_shared().context("cannot register this run").map(|()| record.trusted.clone())
        })??;
        Ok(Self { tips: Tips { top: RawPath(top.clone()), commits }, records, all_records, running })
    }

    pub fn end(self, git: &Git) -> Result<()> {
        update(&self.records, |record| {
            // If git cannot say, the next start takes this run for one that was killed.
            if let Some(now) = current(&self.tips.top.0, git) {
                record.suspect_new(&now);
                record.is_running = !is_alone(&self.running, &self.all_records);
            }
            drop(self.running);
        })
    }
}

fn is_alone(running: &File, all_records: &[PathBuf]) -> bool {
    running.try_lock().is_ok() && !all_records.iter().any(|records| Running::any(records))
}

fn update<T>(records: &Path, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
    let _lock = disk::lock(&records.join("tips.lock"))?;
    let mut record = disk::read_json(&records.join(RECORD))?.unwrap_or_default();
    let answer = change(&mut record);
    disk::write_json(&records.join(RECORD), &record).map(|()| answer)
}

/// What each reference and each worktree's HEAD names.
fn current(top: &Path, git: &Git) -> Option<Vec<String>> {
    if top.join(".git").symlink_metadata().is_err() {
        return Some(Vec::new());
    }
    let listed = git.output(top, &["rev-list", "--no-walk=unsorted", "--all"]).ok()?;
    Some(String::from_utf8_lossy(&listed).lines().map(String::from).collect())
}

impl Tips {
    /// For a process that has the work tree at `top`.
    pub fn seen_at(self, top: &Path) -> Self {
        Self { top: RawPath(top.into()), ..self }
    }

    /// Whether one of them has `body` at `name`.
    pub fn had(&self, git: &Git, name: &Path, body: &Body) -> bool {
        let top = &self.top.0;
        let Some(found) = self.commits.first().and_then(|_| git.ids_at(top, &self.commits, name).ok()) else {
            return false;
        };
        let wanted = if found.iter().any(Option::is_some) { git.blob_ids(top, body.bytes()) } else { Vec::new() };
        let claimed =
            self.commits.iter().zip(found).filter(|(_, id)| id.as_ref().is_some_and(|id| wanted.contains(id)));
        let allows = |mode: &str| mode == body.git_mode() || (mode, body.git_mode()) == ("100755", "100644");
        claimed
            .filter_map(|(commit, _)| self.entry(git, commit, name))
            .any(|(mode, id)| wanted.contains(&id) && allows(&mode))
    }

    /// Whether one of them is checked out, and has nothing at `name`.
    pub fn head_lacks(&self, git: &Git, name: &Path) -> bool {
        let head = git.commit(&self.top.0, "HEAD").filter(|head| self.commits.contains(head));
        head.is_some_and(|head| git.ids_at(&self.top.0, &[head], name).is_ok_and(|ids| ids == [None]))
    }

    /// The mode and id at `name`.
    fn entry(&self, git: &Git, commit: &str, name: &Path) -> Option<(String, String)> {
        let read = |kind: &str, id: &str| {
            let content = git.output(&self.top.0, &["cat-file", kind, id]).ok()?;
            (git.object_id(&self.top.0, kind, &content).ok()? == id).then_some(content)
        };
        let header = read("commit", commit)?;
        let tree = str::from_utf8(header.strip_prefix(b"tree ")?.get(..commit.len())?).ok()?;
        let top = (String::new(), tree.to_owned());
        name.iter().try_fold(top, |(_, id), step| find_in_tree(&read("tree", &id)?, step, commit.len() / 2))
    }
}

/// A tree is a row of `MODE NAME\0ID`.
fn find_in_tree(mut tree: &[u8], wanted: &OsStr, id_length: usize) -> Option<(String, String)> {
    loop {
        let (label, rest) = tree.split_at(tree.iter().position(|&byte| byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(id_length)?;
        let (mode, name) = label.split_at(label.iter().position(|&byte| byte == b' ')?);
        if &name[1..] == wanted.as_bytes() {
            return Some((str::from_utf8(mode).ok()?.into(), hex::encode(id)));
        }
        tree = rest;
    }
}
