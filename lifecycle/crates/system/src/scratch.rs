//! A folder for the files of one run, some of which are secret. It goes with the run, or after a kill with the next one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::disk;

pub struct Scratch {
    path: PathBuf,
    _in_use: File,
}

impl Scratch {
    /// `records` are the project's.
    pub fn create(records: &Path, name: &str) -> Result<Self> {
        let all = disk::private_directory(records.join("scratch"))?;
        let folder_lock = File::open(&all)?;
        folder_lock.lock()?;
        let is_abandoned = |folder: &PathBuf| File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok());
        let folders = fs::read_dir(&all)?.flatten().map(|entry| entry.path());
        folders.filter(is_abandoned).for_each(|folder| drop(fs::remove_dir_all(folder)));
        let path = disk::private_directory(all.join(name))?;
        let in_use = File::open(&path)?;
        in_use.lock()?;
        Ok(Self { path, _in_use: in_use })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
