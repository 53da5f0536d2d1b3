//! An empty repository in which git reads and edits copies of another's files.
//!
//! The real one may be broken at that moment, and its settings can name programs.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::Repository;
use crate::history::History;

pub(super) struct Scratch<'a> {
    folder: tempfile::TempDir,
    history: &'a History<'a>,
}

impl<'a> Scratch<'a> {
    pub(super) fn like(repository: &Repository, history: &'a History, has_reftable: bool) -> io::Result<Self> {
        let scratch = Self { folder: tempfile::tempdir()?, history };
        let is_linked_worktree = history.files().exists(&repository.folder.join("commondir"));
        let common =
            repository.folder.ancestors().nth(if is_linked_worktree { 2 } else { 0 }).unwrap_or(repository.folder);
        let config = history.files().read(&common.join("config"))?.unwrap_or_default();
        let is_sha256 =
            |line: &str| line.split_whitespace().collect::<String>().eq_ignore_ascii_case("objectformat=sha256");
        let format = if String::from_utf8_lossy(&config).lines().any(is_sha256) { "sha256" } else { "sha1" };
        let storage = if has_reftable { "refStorage = reftable\n" } else { "" };
        let config = format!(
            "[core]\nrepositoryFormatVersion = 1\nsplitIndex = false\n[extensions]\nobjectFormat = {format}\n{storage}"
        );
        ["refs", "objects/info", "reftable"].iter().try_for_each(|name| std::fs::create_dir_all(scratch.path(name)))?;
        scratch.write("config", config.as_bytes())?;
        scratch.write("HEAD", b"ref: refs/heads/.invalid\n")?;
        let objects = history.files().roots.path_of(&common.join("objects")).unwrap_or_default();
        scratch.write("objects/info/alternates", objects.as_os_str().as_encoded_bytes())?;
        Ok(scratch)
    }

    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(".git").join(name)
    }

    #[expect(clippy::disallowed_methods, reason = "a scratch file")]
    pub(super) fn write(&self, name: impl AsRef<Path>, content: &[u8]) -> io::Result<()> {
        std::fs::write(self.path(name), content)
    }

    pub(super) fn git(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> io::Result<Vec<u8>> {
        let own = ["--git-dir=.git", "--work-tree=."].map(OsStr::new);
        let arguments = Vec::from_iter(own.into_iter().chain(arguments.iter().map(AsRef::as_ref)));
        self.history.git.answer(self.folder.path(), &arguments, input)
    }
}
