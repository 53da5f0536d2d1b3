//! Scans the commit that a call is going to make, from the repository as it is and what the call does to it first.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palisade_effects::disk::{Disk, Planned};
use palisade_effects::effect::{Commit, Extent, IndexChange, Staging, Target};
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_policies::paths::is_build_output_name;
use palisade_policies::text::printable;
use palisade_secrets::{Blob, Scanner, files_under, git, is_secret_file_name};
use palisade_shell::limits::{Budget, cost};
use palisade_shell::pattern::{Pattern, has_wildcard};

/// In one commit.
const FILES: usize = 50_000;

/// A file that differs from `HEAD`, or that the call writes.
#[derive(Default)]
struct File<'a> {
    /// The id of its staged version.
    staged: Option<String>,
    is_tracked: bool,
    /// Tracked, but not in `HEAD`.
    is_new: bool,
    /// The work tree has something that the index has not.
    is_changed: bool,
    written: Option<&'a Value>,
    /// Where it comes from, if the call copies a folder.
    copied: Option<PathBuf>,
}

enum Version {
    Index,
    WorkTree,
    /// The same, unless git ignores the file.
    Unignored,
}

/// Where each credential is, and of what kind.
pub(super) fn scan(project: &Scanner, top: &Path, commit: &Commit, disk: &Disk) -> io::Result<Vec<String>> {
    let steps: Vec<Step> = commit.staging.iter().map(|staging| Step::new(staging, top, disk.budget)).collect();
    let candidates = candidates(top, &steps, disk)?;
    let (mut blobs, mut files, mut leaks): (Vec<Blob>, _, _) = (Vec::new(), BTreeSet::new(), Vec::new());
    let written = candidates.iter().filter(|(_, file)| file.written.is_some() || file.copied.is_some());
    let scanner = project.around(top, written.map(|(path, _)| path.as_path()));
    let mut taken = Vec::new();
    for (path, file) in &candidates {
        let name = path.strip_prefix(top).unwrap_or(path);
        let Some(version) = version(name, file, &steps) else { continue };
        let is_index = matches!(version, Version::Index) || (!file.is_changed && file.written.is_none());
        blobs.extend(file.staged.clone().filter(|_| is_index).map(|id| (id, name.into())));
        if matches!(version, Version::Index) {
            continue;
        }
        taken.push(path);
        files.extend(file.is_changed.then(|| path.clone()));
        let copies = file.written.iter().flat_map(|content| copies(content)).chain(file.copied.clone());
        let mut found = scanner.scan_files(top, &Vec::from_iter(copies), true)?;
        if let Some(content) = file.written {
            found.extend(scanner.leaks_in(top, path, content.text.replace(UNKNOWN_MARK, " ").as_bytes(), true));
        }
        // Git can list only the files that are there already, so it is asked about the others one by one.
        let is_ignored = || {
            matches!(version, Version::Unignored)
                && disk.budget.spend(cost::PROCESS / 10)
                && git::output(top, &["check-ignore".as_ref(), "--quiet".as_ref(), "--".as_ref(), path.as_os_str()])
                    .is_ok()
        };
        if !found.is_empty() && !is_ignored() {
            leaks.extend(found.iter().map(ToString::to_string));
        }
    }
    if taken.len() > FILES {
        return Err(io::Error::other(format!("it has more than {FILES} files")));
    }
    let mut found = project.scan_blobs(top, &blobs, true)?;
    found.extend(project.scan_files(top, &Vec::from_iter(files), true)?);
    found.extend(scanner.scan_files(top, &Vec::from_iter(copies(&commit.message)), false)?);
    leaks.extend(found.iter().map(ToString::to_string));
    leaks.extend(scanner.first_in(&commit.message.text).map(|what| format!("the message: {what}")));
    for (path, code) in disk.edits.iter().take_while(|(_, code)| disk.budget.spend(1 + code.len() / 4)) {
        // An edit whose files are not known may reach any that goes in.
        let is_taken = || match candidates.contains_key(path) {
            true => taken.binary_search(&path).is_ok(),
            false => steps.iter().any(Step::adds) && (path.starts_with(top) || top.starts_with(path)),
        };
        if let Some(what) = scanner.first_in(code).filter(|_| is_taken()) {
            let name = path.strip_prefix(top).unwrap_or(path).to_string_lossy();
            leaks.push(format!("the edit to ./{}: {what}", printable(&name)));
        }
    }
    Ok(leaks)
}

fn copies(content: &Value) -> impl Iterator<Item = PathBuf> {
    content.origin.copies.iter().flat_map(|files| files.iter()).map(|file| file.to_path_buf())
}

