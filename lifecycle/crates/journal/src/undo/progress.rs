//! Which of a run's changes have been taken back, as the runs of `undo` itself tell.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use palisade_system::raw_path::RawPath;
use serde::{Deserialize, Serialize};

use crate::history::log::{Log, Span};
use crate::history::{INTERRUPTED, Journal, Recorded, Selection, is_folder, size};
use crate::store::Origin;

/// In the folder of an undo's run, once that has finished.
pub(super) const FINISHED: &str = "undone.json";

#[derive(Deserialize, Serialize)]
pub(super) struct Finished {
    pub(super) selection: Selection,
    /// How far the log went. A live run adds to it.
    pub(super) end: usize,
    /// What had to stay as it was.
    pub(super) kept: Vec<RawPath>,
}

pub(super) struct Progress<'a> {
    /// Each with the names that it kept, and with how far it has been undone itself.
    pub(super) undos: Vec<(Finished, BTreeSet<std::path::PathBuf>, Progress<'a>)>,
    pub(super) interrupted: Option<&'a Recorded>,
}

impl<'a> Progress<'a> {
    pub(super) fn of(journal: &'a Journal, recorded: &Recorded) -> Self {
        let is_its_undo = |other: &&Recorded| {
            matches!(&other.run.info.origin, Origin::Undo { run } if *run == recorded.run.id)
                && (other.untrusted.is_none()
                    || other.untrusted == recorded.untrusted && other.run.info.started > recorded.run.info.started)
        };
        let mut progress = Self { undos: Vec::new(), interrupted: None };
        for undo in journal.runs.iter().filter(is_its_undo) {
            match undo.read_json::<Finished>(FINISHED) {
                Some(mut finished) => {
                    let kept = finished.kept.drain(..).map(|name| name.0).collect();
                    progress.undos.push((finished, kept, Self::of(journal, undo)));
                }
                None if undo.run.folder.starts_with(&journal.store.runs) => {
                    progress.interrupted.get_or_insert(undo);
                }
                None => {}
            }
        }
        progress
    }

    fn in_force(&self, name: &Path) -> impl Iterator<Item = (&Finished, bool)> {
        let holds =
            |(finished, _, redos): &&(Finished, _, Self)| finished.selection.has_path(name) && !redos.has_any(name);
        self.undos
            .iter()
            .filter(holds)
            .map(|(finished, kept, _)| (finished, name.ancestors().any(|it| kept.contains(it))))
    }

    fn has_any(&self, name: &Path) -> bool {
        self.in_force(name).next().is_some()
    }

    /// Whether an undo has dealt with it, if only by keeping newer work.
    pub(super) fn has_settled(&self, name: &Path, span: &Span) -> bool {
        self.in_force(name).any(|(finished, _)| finished.covers(span))
    }

    pub(super) fn has_restored(&self, name: &Path, span: &Span) -> bool {
        self.in_force(name).any(|(finished, was_kept)| finished.covers(span) && !was_kept)
    }

    /// The steps with a change that no undo has dealt with.
    pub(super) fn open_steps(&self, log: &Log) -> BTreeSet<u32> {
        let spans =
            log.paths.iter().flat_map(|(name, spans)| spans.iter().filter(|span| !self.has_settled(name, span)));
        spans.map(|span| span.step).filter(|&step| step != INTERRUPTED).collect()
    }
}

impl Finished {
    fn covers(&self, span: &Span) -> bool {
        span.step != INTERRUPTED && self.selection.has_step(span.step) && span.last_record() < self.end
    }
}

/// A run, as `undo --list` shows it.
pub struct Listing<'a> {
    pub recorded: &'a Recorded,
    pub files: usize,
    /// Of what it saved.
    pub bytes: u64,
    pub is_undone: bool,
    /// What was run. Where the hook wrote the log, the last tool call.
    pub call: String,
}

pub struct StepListing {
    pub number: u32,
    pub time: Timestamp,
    pub files: usize,
    pub bytes: u64,
    pub is_undone: bool,
    pub call: String,
}

/// The files that some spans of one path changed, which is one or none, and the bytes that they saved. Git's own
/// files are not counted.
fn count(name: &Path, spans: &[Span]) -> (usize, u64) {
    let Some((first, last)) = spans.first().zip(spans.last()) else { return (0, 0) };
    let is_file = !is_folder(&first.before) && !last.after.as_ref().is_some_and(is_folder);
    let counts = is_file && last.after.as_ref() != Some(&first.before) && !name.iter().any(|step| step == ".git");
    let saved = spans.iter().filter(|span| span.before.content().is_some()).map(|span| size(&span.before));
    (usize::from(counts), saved.fold(0, u64::saturating_add))
}

/// The runs that changed or held something, the latest first.
pub fn list(journal: &Journal) -> impl Iterator<Item = Listing<'_>> {
    journal.runs.iter().filter_map(|recorded| {
        let log =
            Log::read(recorded, &journal.files).ok().filter(|log| !log.paths.is_empty() || !log.held.is_empty())?;
        let counts = log.paths.iter().map(|(name, spans)| count(name, spans));
        let (files, bytes) = counts.fold((0, 0u64), |sum, one| (sum.0 + one.0, sum.1.saturating_add(one.1)));
        let progress = Progress::of(journal, recorded);
        let is_undone = !progress.undos.is_empty() && progress.open_steps(&log).is_empty();
        let call =
            log.steps.last().filter(|_| recorded.is_hooks()).map_or(&recorded.run.info.command, |step| &step.call);
        Some(Listing { recorded, files, bytes, is_undone, call: call.clone() })
    })
}

/// The oldest first. Step 0, which is whatever came before the first tool call, is there if it changed something.
pub fn list_steps(journal: &Journal, recorded: &Recorded) -> Result<Vec<StepListing>> {
    let log = Log::read(recorded, &journal.files)?;
    let start = (recorded.run.info.started, &recorded.run.info.command);
    let all = [start].into_iter().chain(log.steps.iter().map(|step| (step.time, &step.call))).zip(0..);
    let mut steps = Vec::from_iter(all.map(|((time, call), number)| StepListing {
        number,
        time,
        files: 0,
        bytes: 0,
        is_undone: false,
        call: call.clone(),
    }));
    let (open, mut has_start) = (Progress::of(journal, recorded).open_steps(&log), false);
    for (name, spans) in &log.paths {
        for spans in spans.chunk_by(|one, next| one.step == next.step) {
            let Some(step) = steps.get_mut(spans[0].step as usize) else { continue };
            let (files, bytes) = count(name, spans);
            (step.files, step.bytes) = (step.files + files, step.bytes.saturating_add(bytes));
            step.is_undone = !open.contains(&step.number);
            has_start |= step.number == 0;
        }
    }
    Ok(steps.split_off(usize::from(!has_start)))
}
