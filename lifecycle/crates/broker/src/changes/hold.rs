//! Moves content between the project and the held changes.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use palisade_journal::held::protected::Role;
use palisade_journal::held::{Body, Change, Kind, variables};
use palisade_secrets::has_placeholder;
use palisade_system::display;
use palisade_system::draft::Draft;
use rustix::fs::{AtFlags, symlinkat, unlinkat};
use rustix::io::Errno;

use super::Changes;
use super::target::Target;
use crate::recorder::Risk;
use crate::stop::Stop;
use crate::tree::{self, Place};

/// More than the operator could review.
const MOST_HELD: usize = 2000;
const MOST_NAMESAKES: usize = 100;

impl Changes {
    pub(super) fn host_body(&self, name: &Path) -> io::Result<Option<Body>> {
        let (root, rest) = self.tree.roots.split(name).ok_or(Errno::INVAL)?;
        Body::read(root, rest)
    }

    /// What the sandbox would read at `target`, which exists.
    pub(super) fn seen_body(&self, target: &Target) -> io::Result<Body> {
        match target.held {
            Some(_) => self.views.overlay.held.body(target.name()),
            None if target.is_masked || target.is_copied => {
                Ok(self.views.stand_in_body(target.name(), target.real.as_ref()))
            }
            None if let Some(config) = self.views.overlay.config_with_settings(target.name()) => Ok(config),
            None => self.host_body(target.name())?.ok_or_else(|| Errno::NOENT.into()),
        }
    }

    /// The path of the held version of `target`. What is there is what the sandbox sees now.
    pub(super) fn held_copy(&self, target: &Target) -> Result<PathBuf, Stop> {
        match (target.held, target.seen()) {
            (Some(Some(_)), _) => Ok(self.views.overlay.held.data(target.name())),
            (_, Some(_)) => self.put_data(target.name(), Some(&self.seen_body(target)?)),
            (_, None) => self.put_data(target.name(), None),
        }
    }

    fn put_data(&self, name: &Path, body: Option<&Body>) -> Result<PathBuf, Stop> {
        let (held, data) = (&self.views.overlay.held, self.views.overlay.held.data(name));
        if self.views.overlay.len() >= MOST_HELD && self.views.overlay.file(name).is_none() {
            self.recorder
                .notify(format!("a write was refused, because {MOST_HELD} changes are held; see palisade held list"));
            return Err(Errno::DQUOT.into());
        }
        let place =
            Place { name: data.file_name().unwrap_or_default().into(), folder: File::open(&held.folder)?.into() };
        replace(&place, body).map(|()| data).map_err(Stop::from)
    }

    pub(super) fn hold_body(&mut self, target: &Target, role: Role, body: &Body) -> Result<(), Stop> {
        self.put_data(target.name(), Some(body))?;
        self.hold_and_review(target, role)
    }

    pub(super) fn hold_and_review(&mut self, target: &Target, role: Role) -> Result<(), Stop> {
        // As a draft, so that what passes at once never needs a view.
        let kind = if target.held.is_none() { Kind::Draft } else { Kind::Write };
        self.hold(target, role, kind)?;
        self.reviews.expect(target.name());
        self.review_closed();
        Ok(())
    }

    /// For a held file that the sandbox has open. It is reviewed once it is closed.
    pub(super) fn hold_written(&mut self, target: &Target, role: Role) -> Result<(), Stop> {
        let is_shown = self.views.overlay.file(target.name()).is_some_and(|change| change.kind != Kind::Draft);
        self.hold(target, role, if role.is_gits_own() && !is_shown { Kind::Draft } else { Kind::Write })?;
        self.reviews.expect(target.name());
        Ok(())
    }

    pub(super) fn hold(&mut self, target: &Target, role: Role, kind: Kind) -> Result<(), Stop> {
        let path = target.name().to_owned();
        let base = match self.views.overlay.file(&path).filter(|_| !matches!(kind, Kind::Settings(_))) {
            Some(earlier) => earlier.base,
            None => self.host_body(&path).ok().flatten().map(|body| body.digest()),
        };
        let base_values = match (&kind, role) {
            (Kind::Settings(edits), Role::Secret) => {
                variables::base_values(edits, self.host_body(&path).ok().flatten())
            }
            _ => Default::default(),
        };
        if kind != Kind::Draft && role != Role::TaskCopy {
            self.recorder.note_held(&path)?;
        }
        self.views.overlay.held.save(&Change {
            path,
            role,
            kind,
            run: self.run.clone(),
            time: Timestamp::now(),
            base,
            base_values,
        })?;
        self.catch_up();
        Ok(())
    }

    /// Lets the sandbox see the host's version of `name` again.
    pub(super) fn release(&mut self, name: &Path) -> Result<(), Stop> {
        self.views.overlay.file(name).map_or(Ok(()), |change| self.views.overlay.held.remove(change))?;
        self.catch_up();
        Ok(())
    }

    pub(super) fn release_settings(&mut self, name: &Path) -> Result<(), Stop> {
        Ok(self.views.overlay.settings(name).map_or(Ok(()), |change| self.views.overlay.held.remove(change))?)
    }

    /// Makes a change that has passed, in place of the held one.
    pub(super) fn land(&mut self, target: &Target, body: Option<&Body>) -> Result<(), Stop> {
        if body.is_some() && target.real.is_none() {
            self.before_new_name(target.name())?;
        }
        let old = self.host_body(target.name()).ok().flatten();
        old.iter().for_each(|old| self.reviews.remember_hosts(target.name(), old));
        match body {
            Some(body) if old.as_ref() != Some(body) => self.write_real(target, body)?,
            None if target.real.is_some() => self.remove_real(target)?,
            _ => {}
        }
        if let Some(body) = body.filter(|_| target.is_copied) {
            self.recorder.note_made(&target.place, body.bytes())?;
        }
        self.release(target.name())
    }

    /// A copy of a masked file lacks its secrets, which is easy to miss.
    pub(super) fn notice_new_file(&mut self, name: &Path) {
        if self.namesakes.len() < MOST_NAMESAKES && self.views.masks.has_namesake(name) {
            self.namesakes.push(name.to_owned());
        }
    }

    pub(crate) fn name_empty_copies(&self) {
        let lacks_secrets = |bytes: Vec<u8>| bytes.is_empty() || has_placeholder(&bytes);
        let empty = self.namesakes.iter().filter(|name| self.tree.read(name).is_some_and(lacks_secrets));
        let names = Vec::from_iter(empty.map(|name| display::path(name)));
        if !names.is_empty() {
            let names = display::short_list(&names, 5);
            self.recorder
                .notify(format!("a masked file has no secrets in the sandbox, and neither does a copy of it: {names}"));
        }
    }

    pub(super) fn write_real(&mut self, target: &Target, body: &Body) -> Result<(), Stop> {
        self.require_within_fence(target.name())?;
        self.journal_in_place(target, Risk::Content, || {
            replace(&target.place, Some(body)).map_err(|it| tree::errno(&it))
        })
    }
}

/// A file is replaced in one step, by a new one that nobody has open.
fn replace(place: &Place, body: Option<&Body>) -> io::Result<()> {
    if let Some(Body::File { bytes, mode }) = body {
        let mut draft = Draft::at(place.folder.try_clone()?)?;
        draft.file.write_all(bytes)?;
        return draft.publish(place.last().as_os_str(), *mode);
    }
    match unlinkat(&place.folder, place.last(), AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(error) => return Err(error.into()),
    }
    if let Some(Body::Link(destination)) = body {
        Ok(symlinkat(destination, &place.folder, place.last())?)
    } else {
        Ok(())
    }
}
