//! `palisade undo` of the checkpoints that earlier releases took.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use palisade_journal::checkpoint::restore::{RestoreAction, Restorer};
use palisade_journal::checkpoint::store::{self, Checkpoint};
use palisade_journal::records::GuardRecords;
use palisade_journal::undo::{Action, Item};
use palisade_policies::text::printable;
use palisade_sandbox::long_lived;
use palisade_system::display;
use palisade_system::state::StateHome;

use super::{Arguments, ask, preview};
use crate::cli::journal::{count, first_line};
use crate::terminal::print_notice;

type Fates = Vec<(PathBuf, RestoreAction)>;

pub(super) struct Chosen<'a> {
    checkpoint: &'a Checkpoint,
    fates: Fates,
    has_work: bool,
}

fn number(fates: &Fates, wanted: RestoreAction) -> usize {
    fates.iter().filter(|(_, fate)| *fate == wanted).count()
}

impl<'a> Chosen<'a> {
    pub(super) fn named(checkpoint: &'a Checkpoint, restorer: &Restorer) -> Result<Self> {
        let fates =
            restorer.run(checkpoint, false).with_context(|| format!("checkpoint {} is unusable", checkpoint.id))?;
        let has_work = number(&fates, RestoreAction::Restore) > 0 || !checkpoint.description()?.references.is_empty();
        Ok(Self { checkpoint, fates, has_work })
    }

    /// A checkpoint was taken before a call ran, so some are for deletes that never happened.
    pub(super) fn latest(checkpoints: impl Iterator<Item = &'a Checkpoint>, restorer: &Restorer) -> Option<Self> {
        let mut only_conflicts = None;
        for checkpoint in checkpoints.filter(|checkpoint| !checkpoint.is_undone) {
            match Self::named(checkpoint, restorer) {
                Ok(chosen) if chosen.has_work => return Some(chosen),
                Ok(chosen) if !chosen.fates.is_empty() => _ = only_conflicts.get_or_insert(chosen),
                Ok(_) => {}
                Err(error) => print_notice(format_args!("{error:#}")),
            }
        }
        only_conflicts
    }

    /// The greater is what a bare `undo` takes first.
    pub(super) fn rank(&self) -> (bool, Timestamp) {
        (self.has_work, self.checkpoint.time)
    }

    pub(super) fn restore(&self, restorer: &Restorer, arguments: &Arguments) -> Result<ExitCode> {
        let Checkpoint { id, time, .. } = self.checkpoint;
        let description = self.checkpoint.description()?;
        let mut items = Vec::from_iter(self.fates.iter().map(|(name, fate)| {
            let (action, detail) = match fate {
                RestoreAction::Restore => (Action::Restore, None),
                RestoreAction::Newer => (Action::KeepNewer, None),
                RestoreAction::Protected => (Action::Protected, None),
                RestoreAction::Refused => (Action::Keep, Some("it would not be a plain file in the project".into())),
            };
            Item { action, subject: name.to_string_lossy().into_owned(), detail, is_file: true }
        }));
        items.sort_by_key(|item| item.action);
        preview(&format!("checkpoint {id}, {time:.0}, before: {}", first_line(&description.call)), &items, arguments)?;
        for (name, commit) in &description.references {
            let (name, commit) = (printable(name), display::quoted(&printable(commit)));
            let advice = format!(
                "Branches are left alone; to create a branch at the saved commit: git branch recovered {commit}"
            );
            writeln!(io::stdout(), "  {name} was at {commit}. {advice}")?;
        }
        if arguments.dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        let files = |fates| count(number(fates, RestoreAction::Restore), "file");
        if number(&self.fates, RestoreAction::Restore) > 0 {
            ask(&format!("Restore {}?", files(&self.fates)), &format!("palisade undo {id}"), arguments)?;
        }
        let fates = restorer.run(self.checkpoint, true)?;
        self.checkpoint.mark_undone().context("cannot mark the checkpoint as undone")?;
        writeln!(io::stdout(), "restored {}", files(&fates))?;
        if number(&fates, RestoreAction::Newer) > 0 {
            print_notice(format_args!(
                "newer files were kept. To restore a saved file, move the newer one away, then: palisade undo {id}"
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What a long-lived sandbox saved by itself is not among the project's records.
pub(super) fn point_to_sandboxes(project: &Path) {
    let Some(state) = StateHome::existing() else { return };
    for entry in long_lived::entries().unwrap_or_default() {
        let (name, guards) = (&entry.name, GuardRecords::all_of(&state.sandboxes().join(entry.name.to_string())));
        let has_own = !store::list(&guards).is_empty() || guards.iter().any(|it| it.folder.join("runs").exists());
        if has_own && entry.checkout().is_ok_and(|checkout| checkout.is_some_and(|it| project.starts_with(it))) {
            print_notice(format_args!(
                "for what the sandbox {name} saved by itself: palisade shell {name} -- palisade undo"
            ));
        }
    }
}
