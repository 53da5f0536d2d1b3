//! Copies what the sandbox wrote as soon as it has closed the file, so that the operator's later edits stay theirs.
//!
//! Writes to an open file make no call that the broker sees. So a thread looks at those files until they are closed.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use palisade_journal::store::{Attributes, Identity, LogWriter, Record, State};
use rustix::fs::Stat;

use super::table::{Entry, Pending, Stamp};
use super::{EACH_STEP_LIMIT, Recorder};
use crate::sys;

/// Most files are closed by then, and the thread wakes once for many of them.
const FIRST_LOOK: Duration = Duration::from_micros(400);
const SLOWEST_LOOK: Duration = Duration::from_millis(25);
/// A file that is written again and again, as by `>>` in a loop, is then copied only once it has been left alone.
const MOST_COPIES: u8 = 3;
const QUIET: Duration = Duration::from_secs(1);
/// With more files waiting, the sandbox waits too.
const MOST_PENDING: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
enum When {
    OnceClosed,
    /// At the start of a tool call, and at the end.
    Now,
}

impl Recorder {
    /// In place of [`Self::after`], for a file whose content the sandbox is writing.
    pub(crate) fn after_open(&self, name: &Path, status: &Stat) {
        let (mut table, now) = (self.table(), Instant::now());
        let earlier = table.take(name).unwrap_or_else(|| table.blank());
        let entry = Entry {
            writing: Some(status.st_ino),
            is_written: true,
            is_changing: false,
            version: earlier.version + 1,
            ..earlier
        };
        table.pending.insert(name.to_owned(), Pending { entry, since: now, due: now });
        if std::mem::take(&mut table.is_asleep) {
            self.has_work.notify_one();
        }
        let is_behind = table.pending.len() % MOST_PENDING == 0;
        drop(table);
        if is_behind {
            self.look_at_pending(When::OnceClosed);
        }
    }

    /// Runs for as long as the broker.
    pub(crate) fn follow_written_files(&self) -> ! {
        loop {
            let mut table = self.table();
            let next = table.pending.values().map(|pending| pending.due).min();
            let wait = next.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            if wait > FIRST_LOOK {
                table.is_asleep = true;
                table = self.has_work.wait_timeout(table, wait).unwrap_or_else(PoisonError::into_inner).0;
                table.is_asleep = false;
            }
            drop(table);
            thread::sleep(FIRST_LOOK);
            self.look_at_pending(When::OnceClosed);
        }
    }

    /// A file that stays open is saved again here, since it changes with no further call.
    pub(crate) fn begin_step(&self, call: String) -> io::Result<()> {
        let still_open = self.look_at_pending(When::Now);
        let mut table = self.table();
        table.step += 1;
        let step = table.step;
        let befores = Vec::from_iter(still_open.into_iter().map(|(path, state)| match state.content() {
            None => Record::Again { path },
            Some(_) => {
                table.touch(&path).into_iter().for_each(|entry| entry.step = step);
                Record::Before { path, state }
            }
        }));
        self.log.append(&Vec::from_iter([Record::Step { time: Timestamp::now(), call }].into_iter().chain(befores)))
    }

    /// Completes the log, and goes on in `next`. Returns false, and does not, while a file is open that cannot be copied.
    pub(crate) fn continue_in(&self, next: &LogWriter) -> io::Result<bool> {
        let mut still_open = HashMap::<_, _>::from_iter(self.look_at_pending(When::Now));
        let mut table = self.table();
        let before = |path: &PathBuf| {
            let state = still_open.remove(path).filter(|state| state.content().is_some())?;
            Some(Record::Before { path: path.clone(), state })
        };
        let Some(befores) = table.pending.keys().map(before).collect::<Option<Vec<_>>>() else { return Ok(false) };
        next.append(&befores)?;
        self.log.swap(next);
        table.forget_closed();
        let step = table.step;
        for Pending { entry, .. } in table.pending.values_mut() {
            (entry.step, entry.is_saved) = (step, true);
        }
        Ok(true)
    }

    pub(crate) fn finish(&self) {
        self.look_at_pending(When::Now);
    }

