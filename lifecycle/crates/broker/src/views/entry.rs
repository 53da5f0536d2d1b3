//! Shows one entry of a view: the real file or folder, a held one, or a stand-in.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use palisade_journal::held::{self, Body, Kind};
use palisade_system::disk;
use rustix::fs::{self, AtFlags, Stat};
use rustix::io::Errno;

use super::masks::Sight;
use super::secret_names::may_get_secrets;
use super::view::{Source, View};
use super::{Views, mounter};
use crate::privileges::despite_modes;
use crate::tree::{self, Pinned, Place};

/// Each entry takes a mount, so a larger folder gets a view only if it has to.
const SMALL_FOLDER: usize = 200;

fn look(view: &View, entry: &OsStr) -> Result<Stat, Errno> {
    despite_modes(|| fs::statat(&view.real, entry, AtFlags::SYMLINK_NOFOLLOW))
}

impl Views {
    /// Fails with `ENOENT` if there is nothing to show, and with `EAGAIN` if it has to be judged again.
    pub(super) fn show_entry(&mut self, view: &mut View, entry: &OsStr) -> Result<(), Errno> {
        let name = self.roots.name_of(&view.path.join(entry)).ok_or(Errno::NOENT)?;
        let held = |path: PathBuf| Ok::<_, Errno>((Source::Held(tree::id_of(&fs::lstat(&path)?)), path));
        let file = match self.overlay.file(&name).map(|change| &change.kind) {
            Some(Kind::Delete) => return Err(Errno::NOENT),
            Some(Kind::Write) => held(self.overlay.held.data(&name))?,
            _ if self.masks.covers(&name, None) => return self.show_hosts(view, entry, name),
            // The host's git writes the masked file's next version there.
            _ if self.is_hosts_lock(view, entry, &name) => return Err(Errno::NOENT),
            _ if let Some(Body::File { bytes, mode }) = self.overlay.config_with_settings(&name) => {
                let copy = self.home.join(held::id_of(&name, true));
                disk::write_unsynced(&copy, &bytes, mode).map_err(|_| Errno::IO)?;
                held(copy)?
            }
            _ => return self.show_hosts(view, entry, name),
        };
        self.show_own_file(view, entry, &file)
    }

    fn is_hosts_lock(&self, view: &View, entry: &OsStr, name: &Path) -> bool {
        name.extension().is_some_and(|end| end == "lock")
            && self.redacted_git_settings(&name.with_extension("")).is_some()
            && !self.masks.is_being_changed(name)
            && view.source(entry) != look(view, entry).ok().map(|now| Source::Real(tree::id_of(&now)))
    }

    fn show_hosts(&mut self, view: &mut View, entry: &OsStr, name: PathBuf) -> Result<(), Errno> {
        let place = Place { name, folder: rustix::io::fcntl_dupfd_cloexec(&view.real, 0)? };
        let (file, shown) = (place.pin()?, view.source(entry));
        let status = file.status;
        match self.masks.judge(&place, &file, shown.is_some())? {
            // It was judged by what had its name and stood beside it, which says nothing of a file that has left.
            Sight::Real if tree::id_of(&look(view, entry)?) != file.id() => self.show_entry(view, entry),
            Sight::Real => self.show_real(view, entry, &place, &file),
            Sight::Copy(bytes) => self.show_own_file(view, entry, &self.copy(&bytes, &status, shown)?),
            Sight::Hidden => {
                let stand_in = self.stand_in(&place.name, &status, shown)?;
                self.hide_beneath_views(&view.path.join(entry), file.id(), &stand_in.1);
                self.show_own_file(view, entry, &stand_in)?;
                // Another run may have made it, and says so a moment after it has closed it.
                let is_fresh = status.st_ctime.abs_diff(Timestamp::now().as_second()) <= 1;
                let may_change = self.masks.is_new(&place.name) && self.masks.is_candidate(&place.name);
                if is_fresh && may_change { Err(Errno::AGAIN) } else { Ok(()) }
            }
        }
    }

    /// For a file in the broker's own folders.
    fn show_own_file(&self, view: &mut View, entry: &OsStr, (source, path): &(Source, PathBuf)) -> Result<(), Errno> {
        if view.source(entry) == Some(*source) {
            return Ok(());
        }
        let point = view.stage(&mounter::clone(fs::CWD, path)?, &self.mounter)?;
        view.publish(&point, entry, *source)
    }

    fn show_real(&mut self, view: &mut View, entry: &OsStr, place: &Place, file: &Pinned) -> Result<(), Errno> {
        let id = file.id();
        let source = Source::Real(id);
        if view.source(entry) == Some(source) {
            return Ok(());
        }
        let needs_view = !self.views.contains_key(&id) && self.needs_view(&place.name);
        let has_left = |earlier: &&OsString| !look(view, earlier).is_ok_and(|now| tree::id_of(&now) == id);
        if let Some(earlier) = view.name_of(source).filter(has_left).filter(|_| !needs_view).cloned() {
            return view.rename(&earlier, entry, source);
        }
        let is_view =
            tree::is_folder(&file.status) && (needs_view || self.views.contains_key(&id) || self.spares_view(place));
        let point = match is_view {
            true => self.stage_view(view, file.try_clone()?.descriptor)?,
            false => view.stage(&mounter::clone(&file.descriptor, Path::new(""))?, &self.mounter)?,
        };
        view.publish(&point, entry, source)
    }

    fn needs_view(&self, folder: &Path) -> bool {
        let is_child = |name: &Path| name.parent() == Some(folder);
        self.wanted.contains(folder)
            || self.masks.from(folder).any(|mask| mask != folder)
            || self.overlay.all_from(folder).any(|change| change.kind != Kind::Draft && is_child(&change.path))
    }

    /// Whether to spend a view on a folder that the host has just brought, and that a secret may be in or soon be.
    fn spares_view(&mut self, folder: &Place) -> bool {
        let spares = self.spare_views > 0
            && self.arrivals.iter().any(|arrival| folder.name.starts_with(arrival))
            && folder.name.iter().all(may_get_secrets)
            && is_small(folder);
        self.spare_views -= usize::from(spares);
        spares
    }
}

pub(super) fn is_small(folder: &Place) -> bool {
    let entries = folder.open_folder().and_then(fs::Dir::new);
    entries.is_ok_and(|mut entries| entries.nth(SMALL_FOLDER).is_none())
}
