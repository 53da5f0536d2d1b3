//! Tells what a checkout or a merge brought from what a sandbox wrote.
//!
//! Only the ids of the tips are trusted. A sandbox can rewrite any object, so each one on the way is hashed again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use palisade_system::git::Git;
use palisade_system::raw_path::RawPath;
use serde::{Deserialize, Serialize};

const PEELED_ID: &str = "--format=%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end)";

/// The commits that one repository's HEAD, branches, tags and remote-tracking refs named.
#[derive(Deserialize, Serialize)]
pub(super) struct Tips {
    pub(super) top: RawPath,
    commits: Vec<String>,
}

impl Tips {
    pub(super) fn take(top: &Path, git: &Git) -> Self {
        let listed = git.output(top, &["for-each-ref", PEELED_ID, "refs/heads", "refs/tags", "refs/remotes"]);
        let listed = String::from_utf8(listed.unwrap_or_default()).unwrap_or_default();
        let mut commits: Vec<String> = listed.lines().map(String::from).chain(git.commit(top, "HEAD")).collect();
        commits.sort();
        commits.dedup();
        Self { top: RawPath(top.into()), commits }
    }

    /// Whether one of them has a file with this content at `name`.
    pub(super) fn had(&self, git: &Git, name: &Path, content: &[u8], executable: bool) -> bool {
        let top = &self.top.0;
        let wanted = git.blob_ids(top, content);
        let Ok(found) = git.ids_at(top, &self.commits, name) else { return false };
        let claimed =
            self.commits.iter().zip(found).filter(|(_, id)| id.as_ref().is_some_and(|id| wanted.contains(id)));
        claimed
            .filter_map(|(commit, _)| self.entry(git, commit, name))
            .any(|(mode, id)| wanted.contains(&id) && (mode == "100755" || mode == "100644" && !executable))
    }

    /// The mode and id at `name`.
    fn entry(&self, git: &Git, commit: &str, name: &Path) -> Option<(String, String)> {
        let read = |kind: &str, id: &str| {
            let content = git.output(&self.top.0, &["cat-file", kind, id]).ok()?;
            (git.object_id(&self.top.0, kind, &content).ok()? == id).then_some(content)
        };
        let header = read("commit", commit)?;
        let tree = str::from_utf8(header.strip_prefix(b"tree ")?.get(..commit.len())?).ok()?;
        let top = (String::new(), tree.to_owned());
        name.iter().try_fold(top, |(_, id), step| find_in_tree(&read("tree", &id)?, step, commit.len() / 2))
    }
}

/// A tree is a row of `MODE NAME\0ID`.
fn find_in_tree(mut tree: &[u8], wanted: &OsStr, id_length: usize) -> Option<(String, String)> {
    loop {
        let (label, rest) = tree.split_at(tree.iter().position(|&byte| byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(id_length)?;
        let (mode, name) = label.split_at(label.iter().position(|&byte| byte == b' ')?);
        if &name[1..] == wanted.as_bytes() {
            return Some((str::from_utf8(mode).ok()?.into(), hex::encode(id)));
        }
        tree = rest;
    }
}
