//! Opening a file for writing.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use palisade_journal::held::protected::Role;
use rustix::fs::{self, Access, AtFlags, FileType, OFlags};
use rustix::io::Errno;

use super::target::Target;
use super::{Changes, Reply};
use crate::calls::NewMode;
use crate::privileges::with_umask;
use crate::recorder::Risk;
use crate::stop::Stop;
use crate::tree;

impl Changes {
    pub(super) fn open(&mut self, name: &Path, flags: OFlags, mode: NewMode) -> Result<Reply, Stop> {
        let target = self.target(name)?;
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let file = match target.seen().map(tree::kind) {
            Some(FileType::Directory) if flags.contains(OFlags::TMPFILE) && !target.is_masked => {
                open_at(&target.place.folder, target.place.last(), flags, mode)?
            }
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST.into()),
            None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT.into()),
            // A folder on the writable mount must never reach the sandbox.
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Stop::LeaveToKernel),
            Some(FileType::RegularFile) if writes => self.open_file(&target, flags, mode)?,
            None => self.open_file(&target, flags, mode)?,
            // Pipes and devices can be written on a read-only mount.
            Some(_) => return Err(Stop::LeaveToKernel),
        };
        Ok(Reply::File { file, closes_on_exec: flags.contains(OFlags::CLOEXEC) })
    }

    pub(super) fn open_file(&mut self, target: &Target, flags: OFlags, mode: NewMode) -> Result<OwnedFd, Stop> {
        self.spare_worktree_pointer(target.name())?;
        if target.seen().is_none() {
            self.before_new_name(target.name())?;
        } else {
            // Or a file would be copied for a call that then fails.
            self.check_access(target, Access::WRITE_OK)?;
        }
        match self.role(target, false) {
            Some(role) => self.open_held(target, role, flags, mode),
            None => {
                // If the operator makes it in this moment, it has not been saved.
                let flags = if target.real.is_none() { flags | OFlags::EXCL } else { flags };
                let open = || open_at(&target.place.folder, target.place.last(), flags, mode);
                self.journal_in_place(target, Risk::Content, open)
            }
        }
    }

    fn open_held(&mut self, target: &Target, role: Role, flags: OFlags, mode: NewMode) -> Result<OwnedFd, Stop> {
        if role == Role::CommonDir && target.seen().is_none() {
            self.land_usual_commondir(target)?;
        }
        let data = self.held_copy(target)?;
        let file = open_at(fs::CWD, &data, flags, mode)?;
        self.hold_written(target, role).map(|()| file)
    }

    pub(super) fn access(&self, name: &Path, access: Access) -> Result<(), Stop> {
        Ok(self.check_access(&self.target(name)?, access)?)
    }

    fn check_access(&self, target: &Target, access: Access) -> Result<(), Errno> {
        let flags = AtFlags::EACCESS | AtFlags::SYMLINK_NOFOLLOW;
        match target.held {
            Some(None) => Err(Errno::NOENT),
            Some(Some(_)) => fs::accessat(fs::CWD, self.views.overlay.held.data(target.name()), access, flags),
            None => fs::accessat(&target.place.folder, target.place.last(), access, flags),
        }
    }
}

fn open_at(folder: impl AsFd, name: &Path, flags: OFlags, NewMode { mode, umask }: NewMode) -> Result<OwnedFd, Errno> {
    // Without `O_NONBLOCK`, which would fail on the lease that the recorder takes for a moment.
    let own_flags = (flags - OFlags::NONBLOCK) | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = with_umask(umask, || fs::openat(folder, name, own_flags, mode))?;
    if flags.contains(OFlags::NONBLOCK) {
        fs::fcntl_setfl(&file, flags)?;
    }
    if tree::is_file(&fs::fstat(&file)?) { Ok(file) } else { Err(Errno::ISDIR) }
}
