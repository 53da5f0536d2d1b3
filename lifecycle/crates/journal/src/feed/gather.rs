//! Finds what to save of a call's targets. It leaves out only what git can restore, what git ignores and a build
//! makes again, and what the operator has listed.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use palisade_project::masks::is_secret_name;
use palisade_system::display;
use palisade_system::sandbox_paths::in_sandbox;

use super::repository::{Repository, has_build_name};
use super::{Fate, Target, look_at};
use crate::store::State;

const FILE_LIMIT: usize = 100_000;
/// Of names looked at, whether saved or not.
const WALK_LIMIT: usize = 1_000_000;
/// Up to these, saving everything is about as quick as asking git what can be left out.
const QUICK_NAMES: usize = 500;
const QUICK_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// Asks git nothing, and fails if that would be worth it.
    Quick,
    Thorough,
    /// Only content of which there would be no other copy.
    OnlyLosses,
}

pub(super) struct Entry {
    pub(super) path: PathBuf,
    pub(super) fate: Fate,
    /// Without its content.
    pub(super) state: State,
    pub(super) changed: Timestamp,
}

impl Entry {
    pub(super) fn is_file(&self) -> bool {
        matches!(self.state, State::File { .. })
    }

    pub(super) fn content_size(&self) -> u64 {
        if let State::File { identity, .. } = self.state { identity.size } else { 0 }
    }
}

pub(super) struct Gatherer<'a, F> {
    root: &'a Path,
    targets: &'a [Target<'a>],
    is_skipped: F,
    repositories: RefCell<HashMap<&'a Path, Rc<Repository>>>,
}

#[derive(Default)]
struct Found {
    entries: BTreeMap<PathBuf, Entry>,
    walked: usize,
    files: usize,
    bytes: u64,
}

impl Found {
    fn add(&mut self, entry: Entry) {
        match self.entries.get_mut(&entry.path) {
            Some(earlier) => earlier.fate = earlier.fate.min(entry.fate),
            None => {
                self.files += usize::from(!matches!(entry.state, State::Directory(_)));
                self.bytes = self.bytes.saturating_add(entry.content_size());
                self.entries.insert(entry.path.clone(), entry);
            }
        }
    }

    /// A file that does not exist yet, and the folders that will be made for it.
    fn add_new(&mut self, path: &Path) {
        let is_absent = |step: &&Path| step.symlink_metadata().is_err() && step.try_exists().is_ok();
        for step in path.ancestors().take_while(is_absent) {
            let changed = Timestamp::UNIX_EPOCH;
            self.add(Entry { path: step.to_owned(), fate: Fate::Written, state: State::Absent, changed });
        }
    }
}

