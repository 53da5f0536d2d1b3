//! What git knows of a work tree. It is asked only when that matters. Where it cannot say, nothing counts as committed
//! or ignored.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palisade_policies::paths::is_build_output_name;
use palisade_system::git::{self, Git};

/// Past this many paths, git is asked about the whole work tree.
const PATHSPEC_LIMIT: usize = 200;

pub(super) struct Repository {
    pub(super) top: PathBuf,
    /// What git is asked about. None means everything.
    names: Vec<PathBuf>,
    is_doomed: bool,
    /// Each with whether git notices when it changes.
    tracked: OnceCell<BTreeMap<PathBuf, bool>>,
    /// What differs from `HEAD`, if git could say.
    changed: OnceCell<Option<HashSet<PathBuf>>>,
    /// Only the topmost of what is ignored.
    ignored: OnceCell<HashSet<PathBuf>>,
}

pub(super) fn has_build_name(path: &Path) -> bool {
    path.file_name().and_then(OsStr::to_str).is_some_and(is_build_output_name)
}

fn has_everyday_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.iter().all(u8::is_ascii_lowercase) && name != b"venv" || name.ends_with(b".obj")
}

impl Repository {
    /// For questions about what is at or under `paths`.
    pub(super) fn new<'a>(top: &Path, paths: impl Iterator<Item = &'a Path>) -> Self {
        let widened =
            |name: &Path| name.ancestors().filter(|step| has_build_name(step)).last().unwrap_or(name).to_owned();
        let mut names = Vec::from_iter(paths.filter_map(|path| path.strip_prefix(top).ok()).map(widened));
        if names.len() > PATHSPEC_LIMIT || names.contains(&PathBuf::new()) {
            names.clear();
        }
        let (tracked, changed, ignored) = Default::default();
        Self { top: top.to_owned(), names, is_doomed: false, tracked, changed, ignored }
    }

    /// One that may be deleted whole.
    pub(super) fn doomed(top: &Path) -> Self {
        Self { is_doomed: true, ..Self::new(top, [top].into_iter()) }
    }

    pub(super) fn tracks(&self, path: &Path) -> bool {
        self.tracked().contains_key(self.name(path))
    }

    /// Whether it is the same in the work tree as in `HEAD`.
    pub(super) fn is_committed(&self, path: &Path) -> bool {
        let changed = || self.changed.get_or_init(|| self.listed("diff-index -z --name-only --ignore-submodules HEAD"));
        let name = self.name(path);
        !self.is_doomed
            && self.tracked().get(name) == Some(&true)
            && changed().as_ref().is_some_and(|changed| !changed.contains(name))
    }

    /// A `build` or an `out` counts only if git ignores that very folder: in an ignored `data`, it may be anything.
    pub(super) fn is_build_output(&self, path: &Path) -> bool {
        let name = self.name(path);
        let is_ignored = |step: &Path| {
            if has_everyday_name(step) {
                self.is_topmost_ignored(step)
            } else {
                name.ancestors().any(|it| self.is_topmost_ignored(it))
            }
        };
        name.ancestors().any(|step| has_build_name(step) && is_ignored(step) && !self.tracks_anything_in(step))
    }

    /// Whether `folder` says of itself that it is a cache, and git ignores it.
    pub(super) fn is_ignored_cache(&self, folder: &Path) -> bool {
        let name = self.name(folder);
        folder.join("CACHEDIR.TAG").is_file()
            && name.ancestors().any(|step| self.is_topmost_ignored(step))
            && !self.tracks_anything_in(name)
    }

    fn name<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.top).unwrap_or(path)
    }

    fn tracks_anything_in(&self, folder: &Path) -> bool {
        let mut from_it = self.tracked().range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        from_it.next().is_some_and(|(file, _)| file.starts_with(folder))
    }

    fn is_topmost_ignored(&self, name: &Path) -> bool {
        let listed =
            || self.listed("ls-files -z --others --ignored --exclude-standard --directory").unwrap_or_default();
        self.ignored.get_or_init(listed).contains(name)
    }

    fn tracked(&self) -> &BTreeMap<PathBuf, bool> {
        self.tracked.get_or_init(|| {
            let entry = |record: &[u8]| {
                let name = record.splitn(2, |&byte| byte == b'\t').nth(1)?;
                // Other letters mark files whose changes git has been told to overlook, and 160000 is a submodule.
                Some((OsStr::from_bytes(name).into(), record.starts_with(b"H ") && !record.starts_with(b"H 160000")))
            };
            git::records(&self.ask("ls-files -z -v --stage").unwrap_or_default())
                .map(OsStr::as_bytes)
                .filter_map(entry)
                .collect()
        })
    }

    fn listed(&self, command: &str) -> Option<HashSet<PathBuf>> {
        Some(git::records(&self.ask(command)?).map(PathBuf::from).collect())
    }

    fn ask(&self, command: &str) -> Option<Vec<u8>> {
        let words = command.split(' ').chain(["--"]).map(OsStr::new);
        let arguments = Vec::from_iter(words.chain(self.names.iter().map(|name| name.as_os_str())));
        let ask = || Git::for_project(&self.top).output(&self.top, &arguments).ok();
        self.top.join(".git").exists().then(ask).flatten()
    }
}
