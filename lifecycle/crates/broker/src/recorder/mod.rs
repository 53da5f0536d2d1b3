//! Writes the run's log: what a name holds before each change, and what the sandbox leaves there.

mod capture;
mod table;
mod written;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use palisade_journal::made::MadeFiles;
use palisade_journal::own_changes;
use palisade_journal::store::{Digest, LogWriter, Objects, Record, Run, State};
use palisade_system::display;
use palisade_system::operator::Operator;
use rustix::fs::Stat;
use rustix::io::Errno;

pub(crate) use self::capture::{Copies, LargeFile};
use self::table::{Entry, Stamp, Table};
pub(crate) use self::written::is_git_object;
use crate::stop::Stop;
use crate::tree::{self, Place, Tree};

/// A larger file is saved once a run, not once a tool call, and what the run leaves in it is not copied.
const EACH_STEP_LIMIT: u64 = 64 << 20;
const MOST_NOTICES: usize = 10;

/// What a change puts at risk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Risk {
    /// The content stays, perhaps under another name.
    Name,
    Content,
    /// The file goes away, so the store can take it over.
    Removal,
}

/// Tells the files that [`MadeFiles`] has to know of.
pub(crate) type NameTest = Box<dyn Fn(&Path) -> bool + Send + Sync>;

pub(crate) struct Recorder {
    tree: Arc<Tree>,
    objects: Objects,
    log: LogWriter,
    made: MadeFiles,
    is_remembered: NameTest,
    table: Mutex<Table>,
    has_work: Condvar,
    operator: Operator,
    notices: Mutex<BTreeSet<String>>,
}

