//! Lists checkpoints and lets them expire. A sandbox may have written anything in their folders.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, open};
use nix::sys::stat::{Mode, SFlag, fstatat};
use palisade_system::beneath::Beneath;
use palisade_system::file_type::file_type;
use tar::Archive;

use super::description::{DESCRIPTION, Description};
use crate::records::GuardRecords;

pub(super) const FOLDER: &str = "checkpoints";
pub(super) const EXTENSION: &str = "tar";

const DAY: u64 = 24 * 3600;
const MAX_AGE: Duration = Duration::from_secs(7 * DAY);
const MAX_BYTES: u64 = 2 << 30;
/// The most that the hook writes, with its headers.
const LARGEST: u64 = 1 << 30;

pub struct Checkpoint {
    pub id: String,
    /// The file's change time, which cannot be forged.
    pub time: Timestamp,
    pub bytes: u64,
    pub is_undone: bool,
    records: PathBuf,
    name: PathBuf,
}

/// Every file there, whole or not, the newest first.
fn files(records: &[GuardRecords]) -> Vec<Checkpoint> {
    let in_folder = |records: &Path| -> io::Result<Vec<Checkpoint>> {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let folder = open(&records.join(FOLDER), flags, Mode::empty())?;
        let describe = |name: &str| {
            let status = fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
            let (id, rest) = name.split_once('.')?;
            (file_type(&status) == SFlag::S_IFREG).then_some(Checkpoint {
                id: id.to_owned(),
                time: Timestamp::new(status.st_ctime, status.st_ctime_nsec.try_into().ok()?).ok()?,
                bytes: status.st_size.try_into().ok()?,
                is_undone: rest == EXTENSION
                    && fstatat(&folder, format!("{id}.undone").as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok(),
                records: records.to_owned(),
                name: Path::new(FOLDER).join(name),
            })
        };
        let listing = Dir::openat(&folder, ".", flags, Mode::empty())?;
        Ok(listing.into_iter().flatten().filter_map(|entry| describe(entry.file_name().to_str().ok()?)).collect())
    };
    let mut all: Vec<Checkpoint> =
        records.iter().flat_map(|records| in_folder(&records.folder).unwrap_or_default()).collect();
    all.sort_by_key(|file| Reverse((file.time, file.id.clone())));
    all
}

/// The newest first.
pub fn list(records: &[GuardRecords]) -> Vec<Checkpoint> {
    let is_whole = |file: &Checkpoint| {
        file.name.extension().is_some_and(|end| end == EXTENSION)
            && !file.id.is_empty()
            && file.id.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    files(records).into_iter().filter(is_whole).collect()
}

/// Each folder has its own allowance, so that a sandbox cannot push out anyone's checkpoints but its own.
pub fn expire(records: &[GuardRecords]) {
    records.chunks(1).for_each(|folder| expire_at(folder, Timestamp::now(), MAX_BYTES));
}

fn expire_at(records: &[GuardRecords], now: Timestamp, max_bytes: u64) {
    let remove =
        |file: &Checkpoint| drop(Beneath::open(&file.records).and_then(|folder| folder.remove_file(&file.name)));
    let (old, mut kept): (Vec<_>, Vec<_>) =
        files(records).into_iter().partition(|file| now.duration_since(file.time).unsigned_abs() > MAX_AGE);
    old.iter().for_each(remove);
    // The largest go first, and never the newest: a few big copies must not push out many small ones.
    let mut total: u64 = kept.iter().map(|file| file.bytes).fold(0, u64::saturating_add);
    let Some((_, earlier)) = kept.split_first_mut() else { return };
    earlier.sort_by_key(|file| file.bytes);
    for file in earlier.iter().rev() {
        if total > max_bytes {
            remove(file);
            total = total.saturating_sub(file.bytes);
        }
    }
}

impl Checkpoint {
    pub(super) fn open(&self) -> Result<Archive<BufReader<File>>> {
        ensure!(self.bytes <= LARGEST, "it is larger than any checkpoint");
        Ok(Archive::new(BufReader::with_capacity(1 << 18, Beneath::open(&self.records)?.open_file(&self.name)?)))
    }

    pub fn description(&self) -> Result<Description> {
        let mut archive = self.open()?;
        let first = archive.entries()?.next().context("it is empty")??;
        ensure!(first.path()? == Path::new(DESCRIPTION), "it has no description");
        let description: Description = serde_json::from_reader(first.take(1 << 20))?;
        ensure!(description.version == 1, "it is from a newer palisade");
        Ok(description)
    }

    /// So that the next `undo` goes on to the one before.
    pub fn mark_undone(&self) -> io::Result<()> {
        Beneath::open(&self.records)?.write(&self.name.with_extension("undone"), io::empty(), 0o600)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_largest_then_the_oldest_go_by_size_and_all_by_age() {
        let scratch = tempfile::tempdir().unwrap();
        let records = [GuardRecords::of(scratch.path(), "host")];
        fs::create_dir_all(records[0].folder.join(FOLDER)).unwrap();
        for (name, size) in [("a.tar", 1), ("b.tar", 10), ("c.tar", 10), ("d.tar", 11)] {
            fs::write(records[0].folder.join(FOLDER).join(name), vec![0; size]).unwrap();
        }
        let left = || list(&records).into_iter().map(|checkpoint| checkpoint.id).collect::<Vec<_>>();
        expire_at(&records, Timestamp::now() + (MAX_AGE - Duration::from_secs(DAY)), 25);
        assert_eq!(left(), ["d", "c", "a"]);
        expire_at(&records, Timestamp::now() + (MAX_AGE + Duration::from_secs(DAY)), 25);
        assert!(left().is_empty());
    }
}
