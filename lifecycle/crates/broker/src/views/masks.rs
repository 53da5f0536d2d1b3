//! Judges which files and folders of the project the sandbox may not see as they are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palisade_project::mask_plan::LaterMasks;
use palisade_system::raw_path::RawPath;
use rustix::fs::{FileType, Stat};
use rustix::io::Errno;

use super::editors;
use super::public::Public;
use super::secret_names::SecretNames;
use crate::config::BrokerConfig;
use crate::recorder::Recorder;
use crate::tree::{self, FileId, Pinned, Place};

/// What a view shows of one entry.
pub(super) enum Sight {
    Real,
    /// A copy of a file that has no secret yet, and that the host may put one in at any moment.
    Copy(Vec<u8>),
    Hidden,
}

pub(crate) struct Masks {
    pub(super) secret_names: SecretNames,
    pub(super) recorder: Arc<Recorder>,
    public: Public,
    /// A name stays here once its file is gone, since the host may be half way through saving it.
    names: BTreeSet<PathBuf>,
    /// Those that the host masked. They are not tracked, so git is not asked about them.
    first_names: HashSet<PathBuf>,
    /// So that an editor's backup by rename is masked too.
    files: HashMap<FileId, Pinned>,
    /// The names that are shown as a [`Sight::Copy`].
    copied: BTreeSet<PathBuf>,
    /// What the operator has opened, and what git tracks.
    visible: HashSet<PathBuf>,
    last_names: HashSet<OsString>,
    /// The sockets and pipes that this sandbox made.
    own_channels: HashMap<FileId, Pinned>,
    /// The files with a secret's name that it put there.
    own_files: HashSet<(PathBuf, FileId)>,
    /// The files that stood in views at the start. The host may save them freely.
    known: HashSet<PathBuf>,
    /// The names that the broker is changing for the call at hand. `None` until the sandbox runs.
    own_names: Option<Vec<PathBuf>>,
    later: LaterMasks,
}

impl Masks {
    pub(super) fn load(config: &BrokerConfig, recorder: Arc<Recorder>) -> anyhow::Result<Self> {
        let (plan, later) = (&config.masks, LaterMasks::in_folder(&config.held.folder));
        let exists = |name: &RawPath| config.roots.path_of(&name.0).is_some_and(|path| path.symlink_metadata().is_ok());
        later.update(|names| names.retain(exists))?;
        let added = later.read()?;
        let names = added.iter().filter(|name| !plan.opened.contains(name)).chain(&plan.masked);
        let (files, copied, own_channels, own_files, known) = Default::default();
        Ok(Self {
            secret_names: SecretNames::of(config),
            public: Public::new(config),
            names: names.map(|name| name.0.clone()).collect(),
            first_names: plan.masked.iter().filter(|name| !added.contains(name)).map(|name| name.0.clone()).collect(),
            visible: plan.opened.iter().chain(&plan.tracked).map(|name| name.0.clone()).collect(),
            last_names: plan.masked.iter().filter_map(|name| Some(name.0.file_name()?.to_owned())).collect(),
            own_names: None,
            recorder,
            files,
            copied,
            own_channels,
            own_files,
            known,
            later,
        })
    }

    pub(super) fn begin_run(&mut self) {
        self.own_names = Some(Vec::new());
    }

    pub(super) fn has_begun(&self) -> bool {
        self.own_names.is_some()
    }

    pub(crate) fn expect_own(&mut self, name: &Path) {
        self.own_names.iter_mut().for_each(|names| names.push(name.to_owned()));
    }

    pub(crate) fn forget_own(&mut self) {
        self.own_names.iter_mut().for_each(Vec::clear);
    }

    /// Whether the call at hand is what changes `name`.
    pub(super) fn is_being_changed(&self, name: &Path) -> bool {
        self.own_names.iter().flatten().any(|own| name.starts_with(own))
    }

    /// Before a folder is renamed: tells later runs, and those that are starting, where its masks will be.
    pub(crate) fn record_move(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.later.update(|names| names.extend(self.moved(from, to).into_iter().map(RawPath))).map_err(io::Error::other)
    }

    fn moved(&self, from: &Path, to: &Path) -> Vec<PathBuf> {
        self.from(from).filter_map(|name| Some(to.iter().chain(name.strip_prefix(from).ok()?).collect())).collect()
    }

    /// Whether it is a socket or a pipe of the host's. A link to it, or its move, would take it out of its view.
    pub(crate) fn leads_to_host(&self, status: &Stat) -> bool {
        tree::is_channel(status) && !self.own_channels.contains_key(&tree::id_of(status))
    }

    pub(crate) fn covers(&self, name: &Path, status: Option<&Stat>) -> bool {
        self.names.contains(name) || status.is_some_and(|status| self.files.contains_key(&tree::id_of(status)))
    }

    /// Whether a file at `name` has to be judged.
    pub(crate) fn is_candidate(&self, name: &Path) -> bool {
        self.secret_names.contains(name) && !self.visible.contains(name)
    }

