//! The files and folders of the project that the sandbox finds empty.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use palisade_system::disk;
use palisade_system::raw_path::RawPath;
use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::copies;
use crate::config::BrokerConfig;
use crate::privileges::despite_modes;
use crate::tree::{self, FileId};

/// Among the held changes: the names that masked files got when a sandbox renamed their folders.
const MOVED: &str = "moved-masks";

pub(crate) struct Masks {
    /// A name stays here once its file is gone, since the host may be half way through saving it.
    names: BTreeSet<PathBuf>,
    /// So that an editor's backup by rename is masked too. Each is held open, or its number could go to another file.
    files: HashMap<FileId, OwnedFd>,
    last_names: HashSet<OsString>,
    own_sockets: HashSet<FileId>,
    /// The files that stood in views at the start. The host may save them freely.
    known: HashSet<PathBuf>,
    /// The names that the broker is changing for the call at hand. `None` until the sandbox runs.
    own_names: Option<Vec<PathBuf>>,
    moved_file: PathBuf,
}

impl Masks {
    pub(super) fn load(config: &BrokerConfig) -> io::Result<Self> {
        let moved_file = config.held.folder.join(MOVED);
        let exists = |name: &RawPath| config.roots.path_of(&name.0).is_some_and(|path| path.symlink_metadata().is_ok());
        let moved = read_moved(&moved_file)?.into_iter().filter(|name| exists(name) && !config.unmasked.contains(name));
        let names = config.masks.iter().cloned().chain(moved).map(|name| name.0).collect();
        let last_names = config.masks.iter().filter_map(|name| Some(name.0.file_name()?.to_owned())).collect();
        let (files, own_sockets, known) = Default::default();
        Ok(Self { names, last_names, files, own_sockets, known, own_names: None, moved_file })
    }

    pub(super) fn begin_run(&mut self) {
        self.own_names = Some(Vec::new());
    }

    pub(crate) fn expect_own(&mut self, name: &Path) {
        self.own_names.iter_mut().for_each(|names| names.push(name.to_owned()));
    }

    pub(crate) fn forget_own(&mut self) {
        self.own_names.iter_mut().for_each(Vec::clear);
    }

    /// Before a folder is renamed: tells later runs, and those that are starting, where its masks will be.
    pub(crate) fn record_move(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut moved = read_moved(&self.moved_file)?;
        moved.extend(self.moved(from, to).into_iter().map(RawPath));
        disk::write_json(&self.moved_file, &moved).map_err(io::Error::other)
    }

    fn moved(&self, from: &Path, to: &Path) -> Vec<PathBuf> {
        self.from(from).filter_map(|name| Some(to.iter().chain(name.strip_prefix(from).ok()?).collect())).collect()
    }

    /// A link to it, or its move, would take it out of its view.
    pub(crate) fn is_hosts_socket(&self, status: &Stat) -> bool {
        tree::kind(status) == FileType::Socket && !self.own_sockets.contains(&tree::id_of(status))
    }

    pub(crate) fn covers(&self, name: &Path, status: Option<&Stat>) -> bool {
        self.names.contains(name) || status.is_some_and(|status| self.files.contains_key(&tree::id_of(status)))
    }

    /// Whether a file that was masked at the start has the same last name.
    pub(crate) fn has_namesake(&self, name: &Path) -> bool {
        name.file_name().is_some_and(|last| self.last_names.contains(last))
    }

    /// The masked names at and beneath `folder`.
    pub(crate) fn from<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.names.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        later.take_while(move |name| name.starts_with(folder))
    }

    /// Whether a view has to hide `name`, which is in `folder`. A socket of the host's leads out of the sandbox.
    pub(super) fn hides(
        &mut self,
        folder: &OwnedFd,
        name: &Path,
        status: &Stat,
        is_shown: bool,
    ) -> Result<bool, Errno> {
        let id = tree::id_of(status);
        if tree::kind(status) == FileType::Socket {
            return Ok(self.is_hosts_socket(status));
        }
        let is_masked =
            self.covers(name, Some(status)) || tree::is_file(status) && !is_shown && self.is_copy(folder, name)?;
        if is_masked && !self.files.contains_key(&id) {
            let (last, flags) =
                (name.file_name().unwrap_or_default(), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC);
            self.files.extend(despite_modes(|| fs::openat(folder, last, flags, Mode::empty())).map(|file| (id, file)));
        }
        self.names.extend(is_masked.then(|| name.to_owned()));
        Ok(is_masked)
    }

    fn is_copy(&mut self, folder: &OwnedFd, name: &Path) -> Result<bool, Errno> {
        let (Some(parent), Some(entry)) = (name.parent(), name.file_name()) else { return Ok(false) };
        let Some(own_names) = &self.own_names else {
            self.known.insert(name.to_owned());
            return Ok(false);
        };
        if self.known.contains(name) || own_names.iter().any(|own| name.starts_with(own)) {
            return Ok(false);
        }
        let beside = self.from(parent).filter(|mask| mask.parent() == Some(parent));
        let beside = Vec::from_iter(beside.filter_map(|mask| mask.file_name()));
        if beside.is_empty() { Ok(false) } else { copies::is_copy(folder, entry, &beside) }
    }

    pub(crate) fn add_own_socket(&mut self, name: &Path, status: &Stat) {
        self.names.remove(name);
        self.own_sockets.insert(tree::id_of(status));
    }

    pub(super) fn follow_move(&mut self, from: &Path, to: &Path) {
        self.names.extend(self.moved(from, to));
    }
}

fn read_moved(file: &Path) -> io::Result<BTreeSet<RawPath>> {
    Ok(disk::read_json(file).map_err(io::Error::other)?.unwrap_or_default())
}
