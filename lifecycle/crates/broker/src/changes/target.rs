//! A name in the project: what the host has there, and what the sandbox sees.

use std::path::Path;

use palisade_journal::held::Kind;
use palisade_journal::held::protected::Role;
use rustix::fs::{self, Stat};
use rustix::io::Errno;

use super::Changes;
use crate::tree::{self, Place};

pub(super) struct Target {
    pub(super) place: Place,
    pub(super) real: Option<Stat>,
    /// The sandbox's own version, if one is held. `Some(None)` is a held delete.
    pub(super) held: Option<Option<Stat>>,
    pub(super) is_masked: bool,
    /// Whether the sandbox has a copy of it, or would get one, since the host may put a secret in it.
    pub(super) is_copied: bool,
}

impl Target {
    pub(super) fn name(&self) -> &Path {
        &self.place.name
    }

    /// What the sandbox takes to be there.
    pub(super) fn seen(&self) -> Option<&Stat> {
        self.held.as_ref().unwrap_or(&self.real).as_ref()
    }

    pub(super) fn is_folder(&self) -> bool {
        self.seen().is_some_and(tree::is_folder)
    }

    pub(super) fn is_link_or_pipe(&self) -> bool {
        self.seen().is_some_and(tree::is_link_or_pipe)
    }
}

impl Changes {
    pub(super) fn target(&self, name: &Path) -> Result<Target, Errno> {
        let (overlay, masks) = (&self.views.overlay, &self.views.masks);
        for folder in name.ancestors().skip(1) {
            match overlay.file(folder).map(|change| &change.kind) {
                Some(Kind::Delete) => return Err(Errno::NOENT),
                Some(_) => return Err(Errno::NOTDIR),
                None if masks.covers(folder, None) => return Err(Errno::ROFS),
                None => {}
            }
        }
        let place = self.tree.locate(name)?;
        let real = place.status()?;
        let held =
            overlay.file(name).map(|it| fs::lstat(overlay.held.data(name)).ok().filter(|_| it.kind != Kind::Delete));
        let is_masked = masks.covers(name, real.as_ref()) && !real.is_some_and(|it| masks.is_mere_channel(name, &it));
        let is_copied = !is_masked && self.views.shows_copy(name, real.as_ref(), &place.folder);
        // The host may have put it there since the views last looked.
        let is_unjudged = !is_copied && real.is_some_and(|real| masks.needs_judging(name, &real));
        Ok(Target { is_masked: is_masked || is_unjudged, is_copied, place, real, held })
    }

    /// Why a file or link at `target` has to be held, if it has to.
    pub(super) fn role(&self, target: &Target, is_link: bool) -> Option<Role> {
        let name = target.name();
        let has = |other: &Path| other == name || self.tree.has(other);
        if target.is_masked {
            // Git goes on working with its settings, by the rules for those.
            let is_gits = !is_link
                && self.protected.role(name, false, &has) == Some(Role::GitConfig)
                && self.views.redacted_git_settings(name).is_some();
            return Some(if is_gits { Role::GitConfig } else { Role::Secret });
        }
        let replaces_link = !is_link && target.real.as_ref().is_some_and(tree::is_link);
        let is_link = is_link || replaces_link;
        let role = self.protected.role(name, is_link, &has).or_else(|| self.views.overlay.file(name).map(|it| it.role));
        let role = role.or(self.is_copied_for_task(name).then_some(Role::TaskCopy));
        role.or((target.is_copied && !is_link || replaces_link && self.leads_to_mask(name)).then_some(Role::Secret))
    }

    /// `sed -i` would put placeholders in the place of such a link.
    fn leads_to_mask(&self, link: &Path) -> bool {
        let real = || self.tree.roots.name_of(&self.tree.roots.path_of(link)?.canonicalize().ok()?);
        self.views.masks.is_candidate(link) && real().is_some_and(|real| self.views.masks.covers(&real, None))
    }
}
