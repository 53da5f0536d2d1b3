//! Chooses which of the checkout's ignored files a task gets a copy of.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use palisade_system::beneath::Beneath;
use palisade_system::raw_path::RawPath;
use palisade_system::{disk, display, git, word_list};

use crate::copy::Copier;
use crate::stand_ins::Secrets;
use crate::{Task, Tasks};

/// A larger one that lies by itself is data or output, and no setting.
const LARGEST_FILE: u64 = 64 << 20;
const CACHES: [&str; 4] = ["__pycache__", ".cache", ".vite", ".vite-temp"];

/// What the checkout has, and its last commit does not.
pub(crate) struct Ignored {
    /// Each file or folder that git ignores as a whole, or should. Folders come before what is in them.
    names: Vec<PathBuf>,
    /// Those that it should.
    unignored: Vec<PathBuf>,
    /// Whether there is anything else.
    pub(crate) has_changes: bool,
}

/// Whether a package manager filled `folder`, and can fill it again.
pub(crate) fn is_installed(folder: &Path) -> bool {
    folder.ends_with("node_modules") || is_virtual_environment(folder)
}

fn is_virtual_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file()
}

/// Whether no file in the installed `folder` has changed since `copied`, but for what a program caches there.
pub(crate) fn is_untouched(folder: &Path, copied: Timestamp) -> bool {
    let is_cache = |name: &Path| name.iter().any(|step| CACHES.iter().any(|cache| step == *cache));
    let is_older = |name: &PathBuf| {
        let changed = |it: Metadata| Timestamp::new(it.ctime(), it.ctime_nsec().try_into().ok()?).ok();
        folder.join(name).symlink_metadata().ok().and_then(changed).is_some_and(|changed| changed <= copied)
    };
    disk::list_files(folder).is_ok_and(|names| names.iter().all(|name| is_cache(name) || is_older(name)))
}

fn is_carried(folder: &Path) -> bool {
    is_installed(folder)
        || folder.extension().is_some_and(|end| end == "egg-info")
        || [".husky/_", "vendor/bundle"].iter().any(|end| folder.ends_with(end))
        || folder.parent().is_some_and(|parent| parent.ends_with(".yarn"))
        || word_list::words(include_str!("../data/carried.txt")).any(|name| folder.ends_with(name))
}

impl Ignored {
    pub(crate) fn find(tasks: &Tasks) -> Result<Self> {
        let status = ["status", "--porcelain", "-z", "--no-renames", "--ignore-submodules"];
        let listed =
            tasks.repository().output(&[&status[..], &["--untracked-files=normal", "--ignored=matching"]].concat())?;
        let mut found = Self { names: Vec::new(), unignored: Vec::new(), has_changes: false };
        for (state, name) in git::records(&listed).filter_map(|record| record.as_bytes().split_at_checked(3)) {
            let name = PathBuf::from_iter(Path::new(OsStr::from_bytes(name)));
            match state {
                b"!! " => found.names.push(name),
                b"?? " if is_installed(&tasks.checkout.join(&name)) => found.unignored.push(name),
                _ => found.has_changes = true,
            }
        }
        // A virtual environment has git ignore each of its entries, and not itself.
        let is_environment = |folder: &&Path| *folder != "" && is_virtual_environment(&tasks.checkout.join(folder));
        let around = |name: &PathBuf| name.parent().filter(is_environment).map(Into::into);
        found.names = found.names.iter().map(|name| around(name).unwrap_or(name.clone())).collect();
        found.names.extend(found.unignored.clone());
        found.names.sort();
        Ok(found)
    }

    pub(crate) fn installed_only(mut self, tasks: &Tasks) -> Self {
        self.names.retain(|name| is_installed(&tasks.checkout.join(name)));
        self
    }

    /// What the task has already stays.
    pub(crate) fn carry_into(&self, task: &mut Task, secrets: &Secrets) -> Result<()> {
        let (checkout, operator) = (&task.tasks.checkout, task.tasks.operator);
        let mut copier = Copier::new(checkout, &task.root, &secrets.names)?;
        let (mut carried, mut left) = (Vec::<PathBuf>::new(), Vec::<PathBuf>::new());
        // What is left of a package that this commit does not have is no use to it.
        let has_place = |name: &&PathBuf| {
            let is_settings = |folder: &Path| !is_installed(&checkout.join(name)) && is_carried(&checkout.join(folder));
            name.parent().is_some_and(|folder| task.root.join(folder).is_dir() || is_settings(folder))
        };
        for name in self.names.iter().filter(has_place) {
            let Ok(found) = checkout.join(name).symlink_metadata() else { continue };
            let is_there = task.root.join(name).symlink_metadata().is_ok();
            if is_there || secrets.names.contains(name) || carried.last().is_some_and(|it| name.starts_with(it)) {
                continue;
            } else if if found.is_dir() { is_carried(&checkout.join(name)) } else { found.len() <= LARGEST_FILE } {
                copier.copy(name).with_context(|| format!("cannot copy {}", display::path(name)))?;
                if found.is_dir() && self.unignored.contains(name) {
                    // Or the agent's `git add -A` would commit it.
                    Beneath::open(&task.root)?.write(&name.join(".gitignore"), &b"*\n"[..], 0o644)?;
                }
                carried.push(name.clone());
            } else if !name.ends_with("__pycache__") {
                left.push(name.clone());
            }
        }
        left.append(&mut copier.unreadable);
        operator.notify_each(left.first().map(|_| {
            format!("the task lacks these git-ignored files, which are not copied into it: {}", display::paths(&left))
        }));
        task.record.carried.retain(|(name, _)| !carried.contains(&name.0));
        task.record.carried.extend(carried.into_iter().map(|name| (RawPath(name), Timestamp::now())));
        Ok(())
    }
}
