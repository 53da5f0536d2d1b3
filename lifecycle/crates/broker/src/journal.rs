//! The host's side of a run with a broker: what has to be known before the sandbox starts, and noted after it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use palisade_journal::held::protected::Protected;
use palisade_journal::held::tips::TipWatch;
use palisade_journal::held::{Body, Change, Held, settle};
use palisade_journal::made::MadeFiles;
use palisade_journal::roots::Roots;
use palisade_journal::store::{LogWriter, Objects, Origin, Run, Store};
use palisade_policies::settings::Settings;
use palisade_project::mask_plan::MaskPlan;
use palisade_system::git::Git;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::raw_path::RawPath;
use palisade_system::{disk, display, tasks};

use crate::config::{BrokerConfig, HostGit, TaskLimits};

pub struct JournalInputs<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub roots: Roots,
    /// The project's folder in the state home.
    pub records: &'a Path,
    /// A private folder that lasts as long as the sandbox.
    pub scratch: &'a Path,
    pub git: &'a Git,
    pub protected: Protected,
    /// From [`Run::new_id`].
    pub id: String,
    pub origin: Origin,
    /// With its secrets redacted.
    pub command: String,
}

/// One run's part in the journal.
pub struct Journal {
    config: BrokerConfig,
    run: Run,
    log: LogWriter,
    tips: TipWatch,
    git: Git,
}

impl Journal {
    pub fn begin(inputs: JournalInputs) -> Result<Self> {
        let JournalInputs { host, settings, roots, records, scratch, git, protected, id, origin, command } = inputs;
        let task = host.state.task_at(&roots.work_tree).map(|name| task_limits(name, &roots)).transpose()?;
        if task.is_some() {
            Held::of(records).hide_shared_stash()?;
        }
        let (store, tips) = (Store::of(&host.state, records), TipWatch::begin(&host.state, &roots, git)?);
        // The operator may have overtaken a held change.
        host.operator.notify_on_error(Held::of(records).mark_in_index(&roots, git));
        let run = Run::create_as(id, &store.runs, origin, command)?;
        let config = BrokerConfig {
            state_home: RawPath(host.state.path().into()),
            records_name: RawPath(records.file_name().unwrap_or_default().into()),
            roots,
            run: RawPath(run.folder.clone()),
            objects: RawPath(store.objects),
            held: Held::of(records),
            made: MadeFiles::of(records),
            protected,
            masks: MaskPlan::default(),
            secret_paths: settings.guard.secret_paths.clone(),
            skipped_paths: settings.journal.skip.clone(),
            home: RawPath(host.home.clone()),
            views: RawPath(disk::private_directory(scratch.join("views"))?),
            git: Some(HostGit { git: git.clone(), tips: tips.tips.clone() }),
            task,
        };
        Ok(Self { config, log: run.writer()?, run, tips, git: git.clone() })
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn broker_config(&self, masks: MaskPlan) -> BrokerConfig {
        BrokerConfig { masks, ..self.config.clone() }
    }

    /// Writes a file of our own in the project, as part of the run.
    pub fn write(&self, name: &Path, text: &str) -> Result<()> {
        let (objects, body) = (Objects::open(&self.config.objects.0)?, Body::File { bytes: text.into(), mode: 0o644 });
        settle::install(name, Some(&body), &self.config.roots, &objects, &self.log)
    }

    /// Call once nothing of the sandbox runs. It says what is held. `here` is the operator's directory.
    pub fn end(self, here: &Path, operator: Operator) {
        // A run that changed nothing has nothing to show or undo.
        if self.run.log_path().metadata().is_ok_and(|log| log.len() == 0) {
            operator.notify_on_error(fs::remove_dir_all(&self.run.folder).map_err(Into::into));
        }
        operator.notify_on_error(self.tips.end(&self.git));
        operator.notify_on_error(self.config.held.mark_in_index(&self.config.roots, &self.git));
        operator.notify_each(held_notices(&self.config.held, &self.config.roots, &self.run.id, here));
    }
}

/// No sandbox of the task can have changed its pointer.
fn task_limits(name: &str, roots: &Roots) -> Result<TaskLimits> {
    let record = palisade_project::follow_pointer(&roots.work_tree.join(".git"));
    let record = record.filter(|record| record.parent() == Some(&roots.git_directory().join("worktrees")));
    let record = record.and_then(|record| Some(record.file_name()?.to_str()?.to_owned()));
    let advice = || format!("task {name} has lost its repository; in your checkout, run: palisade run --task {name}");
    Ok(TaskLimits { branch: tasks::branch_of(name), record: record.with_context(advice)? })
}

/// Names what `run` has left held. `here` is the operator's directory.
pub fn held_notices(held: &Held, roots: &Roots, run: &str, here: &Path) -> Vec<String> {
    let marked = Vec::from_iter(held.marked().unwrap_or_default().iter().map(|name| display::path(&name.0)));
    let overlooked = marked.first().map(|_| {
        let names = display::short_list(&marked, 5);
        format!("until then your git overlooks {names}, and may refuse to pull or switch branches")
    });
    held_notice(held, roots, run, here).into_iter().chain(overlooked).collect()
}

fn held_notice(held: &Held, roots: &Roots, run: &str, here: &Path) -> Option<String> {
    const SHOWN: usize = 10;
    let flag = tasks::apparent_name(&roots.work_tree).map(|name| format!(" --task {name}")).unwrap_or_default();
    let next = format!("palisade held show{flag}, then palisade held accept{flag} or palisade held drop{flag}");
    let (new, earlier): (Vec<_>, Vec<_>) = held.waiting().into_iter().partition(|change| change.run == run);
    if new.is_empty() {
        return (!earlier.is_empty()).then(|| format!("changes of other runs are still held; to review them: {next}"));
    }
    let line = |change: &Change| {
        let path = roots.path_of(&change.path).unwrap_or_default();
        format!("\n  {}: {}", display::shell_path(&path, here), change.summary())
    };
    let more = (new.len() > SHOWN).then(|| format!("\n  and {} more", new.len() - SHOWN));
    let lines = String::from_iter(new.iter().take(SHOWN).map(line).chain(more));
    Some(format!(
        "these changes are held, so they apply in the sandbox but not on this machine:{lines}\nTo settle them: {next}"
    ))
}