impl<'a, F: Fn(&Path) -> bool> Gatherer<'a, F> {
    pub(super) fn new(root: &'a Path, targets: &'a [Target<'a>], is_skipped: F) -> Self {
        Self { root, targets, is_skipped, repositories: RefCell::default() }
    }

    /// Each folder comes before what is in it.
    pub(super) fn gather(&self, effort: Effort) -> Result<Vec<Entry>> {
        let mut found = Found::default();
        self.targets.iter().try_for_each(|target| self.walk(target, effort, &mut found))?;
        let mut entries = found.entries;
        for target in self.targets.iter().filter(|target| target.fate == Fate::Replaced) {
            if entries.get(target.path).is_some_and(|entry| entry.state == State::Absent) {
                entries.remove(target.path);
            }
        }
        let holds_something = |entry: &Entry| entry.is_file() || matches!(entry.state, State::Link(_));
        let is_worth_it = effort != Effort::OnlyLosses || entries.values().any(holds_something);
        Ok(entries.into_values().filter(|_| is_worth_it).collect())
    }

    fn walk(&self, target: &'a Target<'a>, effort: Effort, found: &mut Found) -> Result<()> {
        let (is_write, is_quick) = (target.fate.is_write(), effort == Effort::Quick);
        let takes = |path: &Path, is_folder| target.takes.as_ref().is_none_or(|takes| takes(path, is_folder));
        let mut pending = vec![(target.path.to_owned(), (!is_quick).then(|| self.repository_around(target.path)))];
        while let Some((path, mut repository)) = pending.pop() {
            found.walked += 1;
            ensure!(found.walked <= WALK_LIMIT, "the change reaches more than {WALK_LIMIT} files");
            let name = path.strip_prefix(self.root).unwrap_or(Path::new(".git"));
            let is_gits = name.iter().any(|step| step == ".git");
            let is_lock = is_gits && name.extension().is_some_and(|end| end == "lock");
            let asked = repository.as_deref().filter(|_| !is_gits);
            let is_restorable =
                |git: &Repository| (!is_write || effort == Effort::OnlyLosses) && git.is_committed(&path);
            if (name == ".git" && path != target.path)
                || is_lock
                || (self.is_skipped)(&path)
                || asked.is_some_and(|git| is_restorable(git) || git.is_build_output(&path))
            {
                continue;
            }
            let shown = || display::path(path.strip_prefix(self.root).unwrap_or(&path));
            let (state, changed) = look_at(&path).with_context(|| format!("cannot look at {}", shown()))?;
            let is_folder = matches!(state, State::Directory(_));
            if is_folder && (!is_write || target.takes.is_some()) {
                ensure!(!is_quick || !name.ancestors().any(has_build_name), "git may ignore it");
                if asked.is_some_and(|git| git.is_ignored_cache(&path)) {
                    continue;
                }
                // Its commits go with it, so they restore nothing.
                if asked.is_some_and(|git| git.top != path) && path.join(".git").exists() {
                    repository = Some(Rc::new(Repository::doomed(&path)));
                }
                match fs::read_dir(&path) {
                    Ok(listed) => pending.extend(listed.flatten().map(|entry| (entry.path(), repository.clone()))),
                    // A search cannot find anything in a folder that it may not enter, but `sudo rm -r` needs no search.
                    Err(_) if !takes(&path, false) && !takes(&path, true) => continue,
                    Err(error) => return Err(error).with_context(|| format!("cannot list {}", shown())),
                }
            }
            let is_tracked =
                || target.fate == Fate::Discarded && repository.as_ref().is_some_and(|git| git.tracks(&path));
            let fate = match target.fate {
                Fate::Discarded if is_tracked() => Fate::Written,
                Fate::Discarded => Fate::MayGo,
                fate => fate,
            };
            let entry = Entry { path, fate, state, changed };
            let is_mask = entry.is_file() && entry.content_size() == 0 && is_secret_name(&entry.path) && in_sandbox();
            let loses_nothing =
                fate == Fate::Extended && (effort == Effort::OnlyLosses || entry.content_size() > QUICK_BYTES);
            match entry.state {
                State::Absent if is_write && fate != Fate::Replaced && target.takes.is_none() => {
                    found.add_new(&entry.path)
                }
                State::Absent | State::Other => {}
                _ if entry.path == self.root || is_mask || loses_nothing || !takes(&entry.path, is_folder) => {}
                _ => found.add(entry),
            }
            ensure!(!is_quick || (found.walked <= QUICK_NAMES && found.bytes <= QUICK_BYTES), "git may have it");
            ensure!(found.files <= FILE_LIMIT, "that is more than {FILE_LIMIT} files");
        }
        Ok(())
    }

    /// The innermost that holds `path`, and is not `path` itself unless that is the project.
    fn repository_around(&self, path: &'a Path) -> Rc<Repository> {
        let mut above = path.ancestors().skip(1).take_while(|folder| folder.starts_with(self.root));
        let top = above.find(|folder| folder.join(".git").exists()).unwrap_or(self.root);
        let open = || Rc::new(Repository::new(top, self.targets.iter().map(|target| target.path)));
        self.repositories.borrow_mut().entry(top).or_insert_with(open).clone()
    }
}
