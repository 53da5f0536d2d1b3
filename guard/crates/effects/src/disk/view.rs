//! Looks up paths and reads files, with what the call has done so far laid over the disk.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use palisade_policies::text;
use palisade_shell::bytes::{path_to_text, text_to_path};
use palisade_shell::limits::{Budget, cost};

use crate::context::Context;
use crate::effect::Target;
use crate::file_kind::FileKind;
use crate::value::Value;

/// As many as the kernel follows.
const LINKS: usize = 40;

/// The cost of each entry of a directory that has been listed before.
const RELISTING: usize = 4;

type Listing = Rc<[(String, FileKind)]>;

pub const PATH_BYTES: usize = 4096;

/// What the call puts at a path.
#[derive(Clone, Debug)]
pub enum Planned {
    File(Value),
    Directory,
    Link(PathBuf),
}

pub struct Disk<'a> {
    pub context: &'a Context,
    pub budget: &'a Budget,
    pub planned: BTreeMap<PathBuf, Planned>,
    /// Files that existed before the call, and where it moves them.
    pub(super) moved: Vec<Moved>,
    /// Each directory that the call copies or moves, and where to.
    pub copied_trees: Vec<(PathBuf, PathBuf)>,
    pub added_worktrees: Vec<PathBuf>,
    /// Files that are edited in place, each with the code that does it.
    pub edits: Vec<(PathBuf, Rc<str>)>,
    pub(super) tracked_environment_files: Option<Vec<PathBuf>>,
    listed: BTreeMap<PathBuf, Listing>,
    seen: HashMap<PathBuf, Option<FileKind>, std::hash::BuildHasherDefault<std::hash::DefaultHasher>>,
}

impl<'a> Disk<'a> {
    pub fn new(context: &'a Context, budget: &'a Budget) -> Self {
        Self {
            context,
            budget,
            planned: BTreeMap::new(),
            moved: Vec::new(),
            copied_trees: Vec::new(),
            added_worktrees: Vec::new(),
            edits: Vec::new(),
            tracked_environment_files: None,
            listed: BTreeMap::new(),
            seen: HashMap::default(),
        }
    }

    /// What is at `path` before the call, without following a last link.
    pub fn on_disk(&mut self, path: &Path) -> Option<FileKind> {
        self.budget.spend(1 + path.as_os_str().len() / 16);
        if self.context.cwd.starts_with(path) {
            return Some(FileKind::Directory);
        }
        if let Some(kind) = self.seen.get(path) {
            return *kind;
        }
        let found = self.budget.spend(cost::SYSTEM_CALL).then(|| fs::symlink_metadata(path).ok()).flatten();
        *self.seen.entry(path.into()).or_insert(found.map(|metadata| metadata.file_type().into()))
    }

    pub fn kind(&mut self, path: &Path) -> Option<FileKind> {
        match self.planned.get(path) {
            Some(Planned::File(_)) => Some(FileKind::File),
            Some(Planned::Directory) => Some(FileKind::Directory),
            Some(Planned::Link(_)) => Some(FileKind::Link),
            None => self.on_disk(path),
        }
    }

    pub fn is_directory(&mut self, path: &Path) -> bool {
        let path = self.resolve(path, true);
        self.kind(&path) == Some(FileKind::Directory)
    }

    /// Whether `path` is, or lies in, something that the call creates.
    pub fn is_created_by_call(&mut self, path: &Path) -> bool {
        !self.planned.is_empty()
            && self.budget.spend(4 * self.moved.len() + 4 * path.iter().count())
            && !self.moved.iter().any(|moved| moved.to.starts_with(path) || path.starts_with(&moved.to))
            && path.ancestors().any(|path| self.planned.contains_key(path) && self.on_disk(path).is_none())
    }

