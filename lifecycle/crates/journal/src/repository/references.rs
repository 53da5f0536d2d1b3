//! References by their values, whether each has a file of its own or a line in `packed-refs`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{Part, Repository, reflog};
use crate::history::{History, identity};
use crate::store::State;

pub(crate) const PACKED: &str = "packed-refs";
pub(crate) const STASH: &str = "refs/stash";

/// An object's id, or `ref: NAME`. `None` where there is no such reference.
pub(crate) type Value = Option<Vec<u8>>;

pub(crate) struct Move {
    /// Such as `refs/heads/main`.
    pub(crate) name: PathBuf,
    pub(crate) before: Value,
    pub(crate) after: Value,
}

/// What `packed-refs` holds.
#[derive(Default)]
pub(crate) struct Packed {
    header: Vec<u8>,
    /// Each with its value and its lines. Git wants them in the order of their bytes, which is not that of paths.
    entries: BTreeMap<Vec<u8>, (Vec<u8>, Vec<u8>)>,
    pub(crate) is_damaged: bool,
}

fn is_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}

fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

impl Packed {
    pub(crate) fn parse(content: &[u8]) -> Self {
        let (mut packed, mut last) = (Self::default(), None);
        let is_name = |name: &[u8]| {
            name.starts_with(b"refs/") && as_path(name).components().all(|step| matches!(step, Component::Normal(_)))
        };
        for (number, line) in crate::text::lines(content).into_iter().enumerate() {
            let words = Vec::from_iter(line.strip_suffix(b"\n").unwrap_or_default().splitn(2, |&byte| byte == b' '));
            match (&words[..], last.take().and_then(|name: &[u8]| packed.entries.get_mut(name))) {
                ([b"#", rest], _) if number == 0 && rest.starts_with(b"pack-refs with:") => packed.header = line.into(),
                ([[b'^', id @ ..]], Some((_, lines))) if is_id(id) => lines.extend(line),
                ([id, name], _) if is_id(id) && is_name(name) => {
                    packed.entries.insert(name.to_vec(), (id.to_vec(), line.to_vec()));
                    last = Some(*name);
                }
                _ => packed.is_damaged = true,
            }
        }
        packed
    }

    pub(crate) fn present(repository: &Repository, history: &History) -> io::Result<Self> {
        Ok(Self::parse(&history.files().read(&repository.folder.join(PACKED))?.unwrap_or_default()))
    }

    pub(crate) fn get(&self, name: &Path) -> Value {
        self.entries.get(name.as_os_str().as_bytes()).map(|(value, _)| value.clone())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        self.entries.keys().map(|name| as_path(name))
    }

    /// Whether git could not have `name` beside one of these, because one would be the other's folder.
    pub(crate) fn clashes_with(&self, name: &Path) -> bool {
        let folder = [name.as_os_str().as_bytes(), b"/"].concat();
        self.entries.range(folder.clone()..).next().is_some_and(|(other, _)| other.starts_with(&folder))
            || name.ancestors().skip(1).any(|folder| self.get(folder).is_some())
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, name: &Path) -> bool {
        self.entries.remove(name.as_os_str().as_bytes()).is_some()
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.header.iter().chain(self.entries.values().flat_map(|(_, lines)| lines)).copied().collect()
    }
}

pub(crate) fn value_of(state: &State, history: &History) -> io::Result<Value> {
    identity(state).map(|_| Ok(history.read(state)?.trim_ascii_end().to_vec())).transpose()
}

/// What the reference's own file holds now.
pub(crate) fn loose(repository: &Repository, name: &Path, history: &History) -> io::Result<Value> {
    Ok(history.files().read(&repository.folder.join(name))?.map(|content| content.trim_ascii_end().to_vec()))
}

/// The references to which the run gave another value. One that somebody else moved meanwhile counts from there.
pub(crate) fn moves(repository: &Repository, history: &History) -> io::Result<Vec<Move>> {
    // What the run left, or where it did not touch the file, the best guess at that.
    let mut left = None;
    let mut repacked = BTreeMap::<PathBuf, (Value, Value)>::new();
    for stretch in repository.stretches(PACKED) {
        let before = Packed::parse(&history.read(stretch.before)?);
        let after = Packed::parse(&history.read(stretch.after.unwrap_or(stretch.before))?);
        for name in BTreeSet::from_iter(before.names().chain(after.names())) {
            let (old, new) = (before.get(name), after.get(name));
            match repacked.get_mut(name) {
                _ if old == new => {}
                Some(earlier) if earlier.1 == old => earlier.1 = new,
                _ => _ = repacked.insert(name.to_owned(), (old, new)),
            }
        }
        left = Some(after);
    }
    let is_guess = left.is_none();
    let left = left.map_or_else(|| Packed::present(repository, history), Ok)?;
    let own_files = repository.changes.keys().filter(|name| repository.part(name) == Part::Reference);
    let own_files =
        own_files.filter_map(|name| name.strip_prefix(repository.folder).ok()).filter(|name| *name != PACKED);
    let mut moves = Vec::new();
    for name in BTreeSet::from_iter(own_files.chain(repacked.keys().map(PathBuf::as_path))) {
        let (mut packed_before, packed_after) = repacked.get(name).cloned().unwrap_or((left.get(name), left.get(name)));
        let (before, after) = match repository.stretches(name).last() {
            Some(last) => (value_of(last.before, history)?, value_of(last.after.unwrap_or(last.before), history)?),
            None => loose(repository, name, history).map(|value| (value.clone(), value))?,
        };
        // If the operator has packed the references since, only the reflog still has the old value.
        if is_guess && before.is_none() && after.is_some() {
            packed_before = reflog::value_before(repository, name, history).unwrap_or(packed_before);
        }
        let (before, after) = (before.or(packed_before), after.or(packed_after));
        if before != after {
            moves.push(Move { name: name.to_owned(), before, after });
        }
    }
    Ok(moves)
}

/// As a person would say it, such as `branch main`.
pub(crate) fn describe(name: &Path) -> String {
    let name = name.to_string_lossy();
    let kinds = [("refs/heads/", "branch"), ("refs/tags/", "tag"), ("refs/remotes/", "remote branch")];
    let short = kinds.iter().find_map(|(start, kind)| Some(format!("{kind} {}", name.strip_prefix(start)?)));
    short.unwrap_or_else(|| name.into_owned())
}

pub(crate) fn describe_value(value: &Value) -> String {
    match value {
        None => "nothing".into(),
        Some(id) if is_id(id) => String::from_utf8_lossy(&id[..12]).into_owned(),
        Some(other) => other.strip_prefix(b"ref: ").map_or("an invalid value".into(), |name| describe(as_path(name))),
    }
}
