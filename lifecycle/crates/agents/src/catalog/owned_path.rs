//! The paths in a prefix that one entry may own.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::id::Id;

/// Holds the receipts, the lock and what is being staged.
pub(super) const METADATA_FOLDER: &str = "share/palisade";

/// A path below a prefix that one entry can own whole, and so one that is safe to remove.
#[derive(Clone, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "PathBuf")]
pub(super) struct OwnedPath(PathBuf);

impl OwnedPath {
    pub(super) fn of_program(name: &Id) -> Self {
        Self(Path::new("bin").join(name.as_str()))
    }

    pub(super) fn under(&self, folder: &Path) -> PathBuf {
        folder.join(&self.0)
    }
}

impl TryFrom<PathBuf> for OwnedPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, Self::Error> {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            Err(format!("{} is not a plain path below the prefix", path.display()))
        } else if is_shared(&path) || path.starts_with(METADATA_FOLDER) {
            Err(format!("{} is shared with other programs; name a folder of its own", path.display()))
        } else {
            Ok(Self(path.components().collect()))
        }
    }
}

/// Whether many programs keep their files in this folder of a prefix.
pub(super) fn is_shared(path: &Path) -> bool {
    match Vec::from_iter(path.iter().map(|part| part.to_str().unwrap_or_default())).as_slice() {
        [] | [_] | ["lib", "node_modules"] | ["share", "man"] | ["share", "man", _] => true,
        ["lib", "node_modules", scope] => scope.starts_with('@'),
        _ => false,
    }
}
