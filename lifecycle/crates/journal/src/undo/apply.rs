//! Carries out a plan. Whatever it replaces or removes is saved first, as a run of its own.
//!
//! A moved file is linked to its old name before its new name goes, so that a kill never leaves it with none.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use palisade_system::raw_path::RawPath;
use palisade_system::{disk, display, draft};
use rustix::fs::OFlags;

use super::plan::{Change, Method};
use super::progress::{FINISHED, Finished};
use super::{Undo, git, put};
use crate::history::files::Files;
use crate::history::{History, Recorded, identity, is_folder, is_linked, mode};
use crate::store::{Digest, Identity, LogWriter, Objects, Origin, Record, Run, State};

const BEAT: Duration = Duration::from_millis(500);

pub struct Outcome {
    /// Of the undo's own run.
    pub id: String,
    /// What changed after the preview, and was left alone.
    pub kept: Vec<PathBuf>,
    pub failed: Vec<(PathBuf, io::Error)>,
}

struct Work<'a> {
    history: &'a History<'a>,
    files: &'a Files,
    changes: BTreeMap<&'a Path, &'a Change>,
    /// The changes that were given up, because somebody else was quicker.
    left: HashMap<&'a Path, &'a Change>,
    objects: Objects,
    log: LogWriter,
    log_file: File,
    last_beat: Cell<Instant>,
    /// The folders that had to be made writable, each as it was.
    opened: BTreeMap<&'a Path, State>,
    /// For a file that comes back by a link, the name at which it is now.
    sources: HashMap<&'a Path, &'a Path>,
    saved: HashMap<Identity, Digest>,
    /// Where each file has come back, for its other hard links.
    restored: HashMap<Identity, &'a Path>,
    /// The inodes that this undo has changed in place.
    altered: HashSet<u64>,
    swept: HashSet<&'a Path>,
    /// Whose `Before` is in the log.
    begun: BTreeSet<&'a Path>,
    outcome: Outcome,
}

impl Undo<'_> {
    /// If anything fails, the undo stays unfinished, and a repeat goes on with it.
    pub fn apply(&self) -> Result<Outcome> {
        let (history, store) = (&self.history, &self.history.journal.store);
        git::refuse_if_locked(&self.plan, history)?;
        let undone = history.recorded.run.id.clone();
        let run = match self.interrupted {
            Some(interrupted) => interrupted.run.clone(),
            None => Run::create(&store.runs, Origin::Undo { run: undone.clone() }, format!("palisade undo {undone}"))?,
        };
        if !history.was_shut_out.get() {
            return self.carry_out(&run);
        }
        // The preview only reads, so it had to guess at what is in such folders.
        self.open_shut_folders(&run)?;
        let begun = Recorded::new(run, self.history.recorded.untrusted.clone().filter(|it| store.runs.starts_with(it)));
        let seeing = self.undoer.plan(history.recorded, self.selection.clone(), self.is_named, Some(&begun))?;
        git::refuse_if_locked(&seeing.plan, &seeing.history)?;
        seeing.carry_out(&begun.run)
    }

    /// They are left open in the log too, as by an undo that was killed. So the next plan shuts them again.
    fn open_shut_folders(&self, run: &Run) -> Result<()> {
        let (files, log) = (self.history.files(), run.writer()?);
        let names = self.history.log.paths.keys().filter(|name| self.selection.has_path(name));
        for folder in BTreeSet::from_iter(names.flat_map(|name| name.ancestors())) {
            let Ok(state @ State::Directory(_)) = files.state(folder) else { continue };
            if let Some(mode) = mode(&state).filter(|mode| mode & 0o500 != 0o500) {
                log.append([&Record::Before { path: folder.into(), state }])?;
                // One that is not ours stays shut, and the plan says what is behind it.
                let _ = put::set_mode(files, folder, mode | 0o700);
            }
        }
        Ok(())
    }

    fn carry_out(&self, run: &Run) -> Result<Outcome> {
        let (history, store) = (&self.history, &self.history.journal.store);
        let mut work = Work {
            history,
            files: history.files(),
            changes: self.plan.changes.iter().map(|(name, change)| (name.as_path(), change)).collect(),
            left: HashMap::new(),
            objects: Objects::open(&store.objects)?,
            log: run.writer()?,
            log_file: disk::lock_file(&run.log_path())?,
            last_beat: Cell::new(Instant::now()),
            opened: BTreeMap::new(),
            sources: HashMap::new(),
            saved: HashMap::new(),
            restored: HashMap::new(),
            altered: HashSet::new(),
            swept: HashSet::new(),
            begun: BTreeSet::new(),
            outcome: Outcome { id: run.id.clone(), kept: Vec::new(), failed: Vec::new() },
        };
        let saved = work.open_folders().and_then(|()| work.save());
        if saved.is_ok() {
            work.change_all();
        } else {
            work.changes.clear();
        }
        let logged = work.close().chunks(1000).try_for_each(|records| work.log.append(records));
        saved.context("nothing was undone")?;
        logged.context("cannot finish the log of this undo")?;
        if let Some(held) = history.held_changes().filter(|_| !self.plan.held.is_empty()) {
            let lock = held.lock_file()?;
            lock.lock().context("cannot lock the held changes")?;
            let is_chosen = |name: &Path| self.plan.held.contains(name);
            held.discard_from_run(&history.recorded.run.id, is_chosen, &work.files.roots, history.git)?;
        }
        if work.outcome.failed.is_empty() {
            let kept = self.plan.kept.keys().chain(&work.outcome.kept).cloned().map(RawPath).collect();
            let finished = Finished { selection: self.selection.clone(), end: history.log.end, kept };
            disk::write_json(&run.folder.join(FINISHED), &finished)?;
        }
        Ok(work.outcome)
    }
}

