//! Work that a sandbox put beside the project, where the host does not find it under that name.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use palisade_project::Project;
use palisade_sandbox::spec::{Content, FileSystem};
use palisade_system::display;
use palisade_system::operator::Operator;

pub(crate) struct StrayWorktrees<'a> {
    project: &'a Project,
    filesystem: &'a FileSystem,
    before: BTreeSet<PathBuf>,
}

impl<'a> StrayWorktrees<'a> {
    pub(crate) fn before_run(project: &'a Project, filesystem: &'a FileSystem) -> Self {
        let mut strays = Self { project, filesystem, before: BTreeSet::new() };
        strays.before = strays.places();
        strays
    }

    /// Says where each new one is, and removes the run's `/tmp` unless it holds one.
    pub(crate) fn finish(&self, operator: Operator) {
        let kept = self.report(operator);
        if let Some(tmp) = self.filesystem.kept_tmp.as_ref().filter(|tmp| !kept.iter().any(|it| it.starts_with(tmp))) {
            operator
                .notify_on_error(fs::remove_dir_all(tmp).with_context(|| format!("cannot remove {}", tmp.display())));
        }
    }

    /// Returns the new ones' places on the host.
    fn report(&self, operator: Operator) -> Vec<PathBuf> {
        let mut kept = Vec::new();
        for place in self.places().difference(&self.before) {
            let shown = display::path(place);
            match self.on_host(place) {
                Some(real) if real == *place || real.symlink_metadata().is_err() => {}
                Some(real) => {
                    operator.notify(format_args!(
                        "{shown} was made outside the project, so its files are in {}",
                        display::quoted(&display::path(&real))
                    ));
                    kept.push(real);
                }
                // The operator made it meanwhile.
                None if place.join(".git").exists() => {}
                None => operator.notify(format_args!(
                    "the worktree {shown} was in a temporary folder and is gone, with whatever was not committed; \
                     its commits are in the repository"
                )),
            }
        }
        kept
    }

    /// As the sandbox names them: every linked worktree, and the folders beside the project.
    fn places(&self) -> BTreeSet<PathBuf> {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let pointers = list(self.project.git_directory().join("worktrees"))
            .filter_map(|record| palisade_project::worktree_pointer(&record.path()));
        let mut places: BTreeSet<PathBuf> = pointers.filter_map(|pointer| Some(pointer.parent()?.into())).collect();
        if let Some(parent) = self.project.root.parent() {
            let entries = self.on_host(parent).into_iter().flat_map(list);
            // In /tmp, what is no repository is temporary on purpose.
            let is_work = |folder: PathBuf| self.project.temporary_parent().is_none() || folder.join(".git").exists();
            let folders =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && is_work(entry.path()));
            let visible =
                folders.map(|entry| entry.file_name()).filter(|name| !name.as_encoded_bytes().starts_with(b"."));
            let is_mount_point =
                |place: &PathBuf| self.filesystem.mounts.iter().any(|mount| mount.target.starts_with(place));
            places.extend(visible.map(|name| parent.join(name)).filter(|place| !is_mount_point(place)));
        }
        places
    }

    fn on_host(&self, place: &Path) -> Option<PathBuf> {
        let mount = self.filesystem.mounts.iter().rfind(|mount| place.starts_with(&mount.target))?;
        let Content::Host { path, .. } = &mount.content else { return None };
        Some(path.components().chain(place.strip_prefix(&mount.target).ok()?.components()).collect())
    }
}
