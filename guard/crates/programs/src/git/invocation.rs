//! One run of git, and the repository that it acts on.

use std::path::{Path, PathBuf};

use palisade_effects::disk::git::{current_branch, top_level};
use palisade_eval::Call;

pub(super) struct Git<'g, 'c, 'a> {
    pub(super) call: &'g mut Call<'c, 'a>,
    /// Unknown on another machine, or when git is pointed at another repository.
    pub(super) directory: Option<PathBuf>,
    pub(super) forces_clean: bool,
}

impl Git<'_, '_, '_> {
    /// The top of the work tree, or failing that, the directory.
    pub(super) fn top(&mut self) -> Option<PathBuf> {
        let directory = self.directory.as_deref()?;
        Some(top_level(self.call.disk(), directory).unwrap_or_else(|| directory.into()))
    }

    pub(super) fn branch_at(&mut self, top: &Path) -> Option<String> {
        self.call.switched_branch(top).or_else(|| current_branch(self.call.disk(), top))
    }
}
