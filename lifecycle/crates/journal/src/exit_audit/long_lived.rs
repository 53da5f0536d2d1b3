//! The watch over a project that a long-lived sandbox writes. No process of ours lasts as long, so it is only a record.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use palisade_project::Project;
use palisade_project::tree::Tree;
use palisade_system::disk;
use palisade_system::git::Git;
use palisade_system::operator::Operator;

use super::snapshot::Baseline;
use super::{BASELINE, audit};

pub struct LongLivedAudit<'a> {
    project: &'a Project,
    records: &'a Path,
    git: &'a Git,
    operator: Operator,
}

impl<'a> LongLivedAudit<'a> {
    pub fn at(project: &'a Project, records: &'a Path, git: &'a Git, operator: Operator) -> Self {
        Self { project, records, git, operator }
    }

    /// Starts the watch, unless it stands already. Gives the hooks that lie in the work tree.
    pub fn open(&self, tree: &Tree, exempt: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let _lock = disk::lock(&self.records.join("audit.lock"))?;
        let stored: Option<Baseline> = disk::read_json(&self.records.join(BASELINE))?;
        let mut baseline = stored.unwrap_or_else(|| Baseline::take(self.project, tree, self.git));
        baseline.exempt(exempt);
        disk::write_json(&self.records.join(BASELINE), &baseline)?;
        Ok(baseline.hooks_in_work_tree())
    }

    pub fn audit(&self) -> Result<()> {
        let _lock = disk::lock(&self.records.join("audit.lock"))?;
        let baseline: Option<Baseline> = disk::read_json(&self.records.join(BASELINE))?;
        let Some(baseline) = baseline.filter(|_| self.project.root.exists()) else { return Ok(()) };
        audit::run(
            &self.project.roots(),
            &baseline,
            self.git,
            self.records,
            "while the sandbox ran (stop it before such edits of your own)",
            self.operator,
        )
    }

    /// Call once every process of the sandbox has ended.
    pub fn close(&self) -> Result<()> {
        self.audit()?;
        let file = self.records.join(BASELINE);
        if file.exists() { fs::remove_file(file).context("cannot close the record of the sandbox") } else { Ok(()) }
    }
}
