//! Removing files and folders.

use std::path::Path;

use palisade_journal::held::protected::Role;
use palisade_journal::held::{Change, Kind, is_stash};
use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::Changes;
use super::target::Target;
use crate::recorder::Risk;
use crate::stop::Stop;
use crate::tree;

impl Changes {
    pub(super) fn remove_file(&mut self, name: &Path) -> Result<(), Stop> {
        let target = self.target(name)?;
        if tree::is_folder(target.seen().ok_or(Errno::NOENT)?) {
            return Err(target.place.refusal(Errno::ISDIR).into());
        }
        self.spare_worktree(name)?;
        match self.role(&target, false) {
            None => self.remove_real(&target),
            // Or the operator's next stash would show.
            Some(role) if is_stash(name) => self.hold(&target, role, Kind::Delete),
            Some(_) if target.real.is_none() => self.release(name),
            Some(Role::Secret)
                if target.is_copied || !target.is_masked && target.real.as_ref().is_some_and(tree::is_link) =>
            {
                self.land(&target, None)
            }
            Some(Role::GitConfig) if target.is_masked => self.hold(&target, Role::Secret, Kind::Delete),
            // Without these, git only does less. The project's own pointer says which repository it is.
            Some(Role::GitConfig | Role::CommonDir | Role::GitPointer | Role::GitLink | Role::RebasePlan)
                if name != ".git" =>
            {
                self.land(&target, None)?;
                self.release_settings(name)
            }
            Some(role) => self.hold(&target, role, Kind::Delete),
        }
    }

    pub(super) fn remove_folder(&mut self, name: &Path) -> Result<(), Stop> {
        let target = self.target(name)?;
        if !tree::is_folder(target.seen().ok_or(Errno::NOENT)?) {
            return Err(target.place.refusal(Errno::NOTDIR).into());
        } else if target.is_masked {
            return self.hold(&target, Role::Secret, Kind::Delete);
        }
        self.spare_worktree(name)?;
        let held = Vec::from_iter(self.views.overlay.files_from(name).cloned());
        if !held.is_empty() {
            let is_deleted = |entry| held.iter().any(|it| it.kind == Kind::Delete && it.path == name.join(entry));
            if held.iter().any(|change| change.kind != Kind::Delete) || !target.place.list()?.iter().all(is_deleted) {
                return Err(Errno::NOTEMPTY.into());
            }
            if let Some(change) = held.iter().find(|change| self.protects_project(change)) {
                return self.hold(&target, change.role, Kind::Delete);
            }
            // The settings of a nested folder go with it.
            held.iter().rev().try_for_each(|change| self.land(&self.target(&change.path)?, None))?;
        }
        self.remove_real(&target)
    }

    fn protects_project(&self, change: &Change) -> bool {
        matches!(change.role, Role::Secret | Role::OwnSettings) || self.protected.is_at_top(&change.path)
    }

    pub(super) fn remove_real(&mut self, target: &Target) -> Result<(), Stop> {
        self.require_within_fence(target.name())?;
        let is_folder = target.real.as_ref().is_some_and(tree::is_folder);
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.journal(target, Risk::Removal, || fs::unlinkat(&target.place.folder, target.place.last(), flags))?;
        if is_folder {
            self.rebuildable.forget(target.name());
        }
        Ok(())
    }
}