    /// Resolves `..` and links in an absolute path, as far as it exists.
    pub fn resolve(&mut self, path: &Path, follow_last: bool) -> PathBuf {
        if path.as_os_str().len() > PATH_BYTES {
            return normalised(path);
        }
        let names = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut resolved, mut pending, mut links) = (PathBuf::from("/"), names(path), 0);
        while let Some(name) = pending.pop().filter(|_| !self.budget.is_spent()) {
            if name == ".." {
                resolved.pop();
            } else if name != "." {
                resolved.push(name);
                if self.context.ignores_case() {
                    self.spell_as_stored(&mut resolved);
                }
                let follows = (follow_last || !pending.is_empty()) && links < LINKS;
                if let Some(target) = follows.then(|| self.link_target(&resolved)).flatten() {
                    links += 1;
                    resolved.pop();
                    pending.append(&mut names(&target));
                }
            }
        }
        resolved
    }

    /// Gives the last name the case that it has on disk. Otherwise no rule would know `.GIT` or `~/.SSH`.
    fn spell_as_stored(&mut self, path: &mut PathBuf) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return };
        if self.context.cwd.starts_with(&*path) || self.on_disk(path).is_none() {
            return;
        }
        // Most names are right, and must not be charged for the whole folder each time.
        let listing = self.listed.get(folder).cloned().unwrap_or_else(|| self.list(folder));
        let name = path_to_text(name);
        if listing.binary_search_by(|(listed, _)| listed.cmp(&name)).is_err() {
            let name = name.to_lowercase();
            if let Some((stored, _)) = self.list(folder).iter().find(|(listed, _)| listed.to_lowercase() == name) {
                path.set_file_name(text_to_path(stored));
            }
        }
    }

    fn link_target(&mut self, path: &Path) -> Option<PathBuf> {
        match self.planned.get(path) {
            Some(Planned::Link(target)) => Some(target.clone()),
            // These would lead to the hook's own process and descriptors.
            _ if path.starts_with("/proc") || path.parent().is_some_and(|parent| parent == "/dev") => None,
            _ => (self.on_disk(path)? == FileKind::Link).then(|| fs::read_link(path).ok())?,
        }
    }

    /// The text of a regular file on disk. One that is larger than `limit` has none.
    pub fn text(&self, path: &Path, limit: usize) -> Option<String> {
        if path.starts_with("/proc") || !self.budget.spend(4 * cost::SYSTEM_CALL) {
            return None;
        }
        text::read(path, limit as u64).ok().filter(|text| self.budget.spend_bytes(text.len()) && !text.contains('\0'))
    }

    /// The entries of a directory, sorted by name. Each name is as a word would spell it.
    pub fn list(&mut self, directory: &Path) -> Listing {
        if let Some(listed) = self.listed.get(directory) {
            return if self.budget.spend(1 + RELISTING * listed.len()) { Rc::clone(listed) } else { Rc::default() };
        }
        let Some(reader) = self.budget.spend(3 * cost::SYSTEM_CALL).then(|| fs::read_dir(directory).ok()).flatten()
        else {
            return Rc::default();
        };
        let mut entries: Vec<_> = reader
            .map_while(|entry| entry.ok().filter(|_| self.budget.spend(cost::DIRECTORY_ENTRY)))
            .filter_map(|entry| Some((path_to_text(entry.file_name()), entry.file_type().ok()?.into())))
            .collect();
        entries.sort_unstable_by(|a: &(String, FileKind), b| a.0.cmp(&b.0));
        let entries = Listing::from(entries);
        // One that was cut short must not pass for the whole once a reserve is given back.
        if !self.budget.is_spent() {
            self.listed.insert(directory.into(), Rc::clone(&entries));
        }
        entries
    }
}

/// An absolute path with `.` and `..` taken out by its text alone.
pub fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::ParentDir => drop(result.pop()),
            Component::Normal(name) => result.push(name),
            _ => {}
        }
    }
    result
}

#[derive(Clone)]
pub(super) struct Moved {
    pub(super) original: Target,
    pub(super) to: PathBuf,
}
