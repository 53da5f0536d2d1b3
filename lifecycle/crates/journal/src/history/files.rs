//! The project as it is now, by the journal's names and through no link.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use palisade_system::beneath::{Beneath, Missing};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::roots::Roots;
use crate::store::State;

pub(crate) struct Files {
    pub(crate) roots: Roots,
    /// Names come sorted, so most are in the same folder as the one before.
    last_folder: RefCell<Option<(PathBuf, Rc<OwnedFd>)>>,
}

pub(crate) struct Entry {
    pub(crate) name: PathBuf,
    pub(crate) inode: u64,
    pub(crate) is_folder: bool,
}

/// Nothing is beneath a file or a link.
fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

impl Files {
    pub(crate) fn new(roots: Roots) -> Self {
        Self { roots, last_folder: RefCell::default() }
    }

    /// The folder that holds `name`, and the name within it.
    pub(crate) fn locate<'a>(&self, name: &'a Path) -> io::Result<(Rc<OwnedFd>, &'a Path)> {
        let (root, rest) = self.roots.split(name).ok_or(ErrorKind::InvalidFilename)?;
        let (parent, last) = (name.parent().unwrap_or(name), Path::new(name.file_name().unwrap_or(".".as_ref())));
        let mut cached = self.last_folder.borrow_mut();
        if let Some((_, folder)) = cached.as_ref().filter(|(known, _)| known.as_os_str() == parent.as_os_str()) {
            return Ok((folder.clone(), last));
        }
        let folder =
            Rc::new(Beneath::open(root)?.locate(if rest == "" { "x".as_ref() } else { rest }, Missing::Fail)?.0);
        *cached = Some((parent.to_owned(), folder.clone()));
        Ok((folder, last))
    }

    /// To be called when a folder has been removed.
    pub(crate) fn forget(&self) {
        self.last_folder.take();
    }

    pub(crate) fn status(&self, name: &Path) -> io::Result<Stat> {
        let (folder, last) = self.locate(name)?;
        Ok(fs::statat(&folder, last, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Without content or extended attributes.
    pub(crate) fn state(&self, name: &Path) -> io::Result<State> {
        match self.locate(name) {
            Err(error) if is_absence(&error) => Ok(State::Absent),
            located => located.and_then(|(folder, last)| State::at(&folder, last)),
        }
    }

    pub(crate) fn exists(&self, name: &Path) -> bool {
        self.status(name).is_ok()
    }

    /// Never waits for the other end of a pipe.
    pub(crate) fn open(&self, name: &Path, access: OFlags) -> io::Result<File> {
        let (folder, last) = self.locate(name)?;
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(&folder, last, flags, Mode::empty())?.into())
    }

    /// `None` if no regular file is there.
    pub(crate) fn read(&self, name: &Path) -> io::Result<Option<Vec<u8>>> {
        let State::File { identity, .. } = self.state(name)? else { return Ok(None) };
        let mut content = Vec::new();
        self.open(name, OFlags::RDONLY)?.take(identity.size).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    pub(crate) fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let opened = match &self.roots.outside_git_directory {
            Some(git) if folder == ".git" => File::open(&git.0)?,
            _ => self.open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?,
        };
        let mut entries = Vec::new();
        for entry in Dir::new(opened)? {
            let entry = entry?;
            let last = OsStr::from_bytes(entry.file_name().to_bytes());
            if last != "." && last != ".." {
                let name = folder.join(last);
                let is_folder = match entry.file_type() {
                    FileType::Unknown => matches!(self.state(&name), Ok(State::Directory(_))),
                    kind => kind == FileType::Directory,
                };
                entries.push(Entry { name, inode: entry.ino(), is_folder });
            }
        }
        Ok(entries)
    }

    /// Everything beneath `top` that is not a folder, as far as it can be listed.
    pub(crate) fn walk(&self, top: &Path, mut visit: impl FnMut(Entry)) {
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            for entry in self.list(&folder).unwrap_or_default() {
                if entry.is_folder { pending.push(entry.name) } else { visit(entry) }
            }
        }
    }
}
