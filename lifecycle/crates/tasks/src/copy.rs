//! Copies files from the checkout into a task, so that they lead to the task's code.
//!
//! A sandbox may be writing the checkout meanwhile, so no link in it is followed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use palisade_system::beneath::{Beneath, Missing};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};

use crate::carry::is_installed;

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const LARGEST_REWRITTEN: u64 = 4 << 20;

pub(crate) struct Copier<'a> {
    checkout: &'a Path,
    task: &'a Path,
    roots: [Beneath; 2],
    secrets: &'a BTreeSet<PathBuf>,
    can_reflink: bool,
    pub(crate) unreadable: Vec<PathBuf>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(checkout: &'a Path, task: &'a Path, secrets: &'a BTreeSet<PathBuf>) -> io::Result<Self> {
        let roots = [Beneath::open(checkout)?, Beneath::open(task)?];
        Ok(Self { checkout, task, roots, secrets, can_reflink: true, unreadable: Vec::new() })
    }

    pub(crate) fn copy(&mut self, name: &Path) -> io::Result<()> {
        let (from, to) = (self.roots[0].locate(name, Missing::Fail), self.roots[1].locate(name, Missing::Create));
        self.copy_entry(from?.0.as_fd(), to?.0.as_fd(), name)
    }

    fn copy_entry(&mut self, from: BorrowedFd, to: BorrowedFd, name: &Path) -> io::Result<()> {
        let last = name.file_name().unwrap_or_default();
        let mut copy = || match FileType::from_raw_mode(fs::statat(from, last, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
            _ if self.may_be_secret(name) => Ok(()),
            FileType::Directory => self.copy_folder(from, to, name),
            FileType::RegularFile => self.copy_file(fs::openat(from, last, READ, Mode::empty())?.into(), to, name),
            FileType::Symlink => {
                let target = fs::readlinkat(from, last, Vec::new())?;
                Ok(fs::symlinkat(self.link_target(name, OsStr::from_bytes(target.as_bytes()).as_ref()), to, last)?)
            }
            _ => Ok(()),
        };
        match copy() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => Ok(()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.unreadable.push(name.into());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// An editor's copy of a secret file has that file's name within its own.
    fn may_be_secret(&self, name: &Path) -> bool {
        let last = |path: &Path| path.file_name().unwrap_or_default().as_bytes().to_owned();
        let beside = |secret: &&PathBuf| secret.parent() == name.parent();
        self.secrets.iter().filter(beside).any(|secret| memchr::memmem::find(&last(name), &last(secret)).is_some())
    }

    fn copy_folder(&mut self, from: BorrowedFd, to: BorrowedFd, name: &Path) -> io::Result<()> {
        let last = name.file_name().unwrap_or_default();
        let from = fs::openat(from, last, READ | OFlags::DIRECTORY, Mode::empty())?;
        // A worktree, such as those that agents keep among their settings, would share its index with its copy.
        let is_pointer = |status: fs::Stat| FileType::from_raw_mode(status.st_mode) != FileType::Directory;
        if fs::statat(&from, ".git", AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_pointer) {
            return Ok(());
        }
        fs::mkdirat(to, last, Mode::from_raw_mode(fs::fstat(&from)?.st_mode & 0o777) | Mode::RWXU)?;
        let to = fs::openat(to, last, READ | OFlags::DIRECTORY, Mode::empty())?;
        for entry in Dir::read_from(&from)? {
            let entry = entry?;
            let last = OsStr::from_bytes(entry.file_name().to_bytes());
            if last != "." && last != ".." {
                self.copy_entry(from.as_fd(), to.as_fd(), &name.join(last))?;
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, mut from: File, to: BorrowedFd, name: &Path) -> io::Result<()> {
        let (found, flags) = (from.metadata()?, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC);
        if !found.is_file() {
            return Ok(());
        }
        let mut to = File::from(fs::openat(to, name.file_name().unwrap_or_default(), flags, Mode::RUSR | Mode::WUSR)?);
        let mut is_rewritten = false;
        if found.len() <= LARGEST_REWRITTEN && self.may_name_checkout(name) {
            let mut bytes = Vec::new();
            from.read_to_end(&mut bytes)?;
            let moved =
                Some(&bytes).filter(|it| !it.contains(&0)).and_then(|it| relocated(it, self.checkout, self.task));
            is_rewritten = moved.is_some();
            to.write_all(&moved.unwrap_or(bytes))?;
        } else if !self.reflink(&from, &to) {
            io::copy(&mut from, &mut to)?;
        }
        to.set_permissions(PermissionsExt::from_mode(found.mode() & 0o777))?;
        // Python takes its compiled copy for current while the time is the same.
        if is_rewritten { Ok(()) } else { to.set_modified(found.modified()?) }
    }

    /// Never a hard link, through which a write in the task would change the checkout's file.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn reflink(&mut self, from: &File, to: &File) -> bool {
        #[cfg(target_os = "linux")]
        let is_done = self.can_reflink && fs::ioctl_ficlone(to, from).is_ok();
        #[cfg(not(target_os = "linux"))]
        let is_done = false;
        self.can_reflink = is_done;
        is_done
    }

    /// Where installers write absolute paths: launchers, editable installs, and their own records.
    fn may_name_checkout(&self, name: &Path) -> bool {
        let is_in = |folders: &[&str]| name.parent().is_some_and(|it| folders.iter().any(|end| it.ends_with(end)));
        let is_installed = || name.ancestors().skip(1).any(|folder| is_installed(&self.checkout.join(folder)));
        is_in(&[".bin", "site-packages", "node_modules", ".bundle"])
            || ["pyvenv.cfg", "direct_url.json"].iter().any(|last| name.ends_with(last))
            || is_in(&["bin"]) && is_installed()
    }

    fn link_target(&self, link: &Path, target: &Path) -> PathBuf {
        let mut place = PathBuf::new();
        for step in self.checkout.join(link).with_file_name(target).components() {
            if step == Component::ParentDir { _ = place.pop() } else { place.push(step) }
        }
        match place.strip_prefix(self.checkout) {
            Ok(rest) if target.is_absolute() => self.task.join(rest),
            Ok(_) => target.into(),
            // A package beside the checkout is not beside the task.
            Err(_) => place,
        }
    }
}

/// `text` with `to` in the place of each whole path `from`, or `None` if it has none.
pub(crate) fn relocated(text: &[u8], from: &Path, to: &Path) -> Option<Vec<u8>> {
    let (from, mut result, mut done) = (from.as_os_str().as_bytes(), Vec::new(), 0);
    let is_in_name =
        |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || b"-_.+@~".contains(it) || *it > 127);
    for at in memchr::memmem::find_iter(text, from) {
        if !is_in_name(text[..at].last()) && !is_in_name(text.get(at + from.len())) {
            result.extend([&text[done..at], to.as_os_str().as_bytes()].concat());
            done = at + from.len();
        }
    }
    (done > 0).then(|| [&result, &text[done..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_path_is_relocated() {
        let moved = |text: &str| relocated(text.as_bytes(), "/a/shop".as_ref(), "/t".as_ref());
        assert_eq!(moved("#!/a/shop/bin/x '/a/shop':file:///a/shop").unwrap(), b"#!/t/bin/x '/t':file:///t");
        assert_eq!(moved("/a/shop-2/x /b/a/shop /a/shop.git /a/shopping"), None);
    }
}
