//! File access below one directory that never follows a symbolic link.
//!
//! Whatever a sandbox could write is hostile: any component of a path there may have become a link to the host.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use crate::draft::{self, Draft};

#[cfg(target_os = "linux")]
const TRAVERSE: OFlag = OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);
#[cfg(not(target_os = "linux"))]
const TRAVERSE: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

pub struct Beneath {
    root: OwnedFd,
    swept: Mutex<HashSet<PathBuf>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Create,
    Fail,
}

impl Beneath {
    /// `root` itself is trusted.
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { root: open(root, TRAVERSE, Mode::empty())?, swept: Mutex::default() })
    }

    /// The directory that holds `path`, and the name within it.
    pub fn locate<'a>(&self, path: &'a Path, missing: Missing) -> io::Result<(OwnedFd, &'a OsStr)> {
        let mut names = Vec::new();
        for component in path.components() {
            match component {
                Component::Normal(name) => names.push(name),
                Component::RootDir | Component::CurDir => {}
                _ => return Err(io::Error::new(ErrorKind::InvalidInput, "the path leads out of its folder")),
            }
        }
        let last = names.pop().ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "the path is empty"))?;
        let mut directory = self.root.try_clone()?;
        for name in names {
            let enter = || openat(&directory, name, TRAVERSE | OFlag::O_NOFOLLOW, Mode::empty());
            directory = match enter() {
                Err(Errno::ENOENT) if missing == Missing::Create => {
                    match mkdirat(&directory, name, Mode::from_bits_truncate(0o755)) {
                        Ok(()) | Err(Errno::EEXIST) => enter()?,
                        Err(error) => return Err(error.into()),
                    }
                }
                entered => entered?,
            };
        }
        Ok((directory, last))
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.locate(path, Missing::Fail)
            .is_ok_and(|(directory, name)| fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok())
    }

    /// Opens a regular file, and nothing else: a pipe would block for ever.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        let (directory, name) = self.locate(path, Missing::Fail)?;
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(directory, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }

    /// Replaces `path` in one step, making its folders as needed.
    pub fn write(&self, path: &Path, mut content: impl Read, mode: u32) -> io::Result<()> {
        let (directory, name) = self.locate(path, Missing::Create)?;
        // Once a folder, since a restore may write thousands of files there.
        if self.swept.lock().is_ok_and(|mut swept| swept.insert(path.with_file_name(""))) {
            draft::sweep(&directory);
        }
        let mut draft = Draft::at(directory)?;
        io::copy(&mut content, &mut draft.file)?;
        draft.publish(name, mode & 0o777)
    }

    pub fn symlink(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (directory, name) = self.locate(path, Missing::Create)?;
        Ok(symlinkat(target, directory, name)?)
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        let (directory, name) = self.locate(path, Missing::Fail)?;
        Ok(unlinkat(directory, name, UnlinkatFlags::NoRemoveDir)?)
    }

    /// Gives `path` another name in the same folder.
    pub fn rename(&self, path: &Path, new_name: &OsStr) -> io::Result<()> {
        let (directory, name) = self.locate(path, Missing::Fail)?;
        Ok(renameat(&directory, name, &directory, new_name)?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_lead_nowhere() {
        let scratch = tempfile::tempdir().unwrap();
        let (inside, outside) = (scratch.path().join("inside"), scratch.path().join("outside"));
        std::fs::create_dir(&inside).unwrap();
        std::fs::create_dir(&outside).unwrap();
        std::fs::write(outside.join("file"), "host").unwrap();
        symlink(&outside, inside.join("folder")).unwrap();
        symlink(outside.join("file"), inside.join("link")).unwrap();
        let root = Beneath::open(&inside).unwrap();

        for path in ["folder/file", "link", "../outside/file"] {
            assert!(root.read(Path::new(path), 100).is_err(), "{path}");
        }
        assert!(root.write(Path::new("folder/file"), &b"x"[..], 0o644).is_err());
        root.write(Path::new("link"), &b"x"[..], 0o644).unwrap();
        assert_eq!(std::fs::read_to_string(outside.join("file")).unwrap(), "host");
        assert_eq!(root.read(Path::new("link"), 100).unwrap(), b"x");
    }
}