fn candidates<'d>(top: &Path, steps: &[Step], disk: &'d Disk) -> io::Result<BTreeMap<PathBuf, File<'d>>> {
    let mut files: BTreeMap<PathBuf, File> = BTreeMap::new();
    let does = |change| steps.iter().any(|step| step.change == change);
    let adds = steps.iter().any(Step::adds);
    for (path, planned) in disk.planned.iter().filter(|(path, _)| adds && path.starts_with(top)) {
        if let Planned::File(content) = planned {
            files.entry(path.clone()).or_default().written = Some(content);
        }
    }
    for (from, to) in disk.copied_trees.iter().filter(|(_, to)| adds && to.starts_with(top)) {
        let sources = files_under(from, is_build_output_name).unwrap_or_default();
        for source in sources.into_iter().take_while(|_| disk.budget.spend(cost::SYSTEM_CALL)) {
            let path = to.join(source.strip_prefix(from).unwrap_or(&source));
            files.entry(path).or_default().copied = Some(source);
        }
    }
    let named = |step: &Step| step.paths.iter().map(|path| top.join(&path.known)).collect::<Vec<_>>();
    if !top.join(".git").exists() {
        // The call makes the repository. Files with a secret's name have a rule of their own.
        let roots = BTreeSet::from_iter(steps.iter().flat_map(named));
        let found = roots.iter().flat_map(|path| files_under(path, is_build_output_name).unwrap_or_default());
        for path in found.filter(|file| !file.file_name().and_then(OsStr::to_str).is_some_and(is_secret_file_name)) {
            files.entry(path).or_default().is_changed = true;
        }
        return Ok(files);
    }
    let listed = |words: &str, paths: &[PathBuf]| -> io::Result<Vec<PathBuf>> {
        let arguments = words.split(' ').map(OsStr::new).chain(paths.iter().map(|path| path.as_os_str()));
        Ok(git::records(&git::output(top, &Vec::from_iter(arguments))?)
            .map(|name| top.join(OsStr::from_bytes(name)))
            .collect())
    };
    if !files.is_empty() {
        for path in listed("ls-files -z", &[])? {
            files.entry(path).and_modify(|file| file.is_tracked = true);
        }
    }
    for (id, name) in git::staged(top)? {
        let file = files.entry(top.join(name)).or_default();
        (file.staged, file.is_tracked) = (Some(id), true);
    }
    if adds {
        for path in listed("diff-files -z --name-only --ignore-submodules", &[])? {
            let file = files.entry(path).or_default();
            (file.is_changed, file.is_tracked) = (true, true);
        }
    }
    if does(IndexChange::Reset) {
        for path in listed("diff --cached -z --name-only --no-renames --no-relative --diff-filter=A", &[])? {
            files.entry(path).and_modify(|file| file.is_new = true);
        }
    }
    if does(IndexChange::Add) {
        for path in listed("ls-files -z --others --exclude-standard", &[])? {
            files.entry(path).or_default().is_changed = true;
        }
    }
    let forced = Vec::from_iter(steps.iter().filter(|step| step.change == IndexChange::ForceAdd).flat_map(named));
    if !forced.is_empty() {
        for path in listed("--literal-pathspecs ls-files -z --others --", &forced)? {
            files.entry(path).or_default().is_changed = true;
        }
    }
    Ok(files)
}

/// Which version of the file the commit takes, if any.
fn version(name: &Path, file: &File, steps: &[Step]) -> Option<Version> {
    let (mut version, mut is_tracked) = (file.staged.as_ref().map(|_| Version::Index), file.is_tracked);
    for step in steps {
        match (step.change, step.covers(name)) {
            (IndexChange::Only, false) => version = None,
            (_, false) => {}
            (IndexChange::Add, _) if !is_tracked => (version, is_tracked) = (Some(Version::Unignored), true),
            (IndexChange::ForceAdd, _) => (version, is_tracked) = (Some(Version::WorkTree), true),
            (IndexChange::Reset, _) => (version, is_tracked) = (None, file.is_tracked && !file.is_new),
            (IndexChange::Untrack, _) => (version, is_tracked) = (None, false),
            _ if is_tracked && !matches!(version, Some(Version::Unignored)) => version = Some(Version::WorkTree),
            _ => {}
        }
    }
    version
}

/// A change to the index, with its paths taken from the top of the work tree.
struct Step<'b> {
    change: IndexChange,
    paths: Vec<Pathspec>,
    excluded: Vec<Pathspec>,
    budget: &'b Budget,
}

struct Pathspec {
    /// The part before any wildcard or unknown part.
    known: PathBuf,
    literal: PathBuf,
    pattern: Option<Pattern>,
}

impl<'b> Step<'b> {
    /// A path that cannot be resolved may add any file to the index, and removes none.
    fn new(staging: &Staging, top: &Path, budget: &'b Budget) -> Self {
        let mut step = Self { change: staging.change, paths: Vec::new(), excluded: Vec::new(), budget };
        let read = |targets: &[Target], keeps_unknown: bool| {
            let kept = targets.iter().filter(|target| keeps_unknown || target.extent == Extent::Exact);
            kept.filter_map(|target| Pathspec::new(target, top, budget)).collect()
        };
        (step.paths, step.excluded) = (read(&staging.paths, step.adds()), read(&staging.excluded, !step.adds()));
        step
    }

    fn adds(&self) -> bool {
        !matches!(self.change, IndexChange::Reset | IndexChange::Untrack)
    }

    fn covers(&self, name: &Path) -> bool {
        let matches = |pathspec: &Pathspec| {
            name.starts_with(&pathspec.literal)
                || pathspec
                    .pattern
                    .as_ref()
                    .is_some_and(|pattern| pattern.matches(&name.to_string_lossy(), self.budget))
        };
        self.paths.iter().any(matches) && !self.excluded.iter().any(matches)
    }
}

impl Pathspec {
    /// `None` for a path in another work tree.
    fn new(target: &Target, top: &Path, budget: &Budget) -> Option<Self> {
        let is_anywhere =
            !target.has_known_location() || (target.extent != Extent::Exact && top.starts_with(&target.path));
        let literal = if is_anywhere { Path::new("") } else { target.path.strip_prefix(top).ok()? };
        let text = literal.to_string_lossy();
        Some(Self {
            known: literal.iter().take_while(|name| !has_wildcard(&name.to_string_lossy())).collect(),
            pattern: has_wildcard(&text).then(|| Pattern::new(&text, budget)),
            literal: literal.into(),
        })
    }
}