impl<'a> Work<'a> {
    fn begin(&mut self, name: &'a Path, state: State) -> io::Result<()> {
        if self.begun.insert(name) { self.log.append([&Record::Before { path: name.into(), state }]) } else { Ok(()) }
    }

    /// After a kill, the log's time tells this undo's writes from the operator's.
    fn beat(&self) {
        if self.last_beat.get().elapsed() > BEAT {
            let _ = self.log_file.set_modified(SystemTime::now());
            self.last_beat.set(Instant::now());
        }
    }

    fn open_folders(&mut self) -> Result<()> {
        let folders = BTreeSet::from_iter(self.changes.keys().filter_map(|name| name.parent()));
        for folder in BTreeSet::from_iter(folders.into_iter().flat_map(Path::ancestors)) {
            let Ok(State::Directory(attributes)) = self.files.state(folder) else { continue };
            if attributes.mode & 0o700 != 0o700 {
                let state = self.history.examine(folder, &[])?;
                self.begin(folder, state.clone())?;
                // One that is not ours may still let us in.
                if put::set_mode(self.files, folder, attributes.mode | 0o700).is_ok() {
                    self.opened.insert(folder, state);
                }
            }
        }
        Ok(())
    }

    fn is_as_planned(&self, name: &Path, change: &Change) -> bool {
        self.files.state(name).is_ok_and(|now| match (&now, &change.present) {
            (State::File { identity: now, .. }, State::File { identity: then, .. }) => {
                now == then || now.inode == then.inode && self.altered.contains(&now.inode)
            }
            (now, then) => self.history.is_same_content(now, then),
        })
    }

    /// Whether it has to go before something else can come.
    fn is_in_the_way(&self, name: &Path) -> bool {
        let changes_kind = |it: &&Change| it.wanted != State::Absent && is_folder(&it.present) != is_folder(&it.wanted);
        name.ancestors().any(|step| self.changes.get(step).is_some_and(changes_kind))
    }

