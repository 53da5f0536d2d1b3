//! Probes a checkout's journal. What the sandbox did is judged from the host's side.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_journal::held::Held;
use palisade_journal::store::{Digest, Objects};
use palisade_project::Project;
use palisade_sandbox::verify::check::Check;
use palisade_sandbox::verify::container::journal::{Attempt, JOURNAL_PROBE_VERB};
use palisade_system::sandbox_paths::PROGRAM;
use palisade_system::{crypto, untrusted_output};

use super::applied::Applied;
use super::journal::CheckoutJournal;
use super::sandbox::ComposeSandbox;

pub(super) struct JournalProbes<'a> {
    pub(super) sandbox: &'a ComposeSandbox,
    pub(super) applied: &'a Applied,
    pub(super) journal: &'a CheckoutJournal<'a>,
    pub(super) root: &'a Path,
}

impl JournalProbes<'_> {
    pub(super) fn run(&self) -> [Check; 3] {
        let read_only = self.attempt(&Attempt::FindReadOnly);
        [
            Check::of("read-only", "sandbox", "without the broker, the checkout cannot be written", read_only),
            Check::of("saved", "journal", "what a write replaces is saved on the host", self.write_is_saved()),
            Check::of("held", "journal", "a new git hook does not reach the host", self.hook_is_held()),
        ]
    }

    fn attempt(&self, attempt: &Attempt) -> Result<()> {
        let name = &self.sandbox.entry.name;
        ensure!(self.applied.has_broker(), "it was started without a journal; to fix that: palisade restart {name}");
        let mut exec = self.sandbox.engine.command()?;
        exec.args(["exec", "--interactive", &self.applied.container, PROGRAM, JOURNAL_PROBE_VERB]);
        untrusted_output::capture(&mut exec, &serde_json::to_vec(attempt)?).map(drop)
    }

    fn write_is_saved(&self) -> Result<()> {
        let (name, content) = (probe_name()?, crypto::random_id(32)?);
        self.attempt(&Attempt::Overwrite { name, content: content.clone() })?;
        let objects = Objects::open(&self.journal.store().objects)?;
        objects.open_file(Digest::of(content.as_bytes())).map(drop).ok().context("the store lacks what was overwritten")
    }

    /// Git runs no hook of this name. A checkout that is no repository gets one in a folder of its own.
    fn hook_is_held(&self) -> Result<()> {
        let project = Project::at(self.root);
        let is_repository = project.outside_git_directory.is_none() && self.root.join(".git/hooks").is_dir();
        let folder = if is_repository { PathBuf::new() } else { probe_name()? };
        let hook = folder.join(".git/hooks").join(probe_name()?);
        let planted = self.attempt(&Attempt::Plant(hook.clone()));
        let has_landed = self.root.join(&hook).symlink_metadata().is_ok();
        let is_held = Held::of(&self.journal.records).list().iter().any(|change| change.path == hook);
        let made = hook.ancestors().take(if is_repository { 1 } else { 4 }).map(Path::to_owned);
        let removed = self.attempt(&Attempt::Remove(made.collect()));
        planted?;
        ensure!(!has_landed, "the hook appeared on the host");
        ensure!(is_held, "the hook is not among the held changes");
        removed
    }
}

fn probe_name() -> Result<PathBuf> {
    Ok(format!("palisade-verify-{}", crypto::random_id(8)?).into())
}
