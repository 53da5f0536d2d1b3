//! A file that is being written, and has its name only once it is whole.
//!
//! Its writer holds a lock on it. So the draft of a process that was killed, which may hold a secret or fill the disk,
//! can be told from a live one, and the next writer in that folder removes it.

use std::ffi::{CStr, OsStr};
use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::UNIX_EPOCH;

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use rustix::fs::{RenameFlags, renameat_with};

const PREFIX: &str = ".palisade-draft-";
const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_NONBLOCK).union(OFlag::O_CLOEXEC);
/// A sweep can take a draft between its making and its lock, and the writer then makes another.
const MOST_ATTEMPTS: usize = 100;

pub struct Draft {
    pub file: File,
    name_guard: DraftName,
}

struct DraftName {
    folder: OwnedFd,
    name: String,
    _lock: Option<File>,
}

impl Draft {
    /// In `folder`, which is swept first. Only its owner can read it.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        let folder = open(folder, READ | OFlag::O_DIRECTORY, Mode::empty())?;
        sweep(&folder);
        Self::at(folder)
    }

    pub fn at(folder: OwnedFd) -> io::Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mut name_guard = DraftName { folder, name: String::new(), _lock: None };
        for _ in 0..MOST_ATTEMPTS {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            name_guard.name = format!("{PREFIX}{}-{now}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let file = File::from(openat(
                &name_guard.folder,
                name_guard.name.as_str(),
                flags,
                Mode::from_bits_truncate(0o600),
            )?);
            let lock = openat(&name_guard.folder, name_guard.name.as_str(), READ | OFlag::O_NOFOLLOW, Mode::empty())
                .map(File::from);
            // Where the file system has no locks, the sweep gets none either, and removes nothing.
            let is_being_swept =
                lock.as_ref().is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)));
            if !is_being_swept
                && fstatat(&name_guard.folder, name_guard.name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
            {
                name_guard._lock = lock.ok();
                return Ok(Self { file, name_guard });
            }
        }
        Err(io::Error::other("another program keeps removing the new file"))
    }

    /// Opens it for reading.
    pub fn reopen(&self) -> io::Result<File> {
        let DraftName { folder, name, .. } = &self.name_guard;
        Ok(openat(folder, name.as_str(), READ | OFlag::O_NOFOLLOW, Mode::empty())?.into())
    }

    /// Takes the place of `name` in its folder, in one step.
    pub fn publish(self, name: &OsStr, mode: u32) -> io::Result<()> {
        let Self { file, name_guard } = self;
        file.set_permissions(PermissionsExt::from_mode(mode))?;
        // Closed first: a program that is still open for writing cannot be started.
        drop(file);
        Ok(renameat(&name_guard.folder, name_guard.name.as_str(), &name_guard.folder, name)?)
    }

    /// Like [`Self::publish`], but `name` must not exist.
    pub fn publish_new(self, name: &OsStr, mode: u32) -> io::Result<()> {
        let Self { file, name_guard } = self;
        file.set_permissions(PermissionsExt::from_mode(mode))?;
        Ok(renameat_with(
            &name_guard.folder,
            name_guard.name.as_str(),
            &name_guard.folder,
            name,
            RenameFlags::NOREPLACE,
        )
        .or_else(|_| {
            linkat(&name_guard.folder, name_guard.name.as_str(), &name_guard.folder, name, AtFlags::empty())
        })?)
    }
}

impl Drop for DraftName {
    fn drop(&mut self) {
        let _ = unlinkat(&self.folder, self.name.as_str(), UnlinkatFlags::NoRemoveDir);
    }
}

/// Removes the drafts in `folder` whose writers are gone.
pub fn sweep(folder: impl AsFd) {
    let remove_if_abandoned = |name: &CStr| -> io::Result<()> {
        let file = File::from(openat(&folder, name, READ | OFlag::O_NOFOLLOW, Mode::empty())?);
        if file.try_lock().is_ok() {
            unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir)?;
        }
        Ok(())
    };
    let listing = Dir::openat(&folder, ".", READ, Mode::empty());
    for entry in listing.into_iter().flatten().flatten() {
        if entry.file_name().to_bytes().starts_with(PREFIX.as_bytes()) {
            let _ = remove_if_abandoned(entry.file_name());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_dead_writers_draft_is_removed_and_a_live_ones_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let mut live = Draft::in_folder(folder.path()).unwrap();
        live.file.write_all(b"whole").unwrap();
        std::fs::write(folder.path().join(format!("{PREFIX}1")), "half").unwrap();
        std::fs::write(folder.path().join(format!("{PREFIX}2")), "").unwrap();
        drop(Draft::in_folder(folder.path()).unwrap());
        live.publish("file".as_ref(), 0o600).unwrap();
        assert!(Draft::in_folder(folder.path()).unwrap().publish_new("file".as_ref(), 0o600).is_err());
        assert_eq!(std::fs::read(folder.path().join("file")).unwrap(), b"whole");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn writers_that_sweep_one_folder_lose_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let write = || Draft::in_folder(folder.path()).unwrap().publish("file".as_ref(), 0o600).unwrap();
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..1000).for_each(|_| write())))));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
