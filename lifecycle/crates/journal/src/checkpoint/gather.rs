//! Finds, among what is about to be deleted, what neither git nor a build could bring back.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_policies::paths::is_build_output_name;
use palisade_project::masks::is_secret_name;
use palisade_system::git::{self, Git};

const FILE_LIMIT: usize = 100_000;
const BYTE_LIMIT: u64 = 512 << 20;
/// Of names looked at, whether saved or not.
const WALK_LIMIT: usize = 1_000_000;
/// Past this many paths, git is asked about the whole project.
const PATHSPEC_LIMIT: usize = 200;

/// By name from `root`, each folder before what is in it. The folders are there for their modes.
pub(super) fn unrestorable(root: &Path, targets: &[DeleteTarget], git: &Git) -> Result<BTreeMap<PathBuf, Metadata>> {
    let named: Vec<(&Path, &DeleteTarget)> =
        targets.iter().filter_map(|one| Some((one.path.strip_prefix(root).ok()?, one))).collect();
    let paths = named.iter().map(|(name, _)| build_output_around(name).unwrap_or(name)).collect();
    let mut index = Index::read(root, paths, git);
    loop {
        let outcome = walk(root, &named, &index);
        // A `target` that is too large to save is most likely what its name says, even if nobody told git.
        match outcome.as_ref().err().and_then(|error| too_large_alone(root, &named, &index, error, Path::new(""))) {
            Some(folder) => index.oversized.insert(folder),
            None => return outcome,
        };
    }
}

#[derive(Debug)]
struct OverLimit {
    limit: String,
    /// What the walk had met that may be build output.
    suspects: BTreeSet<PathBuf>,
}

impl fmt::Display for OverLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.limit)
    }
}

impl std::error::Error for OverLimit {}

/// The innermost suspect below `above` that breaks a limit by itself, if `error` is about a limit.
fn too_large_alone(
    root: &Path,
    named: &[(&Path, &DeleteTarget)],
    index: &Index,
    error: &anyhow::Error,
    above: &Path,
) -> Option<PathBuf> {
    let suspects = &error.downcast_ref::<OverLimit>()?.suspects;
    suspects.iter().filter(|folder| folder.starts_with(above) && *folder != above).find_map(|folder| {
        let within = named.iter().filter_map(|&(start, targets)| {
            if start.starts_with(folder) {
                Some((start, targets))
            } else {
                folder.starts_with(start).then_some((folder.as_path(), targets))
            }
        });
        let within = Vec::from_iter(within);
        let error = walk(root, &within, index).err().filter(anyhow::Error::is::<OverLimit>)?;
        too_large_alone(root, &within, index, &error, folder).or_else(|| Some(folder.clone()))
    })
}

fn walk(root: &Path, named: &[(&Path, &DeleteTarget)], index: &Index) -> Result<BTreeMap<PathBuf, Metadata>> {
    let mut found = BTreeMap::new();
    let (mut files, mut bytes, mut walked) = (0, 0, 0);
    let mut suspects = BTreeSet::new();
    for &(start, targets) in named {
        let mut pending = vec![start.to_owned()];
        while let Some(name) = pending.pop() {
            walked += 1;
            if walked > WALK_LIMIT {
                return Err(OverLimit { limit: format!("it reaches more than {WALK_LIMIT} files"), suspects }.into());
            }
            if name.starts_with(".git") || index.committed.contains(&name) || index.is_build_output(&name) {
                continue;
            }
            let unseen = name.ancestors().take(if name == start { usize::MAX } else { 1 });
            suspects.extend(unseen.filter(|step| index.may_be_build_output(step)).map(Path::to_owned));
            let path = root.join(&name);
            let metadata = match path.symlink_metadata() {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
                other => other.with_context(|| format!("cannot look at {}", name.display()))?,
            };
            // A search cannot find anything in a folder that it may not enter, but `sudo rm -r` needs no search.
            if metadata.is_dir() && fs::read_dir(&path).is_err() && !(targets.takes)(&path) {
                continue;
            }
            if metadata.is_dir() {
                let before = pending.len();
                let entries = fs::read_dir(&path).with_context(|| format!("cannot list {}", name.display()))?;
                pending.extend(entries.flatten().map(|entry| name.join(entry.file_name())));
                if pending.len() > before {
                    continue;
                }
            }
            let is_mask = metadata.len() == 0 && is_secret_name(&name);
            if is_mask || !(metadata.is_file() || metadata.is_symlink() || metadata.is_dir()) || !(targets.takes)(&path)
            {
                continue;
            }
            for folder in name.ancestors().skip(1).take_while(|folder| !folder.as_os_str().is_empty()) {
                if found.contains_key(folder) {
                    break;
                }
                found.insert(folder.to_owned(), root.join(folder).symlink_metadata()?);
            }
            let size = metadata.len();
            if !name.as_os_str().is_empty() && found.insert(name, metadata).is_none() {
                (files, bytes) = (files + 1, bytes + size);
            }
            if files > FILE_LIMIT {
                return Err(OverLimit { limit: format!("that is more than {FILE_LIMIT} files"), suspects }.into());
            }
            if bytes > BYTE_LIMIT {
                return Err(OverLimit { limit: format!("that is more than {} MiB", BYTE_LIMIT >> 20), suspects }.into());
            }
        }
    }
    Ok(found)
}

