//! What the recorder remembers of recent names, so that it saves each once a tool call.
//!
//! Forgetting one only costs a record more, so the table has a fixed size however much a run changes.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use palisade_journal::store::{Digest, Identity};
use rustix::fs::Stat;

use crate::tree;

const GENERATION_SIZE: usize = 14_000;

/// Changes whenever someone changes what it was taken of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stamp {
    Absent,
    Folder { inode: u64, mode: u32, group: u32 },
    Other { identity: Identity, changed: (i64, u32) },
}

impl Stamp {
    pub(super) fn of(status: Option<&Stat>) -> Self {
        match status {
            None => Self::Absent,
            Some(it) if tree::is_folder(it) => Self::Folder { inode: it.st_ino, mode: it.st_mode, group: it.st_gid },
            Some(it) => Self::Other { identity: Identity::of(it), changed: (it.st_ctime, it.st_ctime_nsec as u32) },
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    /// The tool call of its last `Before`.
    pub(super) step: u32,
    pub(super) left: Stamp,
    /// The content that went with `left`, where that was copied.
    pub(super) content: Option<Digest>,
    /// The inode that the sandbox may still be writing.
    pub(super) writing: Option<u64>,
    /// Whether a call is changing it now. An `After` logged meanwhile would hide that change if the broker were killed.
    pub(super) is_changing: bool,
    /// Whether its last `Before` can bring back the content.
    pub(super) is_saved: bool,
    /// Whether the sandbox wrote its content.
    pub(super) is_written: bool,
    /// Whether a sandbox made it.
    pub(super) is_own: bool,
    /// How often it was copied in this tool call.
    pub(super) copies: u8,
    /// Grows with each call that touches it, so that a copy which a call overtook is not logged.
    pub(super) version: u64,
}

impl Entry {
    pub(super) fn is_being_written(&self, status: Option<&Stat>) -> bool {
        status.is_some_and(|status| self.writing == Some(status.st_ino))
    }

    pub(super) fn is_as_left(&self, status: Option<&Stat>) -> bool {
        self.is_being_written(status) || self.writing.is_none() && self.left == Stamp::of(status)
    }
}

/// A written file whose `After` is still to be logged.
pub(super) struct Pending {
    pub(super) entry: Entry,
    pub(super) since: Instant,
    pub(super) due: Instant,
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) step: u32,
    pub(super) pending: HashMap<PathBuf, Pending>,
    /// Whether the thread that copies written files has to be woken for a new one.
    pub(super) is_asleep: bool,
    /// Those that the log has called skipped.
    pub(super) skipped: HashSet<PathBuf>,
    recent: HashMap<PathBuf, Entry>,
    older: HashMap<PathBuf, Entry>,
    version: u64,
}

impl Table {
    /// The entry of a name that a call is about to change.
    pub(super) fn touch(&mut self, name: &Path) -> Option<&mut Entry> {
        self.version += 1;
        let pending = self.pending.get_mut(name).map(|pending| &mut pending.entry);
        let entry = pending.or_else(|| self.recent.get_mut(name)).or_else(|| self.older.get_mut(name))?;
        entry.version = self.version;
        Some(entry)
    }

    pub(super) fn take(&mut self, name: &Path) -> Option<Entry> {
        let pending = self.pending.remove(name).map(|pending| pending.entry);
        pending.or_else(|| self.recent.remove(name)).or_else(|| self.older.remove(name))
    }

    pub(super) fn put(&mut self, name: &Path, entry: Entry) {
        if self.recent.len() >= GENERATION_SIZE {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(name.to_owned(), entry);
    }

    pub(super) fn add_skipped(&mut self, name: &Path) {
        if self.skipped.len() >= GENERATION_SIZE {
            self.skipped.clear();
        }
        self.skipped.insert(name.to_owned());
    }

    /// For a new log, which has nothing on them.
    pub(super) fn forget_closed(&mut self) {
        self.recent.clear();
        self.older.clear();
        self.skipped.clear();
    }

    /// After a `Before`.
    pub(super) fn begin(&mut self, name: &Path, left: Stamp, is_saved: bool, is_own: bool) {
        let earlier = self.take(name).filter(|earlier| earlier.left == left && left != Stamp::Absent);
        let is_own = is_own || earlier.as_ref().is_some_and(|earlier| earlier.is_own);
        let is_written = earlier.is_some_and(|earlier| earlier.is_written);
        self.put(name, Entry { left, is_saved, is_own, is_written, ..self.blank() });
    }

    /// After an `After`.
    pub(super) fn finish(&mut self, name: &Path, left: Stamp) {
        if let Some(entry) = self.take(name) {
            self.put(name, Entry { left, content: None, writing: None, is_changing: false, ..entry });
        }
    }

    pub(super) fn blank(&self) -> Entry {
        Entry {
            step: self.step,
            left: Stamp::Absent,
            content: None,
            writing: None,
            is_changing: false,
            is_saved: false,
            is_written: false,
            is_own: false,
            copies: 0,
            version: self.version,
        }
    }
}
