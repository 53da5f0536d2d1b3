//! Finds the content of a state: in the store, or in a file of the project that still holds it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jiff::Timestamp;
use palisade_system::beneath::Beneath;
use rustix::fs::OFlags;

use super::log::Log;
use super::{History, attributes, identity, inodes, size};
use crate::store::{Attributes, Digest, Identity, State};
use crate::text;

/// More than the hook saves of one file.
const UNTRUSTED_LIMIT: u64 = 1 << 30;

impl History<'_> {
    /// What is at `name` now. Where a folder cannot be entered, what the run left in it stands in.
    pub(crate) fn present(&self, name: &Path) -> io::Result<State> {
        self.files().state(name).or_else(|error| {
            let left = self.log.paths.get(name).and_then(|spans| spans.last()?.after.clone());
            let is_shut = error.kind() == ErrorKind::PermissionDenied;
            self.was_shut_out.set(self.was_shut_out.get() || is_shut);
            left.filter(|_| is_shut).ok_or(error)
        })
    }

    /// As [`Self::present`], with the extended attributes, and the digest if its size is among `sizes`.
    pub(crate) fn examine(&self, name: &Path, sizes: &[u64]) -> io::Result<State> {
        let state = self.present(name)?;
        if !matches!(state, State::File { .. } | State::Directory(_)) {
            return Ok(state);
        }
        let Ok(file) = self.files().open(name, OFlags::RDONLY) else { return Ok(state) };
        let state = state.with_extended_attributes(&file);
        // An edit can keep both size and time, so only a large file is judged by those.
        let is_worth_it = identity(&state).is_some_and(|it| it.size <= text::LIMIT && sizes.contains(&it.size));
        Ok(if is_worth_it { state.with_content(Digest::of_file(&file)?) } else { state })
    }

    /// The identity that the file has last, if the run set its time.
    pub(crate) fn last_identity(&self, state: &State) -> Option<Identity> {
        identity(state).map(|it| self.aliases.get(&it).copied().unwrap_or(it))
    }

    /// The names at which this very file is now.
    pub(crate) fn live_names(&self, state: &State) -> &[PathBuf] {
        let live = self.live.get_or_init(|| {
            let mut live = HashMap::<_, Vec<_>>::new();
            for name in self.log.paths.keys().chain(&self.other_names).filter(|name| !self.is_off_limits(name)) {
                if let Some(identity) = self.present(name).ok().as_ref().and_then(identity) {
                    live.entry(identity).or_default().push(name.clone());
                }
            }
            live
        });
        let found = [self.last_identity(state), identity(state)].into_iter().find_map(|it| live.get(&it?));
        found.map_or(&[], Vec::as_slice)
    }

    /// A forged log must not have a secret copied to where its sandbox can read it.
    pub(crate) fn is_off_limits(&self, name: &Path) -> bool {
        self.recorded.untrusted.is_some() && (self.is_secret)(name)
    }

    /// A later run has saved what it changed of the files that this one only moved.
    fn saved_elsewhere(&self, state: &State) -> Option<Digest> {
        let known = self.elsewhere.get_or_init(|| {
            let mut known = HashMap::new();
            let mut learn = |log: &Log| {
                let states = log.paths.values().flatten().flat_map(|span| span.after.iter().chain([&span.before]));
                known.extend(states.filter_map(|state| identity(state).zip(state.content())));
            };
            let later = self.journal.runs.iter().filter(|it| it.changed >= self.recorded.run.info.started);
            for other in later.filter(|it| it.untrusted == self.recorded.untrusted && it.run.id != self.recorded.run.id)
            {
                let mut log = Log::read(other, self.files()).unwrap_or_default();
                inodes::fill_contents(&mut log);
                learn(&log);
            }
            learn(&self.log);
            known
        });
        known.get(&self.last_identity(state)?).copied()
    }

    fn open_live(&self, state: &State) -> Option<File> {
        let is_it = |file: &File| match state.content() {
            Some(digest) => Digest::of_file(file).is_ok_and(|found| found == digest),
            None => rustix::fs::fstat(file)
                .is_ok_and(|found| [identity(state), self.last_identity(state)].contains(&Some(Identity::of(&found)))),
        };
        self.live_names(state).iter().filter_map(|name| self.files().open(name, OFlags::RDONLY).ok()).find(is_it)
    }

    fn digest(&self, state: &State) -> Option<Digest> {
        let live = || Digest::of_file(&self.open_live(state)?).ok();
        state.content().or_else(live).or_else(|| self.saved_elsewhere(state))
    }

    /// Whether two states are of one kind, and hold the same. Modes and times do not count.
    pub(crate) fn is_same_content(&self, one: &State, other: &State) -> bool {
        match (one, other) {
            (State::File { .. }, State::File { .. }) => match one.content().zip(other.content()) {
                Some((one, other)) => one == other,
                None if size(one) != size(other) => false,
                None if size(one) == 0 || self.last_identity(one) == self.last_identity(other) => true,
                None => self.digest(one).is_some_and(|digest| Some(digest) == self.digest(other)),
            },
            (State::Link(one), State::Link(other)) => one == other,
            _ => std::mem::discriminant(one) == std::mem::discriminant(other),
        }
    }

    /// Not yet checked against its digest.
    fn object(&self, digest: Digest) -> io::Result<File> {
        let name = PathBuf::from(digest.object_name());
        let Some(guard) = &self.recorded.untrusted else {
            return Beneath::open(&self.journal.store.objects)?.open_file(&name);
        };
        let file = Beneath::open(guard)?.open_file(&Path::new("objects").join(name))?;
        if file.metadata()?.len() > UNTRUSTED_LIMIT { Err(ErrorKind::FileTooLarge.into()) } else { Ok(file) }
    }

    /// A content that [`Self::make`] was given.
    pub(crate) fn made(&self, digest: Digest) -> Option<Rc<[u8]>> {
        self.made.borrow().get(&digest).cloned()
    }

    pub(crate) fn has_content(&self, state: &State) -> bool {
        let is_stored = |digest| self.made(digest).is_some() || self.object(digest).is_ok();
        size(state) == 0
            || state.content().is_some_and(is_stored)
            || !self.live_names(state).is_empty()
            || self.saved_elsewhere(state).is_some_and(is_stored)
    }

    pub(crate) fn open_content(&self, state: &State) -> io::Result<Box<dyn Read>> {
        if let Some(made) = state.content().and_then(|digest| self.made(digest)) {
            return Ok(Box::new(Cursor::new(made)));
        }
        if size(state) == 0 && state.content().is_none_or(|digest| digest == Digest::of(&[])) {
            return Ok(Box::new(io::empty()));
        }
        let stored =
            |digest| self.object(digest).ok().filter(|file| Digest::of_file(file).is_ok_and(|it| it == digest));
        let file = state.content().and_then(stored).or_else(|| self.open_live(state));
        let file = file.or_else(|| stored(self.saved_elsewhere(state).filter(|_| state.content().is_none())?));
        Ok(Box::new(file.ok_or_else(|| io::Error::other("its saved content is gone or damaged"))?))
    }

    /// Of a file. Anything else holds nothing.
    pub(crate) fn read(&self, state: &State) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        if identity(state).is_some() {
            self.open_content(state)?.take(UNTRUSTED_LIMIT).read_to_end(&mut content)?;
        }
        Ok(content)
    }

    /// `one` and `other` merged, with the attributes of `one`, if all three are text and their edits are apart.
    pub(crate) fn merge(&self, base: &State, one: &State, other: &State) -> Option<State> {
        let read = |state| identity(state).filter(|it| it.size <= text::LIMIT).and_then(|_| self.read(state).ok());
        Some(self.make(text::merge(&read(base)?, &read(one)?, &read(other)?)?, one))
    }

    /// The state of a new file that holds `content`, and is otherwise `like` another.
    pub(crate) fn make(&self, content: Vec<u8>, like: &State) -> State {
        let plain = || Attributes { mode: 0o644, group: u32::MAX, extended: Vec::new(), is_linked: false };
        let attributes = identity(like).and(attributes(like)).cloned().unwrap_or_else(plain);
        let (now, digest) = (Timestamp::now(), Digest::of(&content));
        let modified = (now.as_second(), now.subsec_nanosecond().unsigned_abs());
        let identity =
            Identity { inode: identity(like).map_or(0, |it| it.inode), size: content.len() as u64, modified };
        self.made.borrow_mut().insert(digest, Rc::from(content));
        State::File { attributes, identity, content: Some(digest) }
    }
}
