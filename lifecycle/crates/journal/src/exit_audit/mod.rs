//! Finds what a sandbox planted in the project for the host to run later, and takes it out.
//!
//! Read-only mounts cannot do this alone: git renames over its config in daily use, and a missing file cannot be
//! mounted. So this is detection, and what is planted stays in place until the run ends.

mod audit;
mod committed;
mod git_config;
pub mod long_lived;
mod quarantine;
mod snapshot;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use palisade_project::Project;
use palisade_project::tree::Tree;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;
use palisade_system::{disk, display};

pub use self::long_lived::LongLivedAudit;
use self::snapshot::Baseline;

/// The record is kept on disk: runs that overlap must share it, or one would take what another planted for the
/// operator's own, and a run that is killed leaves it for the next to finish.
const BASELINE: &str = "baseline.json";
/// In a project's records, the folder with those of each long-lived sandbox.
pub const SANDBOXES: &str = "sandboxes";
const CUT_SHORT: &str = "since an earlier run that was cut short";

pub struct ExitAudit<'a> {
    roots: Vec<PathBuf>,
    records: &'a Path,
    git: &'a Git,
    operator: Operator,
    /// Held shared by every run on the project.
    running: File,
    baseline: Baseline,
}

impl<'a> ExitAudit<'a> {
    /// Starts watching all of `project` but what is under `exempt`, and gives the walk that it made.
    pub fn begin(
        project: &Project,
        exempt: &[PathBuf],
        records: &'a Path,
        git: &'a Git,
        operator: Operator,
        is_secret: impl Fn(&Path) -> bool,
    ) -> Result<(Self, Tree)> {
        let roots = project.roots();
        let _lock = disk::lock(&records.join("audit.lock"))?;
        let running = disk::lock_file(&records.join("running.lock"))?;
        let alone = running.try_lock().is_ok();
        let mut stored: Option<Baseline> = disk::read_json(&records.join(BASELINE))?;
        if let Some(abandoned) = stored.take_if(|_| alone) {
            audit::run(&roots, &abandoned, git, records, CUT_SHORT, operator)?;
        }
        let tree = Tree::walk(&roots, is_secret);
        let mut baseline = stored.unwrap_or_else(|| Baseline::take(project, &tree, git));
        baseline.exempt(exempt);
        disk::write_json(&records.join(BASELINE), &baseline)?;
        running.lock_shared().context("cannot register this run")?;
        Ok((Self { roots, records, git, operator, running, baseline }, tree))
    }

    /// Hooks, and what they link to, that the project's repository keeps outside its own folder.
    pub fn hooks_in_work_tree(&self) -> Vec<PathBuf> {
        self.baseline.hooks_in_work_tree()
    }

    /// Call once every process of the sandbox has ended.
    pub fn finish(self) -> Result<()> {
        let _lock = disk::lock(&self.records.join("audit.lock"))?;
        let baseline = disk::read_json(&self.records.join(BASELINE))?.unwrap_or(self.baseline);
        audit::run(&self.roots, &baseline, self.git, self.records, "during the run", self.operator)?;
        if self.running.try_lock().is_ok() {
            fs::remove_file(self.records.join(BASELINE)).context("cannot close the record of this run")?;
        }
        Ok(())
    }
}

/// Makes a change to a project from hostile input, and then takes out what it planted.
pub fn audited<T>(
    root: &Path,
    state: &StateHome,
    git: &Git,
    operator: Operator,
    change: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let records = state.project(root)?;
    let (watch, _) = ExitAudit::begin(&Project::at(root), &[], &records, git, operator, |_| false)?;
    let changed = change();
    watch.finish()?;
    changed
}

/// For before the host runs git with the configuration and hooks of `root`: makes any audit that is still due, and
/// fails while a sandbox could plant more.
pub fn finish_pending(root: &Path, host: &Host, git: &Git) -> Result<()> {
    let (state, operator) = (&host.state, host.operator);
    let (project, records, shown) = (Project::at(root), state.project_path(root), display::path(root));
    if !records.exists() {
        return Ok(());
    }
    for sandbox in fs::read_dir(records.join(SANDBOXES)).into_iter().flatten().flatten() {
        let (name, records) = (sandbox.file_name(), sandbox.path());
        if records.join(BASELINE).exists() && state.sandboxes().join(&name).exists() {
            let name = name.display();
            bail!("the sandbox {name} can write {shown}; stop it first: palisade stop {name}");
        }
        LongLivedAudit::at(&project, &records, git, operator).close()?;
    }
    let _lock = disk::lock(&records.join("audit.lock"))?;
    let running = disk::lock_file(&records.join("running.lock"))?;
    ensure!(running.try_lock().is_ok(), "a sandbox is running on {shown}; let it end first");
    let Some(abandoned) = disk::read_json::<Baseline>(&records.join(BASELINE))? else { return Ok(()) };
    audit::run(&project.roots(), &abandoned, git, &records, CUT_SHORT, operator)?;
    fs::remove_file(records.join(BASELINE)).context("cannot close the record of that run")
}
