//! Folds a run's records into the changes of each path.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::files::Files;
use super::journal::Recorded;
use crate::store::{self, LOG, Record, State};

/// A write follows its record at once, and clocks of file systems are coarse.
const CLEARLY_LATER_SECONDS: i64 = 2;

/// One change to one path.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) step: u32,
    /// The step in which it ended.
    pub(crate) last_step: u32,
    /// Places in the log. Records have the even ones, so that an end that is only inferred can lie between two.
    pub(crate) begun: usize,
    pub(crate) ended: usize,
    pub(crate) before: State,
    /// `None` if it is not known.
    pub(crate) after: Option<State>,
    /// Whether the log has nothing yet on how it ended.
    pub(super) is_open: bool,
}

impl Span {
    /// The place of its last record.
    pub(crate) fn last_record(&self) -> usize {
        if self.ended.is_multiple_of(2) { self.ended } else { self.begun }
    }
}

/// What the broker logs for a file that somebody else replaced before it could be looked at.
fn is_unknown(state: &State) -> bool {
    matches!(state, State::File { attributes, identity, content: None } if (attributes.mode, identity.size, identity.modified) == (0, 0, (0, 0)))
}

pub struct Step {
    pub time: Timestamp,
    pub call: String,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) paths: BTreeMap<PathBuf, Vec<Span>>,
    /// Step 1 comes first.
    pub(crate) steps: Vec<Step>,
    /// Each with the last step that changed it.
    pub(crate) held: BTreeMap<PathBuf, u32>,
    /// What changed without being saved.
    pub(crate) skipped: BTreeSet<PathBuf>,
    /// The place after the last record.
    pub(crate) end: usize,
}

impl Log {
    pub(crate) fn read(recorded: &Recorded, files: &Files) -> Result<Self> {
        let mut log = Self::default();
        let mut read = || {
            for record in store::records(recorded.open(LOG)?) {
                log.add(record?, files);
            }
            std::io::Result::Ok(())
        };
        match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            read => read.with_context(|| format!("cannot read the log of run {}", recorded.run.id))?,
        }
        Ok(log)
    }

    fn add(&mut self, record: Record, files: &Files) {
        let (step, place) = (self.steps.len() as u32, self.end);
        self.end += 2;
        let begin =
            |before| Span { step, last_step: step, begun: place, ended: place, before, after: None, is_open: true };
        match record {
            Record::Step { time, call } => self.steps.push(Step { time, call }),
            Record::Held { path } => _ = self.held.insert(path, step),
            Record::Skipped { path } => {
                // A folder that the run began to fill is left whole.
                let is_new = |spans: &[Span]| spans.first().is_some_and(|first| first.before == State::Absent);
                let beneath = self.paths.range(path.clone()..).take_while(|(name, _)| name.starts_with(&path));
                let new = Vec::from_iter(beneath.filter(|(_, spans)| is_new(spans)).map(|(name, _)| name.clone()));
                new.iter().for_each(|name| _ = self.paths.remove(name));
                self.skipped.insert(path);
            }
            Record::Before { path, state: State::Directory(_) } if self.skipped.contains(&path) => {}
            Record::Before { path, .. } if files.roots.split(&path).is_none() => {}
            Record::Before { path, state } => {
                let path = path.components().collect();
                let spans = self.paths.entry(path).or_insert_with(|| Vec::with_capacity(1));
                if let Some(open) = spans.last_mut().filter(|span| span.is_open) {
                    (open.after, open.ended, open.is_open) = (Some(state.clone()), place - 1, false);
                }
                spans.push(begin(state));
            }
            Record::Again { path } => {
                self.paths
                    .get_mut(&path)
                    .and_then(|spans| spans.last_mut())
                    .into_iter()
                    .for_each(|it| it.is_open = true);
            }
            Record::After { path, state } => {
                let Some(spans) = self.paths.get_mut(&path) else { return };
                let Some(last) = spans.last_mut() else { return };
                let after = Some(state).filter(|state| !is_unknown(state));
                last.is_open = false;
                match &last.after {
                    // A file that stayed open. What it held at the end of the earlier step is known.
                    Some(earlier) if last.last_step < step && earlier.content().is_some() => {
                        let before = earlier.clone();
                        spans.push(Span { begun: place - 1, after, is_open: false, ..begin(before) });
                    }
                    _ => (last.after, last.ended, last.last_step) = (after, place, step),
                }
            }
        }
    }

    /// Lets the present state stand in where the log does not say what the run left.
    pub(crate) fn close(&mut self, recorded: &Recorded, files: &Files) {
        let last_write = (!recorded.is_live()).then(|| recorded.changed.as_second() + CLEARLY_LATER_SECONDS);
        if recorded.is_hooks() {
            self.drop_deletes_that_never_came(files);
        }
        for (name, spans) in &mut self.paths {
            let Some(open) = spans.last_mut().filter(|span| span.is_open) else { continue };
            let Ok(present) = files.state(name) else { continue };
            let is_later = |last_write| files.status(name).is_ok_and(|it| it.st_mtime.min(it.st_ctime) > last_write);
            if matches!(present, State::Directory(_)) || !last_write.is_some_and(is_later) {
                (open.after, open.ended) = (Some(present), self.end + 1);
                if !recorded.is_hooks() && super::size(&open.before) > crate::text::LIMIT {
                    open.last_step = self.steps.len() as u32;
                }
            }
        }
    }

    /// The hook logs a delete before the call runs, and logs every file that the call could mean.
    fn drop_deletes_that_never_came(&mut self, files: &Files) {
        let is_same = |one: &State, other: &State| match super::identity(one) {
            Some(identity) => super::identity(other) == Some(identity),
            None => {
                super::mode(one) == super::mode(other)
                    && (one == other || super::is_folder(one) && super::is_folder(other))
            }
        };
        self.paths.retain(|name, spans| {
            let mut next = files.state(name).ok();
            for at in (0..spans.len()).rev() {
                let later = next.replace(spans[at].before.clone());
                if spans[at].after == Some(State::Absent)
                    && later.is_some_and(|later| is_same(&spans[at].before, &later))
                {
                    spans.remove(at);
                }
            }
            !spans.is_empty()
        });
    }

    /// Goes on with the changes of `other`, all as `step`.
    pub(crate) fn append(&mut self, other: Self, step: u32) {
        let offset = self.end + 2;
        for (name, spans) in other.paths {
            let moved =
                |it: Span| Span { step, last_step: step, begun: it.begun + offset, ended: it.ended + offset, ..it };
            self.paths.entry(name).or_default().extend(spans.into_iter().map(moved));
        }
    }
}