    /// Returns the files that are still open, each as it is now.
    fn look_at_pending(&self, when: When) -> Vec<(PathBuf, State)> {
        let (table, now) = (self.table(), Instant::now());
        let due = table
            .pending
            .iter()
            .filter(|(_, pending)| when == When::Now || pending.due <= now && !pending.entry.is_changing);
        let due = Vec::from_iter(due.map(|(name, pending)| (name.clone(), pending.entry.clone())));
        drop(table);
        let look = |(name, entry): (PathBuf, Entry)| {
            let outcome = self.look_at(&name, &entry, when);
            let state = outcome.as_ref().ok().cloned().flatten();
            if outcome.is_err() {
                self.table().finish(&name, Stamp::Absent);
            }
            self.notify_if_unlogged(&name, outcome.map(drop));
            Some((name, state?))
        };
        due.into_iter().filter_map(look).collect()
    }

    fn look_at(&self, name: &Path, entry: &Entry, when: When) -> io::Result<Option<State>> {
        let place = self.tree.locate(name).ok();
        let file = place.as_ref().and_then(|place| place.open_file().ok());
        // Asked before the file's status, or a last write could come between the two.
        let is_open = file.as_ref().is_some_and(|file| sys::has_writer(file).unwrap_or_else(|| is_fresh(file)));
        let status = file.as_ref().map(rustix::fs::fstat).transpose()?.filter(|status| entry.is_as_left(Some(status)));
        let (Some(file), Some(status)) = (file, status) else {
            return self.conclude(name, entry, entry.writing.map(unknown_file), None).map(|_| None);
        };
        if is_open && when == When::OnceClosed {
            if let Some(pending) = self.table().pending.get_mut(name) {
                // The operator may have added a real secret by then.
                pending.entry.is_own &= pending.since.elapsed() < QUIET;
                pending.due = Instant::now() + (pending.since.elapsed() / 4).min(SLOWEST_LOOK);
            }
            return Ok(None);
        }
        let (size, left) = (status.st_size.unsigned_abs(), Stamp::of(Some(&status)));
        let is_busy = when == When::OnceClosed && entry.writing.is_some() && entry.copies >= MOST_COPIES;
        let content = match entry.content.filter(|_| entry.left == left) {
            None if size <= EACH_STEP_LIMIT && !is_busy && !is_git_object(name) => {
                Some(self.objects.add_file(&file, size)?)
            }
            known => known,
        };
        let state = State::from_status(&file, Path::new(""), &status)?.with_extended_attributes(&file);
        let state = content.into_iter().fold(state, State::with_content);
        if let Some(content) = content.filter(|_| entry.is_own && (self.is_remembered)(name)) {
            self.made.add(status.st_ino, content)?;
        }
        let copies = entry.copies.saturating_add(1);
        let next = Entry { left, content, copies, writing: entry.writing.filter(|_| is_open), ..entry.clone() };
        let due = (is_open || is_busy).then(|| Instant::now() + if is_busy { QUIET } else { FIRST_LOOK });
        let is_logged = self.conclude(name, entry, Some(state.clone()), Some((next, due)))?;
        Ok((is_logged && is_open).then_some(state))
    }

    /// Logs `state`, unless a call has touched the name since `seen`. `next` is its new entry, and when to look again.
    fn conclude(
        &self,
        name: &Path,
        seen: &Entry,
        state: Option<State>,
        next: Option<(Entry, Option<Instant>)>,
    ) -> io::Result<bool> {
        let mut table = self.table();
        if table.pending.get(name).is_none_or(|pending| pending.entry.version != seen.version) {
            return Ok(false);
        }
        table.take(name);
        match next {
            Some((entry, Some(due))) => _ = table.pending.insert(name.to_owned(), Pending { entry, since: due, due }),
            Some((entry, None)) => table.put(name, entry),
            // A call may be half way through moving it, and then needs to know that it was written.
            None => table.put(name, Entry { left: Stamp::Absent, writing: None, step: u32::MAX, ..seen.clone() }),
        }
        self.log.append(&state.map(|state| Record::After { path: name.to_owned(), state })).map(|()| true)
    }
}

/// Where it cannot be told whether a file is open, it counts as closed once it has been left alone.
fn is_fresh(file: &File) -> bool {
    file.metadata().and_then(|status| status.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|age| age < QUIET))
}

/// For a file that someone else replaced or removed before it could be copied. It matches nothing that is there now.
fn unknown_file(inode: u64) -> State {
    let attributes = Attributes { mode: 0, group: 0, is_linked: false, extended: Vec::new() };
    State::File { attributes, identity: Identity { inode, size: 0, modified: (0, 0) }, content: None }
}

/// Undo leaves the objects that a run added, so it never needs their content.
pub(crate) fn is_git_object(name: &Path) -> bool {
    name.iter().skip_while(|step| *step != ".git").take_while(|step| *step != "refs").any(|step| step == "objects")
}
