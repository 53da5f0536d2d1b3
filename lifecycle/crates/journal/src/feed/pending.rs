//! Notes what a call left in the files that it wrote, so that the operator's later edits can be told from it.
//!
//! All of it may fail without harm: `undo` then judges by the files' times.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use palisade_system::disk;
use palisade_system::raw_path::RawPath;
use serde::{Deserialize, Serialize};

use super::session::{self, SESSIONS, SessionRun};
use super::{Feed, Written, look_at, read};
use crate::roots::Roots;
use crate::store::{Digest, Objects, Record, Run, State, Store};

/// Without word that a call has ended, a file that changed later than this may be the operator's work.
const PROMPT: SignedDuration = SignedDuration::from_secs(5);
/// How many calls of one session may still be running beside the next.
const MOST_RUNNING: usize = 8;
/// What a call left is stored up to this much, for `diff` and for merges.
const CONTENT_LIMIT: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Moment<'a> {
    /// The agent says that a call has ended, and may say which.
    Ended(Option<&'a str>),
    /// Another call begins. The earlier may have failed, been refused, or still be running.
    NextCall,
}

#[derive(Deserialize, Serialize)]
struct Pending {
    call_id: Option<String>,
    time: Timestamp,
    /// Whether a later call has had a look already.
    is_noted: bool,
    objects: RawPath,
    runs: Vec<(RawPath, Roots)>,
    written: Vec<(RawPath, State)>,
}

fn file_in(sessions: &Path, session: &str) -> PathBuf {
    sessions.join(Digest::of(session.as_bytes()).to_string()).with_extension("pending")
}

/// Whoever empties the file removes it, perhaps while we wait.
fn is_locked_and_named(file: &File) -> bool {
    file.lock().is_ok() && file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

pub(super) fn add(feed: &Feed, store: &Store, runs: &[SessionRun], written: Written) {
    if written.is_empty() {
        return;
    }
    let pending = Pending {
        call_id: feed.call_id.map(str::to_owned),
        time: Timestamp::now(),
        is_noted: false,
        objects: RawPath(store.objects.clone()),
        runs: runs.iter().map(|it| (RawPath(it.run.folder.clone()), it.roots.clone())).collect(),
        written: written.into_iter().map(|(path, state)| (RawPath(path), state)).collect(),
    };
    let path = file_in(&store.objects.with_file_name(SESSIONS), feed.session);
    if let Some(file) = (0..3).filter_map(|_| disk::lock_file(&path).ok()).find(is_locked_and_named) {
        pending.append_to(&file);
    }
}

/// For a session with no write under way, it costs one failed `open`.
pub fn settle(session: &str, moment: Moment) {
    let Some(path) = session::folder().map(|sessions| file_in(&sessions, session)) else { return };
    let Some(mut file) = File::options().read(true).append(true).open(&path).ok().filter(is_locked_and_named) else {
        return;
    };
    let mut lines = Vec::new();
    let _ = file.read_to_end(&mut lines);
    let (mut running, mut has_changed) = (Vec::new(), false);
    for mut pending in
        lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Pending>(line).ok())
    {
        let has_ended =
            matches!(moment, Moment::Ended(id) if id.zip(pending.call_id.as_deref()).is_none_or(|(a, b)| a == b));
        // An end that names no call is not that of one which another has followed since.
        let is_its_end = has_ended && !(pending.is_noted && moment == Moment::Ended(None));
        if is_its_end || (moment == Moment::NextCall && !pending.is_noted) {
            let _ = pending.note(is_its_end);
            (pending.is_noted, has_changed) = (true, true);
        }
        if !has_ended && (pending.call_id.is_some() || !pending.is_noted) {
            running.push(pending);
        }
    }
    if running.is_empty() {
        let _ = fs::remove_file(&path);
    } else if has_changed && file.set_len(0).is_ok() {
        running.iter().skip(running.len().saturating_sub(MOST_RUNNING)).for_each(|pending| pending.append_to(&file));
    }
}

impl Pending {
    fn append_to(&self, mut file: &File) {
        let _ = serde_json::to_vec(self).map(|line| file.write_all(&[b"\n", &line[..]].concat()));
    }

    fn note(&self, has_ended: bool) -> Result<()> {
        let logs = self.runs.iter().map(|(folder, roots)| Ok((Run::open(&folder.0)?.writer()?, roots)));
        let (logs, objects) = (logs.collect::<Result<Vec<_>>>()?, Objects::open(&self.objects.0)?);
        let (mut room, mut left) = (CONTENT_LIMIT, Vec::new());
        for (RawPath(path), before) in &self.written {
            let Ok((now, changed)) = look_at(path) else { continue };
            let is_folder = matches!(now, State::Directory(_));
            let state = match &now {
                _ if !has_ended && !is_folder && changed.duration_since(self.time) > PROMPT => before.clone(),
                State::File { identity, .. } if identity.size > room => now,
                State::File { identity, .. } => {
                    room -= identity.size;
                    read(path, now.clone(), &objects, None).unwrap_or(now)
                }
                _ => read(path, now.clone(), &objects, None).unwrap_or(now),
            };
            left.push((path, state));
        }
        for (log, roots) in logs {
            let after = |(path, state): &(&PathBuf, State)| {
                Some(Record::After { path: roots.name_of(path)?, state: state.clone() })
            };
            log.append(&Vec::from_iter(left.iter().filter_map(after)))?;
        }
        Ok(())
    }
}
