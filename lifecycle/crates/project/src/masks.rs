//! Chooses the project's files to hide.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_policies::paths::PathPattern;
use palisade_policies::settings::Settings;
use palisade_policies::text;
use palisade_secrets::{is_secret_file_name, line_holds_secret};
use palisade_system::git::{self, Git};
use palisade_system::host::Host;
use palisade_system::raw_path::RawPath;
use palisade_system::{disk, display};
use serde::{Deserialize, Serialize};

use crate::mask_plan::LaterMasks;
use crate::tree::{DEPENDENCY_FOLDERS, Tree};
use crate::{Project, git_settings};

const RECORD: &str = "masked.json";
/// Each takes a descriptor, and the proxy needs those too.
const FOLLOWED_LIMIT: usize = 256;
const ASSIGNMENTS_LIMIT: u64 = 1024 * 1024;

pub struct Masks {
    pub files: BTreeSet<PathBuf>,
    /// Secret by name, but left visible: git would show their content anyway, and would commit a mask as a change.
    pub tracked: Vec<PathBuf>,
    /// Masked, although git tracks them already.
    known_to_git: Vec<PathBuf>,
    /// Those that a broker has masked.
    added: BTreeSet<PathBuf>,
}

impl Masks {
    /// `is_made` tells the files that a sandbox made, which are no secrets of the host's.
    pub fn choose(
        project: &Project,
        tree: &Tree,
        git: &Git,
        records: &Path,
        is_made: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        // For a link, the secret is in the file that it names.
        let roots = project.roots();
        let real = |path: &PathBuf| {
            let real = path.canonicalize().ok().filter(|real| roots.iter().any(|root| real.starts_with(root)))?;
            real.metadata().is_ok_and(|it| it.is_file() && it.len() > 0 || it.file_type().is_fifo()).then_some(real)
        };
        let is_gits = |path: &PathBuf| {
            path.strip_prefix(&project.root).map_or(true, |name| name.iter().any(|step| step == ".git"))
        };
        let mut files: BTreeSet<PathBuf> = tree.secrets.iter().filter_map(real).filter(|path| !is_gits(path)).collect();
        files.retain(|path| !is_made(path));
        let tracked = tracked_among(&files, &project.root, git);
        // A sandbox can add a mask to the index, move its folder or remove the link that led to it. None of that
        // may lift it for the next one.
        let added = added_by_brokers(records, &project.root);
        let earlier = &remembered(records)? | &added;
        let (known_to_git, tracked): (Vec<_>, Vec<_>) = tracked.into_iter().partition(|path| earlier.contains(path));
        files.retain(|path| !tracked.contains(path));
        files.extend(earlier.into_iter().filter(|path| real(path).as_ref() == Some(path)));
        // Git's settings are masked only while they hold a credential.
        files.retain(|path| !is_gits(path) || git_settings::has_credentials(path) != Some(false));
        let settings =
            tree.git_directories.iter().flat_map(|folder| git_settings::FILE_NAMES.map(|it| folder.join(it)));
        files.extend(settings.filter(|path| git_settings::may_have_credentials(path)));
        Ok(Self { files, tracked, known_to_git, added })
    }

    /// Keeps hold of the masked files' folders, so that a file whose folder is renamed is still masked in the next run.
    pub fn follow(&self, records: &Path) -> Result<MaskTracker> {
        // A broker lifts its own again, once git has the file's content.
        remember(records, self.files.difference(&self.added).cloned())?;
        let hold = |path: &PathBuf| Some((File::open(path.parent()?).ok()?, path.file_name()?.to_owned()));
        Ok(MaskTracker {
            files: self.files.difference(&self.added).take(FOLLOWED_LIMIT).filter_map(hold).collect(),
            records: records.into(),
        })
    }

    /// A line for each masked file that git has come to track. `here` is the operator's directory.
    pub fn newly_tracked_notices(&self, tracker: &MaskTracker, root: &Path, git: &Git, here: &Path) -> Vec<String> {
        let named = self.files.iter().cloned().chain(added_by_brokers(&tracker.records, root));
        let places = tracker.places().chain(named.filter(|path| path.exists())).collect();
        let tracked = tracked_among(&places, root, git).into_iter().filter(|path| !self.known_to_git.contains(path));
        tracked.map(|path| tracked_notice(&path, root, here)).collect()
    }
}

/// Tells which files of the project at `root` are secret.
pub fn secret_filter(settings: &Settings, host: &Host, root: &Path) -> impl Fn(&Path, bool) -> bool {
    let is_listed = listed_filter(&settings.guard.secret_paths, &host.home, root);
    move |path, is_own| is_own && (is_secret_name(path) || assigns_secret(path)) || is_listed(path, is_own)
}

/// Tells which files `patterns` cover. Among dependencies, a pattern counts only if it names their folder.
pub fn listed_filter(patterns: &[PathPattern], home: &Path, root: &Path) -> impl Fn(&Path, bool) -> bool {
    let names_dependency =
        |pattern: &PathPattern| DEPENDENCY_FOLDERS.iter().any(|it| String::from(pattern.clone()).contains(it));
    let patterns = Vec::from_iter(patterns.iter().map(|pattern| (pattern, names_dependency(pattern))));
    move |path, is_own| {
        patterns.iter().any(|(pattern, is_wide)| (is_own || *is_wide) && pattern.covers(path, home, root))
    }
}

/// Lines that name what is `masked`, and what stays visible because it is `tracked`. `here` is the operator's directory,
/// and `expose` are the words that show a file.
pub fn notices(masked: &[PathBuf], tracked: &[PathBuf], here: &Path, expose: &str) -> Vec<String> {
    let [masked, tracked] =
        [masked, tracked].map(|all| Vec::from_iter(all.iter().map(|it| display::shell_path(it, here))));
    let hidden = masked
        .first()
        .map(|first| format!("masked {} (to show one: {expose} {first})", display::short_list(&masked, 8)));
    let visible =
        tracked.first().map(|_| format!("not masked, because git tracks them: {}", display::short_list(&tracked, 3)));
    hidden.into_iter().chain(visible).collect()
}

