//! What a project's folder in the state home says about the project that it belongs to.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The content of [`ProjectRecord::FILE`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectRecord {
    /// Of the project's root, if its file system gives one.
    pub id: Option<String>,
    /// Recognises a repository that has lost its id. It is no proof.
    pub likeness: Option<String>,
    /// Whether the root has ever held a `.git`.
    pub is_repository: bool,
    /// For a linked worktree, the name of its repository's folder. It is settled before any sandbox runs there.
    pub repository: Option<String>,
    /// The name of the folder of a project that has gone, and that this one may be a copy of.
    pub resembles: Option<String>,
    /// What stands for the root in the pins of `palisade trust`.
    pub pinned_as: PathBuf,
    /// Where the project was last seen.
    pub root: PathBuf,
    /// Where it has been before.
    pub former_roots: Vec<PathBuf>,
}

impl ProjectRecord {
    /// Its name in the project's folder. It holds the fields in their order, with a NUL between them, so that a path
    /// can be any bytes.
    pub const FILE: &str = "identity";

    /// `None` for a folder of an earlier release, which is known by its name alone.
    pub fn read(folder: &Path) -> Option<Self> {
        let bytes = fs::read(folder.join(Self::FILE)).ok()?;
        let mut fields = bytes.split(|&byte| byte == 0).map(OsStr::from_bytes);
        let mut word = || fields.next().and_then(OsStr::to_str).filter(|word| !word.is_empty()).map(str::to_owned);
        let (id, likeness, is_repository, repository, resembles) = (word(), word(), word().is_some(), word(), word());
        let (pinned_as, root) = (fields.next()?.into(), fields.next()?.into());
        let former_roots = fields.map(PathBuf::from).collect();
        Some(Self { id, likeness, is_repository, repository, resembles, pinned_as, root, former_roots })
    }

    /// What [`Self::read`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let kind = self.is_repository.then(|| "git".to_owned());
        let words = [&self.id, &self.likeness, &kind, &self.repository, &self.resembles];
        let words = words.map(|word| word.as_deref().unwrap_or_default().as_bytes());
        let paths = [&self.pinned_as, &self.root].into_iter().chain(&self.former_roots);
        Vec::from_iter(words.into_iter().chain(paths.map(|path| path.as_os_str().as_bytes()))).join(&0)
    }

    /// Whether the project is no longer where it was last seen. It may have moved, and not have been used since.
    pub fn is_gone(&self) -> bool {
        !self.is_at(&self.root, super::folder_id::of(&self.root).as_deref()) || !self.root.exists()
    }

    /// Whether the folder at `root`, which has that `id`, is this project at its last place. In doubt it is, so that it
    /// keeps its rules.
    pub(super) fn is_at(&self, root: &Path, id: Option<&str>) -> bool {
        let differs = self.id.as_deref().zip(id).is_some_and(|(recorded, id)| recorded != id);
        self.root == root && (!differs || super::folder_id::is_unsteady(root))
    }

    /// `path`, and where it would be now if it was noted before a move.
    pub fn present_paths(&self, path: PathBuf) -> Vec<PathBuf> {
        let moved = self.former_roots.iter().filter_map(|former| Some(self.root.join(path.strip_prefix(former).ok()?)));
        moved.chain([path.clone()]).collect()
    }
}
