//! Shows the project with its masks and held changes.
//!
//! Most folders are the host's own. The top one, and each that leads to a mask or holds a held file, is a view that
//! only the broker fills. A name appears there once it is judged, so a secret that the host saves is never in sight.

mod copies;
mod masks;
mod mounter;
mod overlay;
mod view;
mod watch;

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use palisade_journal::held::{self, Body, Kind};
use palisade_journal::roots::Roots;
use palisade_system::disk;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use self::masks::Masks;
use self::mounter::Mounter;
use self::overlay::Overlay;
use self::view::{Source, View};
use self::watch::Watcher;
use crate::config::BrokerConfig;
use crate::privileges::despite_modes;
use crate::tree::{self, FOLDER, FileId};

const EMPTY_FILE: &str = "empty";
const EMPTY_FOLDER: &str = "empty-folder";

pub(crate) struct Views {
    pub(crate) masks: Masks,
    pub(crate) overlay: Overlay,
    roots: Roots,
    home: PathBuf,
    mounter: Mounter,
    watcher: Watcher,
    /// By real folder.
    views: HashMap<FileId, View>,
    top: FileId,
    made: usize,
    /// The entries that may differ from what the sandbox should see.
    stale: HashMap<FileId, BTreeSet<OsString>>,
    /// The folders of hooks and settings. They have views from the start, for whoever works in one.
    wanted: BTreeSet<PathBuf>,
}

impl Views {
    /// Nothing of the sandbox may be running yet, and the caller has the project's lock.
    pub(crate) fn show(config: &BrokerConfig, namespace: OwnedFd, root: OwnedFd) -> io::Result<Self> {
        let home = config.views.0.clone();
        fs::mknodat(fs::CWD, home.join(EMPTY_FILE), FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0)?;
        fs::mkdir(home.join(EMPTY_FOLDER), Mode::RWXU)?;
        let top = open_real(&config.roots.work_tree)?;
        let mut views = Self {
            watcher: Watcher::new(&config.held.folder)?,
            masks: Masks::load(config)?,
            overlay: Overlay::load(config.held.clone(), config.roots.clone()),
            roots: config.roots.clone(),
            home,
            mounter: Mounter::new(namespace, root)?,
            views: HashMap::new(),
            top: tree::id_of(&fs::fstat(&top)?),
            made: 0,
            stale: HashMap::new(),
            wanted: config.protected.folders(),
        };
        let view = views.create(top)?;
        views.mounter.attach(&view.mount, views.point_of(&view)?, "")?;
        views.fill(view)?;
        let wanted = Vec::from_iter(views.wanted.iter().filter_map(|name| views.roots.path_of(name)));
        views.cover_where_needed()?;
        wanted.iter().try_for_each(|folder| views.cover_if_there(folder))?;
        views.masks.begin_run();
        Ok(views)
    }

    /// Becomes readable when [`Self::catch_up`] has work.
    pub(crate) fn events(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }

