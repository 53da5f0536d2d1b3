//! References in a repository that keeps them in tables, which only git can read and write.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Repository;
use super::references::{Move, STASH};
use super::scratch::Scratch;
use crate::history::{History, identity};
use crate::store::State;
use crate::text::lines;

pub(crate) const LIST: &str = "reftable/tables.list";

/// A copy of the tables as they were at one time.
pub(crate) struct Tables<'a>(Scratch<'a>);

fn bytes_as_text(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes.trim_ascii_end())
}

impl<'a> Tables<'a> {
    /// Those that the state of the `list` names. A table never changes, so any copy of it will do.
    pub(crate) fn at(list: &State, repository: &Repository, history: &'a History) -> io::Result<Self> {
        let (scratch, list) = (Scratch::like(repository, history, true)?, history.read(list)?);
        for table in lines(&list).into_iter().filter_map(|line| Path::new(bytes_as_text(line)).file_name()) {
            let within = Path::new("reftable").join(table);
            let name = repository.folder.join(&within);
            let spans = history.log.paths.get(&name).into_iter().flatten();
            let mut saved =
                spans.flat_map(|span| span.after.iter().chain([&span.before])).filter(|it| identity(it).is_some());
            let content = history.files().read(&name)?.or_else(|| saved.find_map(|state| history.read(state).ok()));
            scratch.write(within, &content.ok_or_else(|| io::Error::other("a table of references is gone"))?)?;
        }
        scratch.write(LIST, &list)?;
        Ok(Self(scratch))
    }

    /// With `HEAD`.
    pub(crate) fn values(&self) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
        let format = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)";
        let listed = self.0.git(&["for-each-ref", format], &[])?;
        let entry = |line: &[u8]| {
            let mut words = line.trim_ascii_end().splitn(2, |&byte| byte == b' ');
            Some((PathBuf::from(bytes_as_text(words.next()?)), words.next()?.to_vec()))
        };
        let branch = self.0.git(&["symbolic-ref", "-q", "HEAD"], &[]).map(|name| [b"ref: ", &name[..]].concat());
        let head = branch.or_else(|_| self.0.git(&["rev-parse", "HEAD"], &[]))?.trim_ascii_end().to_vec();
        Ok(lines(&listed).into_iter().filter_map(entry).chain([("HEAD".into(), head)]).collect())
    }

    /// Each entry of the stash as `ID MESSAGE`, the oldest first.
    pub(crate) fn stash(&self) -> Vec<Vec<u8>> {
        let listed = self.0.git(&["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", STASH, "--"], &[]);
        lines(&listed.unwrap_or_default()).into_iter().rev().map(|line| line.trim_ascii_end().to_vec()).collect()
    }

    pub(crate) fn set(&self, name: &Path, value: Option<&[u8]>) -> io::Result<()> {
        let (name, word) = (name.as_os_str(), OsStr::new);
        let words = match value.map(|value| (value.strip_prefix(b"ref: "), value)) {
            None => vec![word("update-ref"), word("--no-deref"), word("-d"), name],
            Some((Some(target), _)) => vec![word("symbolic-ref"), name, bytes_as_text(target)],
            Some((None, id)) => vec![word("update-ref"), word("--no-deref"), name, bytes_as_text(id)],
        };
        self.0.git(&words, &[]).map(drop)
    }

    pub(crate) fn set_stash(&self, entries: &[Vec<u8>]) -> io::Result<()> {
        self.set(STASH.as_ref(), None)?;
        for entry in entries {
            let mut words = entry.splitn(2, |&byte| byte == b' ').map(bytes_as_text);
            let (id, message) = (words.next().unwrap_or_default(), words.next().unwrap_or("stash".as_ref()));
            self.0.git(
                &["update-ref".as_ref(), "--create-reflog".as_ref(), "-m".as_ref(), message, STASH.as_ref(), id],
                &[],
            )?;
        }
        Ok(())
    }

    /// The list and its tables, each with its content.
    pub(crate) fn files(&self) -> io::Result<Vec<(OsString, Vec<u8>)>> {
        let read =
            |entry: io::Result<std::fs::DirEntry>| entry.and_then(|it| Ok((it.file_name(), std::fs::read(it.path())?)));
        std::fs::read_dir(self.0.path("reftable"))?.map(read).collect()
    }
}

pub(crate) fn moves(before: &Tables, after: &Tables) -> io::Result<Vec<Move>> {
    let (before, after) = (before.values()?, after.values()?);
    let names = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let each = |name: &PathBuf| Move {
        name: name.clone(),
        before: before.get(name).cloned(),
        after: after.get(name).cloned(),
    };
    Ok(names.into_iter().map(each).filter(|it| it.before != it.after).collect())
}