impl Recorder {
    pub(crate) fn new(
        tree: Arc<Tree>,
        (objects, log): (Objects, LogWriter),
        (made, is_remembered): (MadeFiles, NameTest),
        operator: Operator,
    ) -> Self {
        let (table, has_work, notices) = Default::default();
        Self { tree, objects, log, made, is_remembered, table, has_work, operator, notices }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the log already has what a change to `name` would lose.
    fn is_covered(&self, name: &Path, status: Option<&Stat>, risk: Risk) -> bool {
        let mut table = self.table();
        let step = table.step;
        let Some(entry) = table.touch(name) else { return false };
        let is_large = status.is_some_and(|status| status.st_size.unsigned_abs() > EACH_STEP_LIMIT);
        entry.is_as_left(status) && (entry.is_saved || risk == Risk::Name) && (entry.step == step || is_large)
    }

    /// Stops with [`Stop::SaveFirst`] if [`Self::before`] would take long.
    pub(crate) fn prepare(&self, place: &Place, status: &Stat, risk: Risk, copies: &Copies) -> Result<(), Stop> {
        if risk == Risk::Name || !capture::is_slow(status, copies) || self.is_covered(&place.name, Some(status), risk) {
            return Ok(());
        }
        let large = LargeFile::open(place, status, risk).map_err(|error| self.cannot_save(&place.name, &error))?;
        Err(Stop::SaveFirst(Box::new(large)))
    }

    /// Saves what is at `name`. The change must not be made if this fails.
    pub(crate) fn before(
        &self,
        name: &Path,
        found: Option<(&Place, &Stat)>,
        risk: Risk,
        copies: &Copies,
    ) -> Result<(), Errno> {
        let status = found.map(|(_, status)| status);
        if self.is_covered(name, status, risk) {
            self.table().touch(name).into_iter().for_each(|entry| entry.is_changing = true);
            let linked = found.filter(|(_, it)| risk != Risk::Content && tree::is_file(it) && it.st_nlink > 1);
            return linked.map_or_else(|| self.again(name), |(place, status)| self.split(name, place, status));
        }
        let record = || {
            let state = found.map_or(Ok(State::Absent), |(place, status)| self.capture(place, status, risk, copies))?;
            let is_own = match &state {
                State::File { identity, content: Some(content), .. } => {
                    (self.is_remembered)(name) && self.made.has(identity.inode, *content)
                }
                state => *state == State::Absent,
            };
            let is_saved = !matches!(state, State::File { content: None, .. });
            let mut table = self.table();
            self.log.append([&Record::Before { path: name.to_owned(), state }])?;
            table.begin(name, Stamp::of(status), is_saved, is_own);
            Ok(())
        };
        record().map_err(|error| self.cannot_save(name, &error))
    }

    /// Or after a kill, the change would be taken for the operator's.
    fn again(&self, name: &Path) -> Result<(), Errno> {
        self.log.append([&Record::Again { path: name.to_owned() }]).map_err(|error| self.cannot_save(name, &error))
    }

    /// Before a hard link loses its name, the log has to show what was done through it to the file's other names.
    fn split(&self, name: &Path, place: &Place, status: &Stat) -> Result<(), Errno> {
        let record = || {
            let (path, state) = (name.to_owned(), self.capture(place, status, Risk::Name, &Copies::default())?);
            let after = Record::After { path: path.clone(), state: state.clone() };
            self.log.append([&after, &Record::Before { path, state }])
        };
        record().map_err(|error| self.cannot_save(name, &error))
    }

    /// Notes what is at `name` once a change has been tried.
    pub(crate) fn after(&self, name: &Path, place: Option<&Place>) {
        let record = || {
            let found = place.map(|place| Ok::<_, Errno>(place.status()?.map(|status| (place, status))));
            let found = found.transpose()?.flatten();
            let status = found.as_ref().map(|(_, status)| status);
            if let Some(entry) = self.table().touch(name).filter(|entry| entry.is_being_written(status)) {
                entry.is_changing = false;
                return Ok(());
            }
            let capture = |(place, status)| self.capture(place, &status, Risk::Name, &Copies::default());
            let state = found.map_or(Ok(State::Absent), capture)?;
            let mut table = self.table();
            table.finish(name, Stamp::of(status));
            self.log.append([&Record::After { path: name.to_owned(), state }])
        };
        self.notify_if_unlogged(name, record());
    }

    /// In place of [`Self::after`], for the new name of a file. `exchanged` if the old name got another file.
    pub(crate) fn after_move(&self, from: &Path, to: &Place, exchanged: bool) {
        let mut table = self.table();
        let source = table.touch(from).map(|it| (it.is_saved && !exchanged, it.is_written, it.is_own));
        let (is_saved, is_written, is_own) = source.unwrap_or_default();
        if let Some(entry) = table.touch(&to.name) {
            *entry = Entry { is_saved, is_own: entry.is_own && is_own, ..entry.clone() };
        }
        drop(table);
        match to.status() {
            Ok(Some(status)) if is_written && tree::is_file(&status) => self.after_open(&to.name, &status),
            _ => self.after(&to.name, Some(to)),
        }
    }

    pub(crate) fn note_skipped(&self, name: &Path) -> Result<(), Errno> {
        let mut table = self.table();
        if !table.skipped.contains(name) {
            self.log.append([&Record::Skipped { path: name.to_owned() }]).map_err(|it| self.cannot_save(name, &it))?;
            table.add_skipped(name);
        }
        Ok(())
    }

    pub(crate) fn note_held(&self, name: &Path) -> Result<(), Errno> {
        self.log.append([&Record::Held { path: name.to_owned() }]).map_err(|error| self.cannot_save(name, &error))
    }

    /// Whether a sandbox made this file, and nobody else has changed it.
    pub(crate) fn is_own(&self, name: &Path) -> bool {
        let status = self.tree.status(name);
        self.table().touch(name).is_some_and(|entry| entry.is_own && entry.is_as_left(status.as_ref()))
            || self.tree.roots.path_of(name).is_some_and(|path| self.made.has_file(&path))
    }

    /// Whether the file once held what has the digest `base`, and only `run` has changed it since.
    pub(crate) fn has_only_own_changes(&self, run: &Run, name: &Path, base: &str) -> io::Result<bool> {
        // What it wrote last may not be in the log yet.
        self.finish();
        own_changes::are_all(run, &self.objects, (name, &self.tree.locate(name)?.open_file()?), base)
    }

    /// Whether `status` is what the sandbox has lately left at `name`, or the journal skips that name.
    pub(crate) fn may_be_as_left(&self, name: &Path, status: &Stat) -> bool {
        let mut table = self.table();
        let is_skipped = name.ancestors().any(|step| table.skipped.contains(step));
        is_skipped || table.touch(name).is_some_and(|entry| entry.is_as_left(Some(status)))
    }

    /// For `bytes` of the sandbox's, which the broker has just put at `place`.
    pub(crate) fn note_made(&self, place: &Place, bytes: &[u8]) -> io::Result<()> {
        place.status()?.map_or(Ok(()), |status| self.made.add(status.st_ino, Digest::of(bytes)))
    }

    fn cannot_save(&self, name: &Path, error: &io::Error) -> Errno {
        let remedy = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "Free some disk space for Palisade's state; see: palisade storage"
            }
            _ => "To let it be changed without a copy, add it to the setting journal.skip",
        };
        let name = display::path(name);
        self.notify(format!(
            "a change to {name} was refused, because its old state could not be saved: {error}. {remedy}"
        ));
        tree::errno(error)
    }

    fn notify_if_unlogged(&self, name: &Path, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.notify(format!("the journal could not record the final state of {}: {error}", display::path(name)));
        }
    }

    /// Each notice is given once, and a flood of them ends.
    pub(crate) fn notify(&self, notice: String) {
        let mut given = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
        if given.len() < MOST_NOTICES && !given.contains(&notice) {
            self.operator.notify(&notice);
            given.insert(notice);
        }
    }
}
