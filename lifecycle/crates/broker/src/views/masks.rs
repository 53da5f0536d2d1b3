//! The files and folders of the project that the sandbox finds empty.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, Stat};

use crate::privileges::despite_modes;
use crate::tree::{self, FileId};

pub(crate) struct Masks {
    /// A name stays here once its file is gone, since the host may be half way through saving it.
    names: BTreeSet<PathBuf>,
    /// So that an editor's backup by rename is masked too. Each is held open, or its number could go to another file.
    files: HashMap<FileId, OwnedFd>,
    own_sockets: HashSet<FileId>,
}

impl Masks {
    pub(super) fn new(names: impl Iterator<Item = PathBuf>) -> Self {
        Self { names: names.collect(), files: HashMap::new(), own_sockets: HashSet::new() }
    }

    pub(crate) fn covers(&self, name: &Path, status: Option<&Stat>) -> bool {
        self.names.contains(name) || status.is_some_and(|status| self.files.contains_key(&tree::id_of(status)))
    }

    /// The masked names at and beneath `folder`.
    pub(crate) fn from<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.names.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        later.take_while(move |name| name.starts_with(folder))
    }

    /// Whether a view has to hide `name`, which is in `folder`. A socket of the host's leads out of the sandbox.
    pub(super) fn hides(&mut self, folder: &OwnedFd, name: &Path, status: &Stat) -> bool {
        let id = tree::id_of(status);
        if tree::kind(status) == FileType::Socket {
            return !self.own_sockets.contains(&id);
        }
        let is_masked = self.covers(name, Some(status));
        if is_masked && !self.files.contains_key(&id) {
            let (last, flags) =
                (name.file_name().unwrap_or_default(), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC);
            self.files.extend(despite_modes(|| fs::openat(folder, last, flags, Mode::empty())).map(|file| (id, file)));
        }
        self.names.extend(is_masked.then(|| name.to_owned()));
        is_masked
    }

    pub(crate) fn add_own_socket(&mut self, name: &Path, status: &Stat) {
        self.names.remove(name);
        self.own_sockets.insert(tree::id_of(status));
    }

    pub(super) fn follow_move(&mut self, from: &Path, to: &Path) {
        let moved = Vec::from_iter(
            self.from(from)
                .filter_map(|name| Some(to.iter().chain(name.strip_prefix(from).ok()?).collect::<PathBuf>())),
        );
        self.names.extend(moved);
    }
}
