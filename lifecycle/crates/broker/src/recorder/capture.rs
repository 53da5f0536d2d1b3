//! Copies one file into the store.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use palisade_journal::store::{Digest, State};
use rustix::fs::Stat;
use rustix::io::Errno;

use super::{Recorder, Risk};
use crate::sys;
use crate::tree::{self, FileId, Place};

/// Copying more would hold up the other calls for milliseconds.
const SLOW: u64 = 2 << 20;
/// A larger file cannot be changed in place. It can be removed, since that needs no copy.
const COPY_LIMIT: u64 = 4 << 30;

/// The large files that were saved for one call.
pub(crate) type Copies = Vec<(FileId, Digest)>;

pub(super) fn is_slow(status: &Stat, copies: &Copies) -> bool {
    tree::is_file(status) && status.st_size.unsigned_abs() > SLOW && copy_of(status, copies).is_none()
}

fn copy_of(status: &Stat, copies: &Copies) -> Option<Digest> {
    copies.iter().find(|(file, _)| *file == tree::id_of(status)).map(|(_, digest)| *digest)
}

pub(crate) struct LargeFile {
    name: PathBuf,
    folder: OwnedFd,
    file: File,
    status: Stat,
    risk: Risk,
}

impl LargeFile {
    pub(super) fn open(place: &Place, status: &Stat, risk: Risk) -> io::Result<Self> {
        Ok(Self {
            name: place.name.clone(),
            folder: place.folder.try_clone()?,
            file: place.open()?,
            status: *status,
            risk,
        })
    }
}

impl Recorder {
    pub(crate) fn save(
        &self,
        LargeFile { name, folder, file, status, risk }: LargeFile,
    ) -> Result<(FileId, Digest), Errno> {
        let place = Place { name, folder };
        let digest = self.store(&place, &file, &status, risk).map_err(|error| self.cannot_save(&place.name, &error))?;
        Ok((tree::id_of(&status), digest))
    }

    pub(super) fn capture(&self, place: &Place, status: &Stat, risk: Risk, copies: &Copies) -> io::Result<State> {
        let state = State::from_status(&place.folder, place.last(), status)?;
        if !matches!(state, State::File { .. } | State::Directory(_)) {
            return Ok(state);
        }
        let needs_content = tree::is_file(status) && risk != Risk::Name;
        let file = match place.open() {
            Err(_) if !needs_content => return Ok(state),
            file => file?,
        };
        let state = state.with_extended_attributes(&file);
        let content = || copy_of(status, copies).map_or_else(|| self.store(place, &file, status, risk), Ok);
        Ok(if needs_content { state.with_content(content()?) } else { state })
    }

    fn store(&self, place: &Place, file: &File, status: &Stat, risk: Risk) -> io::Result<Digest> {
        let size = status.st_size.unsigned_abs();
        // A link is no copy of a file that can still be changed.
        if risk == Risk::Removal && size > SLOW && status.st_nlink == 1 && sys::has_writer(file) == Some(false) {
            return self.objects.adopt(&place.folder, place.last(), file, size);
        }
        if size > COPY_LIMIT {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("the file is larger than {} GiB", COPY_LIMIT >> 30),
            ));
        }
        self.objects.add_file(file, size)
    }
}
