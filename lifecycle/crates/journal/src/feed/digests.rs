//! Remembers the digests of a project's files, so that one which has not changed is not read again.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use palisade_system::draft::Draft;

use super::Fate;
use super::gather::Entry;
use crate::store::{Digest, State, Store};

const FILE: &str = "digests";
/// A key, a digest and a tag.
const ROW: usize = 32 + 32 + 8;
const MOST_ROWS: usize = 200_000;
/// Less than this is read sooner than the remembered digests are.
const WORTH_IT_BYTES: u64 = 1 << 20;
/// A file can change again within one tick of the file system's clock, and keep its times.
const TICK: SignedDuration = SignedDuration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Known {
    pub(super) digest: Digest,
    /// Stands for the runs whose logs already say that this version may go.
    pub(super) logged_in: u64,
}

pub(super) struct Digests {
    /// `None` while they are not in use.
    file: Option<PathBuf>,
    stored: HashMap<Digest, Known>,
    added: HashMap<Digest, Known>,
    opened: Timestamp,
}

impl Digests {
    pub(super) fn open(store: &Store, entries: &[Entry]) -> Self {
        let bytes = entries.iter().map(Entry::content_size).fold(0, u64::saturating_add);
        let is_worth_it = bytes > WORTH_IT_BYTES || entries.iter().any(|entry| entry.fate == Fate::MayGo);
        let file = is_worth_it.then(|| store.runs.with_file_name(FILE));
        let rows = file.as_ref().and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
        let read = |row: &[u8]| {
            let (key, rest) = row.split_first_chunk()?;
            let (digest, tag) = rest.split_first_chunk()?;
            let known =
                Known { digest: Digest::from_bytes(*digest), logged_in: u64::from_le_bytes(tag.try_into().ok()?) };
            Some((Digest::from_bytes(*key), known))
        };
        Self {
            file,
            stored: rows.chunks(ROW).filter_map(read).collect(),
            added: HashMap::new(),
            opened: Timestamp::now(),
        }
    }

    pub(super) fn get(&self, entry: &Entry) -> Option<Known> {
        (!self.stored.is_empty()).then(|| self.stored.get(&key(entry)).copied()).flatten()
    }

    /// `state` is that of `entry`, as it was saved.
    pub(super) fn put(&mut self, entry: &Entry, state: &State, logged_in: u64) {
        let known = Known { digest: state.content().unwrap_or(Digest::from_bytes([0; 32])), logged_in };
        let is_settled = self.opened.duration_since(entry.changed) > TICK;
        if self.file.is_some() && is_settled && *state != State::Absent && self.get(entry) != Some(known) {
            self.added.insert(key(entry), known);
        }
    }

    /// If that fails, the files are only read again.
    pub(super) fn write(self) {
        let Some(folder) = self.file.as_ref().and_then(|file| file.parent()).filter(|_| !self.added.is_empty()) else {
            return;
        };
        let earlier = self.stored.iter().filter(|(key, _)| !self.added.contains_key(key));
        let mut rows = Vec::new();
        for (key, known) in self.added.iter().chain(earlier).take(MOST_ROWS) {
            rows.extend([&key.bytes()[..], &known.digest.bytes(), &known.logged_in.to_le_bytes()].concat());
        }
        let _ = Draft::in_folder(folder).and_then(|mut draft| {
            draft.file.write_all(&rows)?;
            draft.publish(FILE.as_ref(), 0o600)
        });
    }
}

/// No program can change a file and keep its change time.
fn key(entry: &Entry) -> Digest {
    let inode = if let State::File { identity, .. } = entry.state { identity.inode } else { 0 };
    let (changed, size) = (entry.changed.as_nanosecond().to_le_bytes(), entry.content_size().to_le_bytes());
    Digest::of(&[&changed[..], &inode.to_le_bytes(), &size, entry.path.as_os_str().as_bytes()].concat())
}
