//! What an allowed call would take out of the project, for a caller that wants to keep a copy first.

use std::path::{Path, PathBuf};

use palisade_effects::disk::Disk;
use palisade_effects::effect::{Effect, Extent, Site, Target};
use palisade_effects::file_kind::FileKind;
use palisade_policies::guard::RuleId;
use palisade_shell::limits::Budget;

use crate::guard::Guard;
use crate::verdict::Verdict;

/// A file, or some of what is under a folder, that a call may delete.
#[derive(Debug)]
pub struct Loss<'a> {
    guard: &'a Guard,
    path: PathBuf,
    target: Option<&'a Target>,
}

impl Loss<'_> {
    /// The file or folder, within the project.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether `file`, which is at or under [`Self::path`], may go.
    pub fn takes(&self, file: &Path) -> bool {
        let Some(target) = self.target else { return true };
        let Extent::Selected(selection) = &target.extent else { return target.may_reach(file) };
        let budget = Budget::default();
        let disk = Disk::new(&self.guard.context, &budget);
        // A selected folder takes everything in it.
        let mut steps = file.ancestors().take_while(|step| step.starts_with(&target.path));
        steps.any(|step| {
            disk.selects(target, selection, step, if step == file { FileKind::File } else { FileKind::Directory })
        })
    }
}

impl Guard {
    /// What the call may delete in the project. A target that cannot be resolved counts as the whole project.
    pub fn losses<'a>(&'a self, verdict: &'a Verdict) -> Vec<Loss<'a>> {
        let Some(project) = self.context.project() else { return Vec::new() };
        let loss = |path: &Path, target| {
            let path = if project.starts_with(path) { project } else { path };
            path.starts_with(project).then(|| Loss { guard: self, path: path.into(), target })
        };
        if verdict.is_over_limit() {
            return Vec::from_iter(loss(project, None));
        }
        let of_target = |target: &'a Target| match target.extent {
            _ if target.site != Site::Local || target.created_by_call => None,
            Extent::Exact if !target.exists_unsaved => None,
            Extent::Beneath if !target.path.starts_with(project) && !target.may_reach(project) => None,
            _ if target.has_known_location() => loss(&target.path, Some(target)),
            _ => loss(project, None),
        };
        // A later cleanup of such a place takes no checkpoint, so a move there is a loss.
        let is_unsafe = |place: &Target| match &place.path {
            _ if !place.has_known_location() || place.site != Site::Local => true,
            path if path.starts_with(project) => self.context.is_build_output(path),
            path => self.context.is_disposable(path) || path.starts_with("/dev"),
        };
        let mut losses = Vec::new();
        for recorded in &verdict.effects {
            match &recorded.effect {
                Effect::Delete { target, .. } => losses.extend(of_target(target)),
                Effect::Move { source, destination, by_copy } => {
                    if destination.local().is_some_and(Path::is_file) {
                        losses.extend(of_target(destination));
                    }
                    if *by_copy || is_unsafe(destination) {
                        losses.extend(of_target(source));
                    }
                }
                Effect::GitLoss {
                    rule: RuleId::GitDiscard | RuleId::GitClean | RuleId::GitWorktreeRemove,
                    directory,
                    ..
                } if directory.as_ref().is_none_or(|directory| directory.starts_with(project)) => {
                    losses.extend(loss(project, None));
                }
                _ => {}
            }
        }
        losses
    }
}
