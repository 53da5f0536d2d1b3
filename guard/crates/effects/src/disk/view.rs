//! Looks up paths and reads files, with what the call has done so far laid over the disk.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use palisade_policies::text;
use palisade_shell::limits::{self, Budget, cost};

use crate::context::Context;
use crate::effect::Target;
use crate::file_kind::FileKind;
use crate::value::Value;

/// As many as the kernel follows.
const LINKS: usize = 40;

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

    /// The text of a script, unless the file is binary. One that is too large to follow spends the budget.
    pub fn script(&self, path: &Path) -> Option<String> {
        use std::io::Read;
        let length = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len();
        let (mut file, mut bytes) = (fs::File::open(path).ok()?, Vec::new());
        file.by_ref().take(512).read_to_end(&mut bytes).ok()?;
        let bash_refuses_it = bytes.iter().take_while(|byte| **byte != b'\n').any(|byte| *byte == 0);
        if bash_refuses_it && text::decode(&bytes).text.lines().next().is_some_and(|line| line.contains('\0')) {
            return None;
        }
        file.take(limits::SOURCE_BYTES as u64).read_to_end(&mut bytes).ok()?;
        let mut script = match text::decode(&bytes) {
            // Bash knows no UTF-16: it fails on the mark, and runs the bytes that follow.
            decoded if decoded.is_utf16() && !bash_refuses_it => String::from_utf8_lossy(&bytes).replace('\0', ""),
            decoded => decoded.text.into_owned(),
        };
        // An installer's script ends where its binary payload starts.
        match script.find('\0') {
            Some(end) if length > 1 << 16 => script.truncate(end),
            _ if length > limits::SOURCE_BYTES as u64 => self.budget.exhaust(),
            Some(_) => script.retain(|c| c != '\0'),
            None => {}
        }
        self.budget.spend(4 * cost::SYSTEM_CALL + script.len() / 32);
        Some(script.replace("\r\n", "\n"))
    }

    /// The entries of a directory, sorted by name.
    pub fn list(&self, directory: &Path) -> Vec<(String, FileKind)> {
        let Some(reader) = self.budget.spend(3 * cost::SYSTEM_CALL).then(|| fs::read_dir(directory).ok()).flatten()
        else {
            return Vec::new();
        };
        let mut entries: Vec<_> = reader
            .map_while(|entry| entry.ok().filter(|_| self.budget.spend(cost::DIRECTORY_ENTRY)))
            .filter_map(|entry| {
                Some((entry.file_name().to_string_lossy().into_owned(), entry.file_type().ok()?.into()))
            })
            .collect();
        entries.sort_unstable_by(|a: &(String, FileKind), b| a.0.cmp(&b.0));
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