    pub(super) fn is_copied(&self, name: &Path) -> bool {
        self.copied.contains(name)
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

    /// Notes the file at `name` as the sandbox's, if the call at hand has put it there.
    pub(super) fn note_own_file(&mut self, name: &Path, status: &Stat) {
        self.own_files.extend(self.is_being_changed(name).then(|| (name.to_owned(), tree::id_of(status))));
    }

    /// Whether a sandbox put the file at `name` there, and nobody else has changed it.
    pub(super) fn is_sandboxs(&self, name: &Path, status: &Stat) -> bool {
        let was_put = self.own_files.contains(&(name.to_owned(), tree::id_of(status)));
        was_put && self.recorder.may_be_as_left(name, status) || self.recorder.is_own(name)
    }

    /// Whether the file at `name` could be a secret of the host's.
    pub(crate) fn needs_judging(&self, name: &Path, status: &Stat) -> bool {
        tree::is_file(status) && self.is_candidate(name) && !self.is_sandboxs(name, status)
    }

    /// `is_shown` if the view has something at that name already. Fails with `EAGAIN` if it cannot be judged yet.
    pub(super) fn judge(&mut self, place: &Place, file: &Pinned, is_shown: bool) -> Result<Sight, Errno> {
        let (name, status, id) = (&place.name, &file.status, file.id());
        let is_opened_pipe = tree::kind(status) == FileType::Fifo && self.visible.contains(name);
        let (was_copied, was_masked) = (self.copied.remove(name), self.covers(name, Some(status)));
        if tree::is_channel(status) && !self.leads_to_host(status) || is_opened_pipe {
            return Ok(Sight::Real);
        } else if self.is_mere_channel(name, status) {
            return Ok(Sight::Hidden);
        } else if tree::is_file(status) && self.is_candidate(name) {
            self.note_own_file(name, status);
            let needs_copy = was_masked || was_copied || self.secret_names.is_environment_file(name);
            if !needs_copy && self.is_sandboxs(name, status) {
                return Ok(Sight::Real);
            }
            let content = self.public.content(place, &self.secret_names, self.is_new(name), was_masked);
            if was_masked != content.is_none() {
                self.remember(name, content.is_none());
            }
            if let Some(bytes) = content {
                self.names.remove(name);
                self.files.remove(&id);
                self.copied.insert(name.clone());
                return Ok(Sight::Copy(bytes));
            }
        } else if !(was_masked
            || tree::is_channel(status)
            || tree::is_file(status) && !is_shown && self.is_editors_copy(place)?)
        {
            return Ok(Sight::Real);
        }
        if !self.files.contains_key(&id) {
            self.files.retain(|_, file| self.own_names.is_none() || !tree::is_removed(&file.descriptor));
            self.files.extend(file.try_clone().map(|file| (id, file)));
        }
        // The next start would not know such a copy by its name.
        let is_unlisted =
            self.has_begun() && tree::is_file(status) && !self.names.contains(name) && !self.is_candidate(name);
        if is_unlisted
            && (was_masked || editors::repeats_secret(&place.folder, place.last().as_os_str(), &self.beside(name)))
        {
            self.remember(name, true);
        }
        self.names.insert(name.clone());
        Ok(Sight::Hidden)
    }

    /// Whether the host had no secret at `name` at the start.
    pub(super) fn is_new(&self, name: &Path) -> bool {
        !self.first_names.contains(name)
    }

    /// Whether it is a socket, or a pipe that serves no secret. It may be hidden, but holds nothing to lose.
    pub(crate) fn is_mere_channel(&self, name: &Path, status: &Stat) -> bool {
        tree::kind(status) == FileType::Socket || tree::is_channel(status) && !self.is_candidate(name)
    }

    pub(super) fn len(&self) -> usize {
        self.names.len()
    }

    /// Or the sandbox could add the file to git's index, and the next run would take it for a tracked one.
    fn remember(&self, name: &Path, is_masked: bool) {
        let name = RawPath(name.into());
        let update = |names: &mut BTreeSet<_>| _ = if is_masked { names.insert(name) } else { names.remove(&name) };
        // On a full disk the file still has to be hidden.
        if let Err(error) = self.later.update(update) {
            self.recorder.notify(format!("a newly masked file could not be recorded for the next start: {error:#}"));
        }
    }

    fn is_editors_copy(&mut self, Place { name, folder }: &Place) -> Result<bool, Errno> {
        let Some(entry) = name.file_name() else { return Ok(false) };
        if !self.has_begun() {
            self.known.insert(name.to_owned());
        }
        if self.known.contains(name) || self.is_being_changed(name) {
            return Ok(false);
        }
        let beside = self.beside(name);
        if beside.is_empty() { Ok(false) } else { editors::is_copy(folder, entry, &beside) }
    }

    /// The last names of the secret files in the folder of `name`.
    fn beside<'a>(&'a self, name: &'a Path) -> Vec<&'a OsStr> {
        let all = name.parent().into_iter().flat_map(|parent| self.from(parent)).chain(&self.copied);
        all.filter(|mask| mask.parent() == name.parent()).filter_map(|mask| mask.file_name()).collect()
    }

    pub(crate) fn add_own_channel(&mut self, place: &Place) -> Result<(), Errno> {
        self.names.remove(&place.name);
        self.own_channels.retain(|_, file| !tree::is_removed(&file.descriptor));
        let file = place.pin()?;
        self.own_channels.insert(file.id(), file);
        Ok(())
    }

    pub(super) fn follow_move(&mut self, from: &Path, to: &Path) {
        self.names.extend(self.moved(from, to));
        let copied = Vec::from_iter(self.copied.iter().filter_map(|name| Some(to.join(name.strip_prefix(from).ok()?))));
        self.copied.extend(copied.into_iter().filter(|name| name != to));
    }
}