    fn source_for(&self, name: &Path, wanted: &State) -> Option<&'a Path> {
        let names = self.history.live_names(wanted).iter().filter(|other| *other != name);
        let is_going = |other: &Path| self.changes.get(other).is_some_and(|it| it.wanted == State::Absent);
        let is_sound = |other: &Path| {
            let planned = self.changes.get(other).map(|it| &it.present).filter(|it| it.content().is_some());
            let is_same = |now: io::Result<State>| now.is_ok_and(|now| self.history.is_same_content(&now, wanted));
            is_same(planned.cloned().map_or_else(|| self.history.examine(other, &[crate::history::size(wanted)]), Ok))
        };
        let mut usable = names.map(PathBuf::as_path).filter(|other| match self.changes.contains_key(other) {
            true => is_going(other) && !self.is_in_the_way(other),
            false => is_linked(wanted),
        });
        usable.find(|other| is_sound(other))
    }

    fn save(&mut self) -> Result<()> {
        let stale =
            Vec::from_iter(self.changes.iter().filter(|(name, it)| !self.is_as_planned(name, it)).map(|it| *it.0));
        stale.into_iter().for_each(|name| self.leave(name));
        let coming =
            self.changes.iter().filter(|(_, it)| it.method == Method::Replace && identity(&it.wanted).is_some());
        self.sources = coming.filter_map(|(name, it)| Some((*name, self.source_for(name, &it.wanted)?))).collect();
        let moving: HashSet<&Path> = self.sources.values().copied().collect();
        for (name, change) in self.changes.clone() {
            let only_moves = moving.contains(name) && !is_linked(&change.present);
            let state = self.saved_state(name, change.method != Method::Adjust && !only_moves);
            let state = state.with_context(|| format!("cannot save {} first", display::path(name)))?;
            self.begin(name, state).context("cannot write the log of this undo")?;
        }
        Ok(())
    }

    fn saved_state(&mut self, name: &Path, with_content: bool) -> io::Result<State> {
        let state = self.files.state(name)?;
        let Some(identity) = identity(&state).filter(|_| with_content) else { return self.history.examine(name, &[]) };
        let file = put::open(self.files, name, OFlags::RDONLY)?;
        let digest = self.objects.add_file(&file, identity.size)?;
        self.saved.insert(identity, digest);
        Ok(state.with_content(digest).with_extended_attributes(&file))
    }

    /// Gives up a change. A file that was to move back to `name` then stays where it is.
    fn leave(&mut self, name: &'a Path) {
        let mut leaving = vec![name];
        while let Some(name) = leaving.pop() {
            let Some(change) = self.changes.remove(name) else { continue };
            self.left.insert(name, change);
            self.outcome.kept.push(name.to_owned());
            let is_yet_to_go = |other: &&Path| {
                self.changes.get(other).is_some_and(|it| it.method == Method::Replace && self.is_as_planned(other, it))
            };
            leaving.extend(self.history.live_names(&change.wanted).iter().map(PathBuf::as_path).filter(is_yet_to_go));
        }
    }

    /// Does `act` for each of the changes that `is_meant`, in the order of their names or against it.
    fn each(
        &mut self,
        backwards: bool,
        is_meant: impl Fn(&Self, &Path, &Change) -> bool,
        act: fn(&mut Self, &'a Path, &'a Change) -> io::Result<()>,
    ) {
        let mut meant = Vec::from_iter(
            self.changes.iter().map(|(name, it)| (*name, *it)).filter(|(name, it)| is_meant(self, name, it)),
        );
        if backwards {
            meant.reverse();
        }
        for (name, change) in meant {
            if self.left.contains_key(name) {
                continue;
            }
            self.beat();
            match act(self, name, change) {
                Ok(()) => {}
                Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
                    self.leave(name)
                }
                Err(error) => {
                    self.changes.remove(name);
                    self.outcome.failed.push((name.to_owned(), error));
                }
            }
        }
    }

    fn change_all(&mut self) {
        let is_file = |change: &Change| identity(&change.wanted).is_some();
        let early = |work: &Self, name: &Path, it: &Change| it.present != State::Absent && work.is_in_the_way(name);
        let cleared: HashSet<&Path> =
            self.changes.iter().filter(|(name, it)| early(self, name, it)).map(|it| *it.0).collect();
        self.each(true, |_, name, _| cleared.contains(name), Self::remove);
        self.each(
            false,
            |_, _, it| it.method == Method::Replace && it.wanted != State::Absent && !is_file(it),
            Self::make,
        );
        self.each(false, |_, _, it| it.method != Method::Replace && !is_folder(&it.wanted), Self::change_in_place);
        self.each(false, |_, _, it| it.method == Method::Replace && is_file(it), Self::put_file);
        // A file that could not move back has no copy, and must not go.
        let stuck = self.sources.iter().filter(|(name, _)| !self.changes.contains_key(*name));
        for source in Vec::from_iter(stuck.map(|(_, source)| *source)) {
            self.changes.remove(source);
        }
        self.each(true, |_, name, it| it.wanted == State::Absent && !cleared.contains(name), Self::remove);
    }

    /// Fails as a name that is taken does, if somebody has changed it since it was saved.
    fn check(&self, name: &Path, change: &Change) -> io::Result<()> {
        let is_cleared = || self.is_in_the_way(name) && self.files.state(name).is_ok_and(|now| now == State::Absent);
        if self.is_as_planned(name, change) || is_cleared() { Ok(()) } else { Err(ErrorKind::AlreadyExists.into()) }
    }

    fn remove(&mut self, name: &'a Path, change: &'a Change) -> io::Result<()> {
        if self.files.state(name)? == State::Absent {
            return Ok(());
        }
        self.check(name, change)?;
        put::remove(self.files, name, is_folder(&change.present))
    }

    fn make(&mut self, name: &'a Path, change: &'a Change) -> io::Result<()> {
        self.remove(name, change)?;
        put::make(self.files, name, &change.wanted)
    }

    fn content(&self, wanted: &State) -> io::Result<Box<dyn Read>> {
        let saved = self.history.last_identity(wanted).and_then(|identity| self.saved.get(&identity));
        match saved.filter(|saved| wanted.content().is_none_or(|digest| digest == **saved)) {
            Some(saved) => Ok(Box::new(self.objects.open_file(*saved)?)),
            None => self.history.open_content(wanted),
        }
    }

    fn change_in_place(&mut self, name: &'a Path, change: &'a Change) -> io::Result<()> {
        // Opening a content hashes it, which can take long.
        let content = (change.method == Method::Rewrite).then(|| self.content(&change.wanted)).transpose()?;
        self.check(name, change)?;
        self.altered.extend(identity(&change.present).map(|it| it.inode));
        match content {
            Some(content) => put::rewrite(self.files, name, content, &change.wanted, || self.beat())?,
            None => put::adjust(self.files, name, &change.wanted)?,
        }
        self.restored.extend(identity(&change.wanted).map(|identity| (identity, name)));
        Ok(())
    }

    fn put_file(&mut self, name: &'a Path, change: &'a Change) -> io::Result<()> {
        let (files, wanted) = (self.files, &change.wanted);
        if self.swept.insert(name.parent().unwrap_or(name)) {
            draft::sweep(files.locate(name)?.0);
        }
        let is_same = |other: &&Path| {
            self.changes.get(other).is_some_and(|it| {
                it.wanted.content() == wanted.content() || it.wanted.content().and(wanted.content()).is_none()
            })
        };
        let sibling = identity(wanted).and_then(|identity| self.restored.get(&identity).copied()).filter(is_same);
        let source = self.sources.get(name).copied();
        let is_going = |source: &&Path| self.changes.get(source).is_some_and(|it| self.is_as_planned(source, it));
        let usable = source.filter(|source| is_going(source) || !self.changes.contains_key(source));
        self.check(name, change)?;
        // Some file systems have no hard links.
        if sibling.or(usable).is_some_and(|from| put::link(files, from, name, || self.check(name, change)).is_ok())
            || source
                .filter(is_going)
                .is_some_and(|from| self.check(name, change).and_then(|()| put::rename(files, from, name)).is_ok())
        {
            self.altered.extend(identity(&files.state(name)?).map(|it| it.inode));
            put::adjust(files, name, wanted)?;
        } else {
            if let Some(source) = source.filter(is_going) {
                // Its `Before` has no content, and a copy does not have its identity.
                let state = self.saved_state(source, true)?;
                self.log.append([&Record::Before { path: source.into(), state }])?;
            }
            put::replace(files, name, self.content(wanted)?, wanted, || self.check(name, change))?;
        }
        self.restored.extend(identity(wanted).map(|identity| (identity, name)));
        Ok(())
    }

    /// Gives folders their modes, the innermost first, since a mode may shut us out. Returns the log's last records.
    fn close(&mut self) -> Vec<Record> {
        let mut folders: BTreeMap<&Path, &State> = self.opened.iter().map(|(name, state)| (*name, state)).collect();
        for (name, change) in &self.changes {
            if is_folder(&change.wanted) {
                folders.insert(name, &change.wanted)
            } else {
                folders.remove(name)
            };
        }
        let (mut results, mut failed) = (Vec::new(), Vec::new());
        // Whatever is in a folder is looked at while that is still open.
        for name in self.begun.iter().rev() {
            let closed = folders.get(name).map_or(Ok(()), |wanted| match self.changes.contains_key(name) {
                true => put::adjust(self.files, name, wanted),
                false => put::set_mode(self.files, name, mode(wanted).unwrap_or(0o700)),
            });
            failed.extend(closed.err().map(|error| (name.to_path_buf(), error)));
            results.extend(self.result(name).map(|state| Record::After { path: name.to_path_buf(), state }));
        }
        self.outcome.failed.append(&mut failed);
        results
    }

    /// What this undo left at `name`.
    fn result(&self, name: &Path) -> Option<State> {
        // What somebody else wrote meanwhile is not this undo's doing.
        if let Some(planned) = self.left.get(name).filter(|it| !is_folder(&it.present)) {
            return Some(planned.present.clone());
        }
        let state = self.history.examine(name, &[]).ok()?;
        let Some(change) = self.changes.get(name).filter(|it| it.method != Method::Adjust) else { return Some(state) };
        let is_ours = identity(&state)
            .zip(identity(&change.wanted))
            .is_some_and(|(now, it)| (now.size, now.modified) == (it.size, it.modified));
        Some(match change.wanted.content().filter(|_| is_ours) {
            Some(digest) => {
                // A merge's result is in no store yet, and a redo may have to merge again.
                let _ = self.history.made(digest).map(|content| self.objects.add_bytes(&content));
                state.with_content(digest)
            }
            None => state,
        })
    }
}
