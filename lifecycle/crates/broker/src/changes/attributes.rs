//! Changing modes, owners, times, sizes and extended attributes.

use std::ffi::CStr;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::Changes;
use crate::calls::{Attribute, NewMode};
use crate::recorder::{Risk, is_git_object};
use crate::stop::Stop;
use crate::tree;

impl Changes {
    pub(super) fn set(&mut self, name: &Path, attribute: &Attribute) -> Result<(), Stop> {
        let target = self.target(name)?;
        let status = target.seen().ok_or(Errno::NOENT)?;
        let risk = match attribute {
            Attribute::Size(size) if tree::is_file(status) => {
                let no_mode = NewMode { mode: Mode::empty(), umask: Mode::empty() };
                return Ok(fs::ftruncate(self.open_file(&target, OFlags::WRONLY, no_mode)?, *size)?);
            }
            Attribute::Size(_) => return Err(Stop::LeaveToKernel),
            Attribute::Mode(_) if tree::is_link(status) => return Err(Errno::OPNOTSUPP.into()),
            Attribute::Extended(name, ..) | Attribute::NoExtended(name) if !is_owners(name) => {
                return Err(Errno::PERM.into());
            }
            // Git touches an object, even a whole pack, in place of writing it again.
            Attribute::Times(_) if is_git_object(name) && self.role(&target, false).is_none() => {
                return Ok(apply(&target.place.as_path(), attribute)?);
            }
            // The journal knows an unsaved content by its file's time.
            Attribute::Times(_) => Risk::Content,
            _ => Risk::Name,
        };
        match self.role(&target, false) {
            Some(_) if target.is_folder() && target.is_masked => Err(Errno::ROFS.into()),
            Some(role) if !target.is_folder() => {
                apply(&self.held_copy(&target)?, attribute)?;
                self.hold_and_review(&target, role)
            }
            _ => self.journal_in_place(&target, risk, || apply(&target.place.as_path(), attribute)),
        }
    }
}

/// The broker's capabilities would let it set the others.
fn is_owners(name: &CStr) -> bool {
    [&b"user."[..], b"system.posix_acl_"].iter().any(|start| name.to_bytes().starts_with(start))
}

/// `path` is no link if the mode is set.
fn apply(path: &Path, attribute: &Attribute) -> Result<(), Errno> {
    match attribute {
        Attribute::Mode(mode) => fs::chmod(path, *mode),
        Attribute::Owner(user, group) => fs::chownat(fs::CWD, path, *user, *group, AtFlags::SYMLINK_NOFOLLOW),
        Attribute::Times(times) => fs::utimensat(fs::CWD, path, times, AtFlags::SYMLINK_NOFOLLOW),
        Attribute::Extended(name, value, flags) => fs::lsetxattr(path, name, value, *flags),
        Attribute::NoExtended(name) => fs::lremovexattr(path, name),
        Attribute::Size(_) => Err(Errno::INVAL),
    }
}
