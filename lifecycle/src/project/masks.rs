//! Chooses the project's files to hide behind empty ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Project;
use super::tree::Tree;
use crate::git::{self, Git};
use crate::raw_path::RawPath;
use crate::state;

const RECORD: &str = "masked.json";
/// Each takes a descriptor, and the proxy needs those too.
const FOLLOWED_LIMIT: usize = 256;

pub(crate) struct Masks {
    pub(crate) files: BTreeSet<PathBuf>,
    /// Secret by name, but left visible: git would show their content anyway, and would commit a mask as a change.
    pub(crate) tracked: Vec<PathBuf>,
}

impl Masks {
    pub(crate) fn choose(project: &Project, tree: &Tree, git: &Git, records: &Path) -> Result<Self> {
        // For a link, the secret is in the file that it names.
        let real = |path: &PathBuf| {
            let real = path.canonicalize().ok().filter(|real| real.starts_with(&project.root))?;
            real.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0).then_some(real)
        };
        let is_gits =
            |path: &PathBuf| path.strip_prefix(&project.root).is_ok_and(|name| name.iter().any(|step| step == ".git"));
        let mut files: BTreeSet<PathBuf> = tree.secrets.iter().filter_map(real).filter(|path| !is_gits(path)).collect();
        let mut tracked = tracked_among(&files, &project.root, git);
        // A sandbox can add a mask to the index, move its folder or remove the link that led to it. None of that
        // may lift it for the next one.
        let earlier = remembered(records)?;
        tracked.retain(|path| !earlier.contains(path));
        files.retain(|path| !tracked.contains(path));
        files.extend(earlier.into_iter().filter(|path| real(path).as_ref() == Some(path)));
        Ok(Self { files, tracked })
    }

    /// Keeps hold of the masked files, so that one whose folder is renamed is still masked in the next run.
    pub(crate) fn follow(&self, records: &Path) -> Result<Followed> {
        remember(records, self.files.iter().cloned())?;
        let files = self.files.iter().take(FOLLOWED_LIMIT).filter_map(|path| File::open(path).ok()).collect();
        Ok(Followed { files, records: records.into() })
    }
}

pub(crate) fn is_secret_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| palisade_policies::secrets::is_secret_file_name(&name.to_string_lossy()))
}

pub(crate) struct Followed {
    files: Vec<File>,
    records: PathBuf,
}

impl Followed {
    pub(crate) fn record_new_places(self) -> Result<()> {
        let place = |file: &File| fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
        remember(&self.records, self.files.iter().filter_map(place))
    }
}

fn remembered(records: &Path) -> Result<BTreeSet<PathBuf>> {
    let stored: Vec<RawPath> = state::read_json(&records.join(RECORD))?.unwrap_or_default();
    Ok(stored.into_iter().map(|path| path.0).collect())
}

fn remember(records: &Path, more: impl Iterator<Item = PathBuf>) -> Result<()> {
    let _lock = state::lock(&records.join("masked.lock"))?;
    let before = remembered(records)?;
    let now: BTreeSet<PathBuf> =
        before.iter().cloned().chain(more).filter(|path| path.try_exists().unwrap_or(true)).collect();
    if now == before {
        return Ok(());
    }
    state::write_json(&records.join(RECORD), &now.into_iter().map(RawPath).collect::<Vec<_>>())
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
