//! A folder such as `~/.local`, and the receipts for what was installed there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_process::interrupt;
use palisade_system::disk;
use palisade_system::operator::Operator;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::CatalogKind;
use super::id::Id;
use super::owned_path::{METADATA_FOLDER, OwnedPath};

pub struct Prefix(PathBuf);

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    /// Absent until the install is complete.
    pub(super) installed_at: Option<jiff::Timestamp>,
    pub(super) recipe: String,
    /// Each with its [`fingerprint`]. Until the install is complete, a line for the old one and one for the new.
    pub(super) paths: BTreeMap<OwnedPath, Option<String>>,
}

impl Prefix {
    /// `path` is absolute, and need not exist.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub fn programs(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// It is on the prefix's file system, so a rename puts things in place. Only the holder of the lock may use it.
    pub(super) fn staging_folder(&self) -> PathBuf {
        self.0.join(METADATA_FOLDER).join("staging")
    }

    /// Also clears away what a killed install had staged.
    pub(super) fn lock(&self, operator: Operator) -> Result<File> {
        disk::shared_directory(&self.0.join(METADATA_FOLDER))?;
        let file = disk::lock_file(&self.0.join(METADATA_FOLDER).join("lock"))?;
        if file.try_lock().is_err() {
            operator.notify("waiting for another install");
            while let Err(error) = file.try_lock() {
                ensure!(matches!(error, fs::TryLockError::WouldBlock), "cannot lock {}: {error}", self.0.display());
                interrupt::sleep(std::time::Duration::from_millis(100))?;
            }
        }
        remove(&self.staging_folder())?;
        Ok(file)
    }

    pub(super) fn receipt_file(&self, catalog_kind: CatalogKind, id: &Id) -> PathBuf {
        self.0.join(METADATA_FOLDER).join(format!("{catalog_kind}-{id}.json"))
    }

    pub(super) fn receipt(&self, catalog_kind: CatalogKind, id: &Id) -> Result<Option<Receipt>> {
        disk::read_json(&self.receipt_file(catalog_kind, id))
    }

    pub(super) fn record(&self, catalog_kind: CatalogKind, id: &Id, receipt: &Receipt) -> Result<()> {
        disk::write(&self.receipt_file(catalog_kind, id), &serde_json::to_vec_pretty(receipt)?, 0o644)
    }

    /// A file that someone has put in place of ours is not ours to remove.
    pub(super) fn require_unchanged(&self, receipt: &Receipt) -> Result<()> {
        for (owned, recorded) in receipt.paths.iter().filter(|(_, recorded)| recorded.is_some()) {
            let path = owned.under(&self.0);
            let present = fingerprint(&path)?;
            ensure!(
                present.is_none_or(|present| recorded.iter().flat_map(|all| all.lines()).any(|one| one == present)),
                "{} has changed since it was installed, so nothing was done; to continue and lose the changes, add \
                 --force",
                path.display()
            );
        }
        Ok(())
    }

    /// A new install replaces each folder whole, and an uninstall removes it, with whatever has been put there since.
    pub(super) fn require_nothing_added(&self, receipt: &Receipt) -> Result<()> {
        let Some(installed_at) = receipt.installed_at else { return Ok(()) };
        let paths = receipt.paths.keys().map(|owned| owned.under(&self.0));
        for folder in paths.filter(|path| path.is_dir() && !path.is_symlink()) {
            let added = added_since(&folder, installed_at)
                .with_context(|| format!("cannot list the files in {}", folder.display()))?;
            if let Some(path) = added {
                bail!(
                    "{} is newer than the install, so nothing was done; move it away, or add --force to continue and \
                     lose it",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// What stands where programs and libraries go.
    pub(super) fn contents(&self) -> BTreeSet<PathBuf> {
        let listings = ["bin", "lib"].into_iter().flat_map(|folder| fs::read_dir(self.0.join(folder)));
        listings.flatten().flatten().map(|entry| entry.path()).collect()
    }
}

/// Something below `top` that was written or moved there after `time`. It follows no link.
fn added_since(top: &Path, time: jiff::Timestamp) -> io::Result<Option<PathBuf>> {
    let time = (time.as_second(), i64::from(time.subsec_nanosecond()));
    let is_written = |metadata: &fs::Metadata| (metadata.mtime(), metadata.mtime_nsec()) > time;
    let walk = WalkDir::new(top).min_depth(1).into_iter();
    for entry in walk.filter_entry(|entry| entry.file_name() != "__pycache__") {
        let entry = entry?;
        let (metadata, folder) = (entry.metadata()?, entry.path().parent().unwrap_or(top));
        // What is moved keeps the time of its last write, and an archive's may lie in the future.
        let is_touched = (metadata.ctime(), metadata.ctime_nsec()) > time;
        if is_touched
            && if is_written(&metadata) { !metadata.is_dir() } else { is_written(&folder.symlink_metadata()?) }
        {
            return Ok(Some(entry.into_path()));
        }
    }
    Ok(None)
}

/// A link's target or a file's SHA-256. A folder counts as one thing, since programs write in their own.
pub(super) fn fingerprint(path: &Path) -> Result<Option<String>> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(None) };
    let describe = || -> io::Result<String> {
        if metadata.is_symlink() {
            return Ok(format!("link:{}", path.read_link()?.display()));
        } else if !metadata.is_file() {
            return Ok(if metadata.is_dir() { "folder" } else { "special" }.into());
        }
        let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 64 * 1024]);
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        Ok(format!("sha256:{}", hex::encode(hash.finalize())))
    };
    describe().map(Some).with_context(|| format!("cannot read {}", path.display()))
}

/// Removes a file, a link or a folder, if there is one. It follows no link.
pub(super) fn remove(path: &Path) -> Result<()> {
    let removed = fs_err::symlink_metadata(path)
        .and_then(|metadata| if metadata.is_dir() { fs_err::remove_dir_all(path) } else { fs_err::remove_file(path) });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => Ok(removed?),
    }
}

/// Does nothing if there is nothing at `from`.
pub(super) fn move_if_present(from: &Path, to: &Path) -> Result<()> {
    if from.symlink_metadata().is_err() {
        return Ok(());
    }
    to.parent().map_or(Ok(()), disk::shared_directory)?;
    Ok(fs_err::rename(from, to)?)
}