    /// Whether [`Self::catch_up`] has work that no event may prompt.
    pub(crate) fn is_behind(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Brings the views in line with the project and the held changes. Returns whether a held change was among the news.
    pub(crate) fn catch_up(&mut self) -> io::Result<bool> {
        let mut news = self.watcher.read()?;
        if news.is_empty() && self.stale.is_empty() {
            return Ok(false);
        }
        // The operator's edit overtakes a held change.
        let edited = news.renamed.iter().chain(&news.modified).filter_map(|entry| self.name_of(entry));
        news.held.extend(Vec::from_iter(edited.flat_map(|name| self.overlay.ids_at(&name))));
        let mut held = Vec::from_iter(news.held.iter().filter_map(|id| self.overlay.reload(id)));
        if news.is_incomplete {
            self.overlay = Overlay::load(self.overlay.held.clone(), self.roots.clone());
            held.push(PathBuf::new());
            Vec::from_iter(self.views.keys().copied()).into_iter().try_for_each(|view| self.mark_all_stale(view))?;
        }
        let is_reshaped = news.has_folders || !held.is_empty();
        if is_reshaped {
            self.follow_moves();
        }
        // An editor may have renamed a secret again before its file was seen.
        for halves in &news.moves {
            if let [Some(from), Some(to)] = halves.each_ref().map(|entry| self.name_of(entry)) {
                self.masks.follow_move(&from, &to);
            }
        }
        for (view, entry) in news.renamed {
            self.stale.entry(view).or_default().insert(entry);
        }
        held.iter().for_each(|name| self.mark_stale(name));
        let refreshed = Vec::from_iter(self.stale.keys().copied())
            .into_iter()
            .map(|view| self.refresh(view))
            .fold(Ok(()), Result::and);
        if is_reshaped {
            self.cover_where_needed()?;
        }
        for (view, entry) in news.modified.iter().filter_map(|(view, entry)| Some((self.views.get(view)?, entry))) {
            if entry.is_empty() { view.copy_attributes()? } else { view.announce_change(entry) }
        }
        Ok(refreshed.map(|()| !held.is_empty())?)
    }

    fn name_of(&self, (view, entry): &(FileId, OsString)) -> Option<PathBuf> {
        self.roots.name_of(&self.views.get(view)?.path.join(entry))
    }

    fn follow_moves(&mut self) {
        self.views.retain(|_, view| fs::fstat(&view.real).is_ok_and(|status| status.st_nlink > 0));
        for view in self.views.values_mut() {
            let Some(path) = tree::path_of(&view.real).ok().filter(|path| *path != view.path) else { continue };
            if let (Some(from), Some(to)) = (self.roots.name_of(&view.path), self.roots.name_of(&path)) {
                self.masks.follow_move(&from, &to);
                view.path = path;
            }
        }
    }

    fn mark_stale(&mut self, name: &Path) {
        let folder = self.roots.path_of(name).and_then(|path| fs::stat(path.parent()?).ok()).map(|it| tree::id_of(&it));
        if let (Some(view), Some(entry)) = (folder.filter(|id| self.views.contains_key(id)), name.file_name()) {
            self.stale.entry(view).or_default().insert(entry.to_owned());
        }
    }

    fn mark_all_stale(&mut self, id: FileId) -> Result<(), Errno> {
        let Some(view) = self.views.get(&id) else { return Ok(()) };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut names = tree::list(despite_modes(|| fs::openat(&view.real, ".", flags, Mode::empty()))?)?;
        let held = self.overlay.files_from(Path::new("")).filter_map(|change| self.roots.path_of(&change.path));
        let held = held.filter(|path| path.parent() == Some(&view.path));
        names.extend(held.filter_map(|path| path.file_name().map(OsStr::to_owned)).chain(view.names().cloned()));
        self.stale.entry(id).or_default().extend(names);
        Ok(())
    }

    /// What fails stays stale, and is tried again.
    fn refresh(&mut self, id: FileId) -> Result<(), Errno> {
        let (Some(entries), Some(mut view)) = (self.stale.remove(&id), self.views.remove(&id)) else { return Ok(()) };
        let mut outcomes = Vec::from_iter(entries.into_iter().map(|entry| (self.show_entry(&mut view, &entry), entry)));
        // Removals come last, so that an entry which was renamed keeps its mount.
        for (outcome, entry) in outcomes.iter_mut().filter(|(outcome, _)| *outcome == Err(Errno::NOENT)) {
            *outcome = view.remove(entry);
        }
        self.views.insert(id, view);
        outcomes.retain(|(outcome, _)| outcome.is_err());
        let failure = outcomes.iter().map(|(outcome, _)| *outcome).find(|outcome| *outcome != Err(Errno::AGAIN));
        outcomes.into_iter().for_each(|(_, entry)| _ = self.stale.entry(id).or_default().insert(entry));
        failure.unwrap_or(Ok(()))
    }

    /// Fails with `ENOENT` if there is nothing to show, and with `EAGAIN` if it cannot be judged yet.
    fn show_entry(&mut self, view: &mut View, entry: &OsStr) -> Result<(), Errno> {
        let name = self.roots.name_of(&view.path.join(entry)).ok_or(Errno::NOENT)?;
        let look =
            |view: &View, entry: &OsStr| despite_modes(|| fs::statat(&view.real, entry, AtFlags::SYMLINK_NOFOLLOW));
        let (source, path) = match self.overlay.file(&name).map(|change| &change.kind) {
            Some(Kind::Delete) => return Err(Errno::NOENT),
            Some(Kind::Write) => {
                let data = self.overlay.held.data(&name);
                (Source::Held(tree::id_of(&fs::lstat(&data)?)), data)
            }
            _ if let Some(Body::File { bytes, mode }) = self.overlay.config_with_settings(&name) => {
                let copy = self.home.join(held::id_of(&name, true));
                disk::write(&copy, &bytes, mode).map_err(|_| Errno::IO)?;
                (Source::Held(tree::id_of(&fs::lstat(&copy)?)), copy)
            }
            _ => match look(view, entry)? {
                status if !self.masks.hides(&view.real, &name, &status, view.source(entry).is_some())? => {
                    (Source::Real(tree::id_of(&status)), entry.into())
                }
                status if tree::is_folder(&status) => (Source::EmptyFolder, self.home.join(EMPTY_FOLDER)),
                _ => (Source::EmptyFile, self.home.join(EMPTY_FILE)),
            },
        };
        if view.source(entry) == Some(source) {
            return Ok(());
        }
        let Source::Real(id) = source else {
            let point = view.stage(&mounter::clone(fs::CWD, &path)?, &self.mounter)?;
            return view.publish(&point, entry, source);
        };
        let needs_view = !self.views.contains_key(&id) && self.needs_view(&name);
        let has_left = |earlier: &&OsString| !look(view, earlier).is_ok_and(|now| tree::id_of(&now) == id);
        if let Some(earlier) = view.name_of(source).filter(has_left).filter(|_| !needs_view).cloned() {
            return view.rename(&earlier, entry, source);
        }
        let mount = mounter::clone(&view.real, &path)?;
        let status = fs::fstat(&mount)?;
        if tree::id_of(&status) != id {
            // It was replaced just now, by something that has not been judged.
            return self.show_entry(view, entry);
        }
        let point = if tree::is_folder(&status) && (needs_view || self.views.contains_key(&id)) {
            self.stage_view(view, fs::openat(&view.real, entry, FOLDER | OFlags::NOFOLLOW, Mode::empty())?)?
        } else {
            view.stage(&mount, &self.mounter)?
        };
        view.publish(&point, entry, source)
    }

    fn needs_view(&self, folder: &Path) -> bool {
        let is_child = |name: &Path| name.parent() == Some(folder);
        self.wanted.contains(folder)
            || self.masks.from(folder).any(|mask| mask != folder)
            || self.overlay.all_from(folder).any(|change| change.kind != Kind::Draft && is_child(&change.path))
    }

    /// Puts a filled view of `real` on the stage of `parent`.
    fn stage_view(&mut self, parent: &mut View, real: OwnedFd) -> Result<String, Errno> {
        let existing = self.views.get(&tree::id_of(&fs::fstat(&real)?));
        if let Some(point) = existing.and_then(|view| parent.stage(&view.mount, &self.mounter).ok()) {
            return Ok(point);
        }
        let view = self.create(real)?;
        let point = parent.stage(&view.mount, &self.mounter)?;
        self.fill(view).map(|()| point)
    }

    fn create(&mut self, real: OwnedFd) -> Result<View, Errno> {
        self.made += 1;
        self.watcher.add(&real)?;
        View::create(real, &self.home.join(self.made.to_string()))
    }

    fn fill(&mut self, view: View) -> Result<(), Errno> {
        let id = tree::id_of(&fs::fstat(&view.real)?);
        self.views.insert(id, view);
        self.mark_all_stale(id).and_then(|()| self.refresh(id))?;
        self.views.get(&id).map_or(Ok(()), View::copy_attributes)
    }

    /// Lays a view over each folder that needs one and is still the host's own in the sandbox.
    fn cover_where_needed(&mut self) -> Result<(), Errno> {
        let in_project = |folder: &&Path| self.roots.name_of(&folder.join("x")).is_some();
        let masks = Vec::from_iter(self.masks.from(Path::new("")).filter_map(|name| self.roots.path_of(name)));
        let held = self.overlay.all_from(Path::new("")).filter(|change| change.kind != Kind::Draft);
        let held = Vec::from_iter(held.filter_map(|change| self.roots.path_of(&change.path)));
        let above_masks = masks.iter().flat_map(|mask| mask.ancestors().skip(1).take_while(in_project));
        let folders = BTreeSet::from_iter(above_masks.chain(held.iter().filter_map(|path| path.parent())));
        folders.into_iter().try_for_each(|folder| self.cover_if_there(folder))
    }

    fn cover_if_there(&mut self, folder: &Path) -> Result<(), Errno> {
        match self.cover(folder) {
            // It is gone, or the sandbox sees something else there.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(()),
            covered => covered,
        }
    }

    fn cover(&mut self, folder: &Path) -> Result<(), Errno> {
        let real = open_real(folder)?;
        let id = tree::id_of(&fs::fstat(&real)?);
        if self.views.get(&id).is_some_and(|view| view.is_in_place(&self.mounter)) {
            return Ok(());
        }
        let point = self.point_at(folder, id)?;
        let mut top = self.views.remove(&self.top).ok_or(Errno::NOENT)?;
        let staged = self.stage_view(&mut top, real);
        self.views.insert(self.top, top);
        staged?;
        self.mounter.attach(&self.views.get(&id).ok_or(Errno::NOENT)?.mount, point, "")
    }

    /// Where the top view goes. A container has an empty folder there, so that nothing is in sight before its masks.
    fn point_of(&self, view: &View) -> Result<OwnedFd, Errno> {
        self.point_at(&view.path, tree::id_of(&fs::fstat(&view.real)?)).or_else(|error| {
            let point = self.mounter.find(&view.path)?;
            let listed = fs::openat(&point, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            if tree::list(listed)?.is_empty() { Ok(point) } else { Err(error) }
        })
    }

    /// The sandbox's `folder`, if that is the real folder `id`.
    fn point_at(&self, folder: &Path, id: FileId) -> Result<OwnedFd, Errno> {
        let point = self.mounter.find(folder)?;
        if tree::id_of(&fs::fstat(&point)?) == id { Ok(point) } else { Err(Errno::NOENT) }
    }
}

fn open_real(folder: &Path) -> Result<OwnedFd, Errno> {
    despite_modes(|| fs::openat2(fs::CWD, folder, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS))
}