fn has_build_name(name: &Path) -> bool {
    name.file_name().and_then(OsStr::to_str).is_some_and(is_build_output_name)
}

fn build_output_around(name: &Path) -> Option<&Path> {
    name.ancestors().filter(|step| has_build_name(step)).last()
}

/// What git knows. Where it cannot say, nothing counts as committed or ignored.
struct Index<'a> {
    root: &'a Path,
    paths: Vec<&'a Path>,
    git: &'a Git,
    tracked: BTreeSet<PathBuf>,
    /// The same in the work tree as in `HEAD`.
    committed: HashSet<PathBuf>,
    /// Only the topmost of what is ignored.
    ignored: OnceCell<HashSet<PathBuf>>,
    /// What counts as build output because it is too large to save.
    oversized: HashSet<PathBuf>,
}

impl<'a> Index<'a> {
    fn read(root: &'a Path, mut paths: Vec<&'a Path>, git: &'a Git) -> Self {
        if paths.len() > PATHSPEC_LIMIT || paths.contains(&Path::new("")) {
            paths.clear();
        }
        let (tracked, committed, ignored) = Default::default();
        let mut index = Self { root, paths, git, tracked, committed, ignored, oversized: HashSet::new() };
        for record in git::records(&index.ask("ls-files -z -v --stage").unwrap_or_default()).map(OsStr::as_bytes) {
            let Some(tab) = record.iter().position(|&byte| byte == b'\t') else { continue };
            let name = PathBuf::from(OsStr::from_bytes(&record[tab + 1..]));
            // Other letters mark files whose changes git has been told to overlook, and 160000 is a submodule.
            if record.starts_with(b"H ") && !record.starts_with(b"H 160000") {
                index.committed.insert(name.clone());
            }
            index.tracked.insert(name);
        }
        if !index.committed.is_empty() {
            match index.ask("diff-index -z --name-only --ignore-submodules HEAD") {
                Some(changed) => git::records(&changed).for_each(|name| _ = index.committed.remove(Path::new(name))),
                None => index.committed.clear(),
            }
        }
        index
    }

    fn ask(&self, command: &str) -> Option<Vec<u8>> {
        let words = command.split(' ').chain(["--"]).map(OsStr::new);
        let arguments: Vec<&OsStr> = words.chain(self.paths.iter().map(|path| path.as_os_str())).collect();
        self.root.join(".git").exists().then(|| self.git.output(self.root, &arguments).ok()).flatten()
    }

    /// Whatever holds tracked files is source.
    fn may_be_build_output(&self, folder: &Path) -> bool {
        let from_it = || self.tracked.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        has_build_name(folder) && !from_it().next().is_some_and(|file| file.starts_with(folder))
    }

    /// A `build`, an `out` or a `.obj` that git does not ignore is source too.
    fn is_build_output(&self, name: &Path) -> bool {
        let is_ignored = |step: &Path| {
            let listed =
                || self.ask("ls-files -z --others --ignored --exclude-standard --directory").unwrap_or_default();
            self.ignored.get_or_init(|| git::records(&listed()).map(PathBuf::from).collect()).contains(step)
        };
        let is_certain = |step: &Path| self.oversized.contains(step) || !has_everyday_name(step) || is_ignored(step);
        name.ancestors().any(|step| self.may_be_build_output(step) && is_certain(step))
    }
}

fn has_everyday_name(name: &Path) -> bool {
    let name = name.file_name().unwrap_or_default().as_bytes();
    name.iter().all(u8::is_ascii_lowercase) && name != b"venv" || name.ends_with(b".obj")
}

/// A path in the project, and which of the files at or under it may go.
pub struct DeleteTarget<'a> {
    pub path: &'a Path,
    pub takes: Box<dyn Fn(&Path) -> bool + 'a>,
}
