//! File contents by their SHA-256, so that equal content is kept once.
//!
//! Storing a content always renews its object's change time. A sweep that spares what changed since it began can
//! therefore never take an object between its being stored and its being logged.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use palisade_system::disk;
use palisade_system::draft::Draft;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// A content of up to this size is read once, into memory.
const CHUNK: usize = 128 * 1024;
const MODE: u32 = 0o400;
/// This file grows by a byte for each `TALLY_UNIT` that is stored, so that one look tells when a sweep is due.
const TALLY: &str = "added";
const TALLY_UNIT: u64 = 64 * 1024;
/// Even the smallest file takes this much of a disk.
const BLOCK: u64 = 4096;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        Self(Sha256::digest(content).into())
    }

    /// Leaves the file's offset alone.
    pub fn of_file(file: &File) -> io::Result<Self> {
        let (mut hasher, mut buffer, mut offset) = (Sha256::new(), vec![0; CHUNK], 0);
        loop {
            let length = file.read_at(&mut buffer, offset)?;
            if length == 0 {
                return Ok(Self(hasher.finalize().into()));
            }
            hasher.update(&buffer[..length]);
            offset += length as u64;
        }
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub fn bytes(self) -> [u8; 32] {
        self.0
    }

    /// Its first 16 digits, as a number.
    pub fn start(self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }

    /// The path of its object within the store.
    pub fn object_name(self) -> String {
        format!("{}/{}", hex::encode(&self.0[..1]), hex::encode(&self.0[1..]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The folder, and how many bytes have been added through this value.
pub struct Objects(OwnedFd, AtomicU64);

impl Objects {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self(fs_err::File::open(disk::private_directory(folder.to_owned())?)?.into_file().into(), AtomicU64::new(0)))
    }

    /// About how many bytes have been stored in `folder` since [`Self::forget_added`].
    pub fn added(folder: &Path) -> u64 {
        folder.join(TALLY).metadata().map_or(0, |tally| tally.len().saturating_mul(TALLY_UNIT))
    }

    pub fn forget_added(folder: &Path) {
        let _ = std::fs::remove_file(folder.join(TALLY));
    }

    /// A count that is lost only puts the next sweep off.
    pub fn count_as_added(&self, size: u64) {
        let size = size.min(1 << 40).next_multiple_of(BLOCK);
        let before = self.1.fetch_add(size, Ordering::Relaxed);
        let units = (before + size).div_ceil(TALLY_UNIT) - before.div_ceil(TALLY_UNIT);
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if units > 0
            && let Ok(tally) = fs::openat(&self.0, TALLY, flags, Mode::RUSR | Mode::WUSR)
        {
            let _ = io::copy(&mut io::repeat(0).take(units), &mut File::from(tally));
        }
    }

    pub fn add_bytes(&self, content: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(content);
        if !self.renew(digest, content.len() as u64) {
            // Written in place, which halves the cost. `renew` knows one that was cut short by its size.
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            match self.with_folder(digest, |name| fs::openat(&self.0, name, flags, Mode::from_raw_mode(MODE as _))) {
                Ok(file) => File::from(file).write_all(content)?,
                Err(Errno::EXIST) => return self.add_copy(content),
                Err(error) => return Err(error.into()),
            }
            self.count_as_added(content.len() as u64);
        }
        Ok(digest)
    }

    /// Copies the file, by reflink where the file system can. `size` is what it is expected to hold.
    pub fn add_file(&self, mut file: &File, size: u64) -> io::Result<Digest> {
        file.rewind()?;
        if size <= CHUNK as u64 {
            let mut content = Vec::with_capacity(size as usize + 1);
            file.take(CHUNK as u64 + 1).read_to_end(&mut content)?;
            if content.len() <= CHUNK {
                return self.add_bytes(&content);
            }
            file.rewind()?;
        }
        let digest = Digest::of_file(file)?;
        if self.renew(digest, size) { Ok(digest) } else { self.add_copy(file) }
    }

    /// Keeps `name` in `folder` by a hard link, or else by a copy. Only for a file that is about to lose its last
    /// name, and that nobody has open for writing.
    pub fn adopt(&self, folder: impl AsFd, name: &Path, file: &File, size: u64) -> io::Result<Digest> {
        if size <= CHUNK as u64 {
            return self.add_file(file, size);
        }
        let digest = Digest::of_file(file)?;
        let link = |object: &str| fs::linkat(&folder, name, &self.0, object, AtFlags::empty());
        if self.renew(digest, size) || self.with_folder(digest, link).map(|()| self.count_as_added(size)).is_ok() {
            Ok(digest)
        } else {
            self.add_file(file, size)
        }
    }

    /// Fails if the object is gone, or no longer holds that content.
    pub fn open_file(&self, digest: Digest) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.0, digest.object_name(), flags, Mode::empty())?);
        if file.metadata()?.is_file() && Digest::of_file(&file)? == digest {
            Ok(file)
        } else {
            Err(io::Error::new(ErrorKind::InvalidData, "the saved content is damaged"))
        }
    }

    pub fn read(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open_file(digest)?.read_to_end(&mut content).map(|_| content)
    }

    /// Whether the store holds that content. An object that is still linked in a project could change, and does not count.
    pub fn renew(&self, digest: Digest, size: u64) -> bool {
        let name = digest.object_name();
        let is_whole = |found: fs::Stat| u64::try_from(found.st_size) == Ok(size) && found.st_nlink == 1;
        fs::statat(&self.0, &name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_whole)
            && fs::chmodat(&self.0, &name, Mode::from_raw_mode(MODE as _), AtFlags::empty()).is_ok()
    }

    /// The copy is what is hashed, since the source may be changing.
    fn add_copy(&self, mut source: impl Read) -> io::Result<Digest> {
        let mut draft = Draft::at(self.0.try_clone()?)?;
        self.count_as_added(io::copy(&mut source, &mut draft.file)?);
        let digest = Digest::of_file(&draft.reopen()?)?;
        self.make_folder(digest)?;
        draft.publish(digest.object_name().as_ref(), MODE).map(|()| digest)
    }

    fn with_folder<T>(&self, digest: Digest, make: impl Fn(&str) -> Result<T, Errno>) -> Result<T, Errno> {
        let name = digest.object_name();
        match make(&name) {
            Err(Errno::NOENT) => self.make_folder(digest).and_then(|()| make(&name)),
            made => made,
        }
    }

    fn make_folder(&self, digest: Digest) -> Result<(), Errno> {
        match fs::mkdirat(&self.0, hex::encode(&digest.0[..1]), Mode::RWXU) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(folder: &Path) -> usize {
        disk::list_files(folder).unwrap().iter().filter(|name| !name.ends_with(TALLY)).count()
    }

    #[test]
    fn equal_content_is_kept_once_however_it_arrives() {
        for size in [0, 10, CHUNK, CHUNK + 1] {
            let (scratch, content) = (tempfile::tempdir().unwrap(), vec![7; size]);
            let (folder, path) = (scratch.path().join("objects"), scratch.path().join("file"));
            std::fs::write(&path, &content).unwrap();
            let (objects, file) = (Objects::open(&folder).unwrap(), File::open(&path).unwrap());
            let adopted = objects.adopt(fs::CWD, &path, &file, size as u64).unwrap();
            assert_eq!(objects.add_file(&file, size as u64).unwrap(), adopted);
            assert_eq!(objects.add_bytes(&content).unwrap(), adopted);
            std::fs::write(&path, "changed in place").unwrap();
            assert_eq!((objects.read(adopted).unwrap(), count(&folder)), (content, 1));
        }
    }

    #[test]
    fn an_object_that_was_cut_short_is_refused_and_then_replaced() {
        let scratch = tempfile::tempdir().unwrap();
        let objects = Objects::open(scratch.path()).unwrap();
        let digest = objects.add_bytes(b"whole").unwrap();
        let path = scratch.path().join(digest.object_name());
        std::fs::remove_file(&path).and_then(|()| std::fs::write(&path, "wh")).unwrap();
        assert!(objects.read(digest).is_err());
        assert_eq!(objects.read(objects.add_bytes(b"whole").unwrap()).unwrap(), b"whole");
    }
}
