//! Takes back a run's changes. An undo is a run too, so it can be taken back in turn.

mod apply;
mod folders;
mod git;
mod moved;
mod plan;
mod progress;
mod put;
mod revert;

use std::fs::File;

use anyhow::Result;
use jiff::Timestamp;
use palisade_system::disk;
use palisade_system::operator::Operator;

pub use self::apply::Outcome;
pub use self::plan::{Action, Item};
use self::plan::{Plan, Planner};
use self::progress::Progress;
pub use self::progress::{Listing, StepListing, list, list_steps};
use crate::history::{History, Journal, Recorded, Selection, Surroundings};
use crate::protection::Protection;
use crate::store::Store;

/// What taking back some of a run's changes would do.
pub struct Undo<'a> {
    pub history: History<'a>,
    pub selection: Selection,
    /// When the last of those changes was made.
    pub time: Timestamp,
    undoer: Undoer<'a>,
    is_named: bool,
    plan: Plan,
    /// An earlier attempt, which this one finishes.
    interrupted: Option<&'a Recorded>,
}

#[derive(Clone, Copy)]
pub struct Undoer<'a> {
    pub journal: &'a Journal,
    pub surroundings: Surroundings<'a>,
    /// Holds for runs that a sandbox could have forged.
    pub protection: &'a Protection<'a>,
}

/// To be held from before the journal is opened. `None` for a project with no records, which has nothing to undo.
pub fn lock(store: &Store, operator: Operator) -> Result<Option<File>> {
    let Some(records) = store.runs.parent().filter(|records| records.exists()) else { return Ok(None) };
    let path = records.join("undo.lock");
    let file = disk::lock_file(&path)?;
    if file.try_lock().is_ok() {
        return Ok(Some(file));
    }
    operator.notify("waiting for another undo in this project");
    disk::lock(&path).map(Some)
}

impl<'a> Undoer<'a> {
    /// Of a run that the operator has named. What an earlier undo had to keep is tried again.
    pub fn named(self, recorded: &'a Recorded, selection: Selection) -> Result<Undo<'a>> {
        self.plan(recorded, selection, true, None)
    }

    /// `begun` is an undo that this one goes on with, and that the journal does not list yet.
    fn plan(
        self,
        recorded: &'a Recorded,
        selection: Selection,
        is_named: bool,
        begun: Option<&'a Recorded>,
    ) -> Result<Undo<'a>> {
        let progress = Progress::of(self.journal, recorded);
        let interrupted = begun.or(progress.interrupted);
        let history = History::followed_by(self.journal, recorded, interrupted, self.surroundings)?;
        history.check(&selection)?;
        let is_done = |name: &_, span: &_| {
            if is_named { progress.has_restored(name, span) } else { progress.has_settled(name, span) }
        };
        let mut changes = history.changes(&selection, &is_done);
        if changes.is_empty() && is_named {
            changes = history.changes(&selection, &|_, _| false);
        }
        let plan = Planner::new(&history, self.protection).plan(changes, &selection);
        Ok(Undo { undoer: self, history, selection, time: recorded.changed, is_named, plan, interrupted })
    }

    /// Of the latest run that has something to take back, or of the latest such step where the hook wrote the log.
    /// Also gives why any run had to be passed over.
    pub fn latest(self, selection: &Selection) -> Result<(Option<Undo<'a>>, Vec<String>)> {
        let (mut best, mut notices) = (None::<Undo>, Vec::new());
        for recorded in self.journal.runs.iter().filter(|recorded| !recorded.is_undo()) {
            if best.as_ref().is_some_and(|best| best.is_decisive() && best.time >= recorded.changed) {
                break;
            }
            match self.remaining(recorded, selection, &mut notices) {
                Ok(Some(found)) if best.as_ref().is_none_or(|best| found.rank() > best.rank()) => best = Some(found),
                Ok(_) => {}
                Err(error) if recorded.untrusted.is_some() => notices.push(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        Ok((best, notices))
    }

    fn remaining(
        self,
        recorded: &'a Recorded,
        selection: &Selection,
        notices: &mut Vec<String>,
    ) -> Result<Option<Undo<'a>>> {
        let progress = Progress::of(self.journal, recorded);
        let history = History::followed_by(self.journal, recorded, progress.interrupted, self.surroundings)?;
        let is_settled = |name: &_, span: &_| progress.has_settled(name, span);
        let mut choices = vec![(selection.clone(), recorded.changed)];
        if recorded.is_hooks() {
            let alone = |step: u32| {
                let time = step.checked_sub(1).and_then(|index| history.log.steps.get(index as usize));
                let time = time.map_or(recorded.run.info.started, |step| step.time).min(recorded.changed);
                (Selection { first_step: step, last_step: step, ..selection.clone() }, time)
            };
            choices = progress.open_steps(&history.log).into_iter().rev().map(alone).collect();
        }
        let mut found = None;
        for (selection, time) in choices {
            let plan =
                Planner::new(&history, self.protection).plan(history.changes(&selection, &is_settled), &selection);
            let has_work = plan.has_work();
            if has_work || found.is_none() && !plan.items.is_empty() {
                found = Some((selection, time, plan));
            }
            if has_work {
                break;
            }
        }
        if let Some(unsaved) = history.unsaved(selection).filter(|_| found.is_none() && progress.undos.is_empty()) {
            notices.push(format!("run {} has nothing to take back: {unsaved}", recorded.run.id));
        }
        Ok(found.map(|(selection, time, plan)| Undo {
            undoer: self,
            is_named: false,
            history,
            selection,
            time,
            plan,
            interrupted: progress.interrupted,
        }))
    }
}

impl Undo<'_> {
    /// What the preview shows.
    pub fn items(&self) -> &[Item] {
        &self.plan.items
    }

    /// What this cannot take back, since it was never saved.
    pub fn unsaved(&self) -> Option<String> {
        self.history.unsaved(&self.selection)
    }

    pub fn changes_something(&self) -> bool {
        self.plan.has_work()
    }

    /// A held change that is dropped does not come back.
    pub fn can_be_redone(&self) -> bool {
        !self.plan.changes.is_empty()
    }

    /// The hook saves before a call that may never run, so a step with nothing but conflicts gives way to an earlier
    /// one. A sandbox's run does not: whoever means that run must not have the one before it taken back.
    pub fn is_decisive(&self) -> bool {
        self.changes_something() || !self.history.recorded.is_hooks()
    }

    fn rank(&self) -> (bool, Timestamp) {
        (self.is_decisive(), self.time)
    }

    /// The tool call at which the selection starts.
    pub fn first_call(&self) -> Option<&str> {
        Some(&self.history.log.steps.get(self.selection.first_step.checked_sub(1)? as usize)?.call)
    }
}