pub fn is_secret_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_secret_file_name(&name.to_string_lossy()))
}

/// Files of these kinds are often harmless, so their content decides.
pub fn may_assign_secrets(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    [".envrc", ".envrc.local", ".flaskenv", ".tfvars", ".tfvars.json"].iter().any(|end| name.ends_with(end))
}

fn assigns_secret(path: &Path) -> bool {
    may_assign_secrets(path)
        && path.is_file()
        && text::read(path, ASSIGNMENTS_LIMIT).map_or(true, |text| text.lines().any(line_holds_secret))
}

/// A masked file, known by its inode. It is how a long-lived sandbox, which has no process to hold folders open,
/// finds one whose folder was renamed.
#[derive(Deserialize, Serialize)]
pub struct MaskedInode {
    #[serde(with = "palisade_system::raw_path")]
    path: PathBuf,
    inode: u64,
}

impl Masks {
    pub fn mark(&self) -> Vec<MaskedInode> {
        self.files.iter().filter_map(|path| Some(MaskedInode { path: path.clone(), inode: inode(path)? })).collect()
    }
}

impl MaskedInode {
    pub fn is_in_place(&self) -> bool {
        inode(&self.path) == Some(self.inode)
    }

    pub fn is_replaced(&self) -> bool {
        inode(&self.path).is_some_and(|inode| inode != self.inode)
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| std::os::unix::fs::MetadataExt::ino(&found))
}

/// Remembers where each of `marked` is now, and warns of any that git has come to track there.
pub fn track_moves(marked: &[MaskedInode], root: &Path, git: &Git, records: &Path, host: &Host) -> Result<()> {
    let lost: Vec<_> = marked.iter().filter(|it| !it.is_in_place()).collect();
    let mut places: BTreeSet<PathBuf> = marked.iter().map(|it| it.path.clone()).filter(|path| path.exists()).collect();
    let mut pending = Vec::from_iter((!lost.is_empty()).then(|| root.to_owned()));
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_it =
                |it: &&MaskedInode| it.path.ends_with(entry.file_name()) && inode(&entry.path()) == Some(it.inode);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            } else if lost.iter().any(is_it) {
                places.insert(entry.path());
            }
        }
    }
    let added = added_by_brokers(records, root).into_iter().filter(|path| path.exists());
    let tracked = tracked_among(&added.chain(places.iter().cloned()).collect(), root, git);
    host.operator.notify_each(tracked.iter().map(|path| tracked_notice(path, root, &host.directory)));
    remember(records, places.into_iter())
}

fn tracked_notice(path: &Path, root: &Path, here: &Path) -> String {
    let folder = path.parent().unwrap_or(root);
    format!(
        "git now tracks the masked {}, so your next commit could hold the secret; \
         to undo that: git -C {} rm --cached -f -- {}",
        display::shell_path(path, here),
        display::shell_path(folder, here),
        display::shell_path(path, folder)
    )
}

pub struct MaskTracker {
    /// Each as its folder and its name.
    files: Vec<(File, OsString)>,
    records: PathBuf,
}

impl MaskTracker {
    fn places(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().filter_map(|(folder, name)| {
            Some(fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?.join(name))
        })
    }

    pub fn record_new_places(&self) -> Result<()> {
        remember(&self.records, self.places())
    }
}

/// If their list cannot be read, the broker refuses to start.
fn added_by_brokers(records: &Path, root: &Path) -> BTreeSet<PathBuf> {
    let names = LaterMasks::in_folder(&records.join("held")).read().unwrap_or_default();
    names.into_iter().map(|name| root.join(name.0)).collect()
}

fn remembered(records: &Path) -> Result<BTreeSet<PathBuf>> {
    let stored: Vec<RawPath> = disk::read_json(&records.join(RECORD))?.unwrap_or_default();
    let project = palisade_policies::settings::ProjectRecord::read(records).unwrap_or_default();
    Ok(stored.into_iter().flat_map(|path| project.present_paths(path.0)).collect())
}

fn remember(records: &Path, more: impl Iterator<Item = PathBuf>) -> Result<()> {
    let _lock = disk::lock(&records.join("masked.lock"))?;
    let before = remembered(records)?;
    let now: BTreeSet<PathBuf> =
        before.iter().cloned().chain(more).filter(|path| path.try_exists().unwrap_or(true)).collect();
    if now == before {
        return Ok(());
    }
    disk::write_json(&records.join(RECORD), &now.into_iter().map(RawPath).collect::<Vec<_>>())
}

/// If git cannot say, a file counts as untracked.
fn tracked_among(files: &BTreeSet<PathBuf>, root: &Path, git: &Git) -> Vec<PathBuf> {
    let mut by_repository: BTreeMap<&Path, Vec<&OsStr>> = BTreeMap::new();
    for file in files {
        let mut folders = file.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
        if let Some(top) = folders.find(|folder| folder.join(".git").exists()) {
            by_repository.entry(top).or_default().extend(file.strip_prefix(top).map(Path::as_os_str));
        }
    }
    let mut tracked = Vec::new();
    for (top, names) in by_repository {
        for batch in names.chunks(500) {
            let arguments = [&["ls-files", "-z", "--"].map(OsStr::new), batch].concat();
            let listed = git.output(top, &arguments).unwrap_or_default();
            tracked.extend(git::records(&listed).map(|name| top.join(name)));
        }
    }
    tracked
}
