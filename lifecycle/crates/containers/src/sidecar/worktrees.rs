//! Locks the worktrees that a long-lived sandbox makes outside the checkout.
//!
//! Neither the host nor another sandbox finds their folders, so their git would prune the index and HEAD.
#![cfg_attr(not(target_os = "linux"), expect(unused_imports, reason = "only a broker locks them"))]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use palisade_broker::BrokerConfig;
use palisade_journal::held::{Body, settle};
use palisade_journal::roots::Roots;
use palisade_journal::store::{Objects, Run};
use palisade_system::beneath::Beneath;

const RECORDS: &str = ".git/worktrees";
const LOCK: &str = "locked";

fn reason(sandbox: &str) -> String {
    format!("its files are in the sandbox {sandbox}\n")
}

/// As names in the project.
fn records(roots: &Roots) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(roots.git_directory().join("worktrees")).into_iter().flatten().flatten();
    entries.map(|entry| Path::new(RECORDS).join(entry.file_name()))
}

/// The sandbox can write these files, so no link is followed.
fn read(roots: &Roots, name: &Path) -> Option<String> {
    let (root, rest) = roots.split(name)?;
    String::from_utf8(Beneath::open(root).ok()?.read(rest, 4096).ok()?).ok()
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(super) struct WorktreeLocks {
    roots: Roots,
    objects: Objects,
    /// The sandbox's root.
    root: File,
    sandbox: String,
    /// The `.git` files of those that we have locked. One that is unlocked on purpose stays so.
    done: BTreeSet<(u64, i64, i64)>,
}

#[cfg(target_os = "linux")]
impl WorktreeLocks {
    pub(super) fn new(config: &BrokerConfig, root: File, sandbox: String) -> Result<Self> {
        let objects = Objects::open(&config.objects.0)?;
        Ok(Self { roots: config.roots.clone(), objects, root, sandbox, done: BTreeSet::new() })
    }

    pub(super) fn lock_new(&mut self, run: &Run) -> Result<()> {
        for record in records(&self.roots) {
            let Some(pointer) = self.pointer_outside(&record) else { continue };
            let (lock, body) = (record.join(LOCK), Body::File { bytes: reason(&self.sandbox).into(), mode: 0o644 });
            // Git has a lock of its own there while it makes the worktree.
            let present = read(&self.roots, &lock);
            if present.as_ref().is_none_or(|text| text.as_bytes() == body.bytes())
                && self.done.insert((pointer.ino(), pointer.mtime(), pointer.mtime_nsec()))
                && present.is_none()
            {
                settle::install(&lock, Some(&body), &self.roots, &self.objects, &run.writer()?)?;
            }
        }
        Ok(())
    }

    /// The worktree's `.git` file, if the sandbox has it outside the checkout.
    fn pointer_outside(&self, record: &Path) -> Option<fs::Metadata> {
        use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
        let path = self.roots.path_of(record)?.join(read(&self.roots, &record.join("gitdir"))?.trim_end());
        let path = palisade_policies::paths::absolute_from(&path, Path::new("/"));
        let limits = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let found = openat2(&self.root, &path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), limits).ok()?;
        // The stand-in for the checkout's own pointer is empty.
        File::from(found).metadata().ok().filter(|it| it.len() > 0 && self.roots.name_of(&path).is_none())
    }
}

/// Once the sandbox's home is gone, so that git can prune what was there and free its branches.
pub(crate) fn unlock_worktrees(roots: &Roots, sandbox: &str) -> Result<()> {
    for lock in records(roots).map(|record| record.join(LOCK)) {
        if let Some((root, rest)) = roots.split(&lock).filter(|_| read(roots, &lock) == Some(reason(sandbox))) {
            Beneath::open(root)?.remove_file(rest)?;
        }
    }
    Ok(())
}
