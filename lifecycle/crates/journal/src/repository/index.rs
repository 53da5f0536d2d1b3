//! The index by its entries. Its bytes change whenever git looks at the work tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use palisade_system::git::records;

use super::Repository;
use super::scratch::Scratch;
use crate::history::History;

/// For each path, a line `FLAG MODE ID STAGE` for each of its stages.
pub(crate) type Entries = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

pub(crate) struct Indexes<'a>(Scratch<'a>);

impl<'a> Indexes<'a> {
    pub(crate) fn of(repository: &Repository, history: &'a History) -> io::Result<Self> {
        let scratch = Scratch::like(repository, history, false)?;
        for entry in history.files().list(repository.folder).unwrap_or_default() {
            let name = entry.name.file_name().unwrap_or_default();
            if name.as_encoded_bytes().starts_with(b"sharedindex.") {
                scratch.write(name, &history.files().read(&entry.name)?.unwrap_or_default())?;
            }
        }
        Ok(Self(scratch))
    }

    /// Of the index that holds `content`. No content stands for no index.
    pub(crate) fn entries(&self, content: &[u8]) -> io::Result<Entries> {
        let mut entries = Entries::new();
        if content.is_empty() {
            return Ok(entries);
        }
        self.0.write("index", content)?;
        for record in records(&self.0.git(&["ls-files", "--stage", "-v", "-z"], &[])?) {
            let mut halves = record.as_encoded_bytes().splitn(2, |&byte| byte == b'\t').map(Vec::from);
            let (line, path) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
            entries.entry(path).or_default().push(line);
        }
        Ok(entries)
    }

    /// The index `content`, which has the entries `from`, with those of `to`.
    pub(crate) fn edited(&self, content: &[u8], from: &Entries, to: &Entries) -> io::Result<Vec<u8>> {
        let mut orders = Vec::new();
        for path in differing(from, to) {
            let id = from.get(path).and_then(|lines| lines.first()?.split(|&byte| byte == b' ').nth(2));
            orders.extend(id.map(|id| [b"0 ", id, b"\t", path, b"\0"].concat()).unwrap_or_default());
            for line in to.get(path).into_iter().flatten() {
                orders.extend([line.get(2..).unwrap_or_default(), b"\t", path, b"\0"].concat());
            }
        }
        self.0.write("index", content)?;
        if content.is_empty() {
            std::fs::remove_file(self.0.path("index"))?;
        }
        self.0.git(&["update-index", "-z", "--index-info"], &orders)?;
        std::fs::read(self.0.path("index"))
    }
}

/// Whether two sets of one path's lines stage the same. Holding a change sets a flag, on the host.
pub(crate) fn stage_the_same(one: Option<&Vec<Vec<u8>>>, other: Option<&Vec<Vec<u8>>>) -> bool {
    let [one, other] = [one, other].map(|lines| lines.into_iter().flatten().map(|line| line.get(1..)));
    one.eq(other)
}

pub(crate) fn differing<'a>(one: &'a Entries, other: &'a Entries) -> BTreeSet<&'a [u8]> {
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).map(Vec::as_slice).collect()
}
