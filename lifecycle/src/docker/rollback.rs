//! Puts a sandbox's generated files back as they were. Running containers read them, so their folders stay in place.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub(super) struct Rollback {
    folder: PathBuf,
    /// Hard links, which keep the old content because every file is written by renaming.
    copy: TempDir,
}

impl Rollback {
    pub(super) fn prepare(folder: PathBuf) -> io::Result<Self> {
        let copy = tempfile::Builder::new().prefix(".rollback-").tempdir_in(folder.parent().unwrap_or(&folder))?;
        for name in files(&folder)? {
            let link = copy.path().join(&name);
            link.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::hard_link(folder.join(name), link)?;
        }
        Ok(Self { folder, copy })
    }

    pub(super) fn restore(self) -> io::Result<()> {
        let earlier = files(self.copy.path())?;
        earlier.iter().try_for_each(|name| fs::rename(self.copy.path().join(name), self.folder.join(name)))?;
        let added = files(&self.folder)?.into_iter().filter(|name| !earlier.contains(name));
        added.map(|name| self.folder.join(name)).try_for_each(fs::remove_file)
    }
}

/// Relative to `top`.
fn files(top: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut pending, mut found) = (vec![PathBuf::new()], Vec::new());
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(top.join(&folder))? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { &mut pending } else { &mut found }.push(folder.join(entry.file_name()));
        }
    }
    Ok(found)
}
