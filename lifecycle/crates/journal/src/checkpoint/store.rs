//! Lists checkpoints. A sandbox may have written anything in their folders.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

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

/// The most that the hook wrote, with its headers.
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
    let mut all: Vec<Checkpoint> = records
        .iter()
        .filter(|it| !it.is_superseded())
        .flat_map(|records| in_folder(&records.folder).unwrap_or_default())
        .collect();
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

impl Checkpoint {
    pub(super) fn open(&self) -> Result<Archive<BufReader<File>>> {
        ensure!(self.bytes <= LARGEST, "the file is larger than any checkpoint can be");
        Ok(Archive::new(BufReader::with_capacity(1 << 18, Beneath::open(&self.records)?.open_file(&self.name)?)))
    }

    pub fn description(&self) -> Result<Description> {
        let mut archive = self.open()?;
        let first = archive.entries()?.next().context("it is empty")??;
        ensure!(first.path()? == Path::new(DESCRIPTION), "the checkpoint has no description");
        let description: Description = serde_json::from_reader(first.take(1 << 20))?;
        ensure!(description.version == 1, "the checkpoint is from a newer palisade");
        Ok(description)
    }

    /// So that the next `undo` goes on to the one before.
    pub fn mark_undone(&self) -> io::Result<()> {
        Beneath::open(&self.records)?.write(&self.name.with_extension("undone"), io::empty(), 0o600)
    }
}
