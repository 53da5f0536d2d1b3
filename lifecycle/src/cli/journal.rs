//! What `diff` and `undo` share: this project's journal, and the words that pick a run, paths and steps in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palisade_guard::Guard;
use palisade_journal::history::{History, Journal, Recorded, Selection, Surroundings};
use palisade_journal::inside;
use palisade_journal::records::GuardRecords;
use palisade_journal::roots::Roots;
use palisade_journal::store::Store;
use palisade_monitor::record::Record;
use palisade_policies::text::printable;
use palisade_project::{Project, masks};
use palisade_system::git::Git;
use palisade_system::raw_path::RawPath;
use palisade_system::state::StateHome;
use palisade_system::{display, paths, sandbox_paths};

use super::context::current_directory;

#[derive(clap::Args)]
pub(super) struct Choice {
    /// A run (its name, its ID or the start of its ID), a task or a long-lived sandbox, followed by the paths to
    /// include [default: all]
    #[arg(value_name = "RUN|PATH")]
    pub(super) words: Vec<OsString>,
    /// Include only changes from this step (tool call) onward; `palisade undo --list RUN` numbers the steps
    #[arg(long, value_name = "STEP", value_parser = clap::value_parser!(u32).range(..i64::from(u32::MAX)))]
    pub(super) since: Option<u32>,
    /// Include only the changes of this one step (tool call)
    #[arg(long, conflicts_with = "since", value_parser = clap::value_parser!(u32).range(..i64::from(u32::MAX)))]
    pub(super) step: Option<u32>,
}

impl Choice {
    pub(super) fn has_steps(&self) -> bool {
        self.since.or(self.step).is_some()
    }
}

pub(super) struct Here {
    pub(super) guard: Guard,
    pub(super) git: Git,
    pub(super) home: PathBuf,
    pub(super) guards: Vec<GuardRecords>,
    pub(super) store: Store,
    pub(super) roots: Roots,
}

impl Here {
    pub(super) fn find(verb: &str) -> Result<Self> {
        Self::at(&current_directory()?, verb)
    }

    pub(super) fn at(directory: &Path, verb: &str) -> Result<Self> {
        let guard = palisade_hook::guard_in(directory, sandbox_paths::in_sandbox());
        let project = guard.root();
        let guards = GuardRecords::visible(Some(project))?;
        let store = match guards.first().filter(|_| sandbox_paths::in_sandbox()) {
            Some(_) if inside::begin_step(&format!("palisade {verb}")) => {
                bail!("this sandbox's changes are saved outside it; on the host, in this project, run: palisade {verb}")
            }
            Some(own) => Store::in_guard_folder(&own.folder),
            None => StateHome::open().map(|state| Store::of(&state, &state.project_path(project)))?,
        };
        let (git, roots) = (Git::for_project(project), Roots::of(&Project::at(project)));
        Ok(Self { guard, git, home: std::env::home_dir().unwrap_or_default(), guards, store, roots })
    }

    pub(super) fn journal(&self) -> Journal {
        Journal::open(self.roots.clone(), self.store.clone(), &self.guards)
    }

    pub(super) fn is_secret(&self, name: &Path) -> bool {
        let (root, patterns) = (self.guard.root(), &self.guard.settings().secret_paths);
        masks::is_secret_name(name)
            || masks::may_assign_secrets(name)
            || patterns.iter().any(|pattern| pattern.covers(&root.join(name), &self.home, root))
    }

    pub(super) fn surroundings<'a>(&'a self, is_secret: &'a dyn Fn(&Path) -> bool) -> Surroundings<'a> {
        Surroundings { git: &self.git, is_secret }
    }

    /// The run that the first word names, if it names one, and what the rest selects.
    pub(super) fn choose<'a>(
        &self,
        journal: &'a Journal,
        choice: &Choice,
    ) -> Result<(Option<&'a Recorded>, Selection)> {
        let first = choice.words.first().and_then(|word| word.to_str()).unwrap_or_default();
        let is_there = Path::new(first).symlink_metadata().is_ok();
        // A file named `1` or `a` is not the start of an id.
        let run = if first.len() < 4 && is_there { None } else { self.find_run(journal, first, is_there)? };
        if let Some(run) = run.filter(|run| is_there && run.run.id != first && choice.words.len() == 1) {
            let (word, id) = (display::quoted(&printable(first)), &run.run.id);
            bail!("{word} is both a path and a run; write ./{word} for the path, or {id} for the run");
        }
        let paths = choice.words.iter().skip(usize::from(run.is_some())).map(|word| self.name_of(word.as_ref()));
        let paths = paths.collect::<Result<_>>()?;
        let (first_step, last_step) = (choice.since.or(choice.step).unwrap_or(0), choice.step.unwrap_or(u32::MAX));
        Ok((run, Selection { paths, first_step, last_step }))
    }

    /// A run's name is in its record.
    pub(super) fn find_run<'a>(
        &self,
        journal: &'a Journal,
        word: &str,
        is_a_path: bool,
    ) -> Result<Option<&'a Recorded>> {
        let found = journal.find(word)?;
        let Some(owner) = self.store.runs.parent().filter(|_| found.is_none() && !word.is_empty()) else {
            return Ok(found);
        };
        let named = Record::list(owner).into_iter().find(|it| it.run.name == word || it.run.id == word);
        let Some(named) = named else { return Ok(None) };
        match journal.find(&named.run.id)? {
            None if !is_a_path => bail!("no change of run {} is saved", named.run.name),
            found => Ok(found),
        }
    }

    /// A link at the end is meant itself.
    fn name_of(&self, typed: &Path) -> Result<RawPath> {
        let path = current_directory()?.join(typed);
        let whole = || paths::resolve(&path);
        let path =
            path.parent().zip(path.file_name()).map_or_else(whole, |(folder, last)| paths::resolve(folder).join(last));
        let name = self.roots.name_of(&path).filter(|_| typed != "");
        name.map(RawPath).with_context(|| {
            format!(
                "{} is not in the project {}",
                display::quoted(&display::path(typed)),
                display::path(self.guard.root())
            )
        })
    }
}

/// Why no run was found for `choice`, to follow a semicolon.
pub(super) fn why_none(choice: &Choice, records: usize) -> String {
    match choice.words.first() {
        Some(word) => {
            let word = display::quoted(&display::path(word.as_ref()));
            format!("no run has the name {word}, and none has a change left at that path. See `palisade undo --list`")
        }
        None if records == 0 => "no sandbox has changed anything here, and no agent's hook has saved anything".into(),
        None => "see `palisade undo --list`".into(),
    }
}

pub(super) fn first_line(call: &str) -> String {
    printable(&call.lines().next().unwrap_or_default().chars().take(100).collect::<String>()).into_owned()
}

pub(super) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// Such as `run ID, TIME`.
pub(super) fn title(history: &History) -> String {
    let (run, state) = (&history.recorded.run, if history.recorded.is_live() { ", still running" } else { "" });
    let source = if history.recorded.is_from_inside() { ", as its sandbox recorded it" } else { "" };
    format!("run {}, {:.0}{state}{source}", run.id, run.info.started)
}
